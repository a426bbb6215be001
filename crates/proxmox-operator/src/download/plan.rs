//! Decides whether to download a file, and whether it is this object's to remove.

use reconcile_core::{Outcome, digest};

use crate::api::{Download, StorageDownloadURL};
use crate::task::Record;

/// A condition that is present, whatever its status, while the file is someone else's.
pub const FOUND: &str = "FileFound";
/// The key in the record of the URL's digest.
const URL: &str = "spec.url";

pub enum File {
    Missing,
    /// A task is downloading it.
    Arriving(Outcome),
    Present,
}

pub struct Plan {
    pub record: Record,
    pub step: Step,
    pub outcome: Outcome,
    /// A warning about a file of ours that the spec no longer names.
    pub left_behind: Option<String>,
    pub has_other_url: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Wait,
    Download,
    /// The file is there, and status does not say so yet.
    Complete,
    Rest,
    Fail(String),
}

/// The object's record; else its copy in status; else, for an object that kubemox completed, one that claims the file.
pub fn record_of(object: &StorageDownloadURL) -> Record {
    let status = object.status.as_ref();
    let record = Record::of_or_copy(object, status.and_then(|status| status.record.as_deref()));
    // kubemox's CRD prunes the copy, and keeps conditions. The reason lasts only as long as the object is ready.
    let condition = |kind| status.and_then(|status| status.reported.condition(kind));
    let was_found =
        condition(FOUND).is_some() || condition("Ready").is_some_and(|it| it.reason == "Available");
    if !object.is_completed() || was_found || !record.fixed.is_empty() || record.volume.is_some() {
        return record;
    }
    let download = &object.spec.download;
    Record { node: Some(download.node.clone()), volume: Some(download.volume()), ..record }
}

pub fn plan(object: &StorageDownloadURL, file: File, has_just_ended: bool) -> Plan {
    let download = &object.spec.download;
    let volume = download.volume();
    let mut record = Record::of(object);
    let mut left_behind = None;
    if let (Some(old_node), Some(old)) = (&record.node, &record.volume)
        && (*old_node != download.node || *old != volume)
    {
        left_behind =
            Some(format!("{old} stays on node {old_node}; remove it in Proxmox if it is not needed"));
        disown(&mut record);
        record.fixed.clear();
    }

    let url = digest(&download.url);
    let mut has_other_url = false;
    let missing = Outcome::waiting("Downloading", format!("{volume} is missing"));
    let (step, outcome) = match file {
        File::Arriving(outcome) => (Step::Wait, outcome),
        File::Missing if has_just_ended && record.volume.is_some() => {
            (Step::Fail(format!("The download ended, but {volume} is not on the storage")), missing)
        }
        File::Missing => (Step::Download, missing),
        File::Present => {
            has_other_url = *record.fixed.entry(URL.to_owned()).or_insert_with(|| url.clone()) != url;
            let reason = if record.volume.is_some() { "Downloaded" } else { "Available" };
            let step = if object.is_completed() { Step::Rest } else { Step::Complete };
            (step, Outcome::ready(reason, format!("{volume} is on node {}", download.node)))
        }
    };
    Plan { record, step, outcome, left_behind, has_other_url }
}

/// Records that the file is about to be downloaded by this object.
pub fn claim(record: &mut Record, download: &Download, endpoint: String) {
    record.node = Some(download.node.clone());
    record.volume = Some(download.volume());
    record.endpoint = Some(endpoint);
    record.fixed.insert(URL.to_owned(), digest(&download.url));
}

/// A download that failed made no file, so one that turns up later is someone else's.
pub fn disown(record: &mut Record) {
    record.node = None;
    record.volume = None;
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::task::ANNOTATION;

    fn object(annotation: Option<&str>, status: Value) -> StorageDownloadURL {
        let annotations = annotation.map(|record| json!({ANNOTATION: record}));
        let spec = json!({"node": "n", "content": "iso", "filename": "a.iso", "url": "https://a"});
        serde_json::from_value(
            json!({"metadata": {"uid": "1", "annotations": annotations}, "spec": spec, "status": status}),
        )
        .unwrap()
    }

    const OURS: &str = r#"{"uid":"1","node":"n","volume":"local:iso/a.iso"}"#;
    const FOUND_RECORD: &str = r#"{"uid":"1","fixed":{"spec.url":"0"}}"#;
    const RENAMED: &str = r#"{"uid":"1","node":"n","volume":"local:iso/old.iso"}"#;

    #[test]
    fn losing_the_annotation_never_makes_a_file_ours() {
        let available = json!([{"type": "Ready", "status": "True", "reason": "Available"}]);
        let unchecked = json!([{"type": FOUND, "status": "Unknown", "reason": "NotChecked"}]);
        for (annotation, status, claimed) in [
            (Some(OURS), json!({}), Some("a.iso")),
            (Some(FOUND_RECORD), json!({"status": "Completed"}), None),
            (None, json!({"status": "Completed"}), Some("a.iso")),
            (None, json!({"status": "Completed", "record": FOUND_RECORD}), None),
            (None, json!({"status": "Completed", "record": RENAMED}), Some("old.iso")),
            (None, json!({"status": "Completed", "conditions": available}), None),
            (None, json!({"status": "Completed", "conditions": unchecked}), None),
            (Some(&OURS.replace('1', "0")), json!({}), None),
        ] {
            let volume = record_of(&object(annotation, status.clone())).volume;
            assert_eq!(volume, claimed.map(|file| format!("local:iso/{file}")), "{annotation:?} {status}");
        }
    }

    #[test]
    fn a_missing_file_is_downloaded_unless_that_has_just_been_done() {
        let ended = Step::Fail("The download ended, but local:iso/a.iso is not on the storage".into());
        for (annotation, file, has_just_ended, step, reason) in [
            (None, File::Missing, false, Step::Download, "Downloading"),
            (Some(OURS), File::Missing, true, ended, "Downloading"),
            (Some(RENAMED), File::Missing, true, Step::Download, "Downloading"),
            (Some(OURS), File::Present, true, Step::Complete, "Downloaded"),
            (Some(RENAMED), File::Present, false, Step::Complete, "Available"),
        ] {
            let plan = plan(&object(annotation, json!({})), file, has_just_ended);
            assert_eq!((plan.step, plan.outcome.reason()), (step, reason), "{annotation:?}");
            assert_eq!(plan.left_behind.is_some(), annotation == Some(RENAMED));
        }
    }
}
