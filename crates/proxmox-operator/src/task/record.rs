//! What the operator remembers about an object's guest or file, as JSON in an annotation. Status alone would not do: kubemox's
//! CRDs prune it, and backups leave it out. Stored objects outlive releases, so fields are only ever added.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::operation::{Failure, Repeats};
use serde::{Deserialize, Serialize};

use super::guest_record::{
    Detached, FormerRoot, Growth, LastRollback, Migration, Original, Placement, PreviousRoot, Replacement,
    Setback, StoredFile, Upgrade,
};
use super::work::Work;
use crate::pve::{Upid, Vmid};

pub const ANNOTATION: &str = "proxmox.alperen.cloud/state";

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    /// The object that this was written for. A copy of the object inherits the annotation, but not the guest.
    pub uid: String,
    /// The guest that bears our mark, or is about to be created with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vmid: Option<Vmid>,
    /// Where that VMID is valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The node on which the guest or file was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The file that we downloaded, or are about to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume: Option<String>,
    /// Set until the guest has been configured and has run once.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub new: bool,
    /// Set from before we stop the guest for a reboot until it runs again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub rebooting: bool,
    /// Digests of the fields that count only at creation, as they were then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fixed: BTreeMap<String, String>,
    /// Digests of what the spec had, and the guest did not, when it was adopted. That is reported and not applied,
    /// until the spec asks for something else.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tolerated: BTreeMap<String, String>,
    /// The devices and tags that the spec has listed. Only these are ever removed.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub listed: BTreeSet<String>,
    /// The options that we wrote while the guest ran. Only these are a reason to reboot it.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub written: BTreeSet<String>,
    /// The version of the cloud-init password that was last written, since Proxmox does not show it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<Repeats>,
    /// Until when a request that got no reply can still take effect, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unanswered_until: Option<u64>,
    /// The resource pool that the guest was created in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// What each option, or `option.key`, was before the spec named it. The first release did not keep this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub originals: Option<BTreeMap<String, Original>>,
    /// The disks and network devices that left the spec, by their ids, so that they can be put back.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub detached: BTreeMap<String, Detached>,
    /// The resize that was last asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub growing: Option<Growth>,
    /// The GiB of each volume that is larger than the guest's configuration says.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub grown: BTreeMap<String, u64>,
    /// Set once this release has changed the guest. Until then its notes get no summary.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changed: bool,
    /// The generation of the spec for which the guest did not shut down in time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shutdown_timed_out: Option<i64>,
    /// When the guest was found to be gone, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_since: Option<i64>,
    /// Free VMIDs under which a creation ran into an earlier guest's disks.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub blocked_vmids: BTreeSet<Vmid>,
    /// Digests of the settings that the container's image brought, which tell them from those made by hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_settings: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Upgrade>,
    /// Why the last upgrade was undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_upgrade: Option<Setback>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_root: Option<PreviousRoot>,
    /// Set if the guest was created from a backup.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
    /// The digest of the template that the spec named when a root disk from another was restored. That name is no
    /// reason to replace the disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_under: Option<String>,
    /// The node that a new guest is to start on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen_node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placed: Option<Placement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<Migration>,
    /// The node that the guest goes back to after a drain, or as a failback.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returns_to: Option<String>,
    /// Set while the HA configuration may have entries of ours for the guest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub high_availability: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub user_data_files: BTreeSet<StoredFile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement: Option<Replacement>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub former_roots: Vec<FormerRoot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<LastRollback>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Task {
    pub upid: Upid,
    pub work: Work,
}

impl Record {
    /// A record that is missing, damaged or someone else's is an empty one. The mark on the guest makes up for it.
    pub fn of(object: &impl ResourceExt) -> Self {
        let uid = object.uid().unwrap_or_default();
        Self::stored(object).filter(|record| record.uid == uid).unwrap_or(Self { uid, ..Self::default() })
    }

    /// Like [`of`](Self::of), but takes the [copy](Self::copy) in status if the annotation has lost the record, as it
    /// does to `kubectl replace`.
    pub fn of_or_copy(object: &impl ResourceExt, copy: Option<&str>) -> Self {
        let own = Self::of(object);
        let copy = copy.and_then(|json| serde_json::from_str::<Self>(json).ok());
        copy.filter(|copy| own.is_empty() && copy.uid == own.uid).unwrap_or(own)
    }

    /// What status keeps of a download's record. A task's progress is left out, to spare writes.
    pub fn copy(self) -> Result<Option<String>> {
        let lasting = Self { task: None, failure: None, repeats: None, ..self };
        Ok((!lasting.is_empty()).then(|| serde_json::to_string(&lasting)).transpose()?)
    }

    /// The record of the object that this one was restored or copied from.
    pub fn of_predecessor(object: &impl ResourceExt) -> Option<Self> {
        Self::stored(object).filter(|record| Some(&record.uid) != object.meta().uid.as_ref())
    }

    /// Puts the record on the object, to be written at the next checkpoint or at the end of the pass.
    pub fn store(&self, object: &mut impl ResourceExt) -> Result<()> {
        if *self == Self::of(object) {
            return Ok(());
        }
        let annotations = object.annotations_mut();
        if self.is_empty() {
            annotations.remove(ANNOTATION);
        } else {
            annotations.insert(ANNOTATION.to_owned(), serde_json::to_string(self)?);
        }
        Ok(())
    }

    pub fn edit(object: &mut impl ResourceExt, edit: impl FnOnce(&mut Self)) -> Result<()> {
        let mut record = Self::of(object);
        edit(&mut record);
        record.store(object)
    }

    fn is_empty(&self) -> bool {
        *self == Self { uid: self.uid.clone(), ..Self::default() }
    }

    fn stored(object: &impl ResourceExt) -> Option<Self> {
        serde_json::from_str(object.annotations().get(ANNOTATION)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use serde_json::json;

    use super::*;

    const STORED: &str = concat!(
        r#"{"uid":"1","vmid":105,"endpoint":"https://pve:8006","node":"n","volume":"local:iso/a.iso","new":true,"#,
        r#""rebooting":true,"fixed":{"pool":"1"},"tolerated":{"net0":"2"},"listed":["net0"],"written":["cores"],"#,
        r#""password":"3","task":{"upid":"UPID:n:1:2:3:vzstart:105:root@pam:","work":"Starting"},"#,
        r#""failure":{"message":"m","count":2,"retryAt":3,"generation":4}}"#,
    );

    fn read(uid: &str, annotation: &str) -> Record {
        let object = json!({"metadata": {"uid": uid, "annotations": {ANNOTATION: annotation}}});
        Record::of(&serde_json::from_value::<ConfigMap>(object).unwrap())
    }

    #[test]
    fn the_stored_form_is_read_and_written() {
        assert_eq!(serde_json::to_string(&read("1", STORED)).unwrap(), STORED);
    }

    #[test]
    fn the_stored_form_of_later_fields_is_read_and_written() {
        let stored = concat!(
            r#"{"uid":"1","unansweredUntil":5,"pool":"p","originals":{"a":"Keep","b":"Absent","c":{"Value":"1"}},"#,
            r#""detached":{"scsi1":{"option":"scsi1","value":"s:v","boot":"order=scsi1"}},"#,
            r#""growing":{"volume":"s:v","gib":2},"grown":{"s:v":2},"changed":true,"shutdownTimedOut":3,"#,
            r#""missingSince":4,"blockedVmids":[100],"imageSettings":{"env.A":"1"},"#,
            r#""upgrade":{"from":{"reference":"a:1","storage":"s"},"to":{"reference":"a:2","storage":"s"},"#,
            r#""helper":101,"oldRoot":{"volume":"s:v","size":"2G"},"gib":2,"slot":"unused255","#,
            r#""newRoot":{"volume":"s:w","size":"2G"},"attempts":1,"stage":"Switching"},"#,
            r#""failedUpgrade":{"generation":1,"message":"m"},"#,
            r#""previousRoot":{"image":{"reference":"a:0","storage":"s"},"root":{"volume":"s:u","size":"1G"}},"#,
            r#""restored":true,"restoredUnder":"1","chosenNode":"a","placed":{"node":"a","nodes":["a"]},"#,
            r#""migration":{"from":"a","to":"b","generation":1,"since":2,"attempts":3,"error":"e"},"#,
            r#""returnsTo":"a","highAvailability":true,"userDataFiles":[{"volume":"s:i","node":"a"}],"#,
            r#""replacement":{"template":"t","helper":101,"helperNode":"a","slot":"unused255","#,
            r#""swap":{"old":"s:v","new":"s:w","lastSnapshot":4}},"#,
            r#""formerRoots":[{"template":"1","slot":"unused0","volume":"s:u","lastSnapshot":null}],"#,
            r#""rollback":{"requestedAt":5,"snapshot":"s","state":{"Failed":"e"}}}"#,
        );
        assert_eq!(serde_json::to_string(&read("1", stored)).unwrap(), stored);
    }

    #[test]
    fn a_copied_or_damaged_record_is_empty() {
        for annotation in [STORED, "{", ""] {
            assert_eq!(read("2", annotation), Record { uid: "2".into(), ..Record::default() });
        }
    }

    proptest::proptest! {
        #[test]
        fn a_record_reads_back_whole_and_a_cut_one_is_empty(vmid: Option<u32>, listed: BTreeSet<String>, new: bool, cut: usize) {
            let record = Record { uid: "1".into(), vmid, listed, new, ..Record::default() };
            let json = serde_json::to_string(&record).unwrap();
            assert_eq!(read("1", &json), record);
            let cut = &json[..json.floor_char_boundary(cut % json.len())];
            assert_eq!(read("1", cut), Record { uid: "1".into(), ..Record::default() });
        }
    }
}
