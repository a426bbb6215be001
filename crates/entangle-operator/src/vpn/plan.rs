//! The children that a VPN should have, and what their status says.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use reconcile_core::Outcome;

use super::addresses::{self, Addressing};
use super::daemon_set;
use super::pool::Pool;
use crate::api::Vpn;
use crate::workload;
use crate::workload::baseline::{Baseline, Live};
use crate::workload::finding::Finding;
use crate::workload::pod::Defaults;
use crate::workload::secret::Token;

/// What a plan is made from.
pub struct Observed {
    pub token: Token,
    /// The DaemonSet of the VPN's name. Applying finds out whether it is ours.
    pub daemon_set: Option<DaemonSet>,
    pub addresses: Option<ConfigMap>,
    pub pods: Vec<Pod>,
}

pub struct Plan {
    /// `None` leaves one that exists, so that the nodes get the same addresses if the spec goes back to them.
    pub addresses: Option<ConfigMap>,
    pub daemon_set: DaemonSet,
    /// The condition `AddressesDistinct`.
    pub distinct: Finding,
}

pub fn validate(vpn: &Vpn) -> Result<Pool, Outcome> {
    let spec = &vpn.spec;
    let pool = Pool::parse(spec.subnet.as_deref(), spec.address_pool.as_deref());
    workload::validate(&vpn.name_any(), &spec.secret_ref, spec.pod.as_ref(), pool.err().map(str::to_owned))?;
    pool.map_err(|problem| Outcome::stalled("InvalidSpec", problem))
}

/// A malformed token changes nothing while pods run, so that it cannot take a working VPN down.
pub fn plan(vpn: &Vpn, pool: Pool, observed: &Observed, defaults: &Defaults) -> Result<Plan, Outcome> {
    let live = observed.daemon_set.as_ref();
    let is_running = live.and_then(|live| live.status.as_ref()?.number_available) > Some(0);
    if let Some(malformed) = observed.token.validity.stall().filter(|_| is_running) {
        return Err(malformed);
    }
    let stored = live
        .and_then(|live| Some(Live { metadata: &live.metadata, template: &live.spec.as_ref()?.template }));
    let baseline = Baseline::new(stored, defaults, vpn.spec.pod.as_ref(), &observed.token);
    let addressing = Addressing::choose(&vpn.spec, pool, &baseline);
    let mut plan = Plan {
        addresses: None,
        daemon_set: daemon_set::build(vpn, addressing, defaults, &baseline),
        distinct: addressing.finding(),
    };
    if let Addressing::Assigned(pool) = addressing {
        let nodes: BTreeSet<_> = observed.pods.iter().filter_map(node_of).collect();
        let assigned = pool.assign(&known_addresses(vpn, observed), &nodes);
        if let Some(node) = nodes.iter().find(|node| !assigned.contains_key(**node)) {
            let message =
                format!("{} has no address left for node {node}; widen spec.addressPool", pool.range);
            plan.distinct = Finding::new(false, addresses::POOL_EXHAUSTED, message);
        }
        plan.addresses = Some(ConfigMap {
            metadata: ObjectMeta { name: Some(daemon_set::addresses_name(vpn)), ..Default::default() },
            data: Some(assigned).filter(|assigned| !assigned.is_empty()),
            ..Default::default()
        });
    }
    Ok(plan)
}

pub fn outcome(daemon_set: &DaemonSet, distinct: &Finding, pods: &[Pod]) -> Outcome {
    // One node cannot have the address of another.
    let has_several_nodes =
        daemon_set.status.as_ref().is_some_and(|status| status.desired_number_scheduled > 1);
    if let Some(fault) = distinct.stall().filter(|_| has_several_nodes) {
        return fault;
    }
    match daemon_set::shortfall(daemon_set) {
        None => Outcome::ready("PodsRunning", "edgevpn is running on every node"),
        Some(shortfall) => workload::waiting_for(pods, shortfall),
    }
}

/// Status is a second record, for when the ConfigMap has been deleted.
fn known_addresses(vpn: &Vpn, observed: &Observed) -> BTreeMap<String, String> {
    let stored = observed.addresses.as_ref().and_then(|addresses| addresses.data.clone());
    stored.or_else(|| Some(vpn.status.as_ref()?.addresses.clone())).unwrap_or_default()
}

/// A DaemonSet's pod names its node in an affinity before it is scheduled, so the address can be there first.
fn node_of(pod: &Pod) -> Option<&str> {
    let spec = pod.spec.as_ref()?;
    spec.node_name.as_deref().or_else(|| {
        let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let term = affinity
            .required_during_scheduling_ignored_during_execution
            .as_ref()?
            .node_selector_terms
            .first()?;
        Some(term.match_fields.as_ref()?.first()?.values.as_ref()?.first()?.as_str())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_new_vpn_or_one_that_asks_gets_addresses() {
        let legacy = json!({"metadata": {}, "spec": {"selector": {}, "template": {}}});
        let dhcp = json!([{"name": "DHCP", "value": "true"}]);
        for (spec, live, reason, addresses) in [
            (json!({}), json!(null), "Assigned", Some(3)),
            (json!({}), legacy.clone(), "SameAddress", None),
            (json!({"subnet": "10.9.0.0/24"}), legacy, "Assigned", Some(3)),
            (json!({"env": dhcp}), json!(null), "DHCP", None),
            (json!({"addressPool": "10.1.0.8/31"}), json!(null), "PoolExhausted", Some(2)),
        ] {
            let vpn = Vpn::new("a", from_value(spec.clone()).unwrap());
            let pod = |node| {
                from_value(json!({"metadata": {}, "spec": {"nodeName": node, "containers": []}})).unwrap()
            };
            let observed = Observed {
                token: Token::new(&vpn, "network", b"token"),
                daemon_set: from_value(live).unwrap(),
                addresses: None,
                pods: ["a", "b", "c"].map(pod).into(),
            };
            let pool = Pool::parse(vpn.spec.subnet.as_deref(), vpn.spec.address_pool.as_deref()).unwrap();
            let plan = plan(&vpn, pool, &observed, &Defaults::default()).unwrap();
            assert_eq!(plan.distinct.reason, reason, "{spec}");
            assert_eq!(plan.addresses.and_then(|it| it.data).map(|data| data.len()), addresses, "{spec}");
        }
    }
}
