//! Whether each node gets an address of its own. All of a DaemonSet's pods have the same `env`.

use k8s_openapi::api::core::v1::EnvVar;

use crate::workload::env;

/// The status, reason and message of `AddressesDistinct`.
pub fn judge(env: &[EnvVar]) -> (Option<bool>, &'static str, &'static str) {
    let find = |name| env::effective(env).find(|entry| entry.name == name);
    let dhcp = find("DHCP");
    // These are the spellings that Go takes for true.
    if matches!(dhcp.and_then(|dhcp| dhcp.value.as_deref()), Some("1" | "t" | "T" | "true" | "TRUE" | "True"))
    {
        (Some(true), "DHCP", "The peers agree on their addresses")
    } else if per_node(env).contains(&"ADDRESS") {
        (Some(true), "PerNodeAddress", "ADDRESS is made from a field that differs between nodes")
    } else if dhcp.is_some_and(|dhcp| dhcp.value_from.is_some()) {
        (
            None,
            "IndirectDHCP",
            "DHCP comes from another object; unless it is true, every node gets the same address",
        )
    } else {
        (
            Some(false),
            "SameAddress",
            "Every node gets the same address, which works for one node only; set DHCP to \"true\" in spec.env",
        )
    }
}

/// The variables whose values differ between nodes. `$(NAME)` expands only to a variable that comes earlier.
fn per_node(env: &[EnvVar]) -> Vec<&str> {
    let mut names = Vec::new();
    for entry in env::effective(env) {
        let field = entry.value_from.as_ref().and_then(|source| source.field_ref.as_ref());
        let is_own = field.is_some_and(|field| {
            let path = field.field_path.as_str();
            path.starts_with("status.") || matches!(path, "spec.nodeName" | "metadata.name" | "metadata.uid")
        });
        let value = entry.value.as_deref().unwrap_or_default();
        if is_own || names.iter().any(|name| value.contains(&format!("$({name})"))) {
            names.push(entry.name.as_str());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_dhcp_or_a_field_of_the_node_gives_distinct_addresses() {
        let literal = |name, value| json!({"name": name, "value": value});
        let field = |path| json!({"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": path}}});
        let mapped =
            |name| json!({"name": name, "valueFrom": {"configMapKeyRef": {"name": "a", "key": "b"}}});
        let derived = literal("ADDRESS", "$(IP)/24");
        for (env, reason) in [
            (json!([]), "SameAddress"),
            (json!([literal("ADDRESS", "10.1.0.7/24")]), "SameAddress"),
            (json!([mapped("ADDRESS")]), "SameAddress"),
            (json!([literal("DHCP", "true")]), "DHCP"),
            (json!([literal("DHCP", "true"), literal("DHCP", "false")]), "SameAddress"),
            (json!([mapped("DHCP")]), "IndirectDHCP"),
            (json!([field("status.hostIP"), derived]), "PerNodeAddress"),
            (json!([derived, field("status.hostIP")]), "SameAddress"),
            (json!([field("metadata.namespace"), derived]), "SameAddress"),
        ] {
            assert_eq!(judge(&serde_json::from_value::<Vec<_>>(env.clone()).unwrap()).1, reason, "{env}");
        }
    }
}
