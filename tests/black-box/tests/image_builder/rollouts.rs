//! An automation beside Cluster API and a GitOps tool. The test plays both, and writes status as Cluster API v1.14 does.

use std::process::Command;

use black_box::provider::MACHINE_CRD;
use harness::Program;
use harness::workspace::parse_yaml;

use super::*;

const UPGRADE: &str = "patch clusters";
const FLUX: &str = "kustomize-controller";

/// What matters of the real CRD: a status subresource, and variables that are owned one by one.
const V1BETA2: &str = "
name: v1beta2
served: true
storage: true
subresources: {status: {}}
schema:
  openAPIV3Schema:
    type: object
    properties:
      status: {type: object, x-kubernetes-preserve-unknown-fields: true}
      spec:
        type: object
        properties:
          topology:
            type: object
            required: [version]
            x-kubernetes-preserve-unknown-fields: true
            properties:
              version: {type: string}
              variables:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name]
                items:
                  type: object
                  required: [name, value]
                  properties: {name: {type: string}, value: {x-kubernetes-preserve-unknown-fields: true}}
";

#[derive(Clone, Copy, PartialEq)]
enum Machines {
    Running,
    NotReady,
    /// A new machine has been made, and has no Node yet.
    Rolling,
}

async fn start_beside_cluster_api() -> Result<(Namespace, RunningOperator)> {
    let private = Cluster::private().await?;
    let crd = parse_yaml(upgrades::V1BETA1)?.remove(0);
    private.install_crds(&with(crd, "spec.versions", parse_yaml(V1BETA2)?.into()).to_string()).await?;
    private.install_crds(MACHINE_CRD).await?;
    let ns = private.namespace().await?;
    let operator = Operator::new(OPERATOR).arg("--resync-period=1s").start(&ns).await?;
    Ok((ns, operator))
}

fn manifest(version: &str, image: Value) -> Value {
    let mut topology = cluster(version)["spec"]["topology"].take();
    topology["variables"][1]["value"] = image;
    with(cluster(version), "spec", json!({"topology": topology}))
}

async fn report(ns: &Namespace, machines: Machines) -> Result<()> {
    let generation = ns.get(CLUSTER, "a").await?["metadata"]["generation"].take();
    let (is_rolling, is_running) = (machines == Machines::Rolling, machines == Machines::Running);
    let now = k8s_openapi::jiff::Timestamp::now().strftime("%FT%TZ").to_string();
    let conditions = [
        ("Available", is_running, "Available", "NotAvailable"),
        ("TopologyReconciled", !is_rolling, "ReconcileSucceeded", "ClusterUpgrading"),
        ("RollingOut", is_rolling, "RollingOut", "NotRollingOut"),
        ("ControlPlaneMachinesUpToDate", !is_rolling, "UpToDate", "NotUpToDate"),
        ("WorkerMachinesUpToDate", true, "UpToDate", "NotUpToDate"),
        ("ControlPlaneMachinesReady", is_running, "Ready", "NotReady"),
        ("WorkerMachinesReady", machines != Machines::NotReady, "Ready", "NotReady"),
    ]
    .map(|(kind, holds, yes, no)| {
        let (status, reason) = if holds { ("True", yes) } else { ("False", no) };
        json!({"type": kind, "status": status, "reason": reason, "message": "", "observedGeneration": generation, "lastTransitionTime": now})
    });
    let control_plane = json!({"replicas": if is_rolling { 2 } else { 1 }, "upToDateReplicas": 1});
    let status =
        json!({"observedGeneration": generation, "conditions": conditions, "controlPlane": control_plane});
    ns.patch_status(CLUSTER, "a", status).await.map(drop)
}

/// A control-plane Machine of v1.34.1 that has no Node.
async fn put_machine(ns: &Namespace, cluster: &str) -> Result<()> {
    let labels = json!({"cluster.x-k8s.io/cluster-name": cluster, "cluster.x-k8s.io/control-plane": ""});
    let conditions = json!([{"type": "Ready", "status": "Unknown"}, {"type": "UpToDate", "status": "True"}]);
    let machine = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "Machine",
        "metadata": {"name": format!("of-{cluster}"), "labels": labels},
        "spec": {"version": "v1.34.1"},
        "status": {"conditions": conditions},
    });
    ns.apply_object(machine).await.map(drop)
}

async fn wait_image(ns: &Namespace, image: Value) -> Result<Value> {
    ns.wait_for(CLUSTER, "a", "the image", |it| it["spec"]["topology"]["variables"][1]["value"] == image)
        .await
}

async fn apply_as(ns: &Namespace, manager: &str, manifest: &Value) -> Result<()> {
    let path = format!("{}/a?fieldManager={manager}", ns.collection_of(manifest).await?);
    ns.cluster().send("PATCH", &path, "application/apply-patch+yaml", manifest).await
}

#[tokio::test]
async fn status_follows_the_rollout_and_a_mended_image_ends_one_that_is_stuck() -> Result<()> {
    let (ns, operator) = start_beside_cluster_api().await?;
    let says = async |reason, text| wait_says(&ns, AUTOMATION, reason, text).await;
    put_cluster(&ns, manifest("v1.33.5", json!("old"))).await?;
    report(&ns, Machines::NotReady).await?;
    apply_all(&ns, [built("v1.34.1"), plan("*"), automation()]).await?;
    says("ClusterNotAvailable", "After that, will upgrade").await?;
    assert_eq!(count(&operator, UPGRADE)?, 0);

    report(&ns, Machines::Running).await?;
    wait_image(&ns, json!("img-v1.34.1")).await?;
    says("RolloutInProgress", "has not seen its latest edit").await?;
    report(&ns, Machines::Rolling).await?;
    says("RolloutInProgress", "ClusterUpgrading").await?;

    // Neither another image nor a newer version disturbs a rollout that may yet succeed.
    ns.patch(KIND, "v1.34.1", json!({"spec": {"id": "mended"}})).await?;
    ns.apply_object(built("v1.34.2")).await?;
    says("RolloutInProgress", "will upgrade Cluster a from v1.34.1 to v1.34.2").await?;
    operator.wait_at_rest("inclusterupgradeautomation").await?;
    assert_eq!(count(&operator, UPGRADE)?, 1);
    assert!(ns.events(AUTOMATION, "a").await?.iter().all(|it| it["reason"] != "ErrorUpdatingVersion"));
    ns.delete(KIND, "v1.34.2").await?;

    // No image ends a wait for anything but a machine of this Cluster.
    put_machine(&ns, "another").await?;
    edit(&ns, AUTOMATION, json!({"progressDeadlineSeconds": 2})).await?;
    says("RolloutStuck", "").await?;
    assert_eq!(count(&operator, UPGRADE)?, 1);
    put_machine(&ns, "a").await?;
    assert_eq!(wait_image(&ns, json!("mended")).await?["spec"]["topology"]["version"], "v1.34.1");
    report(&ns, Machines::Rolling).await?;
    let is_followed = |it: &Value| it["status"]["rollout"]["target"] == "v1.34.1 on mended";
    ns.wait_for(AUTOMATION, "a", "the new target", is_followed).await?;
    says("RolloutStuck", "register another of v1.34.1").await?;
    report(&ns, Machines::Running).await?;
    says("ClusterUsingLatestVersion", "runs v1.34.1").await?;

    // After the rollout, a new id needs the user's consent.
    ns.patch(KIND, "v1.34.1", json!({"spec": {"id": "patched"}})).await?;
    plans::wait_choice(&ns, "patched").await?;
    operator.wait_at_rest("inclusterupgradeautomation").await?;
    assert_eq!(count(&operator, UPGRADE)?, 2);
    edit(&ns, AUTOMATION, json!({"followRebuilds": true})).await?;
    wait_image(&ns, json!("patched")).await.map(drop)
}

#[tokio::test]
async fn a_cluster_in_git_keeps_its_fields_until_the_recipe_hands_them_over() -> Result<()> {
    let (ns, operator) = start_beside_cluster_api().await?;
    let says = async |reason, text| wait_says(&ns, AUTOMATION, reason, text).await;
    let clone = |id: u32| json!({"controlPlane": {"templateID": id, "sourceNode": "pve1"}, "worker": {"templateID": id}});
    let template = |version, id: &str| with(built(version), "spec.id", json!(id));
    apply_as(&ns, FLUX, &manifest("v1.34.1", clone(100))).await?;
    report(&ns, Machines::Running).await?;
    let mut nested = with(automation(), "spec.topologyVariable", json!("image.controlPlane.templateID"));
    nested["spec"]["additionalTopologyVariables"] = json!(["image.worker.templateID"]);
    apply_all(&ns, [template("v1.34.2", "102"), plan("*"), nested]).await?;
    says("FieldsOwnedElsewhere", "kustomize-controller owns spec.topology.version").await?;

    // Git raises the version and keeps the old image, which no MachineImage has.
    apply_as(&ns, FLUX, &manifest("v1.34.2", clone(100))).await?;
    report(&ns, Machines::Running).await?;
    says("ImageMismatch", "its image 100 is one of v1.34.1. Set the variable to 102").await?;
    let mut in_git = manifest("v1.34.2", clone(102));
    apply_as(&ns, FLUX, &in_git).await?;
    report(&ns, Machines::Running).await?;
    says("ClusterUsingLatestVersion", "").await?;
    assert_eq!(count(&operator, UPGRADE)?, 0);

    ns.apply_object(template("v1.34.3", "103")).await?;
    let held = says("FieldsOwnedElsewhere", "").await?;
    let kubectl = Program::KUBECTL.path().await?;
    let recipe =
        message(&held).split('`').nth(1).unwrap().replace("| kubectl", &format!("| {}", kubectl.display()));
    let dir = tempfile::tempdir()?;
    harness::run(
        Command::new("sh")
            .args(["-c", &recipe])
            .env("KUBECONFIG", ns.cluster().kubeconfig())
            .env("HOME", dir.path()),
    )?;
    let topology = &mut in_git["spec"]["topology"];
    topology.as_object_mut().unwrap().remove("version");
    topology["variables"][1]["value"] = json!({"controlPlane": {"sourceNode": "pve1"}});
    apply_as(&ns, FLUX, &in_git).await?;
    wait_image(&ns, clone(103)).await?;

    in_git["spec"]["topology"]["workers"]["machineDeployments"][0]["replicas"] = json!(5);
    apply_as(&ns, FLUX, &in_git).await?;
    assert_eq!(wait_image(&ns, clone(103)).await?["spec"]["topology"]["version"], "v1.34.3");
    Ok(())
}

#[tokio::test]
async fn argo_keeps_its_fields_unless_the_automation_is_told_to_take_them() -> Result<()> {
    let (ns, _operator) = start().await?;
    let before = ns.create_as("argocd-controller", cluster("v1.34.2")).await?;
    apply_all(&ns, [built("v1.34.3"), plan("*"), automation()]).await?;
    wait_says(&ns, AUTOMATION, "FieldsOwnedElsewhere", "ignoreDifferences").await?;
    edit(&ns, AUTOMATION, json!({"forceOwnership": true})).await?;
    wait_upgraded(&ns, &before, "v1.34.3", "img-v1.34.3").await
}
