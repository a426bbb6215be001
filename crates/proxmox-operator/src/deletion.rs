//! Decides whether the clean-up of a deleted object may destroy what the object made in Proxmox.
//!
//! A deletion is stranded when its connection, or the set that it belongs to, went away with it. That is what a
//! mistaken prune looks like, and whoever then restores the connection is trying to undo the prune, not to finish it.

use anyhow::Result;
use kube::{Resource, ResourceExt};
use reconcile_core::{Object, Outcome, Pass};

use crate::api::{ConnectionRef, VirtualMachineSet};
use crate::connection::{self, Presence};
use crate::scope;

/// Set by users to `keep` or `destroy`. On a set it counts for each member.
const DECISION: &str = "proxmox.alperen.cloud/deletion";
/// Holds the object's UID once its connection has been found missing. Times alone cannot tell a connection that came
/// back within the second of the deletion.
const STRANDED: &str = "proxmox.alperen.cloud/stranded";

/// What the clean-up must answer instead of destroying `what`: ready if that stays, stalled if the user must choose.
pub async fn objection<K: Object>(
    pass: &mut Pass<K>,
    reference: Option<&ConnectionRef>,
    what: &str,
) -> Result<Option<Outcome>> {
    let parent = parent(pass).await?;
    let presence = connection::presence(pass, reference).await?;
    if matches!(presence, Presence::Missing(_)) {
        let uid = pass.object().uid().unwrap_or_default();
        pass.object_mut().annotations_mut().insert(STRANDED.to_owned(), uid);
    }
    Ok(decide(pass.object(), &parent, &presence, what))
}

enum Parent {
    None,
    Set(Box<VirtualMachineSet>),
    /// A set outlasts its members, unless its finalizer was removed.
    Gone(String),
}

async fn parent<K: Object>(pass: &mut Pass<K>) -> Result<Parent> {
    let mut owners = pass.object().owner_references().iter();
    let owner =
        owners.find(|it| it.controller == Some(true) && it.kind == VirtualMachineSet::kind(&())).cloned();
    let Some(owner) = owner else { return Ok(Parent::None) };
    let namespace = scope::namespace_for::<VirtualMachineSet, K>(pass).await?;
    Ok(match pass.get_at::<VirtualMachineSet>(namespace.as_deref(), &owner.name).await? {
        Some(set) if set.uid() == Some(owner.uid) => Parent::Set(Box::new(set)),
        _ => Parent::Gone(owner.name),
    })
}

fn decide<K: Object>(object: &K, parent: &Parent, presence: &Presence, what: &str) -> Option<Outcome> {
    let set = if let Parent::Set(set) = parent { Some(set) } else { None };
    let kept = |why: String| Some(Outcome::ready("Deleted", format!("Keeping the {what}, since {why}")));
    if let Some(set) = set.filter(|set| set.spec.deletion_protection) {
        return kept(format!("VirtualMachineSet {} has spec.deletionProtection", set.name_any()));
    }
    let decision = object.annotations().get(DECISION).or_else(|| set?.annotations().get(DECISION));
    match decision.map(|value| value.trim().to_lowercase()).as_deref() {
        Some("keep") => return kept(format!("the annotation {DECISION} says so")),
        Some("destroy") => return None,
        Some(other) => {
            let message = format!("Annotation {DECISION} is {other:?}; set it to keep or destroy");
            return Some(Outcome::stalled("DeletionHeld", message));
        }
        None => {}
    }

    let was_missing =
        object.annotations().get(STRANDED).is_some_and(|uid| Some(uid) == object.uid().as_ref());
    let cause = match (parent, presence) {
        (Parent::Gone(name), _) => format!("VirtualMachineSet {name} went without cleaning up"),
        (_, Presence::Missing(title)) => format!("{title} is missing"),
        (_, Presence::Since(title, created)) if Some(created) > object.meta().deletion_timestamp.as_ref() => {
            format!("{title} is younger than this deletion")
        }
        _ if was_missing => "Its connection was missing".to_owned(),
        _ => return None,
    };
    let place = object.namespace().map(|namespace| format!(" -n {namespace}")).unwrap_or_default();
    let command = format!(
        "kubectl annotate {}.{}{place} {} {DECISION}",
        K::plural(&()),
        K::group(&()),
        object.name_any()
    );
    let message = format!(
        "{cause}, so the deletion may be a mistake and does not go on by itself. To keep the {what}, run \
         `{command}=keep`. To destroy the {what}, run `{command}=destroy`"
    );
    Some(Outcome::stalled("DeletionStranded", message))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::api::VirtualMachine;

    #[test]
    fn a_stranded_deletion_waits_for_a_decision_and_a_set_covers_its_members() {
        let created = |second: u8| {
            Presence::Since("it".into(), from_value(json!(format!("2030-01-01T00:00:0{second}Z"))).unwrap())
        };
        let missing = || Presence::Missing("it".into());
        let set = |annotations: Value, protected: bool| {
            let spec = json!({"replicas": 1, "deletionProtection": protected});
            Parent::Set(from_value(json!({"metadata": {"annotations": annotations}, "spec": spec})).unwrap())
        };
        for (row, (annotations, parent, presence, expected)) in [
            (json!({}), Parent::None, created(5), None),
            (json!({}), Parent::None, Presence::Environment, None),
            (json!({}), Parent::None, created(6), Some("DeletionStranded")),
            (json!({}), Parent::None, missing(), Some("DeletionStranded")),
            (json!({STRANDED: "1"}), Parent::None, created(5), Some("DeletionStranded")),
            (json!({STRANDED: "copied"}), Parent::None, created(5), None),
            (json!({STRANDED: "1", DECISION: "destroy"}), Parent::None, created(6), None),
            (json!({DECISION: "Keep "}), Parent::None, missing(), Some("Deleted")),
            (json!({DECISION: "kep"}), Parent::None, created(5), Some("DeletionHeld")),
            (json!({}), set(json!({}), false), created(5), None),
            (json!({DECISION: "destroy"}), set(json!({}), true), created(5), Some("Deleted")),
            (json!({}), set(json!({DECISION: "destroy"}), false), created(6), None),
            (
                json!({DECISION: "keep"}),
                set(json!({DECISION: "destroy"}), false),
                created(5),
                Some("Deleted"),
            ),
            (json!({}), Parent::Gone("s".into()), created(5), Some("DeletionStranded")),
        ]
        .into_iter()
        .enumerate()
        {
            let metadata =
                json!({"uid": "1", "annotations": annotations, "deletionTimestamp": "2030-01-01T00:00:05Z"});
            let machine: VirtualMachine = from_value(json!({"metadata": metadata, "spec": {}})).unwrap();
            let objection = decide(&machine, &parent, &presence, "guest");
            assert_eq!(objection.map(|outcome| outcome.reason()), expected, "row {row}");
        }
    }
}
