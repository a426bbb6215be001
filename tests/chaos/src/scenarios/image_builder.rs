//! image-builder-operator. The scenario ends the build's pod, and the real Job controller does the rest.

use anyhow::{Context, Result};
use serde_json::json;

use crate::scenario::Scenario;
use crate::world::{World, name};

const IMAGE: &str = "
apiVersion: kubernetesupgraded.dimitrikoshkin.com/v1alpha1
kind: MachineImage
metadata: {name: node}
spec:
  version: v1.34.3
  jobTemplate:
    spec:
      containers: [{name: build, image: 'busybox:1.37', env: [{name: PASSWORD, value: planted-password}]}]
";

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("machineimage", "image-builder-operator")
            .create(IMAGE)
            .until(async |world: &World| Ok(world.subject().await?["status"]["phase"] == "Building"))
            .step("finish", end_pod)
            .until_reason("ImageAvailable")
            .secret("planted-password"),
    ]
}

async fn end_pod(world: &World) -> Result<()> {
    let pod =
        world.wait("a pod", async || world.ns.list("Pod", "").await?.pop().context("there is none")).await?;
    let state = json!({"terminated": {"exitCode": 0, "message": "ami-1"}});
    let ended = json!({"name": "build", "image": "busybox:1.37", "state": state});
    let status = json!({"phase": "Succeeded", "containerStatuses": [ended]});
    world.ns.patch_status("Pod", name(&pod), status).await.map(drop)
}
