//! Finds a tool that owns what an upgrade writes. Taking a field from a server-side applier makes its whole apply fail.

use kube::ResourceExt;
use kube::api::DynamicObject;
use reconcile_core::Outcome;
use serde_json::{Value, json};

use super::variables::{Slot, items};
use crate::patch::FIELD_MANAGER;

/// Fails if another tool owns a slot or, with `sets_version`, the version.
pub fn check(cluster: &DynamicObject, slots: &[Slot], sets_version: bool) -> Result<(), Outcome> {
    for entry in cluster.metadata.managed_fields.iter().flatten() {
        let manager = entry.manager.as_deref().unwrap_or_default();
        let Some(fields) =
            entry.fields_v1.as_ref().filter(|_| keeps_applying(manager, entry.operation.as_deref()))
        else {
            continue;
        };
        let topology = &fields.0["f:spec"]["f:topology"];
        let version =
            (sets_version && topology["f:version"].is_object()).then(|| "spec.topology.version".to_owned());
        let variables = slots
            .iter()
            .filter(|slot| owns(topology, slot))
            .map(|slot| format!("the variable {}", slot.path));
        let owned = Vec::from_iter(version.into_iter().chain(variables));
        if !owned.is_empty() {
            let message = format!(
                "{manager} owns {}, so the Cluster is left as it is. {}",
                owned.join(" and "),
                recipe(manager, cluster, slots)
            );
            return Err(Outcome::stalled("FieldsOwnedElsewhere", message));
        }
    }
    Ok(())
}

fn keeps_applying(manager: &str, operation: Option<&str>) -> bool {
    let is_exempt = manager.starts_with("kubectl") || manager == FIELD_MANAGER || manager == "capi-topology";
    is_argo(manager) || (operation == Some("Apply") && !is_exempt)
}

/// It applies on the client's side by default, which is recorded as an update.
fn is_argo(manager: &str) -> bool {
    manager.starts_with("argocd-")
}

/// A field that has no entries below it is owned as a whole.
fn owns(topology: &Value, slot: &Slot) -> bool {
    let variable = format!("k:{}", json!({"name": slot.variable}));
    let way = ["f:variables".to_owned(), variable, "f:value".to_owned()];
    let mut owned = topology;
    for step in way.into_iter().chain(slot.fields.iter().map(|field| format!("f:{field}"))) {
        owned = &owned[step];
        if owned.as_object().is_none_or(|below| below.is_empty()) {
            break;
        }
    }
    owned.is_object()
}

/// A field that only one applier owns is deleted when it leaves that applier's manifest, so we first own it too.
fn recipe(manager: &str, cluster: &DynamicObject, slots: &[Slot]) -> String {
    if is_argo(manager) {
        return "Give the Application the sync option RespectIgnoreDifferences=true and, for this Cluster, \
            ignoreDifferences with managedFieldsManagers: [image-builder-operator]. Then set spec.forceOwnership"
            .to_owned();
    }
    let topology = &cluster.data["spec"]["topology"];
    let mut shared = json!({"version": topology["version"]});
    let is_named = |variable: &&Value| slots.iter().any(|slot| variable["name"] == slot.variable.as_str());
    let variables = Vec::from_iter(items(&topology["variables"]).filter(is_named).map(|variable| {
        let name = variable["name"].as_str().unwrap_or_default();
        let ways =
            Vec::from_iter(slots.iter().filter(|slot| slot.variable == name).map(|slot| &slot.fields[..]));
        json!({"name": name, "value": only(&variable["value"], &ways)})
    }));
    if !variables.is_empty() {
        shared["variables"] = variables.into();
    }
    let manifest = json!({
        "apiVersion": cluster.types.as_ref().map(|types| &types.api_version),
        "kind": "Cluster",
        "metadata": {"name": cluster.name_any(), "namespace": cluster.namespace()},
        "spec": {"topology": shared},
    });
    format!(
        "To hand them over, run `printf %s '{}' | kubectl apply --server-side --field-manager={FIELD_MANAGER} -f -`, \
         and then take those fields out of the manifest that {manager} applies",
        manifest.to_string().replace('\'', r"'\''"),
    )
}

/// The parts of `value` that lie on one of the ways. A list can only be owned as a whole.
fn only(value: &Value, ways: &[&[String]]) -> Value {
    let Value::Object(fields) = value else { return value.clone() };
    let kept = fields.iter().filter_map(|(name, field)| {
        let onward = Vec::from_iter(ways.iter().filter(|way| way.first() == Some(name)).map(|way| &way[1..]));
        (!onward.is_empty()).then(|| (name.clone(), only(field, &onward)))
    });
    kept.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn checked(manager: &str, operation: &str, owned: Value) -> Result<(), Outcome> {
        let topology = json!({"version": "v1.0.0", "variables": [{"name": "clone", "value": {"id": "it's", "other": 1}}]});
        let slots =
            Slot::all(&topology, &from_value(json!({"topologyVariable": "clone.id"})).unwrap()).unwrap();
        let entry = json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": {"f:topology": owned}}});
        let cluster = json!({"metadata": {"managedFields": [entry]}, "spec": {"topology": topology}});
        check(&from_value(cluster).unwrap(), &slots, true)
    }

    #[test]
    fn only_a_tool_that_will_apply_again_keeps_its_fields() {
        let version = || json!({"f:version": {}});
        let variable =
            |name: &str, owned| json!({"f:variables": {format!(r#"k:{{"name":"{name}"}}"#): owned}});
        for (manager, operation, owned, is_free) in [
            ("kustomize-controller", "Apply", version(), false),
            ("argocd-controller", "Update", version(), false),
            ("kubectl", "Apply", version(), true),
            ("kubectl-client-side-apply", "Update", version(), true),
            ("manager", "Update", version(), true),
            (FIELD_MANAGER, "Apply", version(), true),
            ("helm", "Apply", json!({"f:workers": {}}), true),
            ("helm", "Apply", json!({"f:variables": {}}), false),
            ("helm", "Apply", variable("clone", json!({"f:value": {}})), false),
            ("helm", "Apply", variable("clone", json!({"f:value": {"f:id": {}}})), false),
            ("helm", "Apply", variable("clone", json!({"f:value": {"f:other": {}}})), true),
            ("helm", "Apply", variable("proxy", json!({"f:value": {}})), true),
        ] {
            assert_eq!(checked(manager, operation, owned.clone()).is_ok(), is_free, "{manager} {owned}");
        }
    }

    #[test]
    fn the_recipe_shares_nothing_else_and_quotes_the_id() {
        let message = checked("helm", "Apply", json!({"f:version": {}})).unwrap_err().to_string();
        assert!(message.contains(r#""value":{"id":"it'\''s"}"#), "{message}");
    }
}
