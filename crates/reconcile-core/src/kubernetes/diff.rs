//! JSON merge patches (RFC 7386) between versions of an object.

use serde_json::{Map, Value};

/// The merge patch that turns `before` into `after`, or `None` if they are the same. `null` means absent.
pub(crate) fn diff(before: &Value, after: &Value) -> Option<Value> {
    if before == after {
        return None;
    }
    // A map that goes away is emptied key by key, since it may hold keys that `before` never saw.
    if !(before.is_object() && (after.is_object() || after.is_null())) {
        return Some(after.clone());
    }
    let old_keys = before.as_object().into_iter().flat_map(Map::keys);
    let new_keys = after.as_object().into_iter().flat_map(Map::keys).filter(|key| before.get(key).is_none());
    let keys = old_keys.chain(new_keys);
    let patch: Map<_, _> =
        keys.filter_map(|key| Some((key.clone(), field_diff(&before[key], &after[key])?))).collect();
    (!patch.is_empty()).then_some(Value::Object(patch))
}

fn field_diff(before: &Value, after: &Value) -> Option<Value> {
    if after.is_null() { (!before.is_null()).then_some(Value::Null) } else { diff(before, after) }
}

/// Whether `patch`, made against `base`, would overwrite a change that someone else made in `live`.
pub(crate) fn collides(patch: &Value, base: &Value, live: &Value) -> bool {
    match patch {
        Value::Object(fields) => fields.iter().any(|(key, patch)| collides(patch, &base[key], &live[key])),
        value => live != base && live != value,
    }
}

/// Adds a later merge patch to an earlier one. Unlike applying it, this keeps its nulls.
pub(crate) fn append(earlier: &mut Option<Value>, later: Option<Value>) {
    fn overlay(earlier: &mut Value, later: Value) {
        match (earlier, later) {
            (Value::Object(earlier), Value::Object(later)) => {
                later
                    .into_iter()
                    .for_each(|(key, value)| overlay(earlier.entry(key).or_insert(Value::Null), value));
            }
            (earlier, later) => *earlier = later,
        }
    }
    if let Some(later) = later {
        overlay(earlier.get_or_insert_default(), later);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn object() -> impl Strategy<Value = Value> {
        let map = |inner| prop::collection::btree_map("[abc]", inner, 0..3).prop_map(|map| json!(map));
        let leaf = prop_oneof![(0..3).prop_map(Value::from), Just(json!([1])), Just(json!([1, 2]))];
        map(leaf.prop_recursive(3, 12, 3, map).boxed())
    }

    proptest! {
        #[test]
        fn a_diff_applied_gives_the_new_object(before in object(), after in object()) {
            let mut patched = before.clone();
            json_patch::merge(&mut patched, &diff(&before, &after).unwrap_or(json!({})));
            assert_eq!(patched, after);
        }
    }

    #[test]
    fn a_diff_holds_only_what_changed() {
        let before = json!({"same": 1, "inner": {"same": 1, "gone": 2}, "null": null});
        let after = json!({"same": 1, "inner": {"same": 1, "new": 3}});
        assert_eq!(diff(&before, &after), Some(json!({"inner": {"gone": null, "new": 3}})));
        assert_eq!(diff(&json!({"null": null}), &json!({})), None);
        assert_eq!(diff(&json!({"ours": 1}), &Value::Null), Some(json!({"ours": null})));
    }

    #[test]
    fn only_a_different_change_to_the_same_field_collides() {
        let patch = json!({"a": {"id": 2}});
        let base = json!({"a": {"id": 1}});
        assert!(!collides(&patch, &base, &json!({"a": {"id": 1, "other": 9}})));
        assert!(!collides(&patch, &base, &json!({"a": {"id": 2}})));
        assert!(collides(&patch, &base, &json!({"a": {"id": 3}})));
        assert!(collides(&patch, &base, &json!({})));
    }
}
