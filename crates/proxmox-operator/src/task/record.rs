//! What the operator remembers about an object's guest or file, as JSON in an annotation. Status would not do: kubemox's
//! CRDs prune fields that they do not know. Stored objects outlive releases, so fields are only ever added.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Object, Pass};
use serde::{Deserialize, Serialize};

use super::Work;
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
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Task {
    pub upid: Upid,
    pub work: Work,
}

/// The last of a run of failed tasks.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub message: String,
    pub count: u32,
    /// In seconds since 1970. An edit of the spec ends the wait.
    pub retry_at: i64,
    pub generation: i64,
}

impl Record {
    /// A record that is missing, damaged or someone else's is an empty one. The mark on the guest makes up for it.
    pub fn of(object: &impl ResourceExt) -> Self {
        let uid = object.uid().unwrap_or_default();
        let stored =
            object.annotations().get(ANNOTATION).and_then(|json| serde_json::from_str::<Self>(json).ok());
        stored.filter(|record| record.uid == uid).unwrap_or(Self { uid, ..Self::default() })
    }

    /// Puts the record on the object, to be written at the next checkpoint or at the end of the pass.
    pub fn keep<K: Object>(&self, pass: &mut Pass<K>) -> Result<()> {
        if *self == Self::of(pass.object()) {
            return Ok(());
        }
        let annotations = pass.object_mut().annotations_mut();
        if *self == (Self { uid: self.uid.clone(), ..Self::default() }) {
            annotations.remove(ANNOTATION);
        } else {
            annotations.insert(ANNOTATION.to_owned(), serde_json::to_string(self)?);
        }
        Ok(())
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
