//! The line in a guest's notes that says whose it is. Guests outlive releases, so its form is fixed:
//!
//! ```text
//! proxmox-operator: cluster=<id> kind=<Kind> object=<[namespace/]name> uid=<uid> vmid=<vmid>
//! ```
//!
//! The notes are the one place that a clone call can write to, so a guest never exists without its mark. A copy
//! made by hand inherits the line but not the VMID, and so is not taken for the original.

use std::fmt;

use crate::pve::Vmid;

const PREFIX: &str = "proxmox-operator:";

#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub cluster: String,
    pub kind: String,
    pub object: String,
    pub uid: String,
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

    /// The notes with this mark in place of any other. What people wrote there stays.
    pub fn written_into(&self, notes: &str) -> String {
        let others: Vec<_> = notes.lines().filter(|line| Self::find(line).is_none()).collect();
        match others.join("\n").trim_end() {
            "" => self.to_string(),
            notes => format!("{notes}\n\n{self}"),
        }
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
            let marked = mark.written_into(&format!("{notes}\n{STORED}\n"));
            assert_eq!(Mark::find(&marked), Some(mark.clone()));
            assert!(marked.starts_with(&notes));
            assert_eq!(mark.written_into(&marked), marked);
        }
    }
}
