//! The lifecycles that are swept, in a file for each operator.

/// The text of a file in `deploy/examples`.
macro_rules! example {
    ($path:literal) => {
        include_str!(concat!("../../../../deploy/examples/", $path))
    };
}

mod cloudstack;
mod cloudstack_provider;
mod entangle;
mod image_builder;
mod proxmox;
mod proxmox_fleet;
mod proxmox_machines;
mod swift;
mod swift_tenants;

use anyhow::Result;
use serde_json::json;

use crate::scenario::Scenario;
use crate::world::{World, name};

pub fn all() -> Vec<Scenario> {
    let operators = [
        cloudstack::all(),
        cloudstack_provider::all(),
        entangle::all(),
        image_builder::all(),
        proxmox::all(),
        proxmox_fleet::all(),
        proxmox_machines::all(),
        swift::all(),
        swift_tenants::all(),
    ];
    operators.into_iter().flatten().collect()
}

/// Plays the kubelet, for [`Scenario::meanwhile`]. There is no node, so pods otherwise stay pending.
async fn start_pods(world: &World) -> Result<()> {
    for pod in world.ns.list("Pod", "").await?.iter().filter(|pod| pod["status"]["phase"] == "Pending") {
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        world.ns.patch_status("Pod", name(pod), status).await?;
    }
    Ok(())
}
