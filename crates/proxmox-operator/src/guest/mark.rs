//! The line in a guest's notes that says whose it is. Guests outlive releases, so its form is fixed:
//!
//! ```text
//! proxmox-operator: cluster=<id> kind=<Kind> object=<[namespace/]name> uid=<uid> vmid=<vmid>
//! ```
//!
//! The notes are the one place that a clone call can write to, so a guest never exists without its mark. A copy
//! made by hand inherits the line but not the VMID, and so is not taken for the original.
//!
//! A [`Summary`] may follow on a line of its own, as a comment that Proxmox does not show.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::pve::{Guest, Vmid};
use crate::task::{Detached, FormerRoot, Original, Record, RollbackState};

const PREFIX: &str = "proxmox-operator:";
const SUMMARY_START: &str = "<!-- proxmox-operator ";
const SUMMARY_END: &str = " -->";
/// Proxmox refuses longer notes.
const LONGEST_NOTES: usize = 8192;

/// The part of the record that an object needs if it has to start from its manifest alone. Whoever can edit the notes
/// can forge it, so it holds no value that could be written to an option other than the guest's own devices.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Summary {
    /// The options that go when they leave the spec.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub added: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub listed: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fixed: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tolerated: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub detached: BTreeMap<String, Detached>,
    #[serde(rename = "ha", skip_serializing_if = "std::ops::Not::not")]
    pub high_availability: bool,
    /// The time of the last request for a rollback that was answered.
    #[serde(rename = "rolledBack", skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<i64>,
    #[serde(rename = "formerRoots", skip_serializing_if = "Vec::is_empty")]
    pub former_roots: Vec<FormerRoot>,
    #[serde(rename = "restoredUnder", skip_serializing_if = "Option::is_none")]
    pub restored_under: Option<String>,
}

impl Summary {
    pub fn of(record: &Record) -> Self {
        let added = record.originals.iter().flatten().filter(|(_, original)| **original == Original::Absent);
        Self {
            added: added.map(|(id, _)| id.clone()).collect(),
            listed: record.listed.clone(),
            fixed: record.fixed.clone(),
            tolerated: record.tolerated.clone(),
            detached: record.detached.clone(),
            high_availability: record.high_availability,
            rolled_back: record
                .rollback
                .as_ref()
                .filter(|it| it.state != RollbackState::Sent)
                .map(|it| it.requested_at),
            former_roots: record.former_roots.clone(),
            restored_under: record.restored_under.clone(),
        }
    }

    pub fn find(notes: &str) -> Option<Self> {
        let json =
            notes.lines().find_map(|line| line.trim().strip_prefix(SUMMARY_START)?.strip_suffix(SUMMARY_END));
        serde_json::from_str(json?).ok()
    }
}

/// The owner that a guest's mark names, unless the mark was copied from another guest.
pub fn owner_of(guest: &Guest) -> Option<Owner> {
    Mark::find(guest.notes()).filter(|mark| mark.vmid == guest.at.vmid).map(|mark| mark.owner)
}

/// What people wrote in the notes.
pub fn text_of(notes: &str) -> String {
    let is_ours = |line: &&str| Mark::find(line).is_some() || line.trim_start().starts_with(SUMMARY_START);
    notes.lines().filter(|line| !is_ours(line)).collect::<Vec<_>>().join("\n").trim_end().to_owned()
}

/// The notes with another text beside our lines.
pub fn with_text(notes: &str, text: &str) -> String {
    match Mark::find(notes) {
        Some(mark) => mark.written_into(text, Summary::find(notes).as_ref()),
        None => text_of(text),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub cluster: String,
    pub kind: String,
    pub object: String,
    pub uid: String,
}

impl Owner {
    /// Whether the two are one object, or one took the place of the other after a restore or a rebuilt cluster.
    pub fn has_same_name(&self, other: &Self) -> bool {
        self.kind == other.kind && self.object == other.object
    }

    pub fn namespace(&self) -> Option<&str> {
        Some(self.object.split_once('/')?.0)
    }

    /// The owner of the guest that brings this one's a new root disk.
    pub fn of_helper(&self) -> Self {
        Self { kind: format!("{}Upgrade", self.kind), ..self.clone() }
    }

    /// Whether this is the helper of that object, or of an earlier one of its name.
    pub fn is_helper_of(&self, other: &Self) -> bool {
        self.has_same_name(&other.of_helper())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub owner: Owner,
    pub vmid: Vmid,
}

impl Mark {
    /// Unknown keys are skipped, so that a later release can add some.
    pub fn find(notes: &str) -> Option<Self> {
        notes.lines().find_map(|line| {
            let words = line.trim().strip_prefix(PREFIX)?.split_whitespace();
            let field = |key: &str| {
                words.clone().find_map(|word| Some(word.strip_prefix(key)?.strip_prefix('=')?.to_owned()))
            };
            let owner = Owner {
                cluster: field("cluster")?,
                kind: field("kind")?,
                object: field("object")?,
                uid: field("uid")?,
            };
            Some(Self { owner, vmid: field("vmid")?.parse().ok()? })
        })
    }

    /// The notes with this mark and summary in place of any others. What people wrote there stays.
    pub fn written_into(&self, notes: &str, summary: Option<&Summary>) -> String {
        let marked = match text_of(notes).as_str() {
            "" => self.to_string(),
            text => format!("{text}\n\n{self}"),
        };
        let json = summary.and_then(|summary| serde_json::to_string(summary).ok());
        let summarised = json.map(|json| format!("{marked}\n{SUMMARY_START}{json}{SUMMARY_END}"));
        summarised.filter(|notes| notes.len() <= LONGEST_NOTES).unwrap_or(marked)
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Owner { cluster, kind, object, uid } = &self.owner;
        write!(f, "{PREFIX} cluster={cluster} kind={kind} object={object} uid={uid} vmid={}", self.vmid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = "proxmox-operator: cluster=c-1 kind=Container object=shop/web uid=u-1 vmid=105";
    const SUMMARY: &str = concat!(
        r#"<!-- proxmox-operator {"added":["ciuser"],"listed":["net0"],"fixed":{"a":"1"},"tolerated":{"b":"2"},"#,
        r#""detached":{"scsi1":{"option":"scsi1","value":"s:v"}},"ha":true,"rolledBack":7,"#,
        r#""formerRoots":[{"template":"1","slot":"unused0","volume":"s:u","lastSnapshot":null}],"restoredUnder":"2"} -->"#
    );

    #[test]
    fn the_stored_summary_is_read_and_written_unless_the_notes_are_full() {
        let notes = format!("Old\n\n{STORED}\n{SUMMARY}\n");
        assert_eq!(with_text(&notes, "New"), format!("New\n\n{STORED}\n{SUMMARY}"));
        let long = "a".repeat(8100);
        assert_eq!(with_text(&notes, &long), format!("{long}\n\n{STORED}"));
    }

    #[test]
    fn the_stored_form_is_read_and_written() {
        let mark = Mark::find(&format!("# Notes\r\n\r\n{STORED} later=1\r\n")).unwrap();
        assert_eq!(
            (mark.owner.object.as_str(), mark.vmid, mark.to_string().as_str()),
            ("shop/web", 105, STORED)
        );
        assert_eq!(Mark::find("proxmox-operator: is a program"), None);
    }

    proptest::proptest! {
        #[test]
        fn marking_replaces_the_old_mark_and_keeps_the_notes(notes in "[a-z é#=\n]{0,30}[a-z]") {
            let mark = Mark { vmid: 106, ..Mark::find(STORED).unwrap() };
            let marked = mark.written_into(&format!("{notes}\n{STORED}\n{SUMMARY}\n"), None);
            assert_eq!(Mark::find(&marked), Some(mark.clone()));
            assert_eq!((text_of(&marked), Summary::find(&marked)), (notes, None));
            assert_eq!(mark.written_into(&marked, None), marked);
        }
    }
}
