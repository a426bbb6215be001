//! Decides whether a guest is an object's own.

use kube::ResourceExt;
use reconcile_core::Outcome;

use super::mark::{Mark, Owner, owner_of};
use super::object::GuestObject;
use crate::api::GuestStatus;
use crate::pve::{Guest, GuestKind, Vmid};
use crate::task::Record;

/// Set by users to the VMID of a guest that the object may take as its own.
pub const ADOPT: &str = "proxmox.alperen.cloud/adopt";
/// The condition of an object whose guest bears the mark of an earlier object of its name.
pub const RECONNECTABLE: &str = "Reconnectable";

/// Why a guest is ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proof {
    Marked,
    /// kubemox left the guest's id in status, and the name still agrees.
    Inherited,
    /// The user asked for it. That allows marking it, and only the mark allows more.
    Adopted,
}

/// All that an object knows about who its guest is.
#[derive(Clone, Debug)]
pub struct Identity {
    pub owner: Owner,
    pub scope: Scope,
    /// Only such an object is ever bound to a Proxmox template.
    pub is_template: bool,
    pub name: String,
    /// Early kubemox named a new guest after the object, not after `spec.name`.
    pub early_name: Option<String>,
    /// From the record.
    pub bound: Option<Vmid>,
    /// From status.
    pub reported: Option<Vmid>,
    pub last_node: Option<String>,
    /// Whether status may be kubemox's word. Once we have written a record, status is only our own echo.
    pub inherits: bool,
    pub adopt: Option<Vmid>,
    /// From the record of the object that this one was restored from.
    pub predecessors: Option<Vmid>,
    /// The address of the Proxmox cluster in which the recorded VMID is valid.
    pub endpoint: Option<String>,
}

/// Where a guest is to be expected.
#[derive(Clone, Debug)]
pub struct Scope {
    pub kind: GuestKind,
    pub pool: Option<String>,
    /// The node on which it was asked for, until it is finished.
    pub creating_on: Option<String>,
}

/// Why an object cannot go on while other guests have its guest's name.
pub struct Conflict {
    pub outcome: Outcome,
    /// The message of the condition [`RECONNECTABLE`].
    pub reconnectable: Option<String>,
}

/// The guest that a message of the condition [`RECONNECTABLE`] is about.
pub fn reconnectable_vmid(message: &str) -> Option<Vmid> {
    message.split(' ').nth(1)?.parse().ok()
}

impl Identity {
    pub fn of<K: GuestObject>(object: &K, cluster: &str) -> Self {
        let basics = object.basics();
        let record = Record::of(object);
        let own_name = object.name_any();
        let path = object
            .namespace()
            .map_or_else(|| own_name.clone(), |namespace| format!("{namespace}/{own_name}"));
        let inherits = record.vmid.is_none();
        let maybe_early =
            inherits && own_name != basics.name && (basics.status.is_some() || object.namespace().is_some());
        let reported_node =
            basics.status.and_then(|status| status.node.clone()).filter(|node| !node.is_empty());
        Self {
            owner: Owner {
                cluster: cluster.to_owned(),
                kind: K::kind(&()).into(),
                object: path,
                uid: record.uid,
            },
            scope: Scope {
                kind: K::KIND,
                pool: record.pool.or(basics.pool.map(str::to_owned)),
                creating_on: record.node.clone().filter(|_| record.new),
            },
            is_template: K::IS_TEMPLATE,
            name: basics.name.to_owned(),
            early_name: maybe_early.then_some(own_name),
            bound: record.vmid,
            reported: basics.status.and_then(GuestStatus::vmid),
            last_node: reported_node.or(record.node),
            inherits,
            adopt: object.annotations().get(ADOPT).and_then(|vmid| vmid.trim().parse().ok()),
            predecessors: Record::of_predecessor(object).and_then(|record| record.vmid),
            endpoint: record.endpoint,
        }
    }

    pub fn vmid(&self) -> Option<Vmid> {
        self.bound.or(self.reported)
    }

    pub fn names(&self) -> Vec<&str> {
        std::iter::once(&self.name).chain(&self.early_name).map(String::as_str).collect()
    }

    pub fn could_be(&self, guest: &Guest) -> bool {
        guest.at.kind == self.scope.kind && (self.is_template || !guest.is_template())
    }

    /// Whether the guest bears the mark of this object or of an earlier one of its name.
    pub fn is_named_by(&self, guest: &Guest) -> bool {
        owner_of(guest).is_some_and(|owner| owner.has_same_name(&self.owner))
    }

    /// The caller must still check that an adopted guest's [former owner](owner_of) is gone.
    pub fn proof(&self, guest: &Guest) -> Option<Proof> {
        if !self.could_be(guest) {
            return None;
        }
        if owner_of(guest).as_ref() == Some(&self.owner) {
            return Some(Proof::Marked);
        }
        let vmid = Some(guest.at.vmid);
        let unmarked = Mark::find(guest.notes()).is_none();
        if unmarked && self.inherits && self.reported == vmid && guest.is_named(&self.name) {
            return Some(Proof::Inherited);
        }
        // VMIDs are reused, so a forgotten annotation must not be enough.
        let named = self.is_named_by(guest) || self.names().iter().any(|name| guest.is_named(name));
        (self.adopt == vmid && named && !self.was_taken(guest)).then_some(Proof::Adopted)
    }

    pub fn conflict(&self, namesakes: &[Guest]) -> Conflict {
        let earlier: Vec<_> =
            namesakes.iter().filter(|it| self.is_named_by(it) && !self.was_taken(it)).collect();
        let cure = match (namesakes, &earlier[..]) {
            (_, [only]) => format!(
                "To reconnect every such object, run `proxmox-operator reconnect`; for this one, set the annotation \
                 {ADOPT}={}",
                only.at.vmid
            ),
            ([only], _) if self.was_taken(only) => format!(
                "To take it back, delete this object, which leaves the guest, and create it with the annotation \
                 {ADOPT}={}",
                only.at.vmid
            ),
            ([only], _) => {
                format!("Change spec.name, or adopt it with the annotation {ADOPT}={}", only.at.vmid)
            }
            _ => format!("Change spec.name, or adopt one with the annotation {ADOPT}=<VMID>"),
        };
        let listed = namesakes.iter().map(|guest| self.describe(guest)).collect::<Vec<_>>().join(", ");
        let message = format!("Not provably this object's, and left alone: {listed}. {cure}");
        Conflict {
            outcome: Outcome::stalled("GuestNotOwned", message),
            reconnectable: if let [only] = earlier[..] { Some(self.describe(only)) } else { None },
        }
    }

    /// A guest that another owner took from us is not taken back, or the two would fight over it for ever.
    fn was_taken(&self, guest: &Guest) -> bool {
        owner_of(guest).is_some() && self.bound == Some(guest.at.vmid)
    }

    fn describe(&self, guest: &Guest) -> String {
        let whose = match owner_of(guest) {
            Some(owner) if owner.cluster != self.owner.cluster => {
                format!("marked by cluster {}", owner.cluster)
            }
            Some(owner) if owner.has_same_name(&self.owner) => {
                "marked by an earlier object of this name".to_owned()
            }
            Some(owner) => format!("marked by {} {}", owner.kind, owner.object),
            None => "unmarked".to_owned(),
        };
        format!("{} on {} ({}, {whose})", guest.at, guest.at.node, guest.name().unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Proof::*;
    use super::*;
    use crate::pve::Location;

    fn fresh() -> Identity {
        Identity {
            owner: Owner {
                cluster: "c".into(),
                kind: "Container".into(),
                object: "o".into(),
                uid: "u".into(),
            },
            scope: Scope { kind: GuestKind::Container, pool: None, creating_on: None },
            is_template: false,
            name: "web".into(),
            early_name: None,
            bound: None,
            reported: None,
            last_node: None,
            inherits: true,
            adopt: None,
            predecessors: None,
            endpoint: None,
        }
    }

    fn guest(hostname: &str, notes: &str, template: u8) -> Guest {
        let config = json!({"hostname": hostname, "description": notes, "template": template});
        let at = Location { kind: GuestKind::Container, node: "n".into(), vmid: 100 };
        Guest { at, config: serde_json::from_value(config).unwrap(), power: Default::default() }
    }

    #[test]
    fn only_the_one_guest_of_an_earlier_object_of_this_name_can_be_reconnected() {
        let marked = |object: &str| {
            let owner = Owner { object: object.into(), uid: "earlier".into(), ..fresh().owner };
            guest("web", &Mark { owner, vmid: 100 }.to_string(), 0)
        };
        let taken = Identity { bound: Some(100), ..fresh() };
        for (identity, namesakes, expected) in [
            (fresh(), vec![marked("o"), guest("web", "", 0)], Some(100)),
            (fresh(), vec![marked("o"), marked("o")], None),
            (fresh(), vec![marked("other")], None),
            (taken, vec![marked("o")], None),
        ] {
            let message = identity.conflict(&namesakes).reconnectable;
            assert_eq!(message.as_deref().and_then(reconnectable_vmid), expected);
        }
    }

    #[test]
    fn ownership() {
        let ours = Mark { owner: fresh().owner, vmid: 100 }.written_into("notes", None);
        let copied = Mark { owner: fresh().owner, vmid: 101 }.to_string();
        let [other_cluster, other_uid] =
            [("cluster=c", "cluster=d"), ("uid=u", "uid=v")].map(|(a, b)| ours.replace(a, b));
        let kubemox = Identity { reported: Some(100), ..fresh() };
        let early = Identity { early_name: Some("o".into()), ..kubemox.clone() };
        let bound = Identity { bound: Some(100), inherits: false, ..kubemox.clone() };
        let adopting = |identity: &Identity| Identity { adopt: Some(100), ..identity.clone() };
        for (row, (identity, guest, expected)) in [
            (fresh(), guest("renamed", &ours, 0), Some(Marked)),
            (fresh(), guest("web", "", 0), None),
            (bound.clone(), guest("web", &ours, 1), None),
            (bound.clone(), guest("web", "", 0), None),
            (bound.clone(), guest("web", &copied, 0), None),
            (bound.clone(), guest("web", &other_cluster, 0), None),
            (bound.clone(), guest("web", &other_uid, 0), None),
            (kubemox.clone(), guest("web", "notes", 0), Some(Inherited)),
            (kubemox.clone(), guest("other", "", 0), None),
            (kubemox.clone(), guest("web", &other_uid, 0), None),
            (early.clone(), guest("o", "", 0), None),
            (adopting(&early), guest("o", "", 0), Some(Adopted)),
            (adopting(&fresh()), guest("web", &other_cluster, 0), Some(Adopted)),
            (adopting(&fresh()), guest("other", "", 0), None),
            (adopting(&fresh()), guest("web", "", 1), None),
            (adopting(&bound), guest("web", "", 0), Some(Adopted)),
            (adopting(&bound), guest("web", &other_cluster, 0), None),
            (Identity { adopt: Some(101), ..fresh() }, guest("web", "", 0), None),
            (adopting(&fresh()), guest("renamed", &other_uid, 0), Some(Adopted)),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(identity.proof(&guest), expected, "row {row}");
        }
    }
}
