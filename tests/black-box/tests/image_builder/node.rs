//! Builds that really run.

use super::*;

async fn start_on_node() -> Result<Option<(Namespace, RunningOperator)>> {
    let Some(cluster) = Cluster::with_node().await? else { return Ok(None) };
    let ns = cluster.namespace().await?;
    let operator = restless().start(&ns).await?;
    Ok(Some((ns, operator)))
}

/// A script that reports a manifest with this many entries from earlier runs.
fn packer(earlier_runs: usize) -> String {
    let build = |run, id| json!({"builder_type": "amazon-ebs", "artifact_id": id, "packer_run_uuid": run});
    let mut builds = vec![build("earlier", "eu-west-1:ami-old"); earlier_runs];
    builds.push(build("last", "eu-west-1:ami-new"));
    format!("echo '{:#}' >/dev/termination-log", json!({"builds": builds, "last_run_uuid": "last"}))
}

#[tokio::test]
async fn a_job_reports_plain_text_or_a_packer_manifest() -> Result<()> {
    let Some((ns, _operator)) = start_on_node().await? else { return Ok(()) };
    ns.apply_file("deploy/examples/image-builder-operator/machine-image.yaml").await?;
    ns.apply_object(image("packer", &packer(2))).await?;
    wait_built(&ns, "node-1-34-3", "kindest/node:v1.34.3").await?;
    wait_built(&ns, "packer", "ami-new").await.map(drop)
}

#[tokio::test]
async fn a_failing_build_gives_its_exit_code_and_no_id() -> Result<()> {
    let Some((ns, operator)) = start_on_node().await? else { return Ok(()) };
    ns.apply_object(image("a", "echo half-built >/dev/termination-log; exit 7")).await?;
    let failed = wait_unready(&ns, "a", "BuildFailed").await?;
    assert!(message(&failed).contains("exited with code 7"), "{failed}");
    assert_eq!((&failed["spec"]["id"], &failed["status"]["phase"]), (&Value::Null, &json!("Failed")));
    operator.wait_at_rest(CONTROLLER).await
}

#[tokio::test]
async fn a_message_that_the_kubelet_cut_gives_no_id() -> Result<()> {
    let Some((ns, _operator)) = start_on_node().await? else { return Ok(()) };
    let word = |length| format!("echo {} >/dev/termination-log", "a".repeat(length));
    ns.apply_object(image("manifest", &packer(50))).await?;
    ns.apply_object(image("plain", &word(5000))).await?;
    // Among four containers, each may keep 3072 bytes.
    let idle = ["b", "c", "d"].map(|name| container(name, "true"));
    ns.apply_object(with(image("shared", &word(3500)), "spec.jobTemplate.spec.initContainers", json!(idle)))
        .await?;
    for image in ["manifest", "plain", "shared"] {
        let cut = wait_unready(&ns, image, "NoImageId").await?;
        assert!(message(&cut).contains("cut off"), "{cut}");
    }
    Ok(())
}

#[tokio::test]
async fn a_stuck_build_says_why() -> Result<()> {
    let Some((ns, _operator)) = start_on_node().await? else { return Ok(()) };
    let with_pod = |name, pod| with(image(name, ""), "spec.jobTemplate.spec", pod);
    let absent = json!({"name": "build", "image": "absent:1", "imagePullPolicy": "Never"});
    let reader = container("build", "cp /vars/id /dev/termination-log");
    let reader = with(reader, "volumeMounts", json!([{"name": "vars", "mountPath": "/vars"}]));
    let volume = json!({"name": "vars", "secret": {"secretName": "vars"}});
    let pair = [container("build", "exit 5"), container("report", "sleep 3600")];
    let cases = [
        (with_pod("image", json!({"containers": [absent]})), "absent:1"),
        (with_pod("reporter", json!({"containers": pair, "terminationGracePeriodSeconds": 0})), "code 5"),
        (
            with_pod("secret", json!({"containers": [reader], "volumes": [volume]})),
            "secret \"vars\" not found",
        ),
    ];
    for (image, _) in &cases {
        ns.apply_object(image.clone()).await?;
    }
    for (image, cause) in &cases {
        let stuck = wait_unready(&ns, name(image), "BuildStuck").await?;
        assert!(message(&stuck).contains(cause), "{stuck}");
        assert_eq!(stuck["status"]["phase"], "Building");
        assert_eq!(ns.wait_event(KIND, name(image), "BuildStuck").await?["type"], "Warning");
    }
    ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: vars}, stringData: {id: img-1}}").await?;
    wait_built(&ns, "secret", "img-1").await.map(drop)
}

#[tokio::test]
async fn an_evicted_build_ends_before_the_next_attempt_which_has_another_name() -> Result<()> {
    let Some((ns, _operator)) = start_on_node().await? else { return Ok(()) };
    let script = "until [ -e /vars/go ]; do sleep 1; done; hostname >/dev/termination-log";
    let builder =
        with(container("build", script), "volumeMounts", json!([{"name": "vars", "mountPath": "/vars"}]));
    let volume = json!({"name": "vars", "secret": {"secretName": "vars", "optional": true}});
    let pod = json!({"containers": [builder], "volumes": [volume], "terminationGracePeriodSeconds": 4});
    ns.apply_object(with(image("a", ""), "spec.jobTemplate.spec", pod)).await?;
    wait_says(&ns, KIND, "Building", "is building").await?;
    let first = ns.list("Pod", "").await?.remove(0);

    builds::evict(&ns, &first).await?;
    wait_says(&ns, KIND, "BuildInterrupted", "Eviction API").await?;
    let second = eventually("the next pod", async || {
        let pods = ns.list("Pod", "").await?;
        let live = Vec::from_iter(pods.into_iter().filter(|pod| pod["status"]["phase"] != "Failed"));
        assert!(live.len() <= 1, "two builds run at once");
        Ok(live.into_iter().find(|pod| name(pod) != name(&first)))
    })
    .await?;
    ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: vars}, stringData: {go: now}}").await?;
    wait_built(&ns, "a", name(&second)).await.map(drop)
}
