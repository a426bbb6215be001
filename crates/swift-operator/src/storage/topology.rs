//! Releases the finalizer that the Go operator put on a Topology, which nobody else would ever remove.

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, ResourceExt};
use reconcile_core::Pass;
use serde_json::json;

use crate::api::SwiftStorage;

pub async fn release(pass: &mut Pass<SwiftStorage>) -> Result<()> {
    let storage = pass.object().clone();
    let finalizer = format!("openstack.org/swiftstorage-{}", storage.name_any());
    let applied = storage.status.as_ref().and_then(|status| status.last_applied_topology.as_ref());
    for name in storage.spec.topology_ref.iter().chain(applied).map(|reference| &reference.name) {
        let topology = pass.get_any_version("topology.openstack.org", "Topology", name).await?;
        let Some(topology) = topology.filter(|it| it.finalizers().contains(&finalizer)) else { continue };

        let kind = GroupVersionKind::try_from(topology.types.as_ref().context("The Topology has no kind")?)?;
        let api = Api::<DynamicObject>::namespaced_with(
            pass.client(),
            &storage.namespace().unwrap_or_default(),
            &ApiResource::from_gvk(&kind),
        );
        let others: Vec<_> = topology.finalizers().iter().filter(|other| **other != finalizer).collect();
        let patch = Patch::Merge(
            json!({"metadata": {"resourceVersion": topology.resource_version(), "finalizers": others}}),
        );
        let effect = async {
            api.patch(name, &PatchParams::default(), &patch).await.context("Releasing the Topology")
        };
        pass.act(format!("remove the finalizer {finalizer} from Topology {name}"), effect).await?;
    }
    Ok(())
}
