//! Decides whether a guest is an object's own.

use kube::ResourceExt;
use reconcile_core::Outcome;

use super::mark::{Mark, Owner};
use super::{Guest, GuestObject};
use crate::api::GuestStatus;
use crate::pve::{GuestKind, Vmid};
use crate::task::{self, Record};

/// Set by users to the VMID of a guest that the object may take as its own.
pub const ADOPT: &str = "proxmox.alperen.cloud/adopt";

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
    pub kind: GuestKind,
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
    pub adopt: Option<String>,
}

impl Identity {
    pub fn of<K: GuestObject>(object: &K, cluster: &str) -> Self {
        let super::Basics { name, status, .. } = object.basics();
        let (record, own_name) = (Record::of(object), object.name_any());
        let path = object
            .namespace()
            .map_or_else(|| own_name.clone(), |namespace| format!("{namespace}/{own_name}"));
        let inherits = record.vmid.is_none();
        let maybe_early = inherits && own_name != name && (status.is_some() || object.namespace().is_some());
        Self {
            owner: Owner {
                cluster: cluster.to_owned(),
                kind: K::kind(&()).into(),
                object: path,
                uid: record.uid,
            },
            kind: K::KIND,
            is_template: K::IS_TEMPLATE,
            name: name.to_owned(),
            early_name: maybe_early.then_some(own_name),
            bound: record.vmid,
            reported: status.and_then(GuestStatus::vmid),
            last_node: status.and_then(|status| status.node.clone()).filter(|node| !node.is_empty()),
            inherits,
            adopt: object.annotations().get(ADOPT).map(|vmid| vmid.trim().to_owned()),
        }
    }

    pub fn vmid(&self) -> Option<Vmid> {
        self.bound.or(self.reported)
    }

    pub fn names(&self) -> Vec<&str> {
        std::iter::once(&self.name).chain(&self.early_name).map(String::as_str).collect()
    }

    /// `notes` with this object's mark for that VMID.
    pub fn marked_notes(&self, vmid: Vmid, notes: Option<&str>) -> String {
        Mark { owner: self.owner.clone(), vmid }.written_into(notes.unwrap_or_default())
    }

    pub fn could_be(&self, guest: &Guest) -> bool {
        guest.at.kind == self.kind && (self.is_template || !guest.is_template())
    }

    /// The caller must still check that an adopted guest's [former owner](owner_of) is gone.
    pub fn proof(&self, guest: &Guest) -> Option<Proof> {
        if !self.could_be(guest) {
            return None;
        }
        let (vmid, owner) = (guest.at.vmid, owner_of(guest));
        if owner.as_ref() == Some(&self.owner) {
            return Some(Proof::Marked);
        }
        let unmarked = Mark::find(guest.config.get("description").unwrap_or_default()).is_none();
        if unmarked && self.inherits && self.reported == Some(vmid) && guest.is_named(&self.name) {
            return Some(Proof::Inherited);
        }
        // A guest that another owner took from us is not taken back, or the two would fight over it for ever.
        let taken_from_us = owner.is_some() && self.bound == Some(vmid);
        // VMIDs are reused, so a forgotten annotation must not be enough.
        let named = self.names().iter().any(|name| guest.is_named(name));
        (self.adopt == Some(vmid.to_string()) && named && !taken_from_us).then_some(Proof::Adopted)
    }

    /// Why nothing can be done while these guests have the name.
    pub fn conflict(&self, namesakes: &[Guest]) -> Outcome {
        let describe = |guest: &Guest| {
            let whose = match owner_of(guest) {
                Some(owner) if owner.cluster != self.owner.cluster => {
                    format!("marked by cluster {}", owner.cluster)
                }
                Some(owner) if owner.object == self.owner.object => {
                    "marked by an earlier object of this name".to_owned()
                }
                Some(owner) => format!("marked by {} {}", owner.kind, owner.object),
                None => "unmarked".to_owned(),
            };
            format!("{} on {} ({}, {whose})", guest.at, guest.at.node, guest.name().unwrap_or_default())
        };
        let listed = namesakes.iter().map(describe).collect::<Vec<_>>().join(", ");
        let cure = match namesakes {
            [only] if owner_of(only).is_some() && self.bound == Some(only.at.vmid) => {
                format!(
                    "To take it back, remove the annotation {} and set {ADOPT}={}",
                    task::ANNOTATION,
                    only.at.vmid
                )
            }
            [only] => format!("Change spec.name, or adopt it with the annotation {ADOPT}={}", only.at.vmid),
            _ => format!("Change spec.name, or adopt one with the annotation {ADOPT}=<VMID>"),
        };
        Outcome::stalled(
            "GuestNotOwned",
            format!("Not provably this object's, and left alone: {listed}. {cure}"),
        )
    }
}

/// The owner that a guest's mark names, unless the mark was copied from another guest.
pub fn owner_of(guest: &Guest) -> Option<Owner> {
    Mark::find(guest.config.get("description")?)
        .filter(|mark| mark.vmid == guest.at.vmid)
        .map(|mark| mark.owner)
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
            kind: GuestKind::Container,
            is_template: false,
            name: "web".into(),
            early_name: None,
            bound: None,
            reported: None,
            last_node: None,
            inherits: true,
            adopt: None,
        }
    }

    fn guest(hostname: &str, notes: &str, template: u8) -> Guest {
        let config = json!({"hostname": hostname, "description": notes, "template": template});
        let at = Location { kind: GuestKind::Container, node: "n".into(), vmid: 100 };
        Guest { at, config: serde_json::from_value(config).unwrap(), power: Default::default() }
    }

    #[test]
    fn ownership() {
        let ours = fresh().marked_notes(100, Some("notes"));
        let copied = fresh().marked_notes(101, None);
        let [other_cluster, other_uid] =
            [("cluster=c", "cluster=d"), ("uid=u", "uid=v")].map(|(a, b)| ours.replace(a, b));
        let kubemox = Identity { reported: Some(100), ..fresh() };
        let early = Identity { early_name: Some("o".into()), ..kubemox.clone() };
        let bound = Identity { bound: Some(100), inherits: false, ..kubemox.clone() };
        let adopting = |identity: &Identity| Identity { adopt: Some("100".into()), ..identity.clone() };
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
            (Identity { adopt: Some("true".into()), ..fresh() }, guest("web", "", 0), None),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(identity.proof(&guest), expected, "row {row}");
        }
    }
}
