//! Decides what to do about a cluster's entries.

use std::fmt;

use crate::api::CloudStackCluster;
use crate::cloudstack::{Entry, NewEntry};

#[derive(Debug, PartialEq)]
pub enum Action {
    /// Records the ID of an entry that exists.
    Adopt(String),
    Create(NewEntry),
    /// Deletes the entry with this ID.
    Delete(String),
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// A reason and a message.
    pub warning: Option<(&'static str, String)>,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Adopt(id) => write!(f, "adopt entry {id}"),
            Self::Create(entry) => write!(f, "create the entry {:?}", entry.name),
            Self::Delete(id) => write!(f, "delete entry {id}"),
        }
    }
}

/// The plan for a live cluster. Of `entries`, the first is the one to keep.
pub fn sync(object: &CloudStackCluster, desired: NewEntry, entries: &[&Entry]) -> Plan {
    let [kept, duplicates @ ..] = entries else {
        let missing = |id| format!("Entry {id} is gone or is not this cluster's, so a new one is needed");
        let warning = object.entry_id().map(|id| ("EntryMissing", missing(id)));
        return Plan { actions: vec![Action::Create(desired)], warning };
    };

    let mut plan = Plan::default();
    if !object.has_recorded(&kept.id) {
        plan.actions.push(Action::Adopt(kept.id.clone()));
    }
    // Its name holds this object's UID, so it comes from a create that was repeated.
    if let Some(spare) = duplicates.iter().find(|entry| entry.is_empty()) {
        plan.actions.push(Action::Delete(spare.id.clone()));
    }
    let in_use: Vec<_> =
        duplicates.iter().filter(|entry| !entry.is_empty()).map(|entry| &*entry.id).collect();
    if !in_use.is_empty() {
        let message = format!(
            "Keeping entry {}; its namesakes {} have members, so they stay until the cluster is deleted",
            kept.id,
            in_use.join(", ")
        );
        plan.warning = Some(("DuplicateEntries", message));
    }
    plan
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn entry(id: &str) -> Entry {
        let members = if id.starts_with("used") { json!([{"id": "vm"}]) } else { json!([]) };
        from_value(json!({"id": id, "name": "name", "virtualmachines": members})).unwrap()
    }

    #[test]
    fn one_entry_is_kept_and_only_an_empty_duplicate_is_deleted() {
        let cases: [(_, &[&str], _, _); 6] = [
            (None, &[], r#"create the entry "name""#, None),
            (Some("a"), &[], r#"create the entry "name""#, Some("EntryMissing")),
            (Some("a"), &["a"], "", None),
            (None, &["a"], "adopt entry a", None),
            (Some("x"), &["a", "b", "c"], "adopt entry a; delete entry b", None),
            (Some("a"), &["a", "used", "c"], "delete entry c", Some("DuplicateEntries")),
        ];
        for (recorded, ids, actions, warning) in cases {
            let mut object: CloudStackCluster =
                from_value(json!({"metadata": {}, "spec": {}, "status": {}})).unwrap();
            object.record_entry(recorded);
            let entries: Vec<_> = ids.iter().copied().map(entry).collect();
            let desired = NewEntry { name: "name".into(), ..NewEntry::default() };

            let plan = sync(&object, desired, &entries.iter().collect::<Vec<_>>());
            let shown: Vec<_> = plan.actions.iter().map(Action::to_string).collect();
            assert_eq!(shown.join("; "), actions, "{ids:?}");
            assert_eq!(plan.warning.map(|(reason, _)| reason), warning, "{ids:?}");
        }
    }
}
