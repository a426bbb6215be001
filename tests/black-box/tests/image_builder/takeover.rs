//! What the Go operator left, and life under its CRD.

use std::fs::read_to_string;
use std::path::PathBuf;

use black_box::repository::Repository;
use harness::{Program, print_crds, workspace};

use super::*;

/// A MachineImage and its Job as the Go operator leaves them: its webhook repeats the variable on each update, and
/// the Job has a generated name.
async fn left_by_go(ns: &Namespace, name: &str) -> Result<Value> {
    let version = json!({"name": "KUBERNETES_VERSION", "value": "v1.34.3"});
    let builder = with(container("build", "true"), "env", json!([version, version]));
    let pod = json!({"restartPolicy": "Never", "containers": [builder]});
    let image =
        ns.create_as("kubectl", with(image(name, ""), "spec.jobTemplate", json!({"spec": pod}))).await?;
    let job = go_job(ns, name, &image, &pod).await?;
    let reference = json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "namespace": ns.name(),
        "name": job["metadata"]["name"],
        "uid": job["metadata"]["uid"],
        "resourceVersion": job["metadata"]["resourceVersion"],
    });
    ns.patch_status(KIND, name, json!({"phase": "Building", "jobRef": reference})).await?;
    Ok(job)
}

async fn go_job(ns: &Namespace, label: &str, owner: &Value, pod: &Value) -> Result<Value> {
    let owner = json!({
        "apiVersion": API_VERSION,
        "kind": KIND,
        "name": name(owner),
        "uid": owner["metadata"]["uid"],
        "controller": true,
        "blockOwnerDeletion": true,
    });
    let metadata =
        json!({"generateName": format!("{label}-"), "labels": {LABEL: label}, "ownerReferences": [owner]});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}});
    ns.create_as("kubernetes-upgrader", job).await
}

#[tokio::test]
async fn builds_are_taken_over_as_they_are() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let (running, done) = (left_by_go(&ns, "running").await?, left_by_go(&ns, "done").await?);
    annotate(&ns, &done, "img-1").await?;
    end_pod(&ns, &done, 0, "").await?;
    ns.patch(KIND, "done", json!({"spec": {"id": "img-1"}})).await?;
    let before = ns.patch_status(KIND, "done", json!({"ready": true, "phase": "Created"})).await?;

    let operator = unstarted().start(&ns).await?;
    assert_eq!(ns.wait_ready(KIND, "done").await?["status"]["jobRef"], before["status"]["jobRef"]);
    wait_unready(&ns, "running", "WaitingForPods").await?;
    assert_eq!(effects(&operator)?, [""; 0]);

    annotate(&ns, &running, "img-2").await?;
    end_pod(&ns, &running, 0, "outranked").await?;
    wait_built(&ns, "running", "img-2").await?;
    assert_eq!(effects(&operator)?, ["patch machineimages"]);

    ns.delete("Job", name(&running)).await?;
    ns.patch(KIND, "running", json!({"spec": {"id": null}})).await?;
    wait_unready(&ns, "running", "WaitingForPods").await?;
    let rebuild = wait_job(&ns, "running").await?;
    assert_eq!(rebuild["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap().len(), 1);
    Ok(())
}

/// Runs the command that a held object's message ends with.
async fn resume(ns: &Namespace, kind: &str) -> Result<()> {
    let held = wait_says(ns, kind, "HeldSinceTakeover", "").await?;
    let (_, command) = message(&held).split_once("kubectl ").unwrap();
    ns.cluster().run(Program::KUBECTL, &Vec::from_iter(command.split(' '))).await.map(drop)
}

#[tokio::test]
async fn a_source_that_listed_nothing_starts_no_build_and_no_upgrade() -> Result<()> {
    let Some(repository) = Repository::start().await? else { return Ok(()) };
    repository.add("kubeadm", "1.34.3-1.1", "amd64")?;
    repository.publish("cat")?;
    let ns = Cluster::shared().await?.namespace().await?;
    let before = put_cluster(&ns, cluster("v1.34.2")).await?;
    let any = with(source(&repository.url), "spec.architecture", json!(""));
    apply_all(&ns, [any, template("true"), syncer(), built("v1.34.2"), plan("*"), automation()]).await?;

    let mut operator = unstarted().start(&ns).await?;
    wait_says(&ns, SYNCER, "HeldSinceTakeover", "create MachineImage a-v1-34-3").await?;
    operator.restart().await?;
    eventually("the syncer's pass", async || Ok(operator.passes("machineimagesyncer").await? > 0)).await?;
    wait_says(&ns, AUTOMATION, "ClusterUsingLatestVersion", "").await?;
    assert_eq!(effects(&operator)?, [""; 0]);

    // One that is made now means what it says.
    ns.apply_object(with(syncer(), "metadata.name", json!("new"))).await?;
    ns.wait_condition(SYNCER, "new", "Ready", "False", "WaitingForImage").await?;
    ns.delete(SYNCER, "new").await?;
    eventually("its image to go", async || Ok(ns.list(KIND, "").await?.len() == 1)).await?;

    resume(&ns, SYNCER).await?;
    let image = syncers::wait_image(&ns, "v1.34.3").await?;
    end_pod(&ns, &wait_job(&ns, name(&image)).await?, 0, "img-1").await?;
    wait_upgraded(&ns, &before, "v1.34.3", "img-1").await
}

#[tokio::test]
async fn nothing_else_that_was_left_undone_starts_either() -> Result<()> {
    const LEFT_OVER: &str = "ClusterClassClusterUpgrader";
    let ns = Cluster::shared().await?.namespace().await?;
    let before = put_cluster(&ns, cluster("v1.34.2")).await?;
    let left_over =
        with(with(automation(), "kind", json!(LEFT_OVER)), "status.latestSetVersion", json!("v1.34.2"));
    let stamped =
        with(container("build", "true"), "env", json!([{"name": "KUBERNETES_VERSION", "value": "v1.34.3"}]));
    let no_restart_policy = with(image("a", ""), "spec.jobTemplate.spec.containers", json!([stamped]));
    apply_all(&ns, [built("v1.34.3"), plan("*"), left_over, no_restart_policy]).await?;
    for (image, exit_code) in [("unread", 0), ("failed", 1)] {
        let job = left_by_go(&ns, image).await?;
        ns.patch("Job", name(&job), json!({"spec": {"backoffLimit": 0}})).await?;
        end_pod(&ns, &job, exit_code, "done").await?;
        let is_over = |it: &Value| condition(it, "Complete").or(condition(it, "Failed")).is_some();
        ns.wait_for("Job", name(&job), "its end", is_over).await?;
    }
    ns.patch(KIND, "failed", json!({"spec": {"jobTemplate": {"backoffLimit": 1}}})).await?;

    let operator = unstarted().start(&ns).await?;
    wait_says(&ns, LEFT_OVER, "HeldSinceTakeover", "upgrade Cluster a from v1.34.2 to v1.34.3").await?;
    for (image, reason) in
        [("a", "HeldSinceTakeover"), ("unread", "HeldSinceTakeover"), ("failed", "BuildFailed")]
    {
        wait_unready(&ns, image, reason).await?;
    }
    assert_eq!(effects(&operator)?, [""; 0]);

    resume(&ns, KIND).await?;
    wait_job(&ns, "a").await?;
    resume(&ns, LEFT_OVER).await?;
    wait_upgraded(&ns, &before, "v1.34.3", "img-v1.34.3").await
}

#[tokio::test]
async fn an_object_that_was_disabled_or_paused_at_the_takeover_is_held_all_the_same() -> Result<()> {
    const LEFT_OVER: &str = "ClusterClassClusterUpgrader";
    let ns = Cluster::shared().await?.namespace().await?;
    put_cluster(&ns, cluster("v1.34.2")).await?;
    let left_over = with(automation(), "kind", json!(LEFT_OVER));
    let left_over = with(left_over, "status.latestSetVersion", json!("v1.34.2"));
    apply_all(&ns, [built("v1.34.3"), plan("*"), with(left_over, "spec.paused", json!(true))]).await?;

    let disabled = unstarted().arg("--mode=Disable").start(&ns).await?;
    ns.wait_condition(LEFT_OVER, "a", "Ready", "Unknown", "Disabled").await?;
    drop(disabled);
    let operator = unstarted().start(&ns).await?;
    wait_says(&ns, LEFT_OVER, "Paused", "").await?;
    ns.patch(LEFT_OVER, "a", json!({"spec": {"paused": false}})).await?;
    wait_says(&ns, LEFT_OVER, "HeldSinceTakeover", "upgrade Cluster a from v1.34.2 to v1.34.3").await?;
    assert_eq!(effects(&operator)?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn without_access_to_pods_an_annotation_works_and_a_message_waits() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let (annotated, plain) = (left_by_go(&ns, "annotated").await?, left_by_go(&ns, "plain").await?);
    let _operator = restless().start(&ns).await?;
    let accounts = ns.list("ServiceAccount", "").await?;
    let account = accounts.iter().map(name).find(|name| name.starts_with(OPERATOR)).unwrap();
    let grant = async |role: &str, resources: &str, verbs: &str| {
        ns.apply(&format!(
            "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{name: {role}}}
rules: [{{apiGroups: ['*'], resources: [{resources}], verbs: [{verbs}]}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: {role}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: {role}}}
subjects: [{{kind: ServiceAccount, name: {account}}}]
"
        ))
        .await
    };
    grant("own", "jobs, machineimages, machineimages/status, machineimages/finalizers", "'*'").await?;
    grant("events", "events", "create").await?;
    ns.delete("ClusterRoleBinding", account).await?;

    ns.wait_event(KIND, "plain", "DetailsUnavailable").await?;
    annotate(&ns, &annotated, "img-1").await?;
    end_pod(&ns, &annotated, 0, "").await?;
    wait_built(&ns, "annotated", "img-1").await?;

    end_pod(&ns, &plain, 0, "img-2").await?;
    assert!(message(&wait_unready(&ns, "plain", "ReconcileError").await?).contains("pods is forbidden"));
    grant("pods", "pods", "list, watch").await?;
    wait_built(&ns, "plain", "img-2").await.map(drop)
}

#[tokio::test]
async fn the_job_of_another_owner_is_ignored() -> Result<()> {
    let (ns, _operator) = start().await?;
    let other = ns.apply_object(with(image("other", "true"), "spec.id", json!("img-0"))).await?;
    let pod = json!({"restartPolicy": "Never", "containers": [container("build", "true")]});
    let foreign = go_job(&ns, "a", &other, &pod).await?;
    end_pod(&ns, &foreign, 0, "img-0").await?;

    ns.apply_object(image("a", "true")).await?;
    let own = wait_job(&ns, "a").await?;
    assert_ne!(name(&own), name(&foreign));
    end_pod(&ns, &own, 0, "img-1").await?;
    wait_built(&ns, "a", "img-1").await.map(drop)
}

#[tokio::test]
async fn objects_that_an_older_crd_admitted_are_reported_and_stay_editable() -> Result<()> {
    let cluster = Cluster::private().await?;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let ours = print_crds(&workspace::binary(OPERATOR)?, &[])?;
    let mut lax =
        workspace::parse_yaml(&ours)?.into_iter().find(|it| it["spec"]["names"]["kind"] == KIND).unwrap();
    lax["spec"]["versions"][0]["schema"] = schema;
    cluster.install_crds(&lax.to_string()).await?;
    let ns = cluster.namespace().await?;
    let cases = [
        ("no-version", "spec.version", Value::Null),
        ("bad-version", "spec.version", json!("latest")),
        ("always", "spec.jobTemplate.spec.restartPolicy", json!("Always")),
        ("undecodable", "spec.jobTemplate.spec.priority", json!(1_i64 << 40)),
    ];
    for (name, path, value) in &cases {
        ns.create_as("test", with(image(name, "true"), path, value.clone())).await?;
    }

    cluster.install_crds(&ours).await?;
    let probe =
        json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"generateName": "p-"}, "spec": {}});
    eventually("our CRD to take effect", async || Ok(ns.create_as("test", probe.clone()).await.is_err()))
        .await?;
    let _operator = unstarted().start(&ns).await?;
    for (name, path, _) in &cases {
        assert!(message(&wait_unready(&ns, name, "InvalidSpec").await?).contains(path), "{name}");
        ns.patch(KIND, name, json!({"metadata": {"labels": {"a": "b"}}})).await?;
    }

    ns.patch(KIND, "undecodable", json!({"spec": {"jobTemplate": {"spec": {"priority": null}}}})).await?;
    wait_unready(&ns, "undecodable", "WaitingForPods").await?;
    for name in ["no-version", "bad-version"] {
        ns.patch(KIND, name, json!({"spec": {"id": "img-1"}})).await?;
        wait_unready(&ns, name, "InvalidSpec").await?;
        ns.patch(KIND, name, json!({"spec": {"version": "v1.34.3"}})).await?;
        wait_built(&ns, name, "img-1").await?;
    }
    ns.delete(KIND, "always").await?;
    ns.wait_gone(KIND, "always").await
}

fn upstream() -> Option<PathBuf> {
    let data = harness::upstream_data()?;
    Some(data.join("image-builder"))
}

#[tokio::test]
async fn the_upstream_samples_apply_unchanged() -> Result<()> {
    let Some(data) = upstream() else { return Ok(()) };
    let ns = Cluster::shared().await?.namespace().await?;
    let mut samples = ns.apply_file(data.join("samples/example-docker-static.yaml")).await?;
    // The sample's repository is on the internet.
    set_mode(&ns, SOURCE, "debianrepositorysource-sample", "Disable").await?;
    let _operator = unstarted().start(&ns).await?;
    samples.retain(|it| it["kind"] == KIND);
    assert!(!samples.is_empty());
    for sample in &samples {
        let job = wait_job(&ns, name(sample)).await?;
        annotate(&ns, &job, name(sample)).await?;
        end_pod(&ns, &job, 0, "").await?;
        wait_built(&ns, name(sample), name(sample)).await?;
    }
    let chosen = ns.wait_ready(PLAN, "plan-sample").await?;
    assert_eq!(chosen["status"]["machineImageDetails"]["version"], "v1.27.2");
    ns.patch_status(SOURCE, "debianrepositorysource-sample", json!({"versions": ["v1.27.6"]})).await?;
    ns.wait_condition(SYNCER, "machineimagesyncer-sample", "Ready", "False", "WaitingForImage")
        .await
        .map(drop)
}

#[tokio::test]
async fn it_works_and_rests_under_the_upstream_crds() -> Result<()> {
    let Some(data) = upstream() else { return Ok(()) };
    let cluster = Cluster::private().await?;
    for file in workspace::yaml_files(&data.join("crds"))? {
        cluster.install_crds(&read_to_string(file)?).await?;
    }
    cluster.install_crds(upgrades::V1BETA1).await?;
    let ns = cluster.namespace().await?;
    let operator = restless().start(&ns).await?;
    let build = json!({"spec": {"containers": [container("build", "true")]}});
    ns.apply_object(with(image("a", ""), "spec.jobTemplate", build)).await?;
    let job = wait_job(&ns, "a").await?;
    end_pod(&ns, &job, 0, "img-1").await?;
    wait_built(&ns, "a", "img-1").await?;
    operator.wait_at_rest(CONTROLLER).await?;

    // This CRD lets the version change under an id, and with the Job gone only the object remembers.
    ns.delete("Job", name(&job)).await?;
    ns.patch(KIND, "a", json!({"spec": {"version": "v1.35.0"}})).await?;
    ns.wait_event(KIND, "a", "VersionChanged").await?;
    assert_eq!(ns.get(KIND, "a").await?["status"]["ready"], false);
    operator.wait_at_rest(CONTROLLER).await?;
    assert_eq!(effects(&operator)?, ["create jobs", "patch machineimages"]);

    let before = put_cluster(&ns, upgrades::old_cluster("v1.34.2")).await?;
    syncers::offer(&ns, &["v1.34.4"]).await?;
    let any = with(plan("*"), "spec.machineImageSelector", json!({}));
    apply_all(&ns, [template("true"), syncer(), any, automation()]).await?;
    let made = eventually("the Syncer's image", async || Ok(ns.list(KIND, "os").await?.pop())).await?;
    end_pod(&ns, &wait_job(&ns, name(&made)).await?, 0, "img-2").await?;
    wait_upgraded(&ns, &before, "v1.34.4", "img-2").await?;
    operator.wait_at_rest("inclusterupgradeautomation").await
}
