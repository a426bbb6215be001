//! What reaches all members at once, since it disturbs no guest: deletion protection and two annotations.
//!
//! A member can also have any of them by itself. So it lists those that it got from the set, and only these go again
//! when the set drops them.

use std::collections::BTreeMap;

use kube::ResourceExt;
use reconcile_core::ALLOW_ANNOTATION;
use serde_json::{Value, json};

use super::members::{LABEL, REVISION};
use crate::api::{VirtualMachine, VirtualMachineSet};

/// Lists the names of what the member got from the set, with commas between them.
const INHERITED: &str = "proxmox.alperen.cloud/inherited";
const PROTECTION: &str = "deletionProtection";
const ANNOTATIONS: [&str; 2] = [ALLOW_ANNOTATION, "proxmox.alperen.cloud/may-use"];

pub struct Inheritance {
    set: String,
    protected: bool,
    /// `None` for one that the member must not have. The member's own are not here.
    annotations: BTreeMap<&'static str, Option<String>>,
}

impl Inheritance {
    pub fn of(set: &VirtualMachineSet, member: &VirtualMachine) -> Self {
        let listed = member.annotations().get(INHERITED).map_or("", String::as_str);
        let came_from_set = |name: &str| listed.split(',').any(|entry| entry == name);
        // kubemox and earlier releases copied the set's protection and listed nothing.
        let was_copied = set.spec.deletion_protection && !member.annotations().contains_key(REVISION);
        let has_own_protection = member.spec.deletion_protection && !came_from_set(PROTECTION) && !was_copied;

        let mut inherited = Vec::new();
        if set.spec.deletion_protection && !has_own_protection {
            inherited.push(PROTECTION);
        }
        let mut annotations = BTreeMap::new();
        for name in ANNOTATIONS {
            if came_from_set(name) || !member.annotations().contains_key(name) {
                let value = set.annotations().get(name).cloned();
                inherited.extend(value.as_ref().map(|_| name));
                annotations.insert(name, value);
            }
        }
        annotations.insert(INHERITED, Some(inherited.join(",")).filter(|list| !list.is_empty()));
        Self {
            set: set.name_any(),
            protected: set.spec.deletion_protection || has_own_protection,
            annotations,
        }
    }

    /// The merge patch that the member needs, if any.
    pub fn patch_for(&self, member: &VirtualMachine) -> Option<Value> {
        let is_current = member.spec.deletion_protection == self.protected
            && member.labels().get(LABEL) == Some(&self.set)
            && self.annotations.iter().all(|(name, value)| member.annotations().get(*name) == value.as_ref());
        let mut patch = json!({"metadata": {"annotations": self.annotations, "labels": {LABEL: self.set}}});
        // Sending an unchanged `false` could undo protection that a user has set since the member was read.
        if member.spec.deletion_protection != self.protected {
            patch["spec"] = json!({PROTECTION: self.protected});
        }
        (!is_current).then_some(patch)
    }

    pub fn added_to(&self, mut member: VirtualMachine) -> VirtualMachine {
        let present =
            self.annotations.iter().filter_map(|(name, value)| Some((name.to_string(), value.clone()?)));
        member.annotations_mut().extend(present);
        member.spec.deletion_protection = self.protected;
        member
    }
}

#[cfg(test)]
mod tests {
    use super::super::members::tests::set;
    use super::super::members::validate;
    use super::*;

    /// A member with this merge patch, after it has lived under each of these sets in turn.
    fn member_after(own: &Value, sets: &[&Value]) -> VirtualMachine {
        let mut member = serde_json::to_value(&validate(&set(json!({}))).unwrap().members[0]).unwrap();
        json_patch::merge(&mut member, own);
        for patch in sets {
            let set = set((*patch).clone());
            let before = serde_json::from_value(member.clone()).unwrap();
            json_patch::merge(
                &mut member,
                &Inheritance::of(&set, &before).patch_for(&before).unwrap_or(json!({})),
            );
            let after = serde_json::from_value(member.clone()).unwrap();
            assert_eq!(Inheritance::of(&set, &after).patch_for(&after), None);
        }
        serde_json::from_value(member).unwrap()
    }

    #[test]
    fn a_member_loses_only_the_protection_that_it_got_from_the_set() {
        let plain = json!({});
        let protected = json!({"spec": {"deletionProtection": true}});
        let from_kubemox = json!({"spec": {"deletionProtection": true}, "metadata": {"annotations": null}});
        for (own, sets, expected) in [
            (&plain, vec![&protected], true),
            (&plain, vec![&protected, &plain], false),
            (&protected, vec![&plain], true),
            (&protected, vec![&protected, &plain], true),
            (&from_kubemox, vec![&plain], true),
            (&from_kubemox, vec![&protected, &plain], false),
        ] {
            assert_eq!(member_after(own, &sets).spec.deletion_protection, expected, "{own} {sets:?}");
        }
    }

    #[test]
    fn a_members_own_annotation_wins_and_stays() {
        let plain = json!({});
        let [a, b] = ["a", "b"].map(|team| json!({"metadata": {"annotations": {ALLOW_ANNOTATION: team}}}));
        for (own, sets, expected) in [
            (&plain, vec![&a, &b], Some("b")),
            (&plain, vec![&a, &plain], None),
            (&a, vec![&b, &plain], Some("a")),
        ] {
            let member = member_after(own, &sets);
            assert_eq!(member.annotations().get(ALLOW_ANNOTATION).map(String::as_str), expected);
        }
    }
}
