//! Decodes as much of a stored object as can be decoded.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use serde_path_to_error::{Path, Segment};

const MOST_FIELDS_LEFT_OUT: usize = 32;

/// A field that does not fit its type.
#[derive(Debug, PartialEq)]
pub(crate) struct UnreadableField {
    pub path: String,
    /// Never quotes the value, which may be a password.
    pub problem: String,
}

/// The object without the fields that do not fit, and those fields. The object is `None` if nothing usable
/// remains. Unreadable status is dropped without a word, since the pass writes it anew.
pub(crate) fn decode<K: DeserializeOwned>(stored: &Value) -> (Option<K>, Vec<UnreadableField>) {
    if let Ok(object) = K::deserialize(stored) {
        return (Some(object), Vec::new());
    }
    let mut rest = stored.clone();
    if rest["spec"].is_null() {
        rest["spec"] = json!({});
    }
    let mut unreadable = Vec::new();
    for _ in 0..MOST_FIELDS_LEFT_OUT {
        let error = match serde_path_to_error::deserialize(&rest) {
            Ok(object) => return (Some(object), unreadable),
            Err(error) => error,
        };
        let path = error.path().to_string();
        let removed = path != "spec" && remove(&mut rest, error.path()).is_some();
        if !removed || !path.starts_with("status") {
            unreadable.push(UnreadableField { path, problem: without_value(&error.inner().to_string()) });
        }
        if !removed {
            break;
        }
    }
    (None, unreadable)
}

/// The whole object, or the first field that does not fit.
pub(crate) fn strictly<K: DeserializeOwned>(stored: &Value) -> anyhow::Result<K> {
    // Tracking the path costs an allocation for each key.
    K::deserialize(stored)
        .or_else(|_| serde_path_to_error::deserialize(stored))
        .map_err(|error| anyhow::anyhow!("{}: {}", error.path(), without_value(&error.inner().to_string())))
}

fn without_value(error: &str) -> String {
    error
        .rsplit_once(", expected ")
        .map_or_else(|| error.to_owned(), |(_, wanted)| format!("expected {wanted}"))
}

fn remove(object: &mut Value, path: &Path) -> Option<Value> {
    let segments: Vec<_> =
        path.iter().take_while(|s| matches!(s, Segment::Map { .. } | Segment::Seq { .. })).collect();
    let (last, parents) = segments.split_last()?;
    let parent = parents.iter().try_fold(object, |value, segment| match segment {
        Segment::Map { key } => value.get_mut(key),
        Segment::Seq { index } => value.get_mut(index),
        _ => None,
    })?;
    match (last, parent) {
        (Segment::Map { key }, Value::Object(fields)) => fields.remove(key),
        (Segment::Seq { index }, Value::Array(items)) if *index < items.len() => Some(items.remove(*index)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default)]
    struct Part {
        size: i32,
        ports: Vec<u16>,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    struct Thing<S = Part> {
        spec: S,
        status: Option<Part>,
    }

    #[test]
    fn bad_fields_are_named_without_their_values() {
        let stored =
            json!({"spec": {"size": "hunter2, expected x", "ports": [80, 70000]}, "status": {"size": []}});
        let (thing, unreadable) = decode::<Thing>(&stored);
        assert_eq!(
            thing,
            Some(Thing { spec: Part { size: 0, ports: vec![80] }, status: Some(Part::default()) })
        );
        let found: Vec<_> =
            unreadable.iter().map(|field| format!("{}: {}", field.path, field.problem)).collect();
        assert_eq!(found, ["spec.ports[1]: expected u16", "spec.size: expected i32"]);
    }

    #[test]
    fn an_absent_spec_is_an_empty_one() {
        assert_eq!(
            decode::<Thing>(&json!({})),
            (Some(Thing { spec: Part::default(), status: None }), vec![])
        );
    }

    #[test]
    fn a_spec_that_lacks_a_required_field_is_not_invented() {
        let (thing, unreadable) = decode::<Thing<Thing>>(&json!({"spec": {}}));
        assert_eq!(thing, None);
        assert_eq!(
            unreadable,
            [UnreadableField { path: "spec".into(), problem: "missing field `spec`".into() }]
        );
    }

    proptest::proptest! {
        #[test]
        fn what_fits_is_kept_and_no_value_is_quoted(ports: Vec<i32>, text in "[ -~]{0,20}") {
            let ports = &ports[..ports.len().min(MOST_FIELDS_LEFT_OUT - 2)];
            let ports: Vec<_> = ports.iter().map(|port| port >> 15).collect();
            let stored = json!({"spec": {"size": format!("{text}hunter2"), "ports": ports}});
            let (thing, unreadable) = decode::<Thing>(&stored);
            let fitting: Vec<u16> = ports.iter().filter_map(|&port| port.try_into().ok()).collect();
            assert_eq!(unreadable.len(), 1 + ports.len() - fitting.len());
            assert_eq!(thing.unwrap().spec.ports, fitting);
            assert!(!format!("{unreadable:?}").contains("hunter2"));
        }
    }
}
