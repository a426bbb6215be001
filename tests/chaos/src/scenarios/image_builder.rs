//! image-builder-operator. The scenario ends the build's pod, and the real Job controller does the rest.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::backends::Debian;
use crate::scenario::Scenario;
use crate::world::{World, name};

const OPERATOR: &str = "image-builder-operator";
const IMAGE: &str = "MachineImage";
const JOB: &str = "
    {spec: {containers: [{name: build, image: 'busybox:1.37', env: [{name: PASSWORD, value: planted-password}]}]}}";
const DISABLED: &str = "annotations: {reconcile-core/mode: Disable}";

const CLUSTER: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: production}
spec:
  topology: {version: v1.33.5, variables: [{name: proxy, value: {port: 3128}}, {name: image, value: old}]}
";

pub fn all() -> Vec<Scenario> {
    vec![
        source(),
        syncer(),
        image(),
        plan(),
        automation("inclusterupgradeautomation", "InClusterUpgradeAutomation"),
        automation("clusterclassclusterupgrader", "ClusterClassClusterUpgrader"),
    ]
}

fn source() -> Scenario {
    let spec = "url: '$BACKEND/1.34.1/Packages.gz?key=planted-key'";
    Scenario::new("debianrepositorysource", OPERATOR)
        .backend(Debian::start)
        .create(&object("DebianRepositorySource", "name: releases", spec))
        .change("move", json!({"url": "$BACKEND/1.34.2/Packages.gz"}))
        .reversible([json!({"url": "$BACKEND/1.35.0/Packages.gz"})])
        .reversible([json!({"architecture": "amd64"})])
        .mistake(json!({"architecture": "x86_64"}), "NoVersions")
        .secret("planted-key")
}

/// A template has no controller, so it is swept as part of this. Its images are disabled, and get their ids from
/// [`register_ids`].
fn syncer() -> Scenario {
    let source =
        object("DebianRepositorySource", &format!("name: releases, {DISABLED}"), "url: 'http://127.0.0.1:0'");
    let template = format!("template: {{metadata: {{{DISABLED}}}, spec: {{jobTemplate: {JOB}}}}}");
    let spec = "versionRange: v1.34.x, historyLimit: 1, machineImageTemplateRef: {name: ubuntu}, sourceRef: \
        {apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1, kind: DebianRepositorySource, name: releases}";
    Scenario::new("machineimagesyncer", OPERATOR)
        .given(&format!("{source}status: {{versions: [v1.34.1, v1.35.0]}}"))
        .given(&object("MachineImageTemplate", "name: ubuntu", &template))
        .create(&object("MachineImageSyncer", "name: ubuntu", spec))
        .until(has_no_image_below_the_latest)
        .change("next-minor", json!({"versionRange": "v1.35.x"}))
        .reversible([json!({"versionRange": "v1.35.x"})])
        // The history is the highest built images, so a lower range keeps the higher one as a second image.
        .remembering("machineimages/ubuntu-v<id>+")
        .mistake(json!({"versionRange": "1.34.1-01"}), "InvalidSpec")
        .meanwhile(register_ids)
        .secret("planted-password")
}

fn image() -> Scenario {
    let is_building = async |world: &World| world.has_reason("WaitingForPods").await;
    let rebuild = async |world: &World| {
        let request = json!({"annotations": {"kubernetesupgraded.dimitrikoshkin.com/rebuild": "1"}});
        world.patch_subjects(request).await.map(drop)
    };
    Scenario::new("machineimage", OPERATOR)
        .create(&object(IMAGE, "name: node", &format!("version: v1.34.3, jobTemplate: {JOB}")))
        .until(is_building)
        .step("finish", async |world: &World| end_pod(world, "ami-1").await)
        .until_reason("ImageAvailable")
        .meeting_tools()
        .step("rebuild", rebuild)
        .until(is_building)
        .step("finish-again", async |world: &World| end_pod(world, "ami-2").await)
        .until_reason("ImageAvailable")
        .meanwhile(collect_pods)
        // Velero restores neither a finished Job nor the status that named it.
        .remembering(".status.jobRef")
        .secret("planted-password")
}

fn plan() -> Scenario {
    Scenario::new("plan", OPERATOR)
        .given(&built("v1.34.1"))
        .given(&built("v1.35.0"))
        .create(&plan_for("v1.34"))
        .change("next-minor", json!({"versionRange": "v1.35"}))
        .change("too-far", json!({"versionRange": "v1.36"}))
        .until_reason("LatestVersionNotFound")
        .reversible([json!({"versionRange": "*"}), json!({"versionRange": "<1.35"})])
        .mistake(json!({"versionRange": "1.34.1-01"}), "InvalidSpec")
}

fn automation(name: &'static str, kind: &str) -> Scenario {
    let spec =
        "clusterName: production, planRef: {name: v1.34}, topologyVariable: image, forceOwnership: true";
    Scenario::new(name, OPERATOR)
        .given(&[built("v1.34.1"), built("v1.35.0"), plan_for("v1.34"), plan_for("v1.35")].join("---\n"))
        .given(CLUSTER)
        .create(&object(kind, "name: production", spec))
        .change("next-minor", json!({"planRef": {"name": "v1.35"}}))
        .change("back", json!({"planRef": {"name": "v1.34"}}))
        .until_reason("ClusterAhead")
        .mistake(json!({"planRef": {"name": "missing"}}), "GetPlanFailed")
        .mistake(json!({"clusterName": "missing"}), "GetClusterFailed")
        .leaving("clusters/production.spec.topology.version")
        .leaving("clusters/production.spec.topology.variables.1.value")
}

fn object(kind: &str, metadata: &str, spec: &str) -> String {
    let api_version = "kubernetesupgraded.dimitrikoshkin.com/v1alpha1";
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{{metadata}}}\nspec: {{{spec}}}\n")
}

fn built(version: &str) -> String {
    object(
        IMAGE,
        &format!("name: {version}"),
        &format!("version: {version}, id: img-{version}, jobTemplate: {JOB}"),
    )
}

fn plan_for(range: &str) -> String {
    object("Plan", &format!("name: {range}"), &format!("versionRange: {range}, machineImageSelector: {{}}"))
}

async fn register_ids(world: &World) -> Result<()> {
    for image in world.ns.list(IMAGE, "").await?.iter().filter(|image| image["spec"]["id"].is_null()) {
        world.ns.patch(IMAGE, name(image), json!({"spec": {"id": "ami-1"}})).await?;
    }
    Ok(())
}

async fn has_no_image_below_the_latest(world: &World) -> Result<bool> {
    let images = world.ns.list(IMAGE, "").await?;
    let Some(lowest) = images.iter().min_by_key(|image| name(image)) else { return Ok(false) };
    Ok(world.has_reason("Synced").await?
        && lowest["spec"]["version"] == world.subject().await?["status"]["latestVersion"]
        && images.iter().all(is_registered))
}

fn is_registered(image: &Value) -> bool {
    image["spec"]["id"].is_string()
        && image["status"]["observedGeneration"] == image["metadata"]["generation"]
}

/// Plays Kubernetes' pod garbage collector, which ends a deleted pod that never had a node.
async fn collect_pods(world: &World) -> Result<()> {
    for pod in world.ns.list("Pod", "").await? {
        if pod["metadata"]["deletionTimestamp"].is_string() && pod["status"]["phase"] == "Pending" {
            // The pod may have gone since it was listed.
            world.ns.patch_status("Pod", name(&pod), json!({"phase": "Failed"})).await.ok();
        }
    }
    Ok(())
}

async fn end_pod(world: &World, id: &str) -> Result<()> {
    let pending = async || {
        let pods = world.ns.list("Pod", "").await?;
        pods.into_iter().find(|pod| pod["status"]["phase"] == "Pending").context("none is pending")
    };
    let pod = world.wait("a pod", pending).await?;
    let state = json!({"terminated": {"exitCode": 0, "message": id}});
    let ended = json!({"name": "build", "image": "busybox:1.37", "state": state});
    let status = json!({"phase": "Succeeded", "containerStatuses": [ended]});
    world.ns.patch_status("Pod", name(&pod), status).await?;

    // The build has ended only once Kubernetes' Job controller has seen the pod.
    let owner = &pod["metadata"]["ownerReferences"][0]["uid"];
    let job_has_ended = async || {
        let jobs = world.ns.list("Job", "").await?;
        let job = jobs.iter().find(|job| job["metadata"]["uid"] == *owner);
        Ok(job.is_none_or(|job| harness::condition(job, "Complete").is_some()))
    };
    harness::eventually("the Job to end", job_has_ended).await
}
