//! Finds a set's members.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::Pass;

use super::health::Health;
use super::members::{LABEL, REVISION, is_updated, node_of, on_node, wanted_for_now};
use crate::api::{VirtualMachine, VirtualMachineSet};
use crate::scope;

#[derive(Default)]
pub struct Observed {
    /// The wanted members that the set controls, by index.
    pub members: Vec<Member>,
    /// The wanted members that do not exist.
    pub missing: Vec<VirtualMachine>,
    /// The wanted members whose name is taken by a VirtualMachine that the set does not control.
    pub uncontrolled: Vec<VirtualMachine>,
    /// Members beyond `replicas`.
    pub surplus: Vec<VirtualMachine>,
    /// The names of an earlier set's members beyond `replicas`. Taking those back would destroy their guests.
    pub left_over: Vec<String>,
    /// The resource versions of all of them.
    pub versions: BTreeSet<String>,
}

pub struct Member {
    pub live: VirtualMachine,
    pub wanted: VirtualMachine,
    pub is_updated: bool,
    pub health: Health,
}

/// Costs one list, and a read of each wanted member that is not in it.
pub async fn observe(
    pass: &mut Pass<VirtualMachineSet>,
    wanted: Vec<VirtualMachine>,
    nodes: &[String],
) -> Result<Observed> {
    let namespace = scope::namespace_for_child::<VirtualMachine, _>(pass).await?;
    let listed =
        pass.list_at::<VirtualMachine>(namespace.as_deref(), LABEL, &pass.object().name_any()).await?;
    let mut listed: BTreeMap<_, _> =
        listed.into_iter().map(|machine| (machine.name_any(), machine)).collect();
    let mut observed = Observed::default();
    observed.versions.extend(listed.values().filter_map(ResourceExt::resource_version));
    for (index, mut wanted) in wanted.into_iter().enumerate() {
        wanted.metadata.namespace.clone_from(&namespace);
        let name = wanted.name_any();
        let live = match listed.remove(&name) {
            Some(live) => Some(live),
            None => pass.get_at::<VirtualMachine>(namespace.as_deref(), &name).await?,
        };
        observed.versions.extend(live.as_ref().and_then(ResourceExt::resource_version));
        match live {
            None => observed.missing.push(wanted),
            Some(live) if !pass.controls(&live) => observed.uncontrolled.push(wanted),
            Some(live) => {
                if !nodes.is_empty() {
                    wanted = on_node(wanted, node_of(&live, nodes, index));
                }
                let wanted = wanted_for_now(&live, wanted);
                let health = Health::of(&live, pass.object().spec.min_ready_seconds, Timestamp::now());
                observed.members.push(Member {
                    is_updated: is_updated(&live, &wanted),
                    health,
                    live,
                    wanted,
                });
            }
        }
    }
    for (name, machine) in listed {
        if pass.controls(&machine) {
            observed.surplus.push(machine);
        } else if machine.owner_references().is_empty() && machine.annotations().contains_key(REVISION) {
            observed.left_over.push(name);
        }
    }
    Ok(observed)
}
