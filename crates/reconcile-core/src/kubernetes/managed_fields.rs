//! Reads and rewrites the API server's record of who set which field.

use std::collections::HashMap;

use serde_json::{Map, Value};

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

/// The other manager that is most likely to have changed what `desired` sets: one that now owns such a field, or else
/// the last to write, since removing a field leaves no trace.
pub(crate) fn rival<'a>(live: &'a Value, manager: &str, desired: &Value) -> Option<&'a str> {
    let others =
        entries(live).filter(|entry| entry["manager"] != manager && entry["subresource"] != "status");
    let likeliest =
        others.max_by_key(|entry| (overlaps(&entry["fieldsV1"], desired), entry["time"].as_str()));
    likeliest?["manager"].as_str()
}

fn overlaps(fields: &Value, desired: &Value) -> bool {
    match desired {
        _ if fields.is_null() => false,
        Value::Object(map) if fields.as_object().is_some_and(|fields| !fields.is_empty()) => {
            map.iter().any(|(key, value)| overlaps(&fields[format!("f:{key}")], value))
        }
        _ => true,
    }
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
    if fields.as_object().is_some_and(Map::is_empty) {
        return true;
    }
    match desired {
        Value::Null => true,
        Value::Object(map) => map.iter().all(|(key, value)| owns(&fields[format!("f:{key}")], value)),
        Value::Array(items) => {
            let recorded = RecordedItems::new(fields);
            items.iter().all(|item| recorded.candidates(item).any(|fields| owns(fields, item)))
        }
        _ => false,
    }
}

/// The record's entries for the items of one list, whose keys look like `k:{"name":"web"}` or `v:"text"`.
struct RecordedItems<'a> {
    by_value: HashMap<Value, &'a Value>,
    by_keys: HashMap<Map<String, Value>, &'a Value>,
}

impl<'a> RecordedItems<'a> {
    fn new(fields: &'a Value) -> Self {
        let mut recorded = Self { by_value: HashMap::new(), by_keys: HashMap::new() };
        for (key, fields) in fields.as_object().into_iter().flatten() {
            let Some((form, json)) = key.split_once(':') else { continue };
            match (form, serde_json::from_str(json)) {
                ("k", Ok(Value::Object(keys))) => recorded.by_keys.insert(keys, fields),
                ("v", Ok(value)) => recorded.by_value.insert(value, fields),
                _ => None,
            };
        }
        recorded
    }

    /// The entries that can stand for `item`. One look-up finds it, unless the item leaves out a key that the server
    /// fills in, such as a port's protocol.
    fn candidates(&self, item: &Value) -> impl Iterator<Item = &'a Value> {
        let key_names = self.by_keys.keys().next().into_iter().flat_map(Map::keys);
        let item_keys: Map<_, _> = key_names.map(|name| (name.clone(), item[name].clone())).collect();
        let exact = self.by_keys.get(&item_keys).or_else(|| self.by_value.get(item));
        let fits = |keys: &Map<String, Value>| {
            keys.iter().all(|(name, value)| item[name].is_null() || item[name] == *value)
        };
        let defaulted = self.by_keys.iter().filter(move |(keys, _)| fits(keys)).map(|(_, fields)| fields);
        exact.into_iter().chain(defaulted).copied()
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
    fn a_long_list_is_checked_in_linear_time() {
        let names = (0..20_000).map(|number| format!("V{number}"));
        let desired = json!({"env": Vec::from_iter(names.clone().map(|name| json!({"name": name})))});
        let entry = |name| (format!(r#"k:{{"name":"{name}"}}"#), json!({"f:name": {}}));
        let live = live("us", "Apply", &json!({"f:env": Map::from_iter(names.map(entry))}));
        let started = std::time::Instant::now();
        assert!(is_intact(&live, "us", &desired));
        // Comparing each item with each entry takes minutes.
        assert!(started.elapsed().as_secs() < 20, "{:?}", started.elapsed());
    }

    #[test]
    fn the_rival_is_whoever_owns_our_field_or_else_wrote_last() {
        let entry = |manager, time, key: &str| json!({"manager": manager, "time": time, "fieldsV1": {"f:data": {key: {}}}});
        let entries = [entry("us", "3", "f:c"), entry("scaler", "1", "f:a"), entry("labeller", "2", "f:b")];
        let live = json!({"metadata": {"managedFields": entries}});
        assert_eq!(rival(&live, "us", &json!({"data": {"a": "1"}})), Some("scaler"));
        assert_eq!(rival(&live, "us", &json!({"data": {"gone": "1"}})), Some("labeller"));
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
