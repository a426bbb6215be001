//! Where a VPN's nodes get their addresses. All of a DaemonSet's pods have the same `env`.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::EnvVar;

use super::pool::Pool;
use crate::api::VpnSpec;
use crate::workload::baseline::Baseline;
use crate::workload::env;
use crate::workload::finding::Finding;

pub const POOL_EXHAUSTED: &str = "PoolExhausted";

#[derive(Clone, Copy)]
pub enum Addressing {
    /// By the operator.
    Assigned(Pool),
    /// By an election among the peers.
    Dhcp,
    /// `DHCP` comes from a ConfigMap or a Secret.
    IndirectDhcp,
    /// `ADDRESS` is made from a field that differs between nodes.
    PerNode,
    Same,
}

impl Addressing {
    /// A VPN from before the operator assigned addresses keeps edgevpn's default, until its spec names a network.
    pub fn choose(spec: &VpnSpec, pool: Pool, baseline: &Baseline) -> Self {
        let assigns = !baseline.is_legacy || names_a_network(spec);
        Self::from_env(&spec.env).unwrap_or(if assigns { Self::Assigned(pool) } else { Self::Same })
    }

    /// The condition `AddressesDistinct`.
    pub fn finding(self) -> Finding {
        let cure =
            "remove ADDRESS and DHCP from spec.env and set spec.subnet, and the operator assigns addresses";
        match self {
            Self::Assigned(pool) => Finding::new(
                true,
                "Assigned",
                format!("Each node of this cluster has its own address in {}", pool.range),
            ),
            Self::PerNode => Finding::new(
                true,
                "PerNodeAddress",
                "ADDRESS is made from a field that differs between nodes",
            ),
            Self::Dhcp => Finding::new(
                None,
                "DHCP",
                format!(
                    "edgevpn's election gives no address to a lone node, and can halt while tunnels share the token; {cure}"
                ),
            ),
            Self::IndirectDhcp => Finding::new(
                None,
                "IndirectDHCP",
                "DHCP comes from another object; unless it is true, every node gets the same address",
            ),
            Self::Same => Finding::new(
                false,
                "SameAddress",
                format!("Every node gets the same address, which works for one node only; {cure}"),
            ),
        }
    }

    fn from_env(env: &[EnvVar]) -> Option<Self> {
        let find = |name| env::effective(env).find(|entry| entry.name == name);
        let dhcp = find("DHCP");
        // These are the spellings that Go takes for true.
        if matches!(
            dhcp.and_then(|dhcp| dhcp.value.as_deref()),
            Some("1" | "t" | "T" | "true" | "TRUE" | "True")
        ) {
            Some(Self::Dhcp)
        } else if per_node(env).contains("ADDRESS") {
            Some(Self::PerNode)
        } else if dhcp.is_some_and(|dhcp| dhcp.value_from.is_some()) {
            Some(Self::IndirectDhcp)
        } else {
            find("ADDRESS").map(|_| Self::Same)
        }
    }
}

/// A sentence for each field that is set and has no effect.
pub fn unused_fields(spec: &VpnSpec) -> impl Iterator<Item = &'static str> + use<> {
    let is_overruled = names_a_network(spec) && Addressing::from_env(&spec.env).is_some();
    let network = is_overruled
        .then_some("spec.subnet and spec.addressPool have no effect beside ADDRESS or DHCP in spec.env");
    network.into_iter().chain(env::unused(&spec.env))
}

fn names_a_network(spec: &VpnSpec) -> bool {
    spec.subnet.is_some() || spec.address_pool.is_some()
}

/// The variables whose values differ between nodes. `$(NAME)` expands only to a variable that comes earlier.
fn per_node(env: &[EnvVar]) -> HashSet<&str> {
    let mut names = HashSet::new();
    for entry in env::effective(env) {
        let field = entry.value_from.as_ref().and_then(|source| source.field_ref.as_ref());
        let is_own = field.is_some_and(|field| {
            let path = field.field_path.as_str();
            path.starts_with("status.") || matches!(path, "spec.nodeName" | "metadata.name" | "metadata.uid")
        });
        let value = entry.value.as_deref().unwrap_or_default();
        if is_own || env::references(value).any(|name| names.contains(name)) {
            names.insert(entry.name.as_str());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_environment_can_choose_the_addresses() {
        let literal = |name, value| json!({"name": name, "value": value});
        let field = |path| json!({"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let mapped =
            |name| json!({"name": name, "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}});
        let derived = literal("ADDRESS", "$(IP)/24");
        for (env, reason) in [
            (json!([]), "none"),
            (json!([literal("ADDRESS", "10.1.0.7/24"), mapped("DHCP")]), "IndirectDHCP"),
            (json!([literal("ADDRESS", "10.1.0.7/24")]), "SameAddress"),
            (json!([mapped("ADDRESS")]), "SameAddress"),
            (json!([literal("DHCP", "true")]), "DHCP"),
            (json!([literal("DHCP", "true"), literal("DHCP", "false")]), "none"),
            (json!([mapped("DHCP")]), "IndirectDHCP"),
            (json!([field("status.hostIP"), derived]), "PerNodeAddress"),
            (json!([derived, field("status.hostIP")]), "SameAddress"),
            (json!([field("metadata.namespace"), derived]), "SameAddress"),
        ] {
            let chosen = Addressing::from_env(&serde_json::from_value::<Vec<_>>(env.clone()).unwrap());
            assert_eq!(chosen.map_or("none", |chosen| chosen.finding().reason), reason, "{env}");
        }
    }
}
