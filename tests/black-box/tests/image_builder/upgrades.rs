//! InClusterUpgradeAutomation, against stand-ins for Cluster API's CRD.

use black_box::repository::Repository;
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::*;

const UPGRADE: &str = "patch clusters";

/// Its rule stands in for the webhook that refuses a new version during a rollout.
pub const V1BETA1: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: clusters.cluster.x-k8s.io}
spec:
  group: cluster.x-k8s.io
  names: {kind: Cluster, plural: clusters}
  scope: Namespaced
  versions:
    - name: v1beta1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties: {busy: {type: boolean}}
              x-kubernetes-validations:
                - {rule: '!has(self.busy) || !has(oldSelf.busy)', message: a rollout is under way}
";

pub fn old_cluster(version: &str) -> Value {
    with(cluster(version), "apiVersion", json!("cluster.x-k8s.io/v1beta1"))
}

/// Two hours that begin this many hours from now.
fn window(hours: i64) -> Value {
    let at = |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%H:%M").to_string();
    json!({"maintenanceWindow": {"start": at(hours), "end": at(hours + 2)}})
}

#[tokio::test]
async fn a_new_release_is_built_once_and_the_cluster_is_upgraded_once() -> Result<()> {
    let Some(node) = Cluster::with_node().await? else { return Ok(()) };
    let Some(repository) = Repository::start().await? else { return Ok(()) };
    repository.add("kubeadm", "1.33.5-1.1", "amd64")?;
    repository.publish("xz")?;
    let ns = node.namespace().await?;
    let mut operator = unstarted().arg("--resync-period=1s").start(&ns).await?;
    let before = put_cluster(&ns, cluster("v1.33.5")).await?;
    let script = "echo node-$KUBERNETES_VERSION-$KUBERNETES_PACKAGE_VERSION >/dev/termination-log";
    apply_all(&ns, [source(&repository.url), template(script), syncer(), plan("v1.34.x"), automation()])
        .await?;
    wait_says(&ns, SYNCER, "NoLatestVersionFromSource", "versionRange").await?;
    wait_says(&ns, AUTOMATION, "MachineImageDetailsVersionNotSet", "").await?;

    repository.add("kubeadm", "1.34.3-2.1", "amd64")?;
    repository.publish("xz")?;
    wait_upgraded(&ns, &before, "v1.34.3", "node-v1.34.3-1.34.3-2.1").await?;
    assert_eq!(ns.wait_ready(AUTOMATION, "a").await?["status"]["latestSetVersion"], "v1.34.3");
    operator.wait_at_rest("inclusterupgradeautomation").await?;

    let written = operator.writes()?.len();
    operator.restart().await?;
    operator.wait_passes("inclusterupgradeautomation", 2).await?;
    assert_eq!(operator.writes()?[written..], []);
    assert_eq!(effects(&operator)?, ["create machineimages", "create jobs", "patch machineimages", UPGRADE]);
    assert_eq!(ns.get(CLUSTER, "a").await?["metadata"]["generation"], 2);
    Ok(())
}

#[tokio::test]
async fn nothing_changes_until_every_obstacle_is_gone() -> Result<()> {
    let (ns, operator) = start().await?;
    let mut held = with(automation(), "spec.paused", json!(true));
    json_patch::merge(&mut held["spec"], &window(3));
    apply_all(
        &ns,
        [with(held, "spec.planRef.namespace", json!("default")), built("v1.34.3"), built("v1.35.0")],
    )
    .await?;
    let says = async |reason, text| wait_says(&ns, AUTOMATION, reason, text).await;
    says("Paused", "").await?;
    edit(&ns, AUTOMATION, json!({"paused": false})).await?;
    says("InvalidSpec", "spec.planRef.namespace").await?;
    edit(&ns, AUTOMATION, json!({"planRef": {"namespace": ns.name()}, "topologyVariable": "typo"})).await?;
    says("GetClusterFailed", "").await?;
    put_cluster(&ns, with(cluster(""), "spec", json!({}))).await?;
    says("GetPlanFailed", "").await?;
    ns.apply_object(plan(">=1.34")).await?;
    says("NoTopology", "").await?;
    put_cluster(&ns, with(cluster("v1.33.5"), "spec.paused", json!(true))).await?;
    says("VariableUnusable", "typo").await?;
    edit(&ns, AUTOMATION, json!({"topologyVariable": "image"})).await?;
    says("MinorVersionSkipped", "v1.34.x").await?;
    edit(&ns, PLAN, json!({"versionRange": "v1.34.x"})).await?;
    says("ClusterPaused", "").await?;
    let before = put_cluster(&ns, cluster("v1.33.5")).await?;
    says("OutsideMaintenanceWindow", "from v1.33.5 to v1.34.3").await?;
    set_mode(&ns, AUTOMATION, "a", "DryRun").await?;
    edit(&ns, AUTOMATION, window(-1)).await?;
    let preview = "Would upgrade Cluster a from v1.33.5 to v1.34.3 and set its variable image to img-v1.34.3";
    assert_eq!(says("DryRun", preview).await?["status"]["latestSetVersion"], Value::Null);

    set_mode(&ns, PLAN, "a", "Disable").await?;
    wait_says(&ns, PLAN, "Disabled", "").await?;
    ns.delete(KIND, "v1.34.3").await?;
    set_mode(&ns, AUTOMATION, "a", "Reconcile").await?;
    says("PlanOutdated", "").await?;
    assert_eq!(count(&operator, UPGRADE)?, 0);

    // The image is back, but the Plan would by now choose a better one.
    apply_all(&ns, [built("v1.34.4"), built("v1.34.3")]).await?;
    edit(&ns, AUTOMATION, json!({"maintenanceWindow": null})).await?;
    says("PlanOutdated", "superseded").await?;
    assert_eq!(count(&operator, UPGRADE)?, 0);

    ns.delete(KIND, "v1.34.4").await?;
    wait_upgraded(&ns, &before, "v1.34.3", "img-v1.34.3").await?;
    ns.delete(AUTOMATION, "a").await?;
    ns.wait_gone(AUTOMATION, "a").await?;
    wait_upgraded(&ns, &before, "v1.34.3", "img-v1.34.3").await
}

#[tokio::test]
async fn under_its_released_name_it_never_goes_down_or_swaps_an_image_alone() -> Result<()> {
    const RELEASED: &str = "ClusterClassClusterUpgrader";
    let (ns, operator) = start().await?;
    let before = put_cluster(&ns, cluster("v1.34.2")).await?;
    apply_all(&ns, [built("v1.34.1"), plan("*"), with(automation(), "kind", json!(RELEASED))]).await?;
    assert_eq!(
        wait_says(&ns, RELEASED, "ClusterAhead", "").await?["status"]["latestSetVersion"],
        Value::Null
    );
    ns.apply_object(built("v1.34.2")).await?;
    wait_says(&ns, RELEASED, "ClusterUsingLatestVersion", "v1.34.2").await?;
    assert_eq!(count(&operator, UPGRADE)?, 0);

    edit(&ns, RELEASED, json!({"topologyVariable": null})).await?;
    ns.apply_object(built("1.34.3")).await?;
    wait_upgraded(&ns, &before, "v1.34.3", "old").await
}

#[tokio::test]
async fn cluster_api_may_be_missing_old_or_unwilling() -> Result<()> {
    let private = Cluster::private().await?;
    let ns = private.namespace().await?;
    let _operator = Operator::new(OPERATOR).arg("--resync-period=500ms").start(&ns).await?;
    apply_all(&ns, [built("v1.34.3"), plan("*"), automation()]).await?;
    ns.wait_ready(PLAN, "a").await?;
    wait_says(&ns, AUTOMATION, "GetClusterFailed", "Cluster API is installed").await?;

    private.install_crds(V1BETA1).await?;
    put_cluster(&ns, with(old_cluster("v1.34.2"), "spec.busy", json!(true))).await?;
    let refused = wait_says(&ns, AUTOMATION, "ErrorUpdatingVersion", "a rollout is under way").await?;
    assert_eq!(refused["status"]["latestSetVersion"], Value::Null);
    set_mode(&ns, AUTOMATION, "a", "DryRun").await?;
    let asked = |it: &Value| {
        condition(it, "DryRun").is_some_and(|it| it["message"].to_string().contains("a rollout is under way"))
    };
    ns.wait_for(AUTOMATION, "a", "the server's answer in the preview", asked).await?;
    set_mode(&ns, AUTOMATION, "a", "Reconcile").await?;
    let before = ns.patch(CLUSTER, "a", json!({"spec": {"busy": null}})).await?;
    wait_upgraded(&ns, &before, "v1.34.3", "img-v1.34.3").await
}
