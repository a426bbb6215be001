//! What a reader uses of an object that is not its child, so that other changes need not wake it.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::hash::hash;

/// The part of an object that counts. The labels and annotations that tools and people add for themselves do not.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(crate) struct View {
    /// JSON pointers, or `None` for all but the metadata.
    pub fields: Option<&'static [&'static str]>,
    /// Whether the object was read in a list, whose reader may select by any label.
    pub listed: bool,
}

/// Hashes of an object as it was read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Usage {
    pub view: View,
    pub(super) content: u64,
    /// Of all labels and annotations.
    pub(super) tags: u64,
}

/// The domains under which this operator's labels and annotations are, such as `kairos.io`.
pub(super) struct Domains(Vec<String>);

impl Domains {
    pub fn of_groups<'a>(groups: impl Iterator<Item = &'a str>) -> Self {
        let registered =
            |group: &'a str| group.rmatch_indices('.').nth(1).map_or(group, |(dot, _)| &group[dot + 1..]);
        Self(groups.map(registered).chain(["reconcile-core"]).map(str::to_owned).collect())
    }

    pub fn usage(&self, object: &Value, view: View) -> Usage {
        let metadata = &object["metadata"];
        let all = |field| -> BTreeMap<&str, &str> {
            let pairs = metadata[field].as_object().into_iter().flatten();
            pairs.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?))).collect()
        };
        let mut labels = all("labels");
        let mut annotations = all("annotations");
        let tags = hash_tags(&labels, &annotations);
        labels.retain(|key, _| view.listed || self.covers(key));
        annotations.retain(|key, _| self.covers(key));

        let lifecycle = ["uid", "deletionTimestamp", "ownerReferences"].map(|field| &metadata[field]);
        let body: Vec<&Value> = match view.fields {
            Some(pointers) => pointers.iter().map(|it| object.pointer(it).unwrap_or(&Value::Null)).collect(),
            None => vec![&metadata["finalizers"]],
        };
        let is_body = |key: &str| view.fields.is_none() && !["apiVersion", "kind", "metadata"].contains(&key);
        let rest: Vec<_> = object.as_object().into_iter().flatten().filter(|(key, _)| is_body(key)).collect();
        Usage { view, tags, content: hash((labels, annotations, lifecycle, body, rest)) }
    }

    fn covers(&self, key: &str) -> bool {
        key.split_once('/').is_some_and(|(prefix, _)| self.0.iter().any(|domain| prefix.ends_with(domain)))
    }
}

pub(super) fn hash_tags<S: std::hash::Hash>(labels: &BTreeMap<S, S>, annotations: &BTreeMap<S, S>) -> u64 {
    hash((labels, annotations))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_the_view_covers_changes_the_content() {
        let domains = Domains::of_groups(["infrastructure.cluster.x-k8s.io"].into_iter());
        let by_name = View { fields: None, listed: false };
        let listed = View { fields: None, listed: true };
        let spec_only = View { fields: Some(&["/spec"]), listed: false };
        let before = json!({"kind": "A", "metadata": {"uid": "1"}, "spec": {"a": 1}, "status": {"b": 1}});
        for (change, counts) in [
            (json!({"kind": null, "metadata": {"resourceVersion": "2"}}), [false, false, false]),
            (json!({"metadata": {"annotations": {"note": "x", "argocd.io/id": "y"}}}), [false, false, false]),
            (json!({"metadata": {"labels": {"team": "x"}}}), [false, true, false]),
            (json!({"metadata": {"annotations": {"reconcile-core/allow": "*"}}}), [true, true, true]),
            (json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}}), [true, true, true]),
            (json!({"metadata": {"uid": "2"}}), [true, true, true]),
            (json!({"metadata": {"finalizers": ["x"]}}), [true, true, false]),
            (json!({"spec": {"a": 2}}), [true, true, true]),
            (json!({"status": {"b": 2}}), [true, true, false]),
        ] {
            let mut after = before.clone();
            json_patch::merge(&mut after, &change);
            let differs = |view| domains.usage(&before, view).content != domains.usage(&after, view).content;
            assert_eq!([by_name, listed, spec_only].map(differs), counts, "{change}");
        }
    }
}
