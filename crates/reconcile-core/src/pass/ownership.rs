//! Decides whether an object that bears a child's name is that child.

use serde_json::{Value, json};

use crate::kubernetes::{is_deleting, meta};
use crate::outcome::Outcome;

/// Holds a digest of what was last applied, which shows whether we now want something else.
pub(super) const APPLIED: &str = "reconcile-core/applied";
/// Holds the owner's `Kind/name`. Unlike an owner reference, it outlives an orphan deletion and a restore.
pub(super) const OWNER: &str = "reconcile-core/owner";

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Claim {
    /// This very object controls it.
    Controlled,
    /// It was made for an object of this kind and name, and has no controller now.
    Orphaned,
    /// It has no owner and was applied by this runtime, but does not say for whom.
    Unsigned,
}

pub(super) fn signature(owner: &Value) -> String {
    format!("{}/{}", owner["kind"].as_str().unwrap_or_default(), meta(owner, "name"))
}

pub(super) fn controller_reference(owner: &Value) -> Value {
    json!({
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": meta(owner, "name"),
        "uid": meta(owner, "uid"),
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

/// What `child` is to `owner`, or why it must be left alone.
pub(super) fn claim(owner: &Value, child: &Value, kind: &str) -> Result<Claim, Outcome> {
    let name = meta(child, "name");
    let terminating =
        || Outcome::waiting("ChildTerminating", format!("Waiting for the old {kind} {name} to go away"));
    let conflict =
        |why: String| Outcome::stalled("ChildConflict", format!("{kind} {name} already exists and {why}"));
    if is_deleting(child) {
        return Err(terminating());
    }

    let references = child["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
    if let Some(controller) = references.iter().find(|reference| reference["controller"] == true) {
        if controller["uid"] == meta(owner, "uid") {
            return Ok(Claim::Controlled);
        }
        // The garbage collector is about to remove what an earlier namesake left.
        if controller["kind"] == owner["kind"] && controller["name"] == meta(owner, "name") {
            return Err(terminating());
        }
        let text = |field: &str| controller[field].as_str().unwrap_or_default();
        return Err(conflict(format!("belongs to {} {}; use another name", text("kind"), text("name"))));
    }

    let annotations = &child["metadata"]["annotations"];
    let signature = signature(owner);
    match (references, annotations[OWNER].as_str()) {
        // Some Go operators leave out `controller` on a child that has no other owner.
        ([only], _) if only["uid"] == meta(owner, "uid") => Ok(Claim::Controlled),
        (_, Some(signed)) if signed == signature => Ok(Claim::Orphaned),
        ([], None) if annotations[APPLIED].is_string() => Ok(Claim::Unsigned),
        _ => {
            let place = child["metadata"]["namespace"].as_str().map(|namespace| format!(" -n {namespace}"));
            Err(conflict(format!(
                "was not made for this object; use another name, or hand it over with `kubectl annotate {}{} {name} \
                 --overwrite {OWNER}={signature}`",
                kind.to_lowercase(),
                place.unwrap_or_default(),
            )))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_child_of_this_object_or_its_orphan_may_be_changed() {
        let owner = json!({"kind": "Thing", "metadata": {"name": "a", "uid": "1"}});
        let by = |name, uid, controller| json!([{"kind": "Thing", "name": name, "uid": uid, "controller": controller}]);
        for (metadata, expected) in [
            (json!({"ownerReferences": by("a", "1", true)}), Ok(Claim::Controlled)),
            (
                json!({"ownerReferences": by("a", "1", true), "deletionTimestamp": "t"}),
                Err("ChildTerminating"),
            ),
            (json!({"ownerReferences": by("a", "0", true)}), Err("ChildTerminating")),
            (json!({"ownerReferences": by("b", "2", true)}), Err("ChildConflict")),
            (json!({"ownerReferences": by("a", "1", false)}), Ok(Claim::Controlled)),
            (json!({"ownerReferences": by("b", "2", false)}), Err("ChildConflict")),
            (json!({}), Err("ChildConflict")),
            (json!({"annotations": {OWNER: "Thing/a"}}), Ok(Claim::Orphaned)),
            (
                json!({"annotations": {OWNER: "Thing/a"}, "ownerReferences": by("b", "2", true)}),
                Err("ChildConflict"),
            ),
            (json!({"annotations": {OWNER: "Other/a", APPLIED: "1"}}), Err("ChildConflict")),
            (json!({"annotations": {APPLIED: "1"}}), Ok(Claim::Unsigned)),
            (
                json!({"annotations": {APPLIED: "1"}, "ownerReferences": by("b", "2", false)}),
                Err("ChildConflict"),
            ),
        ] {
            let verdict = claim(&owner, &json!({"metadata": metadata}), "Job");
            assert_eq!(verdict.map_err(|outcome| outcome.reason), expected, "{metadata}");
        }
    }
}
