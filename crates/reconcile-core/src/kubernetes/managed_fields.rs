//! Reads and rewrites the API server's record of who set which field.

use serde_json::Value;

/// Whether `manager` still owns every field of `desired`.
///
/// Whoever changes or removes a field takes it from its manager. So this finds all drift without comparing
/// values, which the server fills in and rewrites.
pub(crate) fn is_intact(live: &Value, manager: &str, desired: &Value) -> bool {
    let Some(entry) = entries(live).find(|entry| is_apply_by(entry, manager)) else { return false };
    let fields = &entry["fieldsV1"];
    desired.as_object().into_iter().flatten().all(|(key, value)| match key.as_str() {
        "apiVersion" | "kind" | "status" => true,
        "metadata" => ["labels", "annotations", "ownerReferences", "finalizers"]
            .iter()
            .all(|key| owns(&fields["f:metadata"][format!("f:{key}")], &value[key])),
        _ => owns(&fields[format!("f:{key}")], value),
    })
}

/// The record with the object's creator replaced by `manager`, or `None` if there is nothing to take over.
///
/// An apply removes only fields that its own manager applied. Without this, what the creator set and we do not
/// want would stay for ever. The creator is whoever wrote the reference to the owner, or whoever restored our
/// `annotation` from a backup.
pub(crate) fn taken_over(live: &Value, manager: &str, owner_uid: &str, annotation: &str) -> Option<Value> {
    if entries(live).any(|entry| is_apply_by(entry, manager)) {
        return None;
    }
    let reference = format!(r#"k:{{"uid":"{owner_uid}"}}"#);
    let mut record: Vec<Value> = entries(live).cloned().collect();
    let writer_of = |field: &str, item: &str| {
        let wrote = |entry: &Value| entry["fieldsV1"]["f:metadata"][field][item].is_object();
        record.iter().position(|entry| entry["subresource"].is_null() && wrote(entry))
    };
    // A restored child that was taken back has both, and only the restorer's entry holds its spec.
    let restorer = writer_of("f:annotations", &format!("f:{annotation}"));
    let index = restorer.or_else(|| writer_of("f:ownerReferences", &reference))?;
    let creator = &mut record[index];
    creator["manager"] = manager.into();
    creator["operation"] = "Apply".into();
    let metadata = creator["fieldsV1"]["f:metadata"].as_object_mut()?;
    // A finalizer belongs to the child's own controller, even where one program wrote both.
    metadata.remove("f:finalizers");
    // A restorer also wrote what users and other controllers had put there, which must stay.
    if restorer.is_some() {
        metadata.remove("f:annotations");
        metadata.remove("f:labels");
    }
    Some(record.into())
}

fn entries(live: &Value) -> impl Iterator<Item = &Value> {
    live["metadata"]["managedFields"].as_array().into_iter().flatten()
}

fn is_apply_by(entry: &Value, manager: &str) -> bool {
    entry["manager"] == manager && entry["operation"] == "Apply" && entry["subresource"].is_null()
}

fn owns(fields: &Value, desired: &Value) -> bool {
    // A node without children stands for the whole value below it.
    if fields.as_object().is_some_and(serde_json::Map::is_empty) {
        return true;
    }
    match desired {
        Value::Null => true,
        Value::Object(map) => map.iter().all(|(key, value)| owns(&fields[format!("f:{key}")], value)),
        Value::Array(items) => items.iter().all(|item| {
            fields
                .as_object()
                .into_iter()
                .flatten()
                .any(|(key, fields)| names(key, item) && owns(fields, item))
        }),
        _ => false,
    }
}

/// Whether a key of the record, such as `k:{"name":"web"}`, stands for this list item.
fn names(key: &str, item: &Value) -> bool {
    match key.split_once(':').and_then(|(form, json)| Some((form, serde_json::from_str(json).ok()?))) {
        // The server fills in defaults for keys that the item leaves out, such as a port's protocol.
        Some(("k", Value::Object(keys))) => {
            keys.iter().all(|(key, value)| item[key].is_null() || item[key] == *value)
        }
        Some(("v", value)) => value == *item,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const PORT: &str = r#"k:{"port":80,"protocol":"TCP"}"#;

    fn live(manager: &str, operation: &str, fields: &Value) -> Value {
        json!({"metadata": {"managedFields": [{"manager": manager, "operation": operation, "fieldsV1": fields}]}})
    }

    #[test]
    fn losing_any_field_is_drift() {
        let desired = json!({
            "kind": "Service",
            "metadata": {"name": "web", "labels": {"a": "b"}},
            "spec": {"selector": {"app": "web"}, "ports": [{"port": 80, "name": "http"}], "externalIPs": []},
        });
        let fields = json!({
            "f:metadata": {"f:labels": {"f:a": {}}},
            "f:spec": {"f:selector": {}, "f:ports": {PORT: {".": {}, "f:port": {}, "f:name": {}}}},
        });
        assert!(is_intact(&live("us", "Apply", &fields), "us", &desired));
        assert!(!is_intact(&live("them", "Apply", &fields), "us", &desired));
        for loss in [
            json!({"f:metadata": null}),
            json!({"f:spec": {"f:selector": null}}),
            json!({"f:spec": {"f:ports": null}}),
            json!({"f:spec": {"f:ports": {PORT: {"f:name": null}}}}),
        ] {
            let mut fields = fields.clone();
            json_patch::merge(&mut fields, &loss);
            assert!(!is_intact(&live("us", "Apply", &fields), "us", &desired), "{loss}");
        }
    }

    #[test]
    fn only_the_creator_is_taken_over_and_only_once() {
        let fields = json!({"f:metadata": {"f:ownerReferences": {r#"k:{"uid":"1"}"#: {}}}});
        let ours = live("us", "Apply", &fields);
        let mut held = fields.clone();
        held["f:metadata"]["f:finalizers"] = json!({r#"v:"guest""#: {}});
        let theirs = live("manager", "Update", &held);
        assert_eq!(
            taken_over(&theirs, "us", "1", "applied").as_ref(),
            Some(&ours["metadata"]["managedFields"])
        );
        assert_eq!(taken_over(&theirs, "us", "2", "applied"), None);
        assert_eq!(taken_over(&ours, "us", "1", "applied"), None);
    }
}
