//! What the end of a task teaches that the guest itself does not show.

use crate::task::{Record, RollbackState, Work};

pub fn after_success(record: &mut Record, work: Work) {
    // Proxmox writes no size if the volume had it already, and a pending change of the disk keeps the old one.
    if let Some(growth) = record.growing.take_if(|_| work == Work::Resizing) {
        record.grown.insert(growth.volume, growth.gib);
    }
    if let Some(rollback) = record.rollback.as_mut().filter(|_| work == Work::RollingBack) {
        rollback.state = RollbackState::Done;
    }
}

/// Takes the failure off the record if it is an answer and no reason to try again.
pub fn after_failure(record: &mut Record, work: Work, now: i64) {
    let Some(failure) = record.failure.clone() else { return };
    let says = |words: &str| failure.message.contains(words);
    let is_reboot = record.rebooting && record.shutdown_timed_out != Some(failure.generation);
    match work {
        Work::Stopping if is_reboot && (says("powerdown failed") || says("container did not stop")) => {
            record.shutdown_timed_out = Some(failure.generation);
            record.failure = None;
        }
        Work::Resizing if says("shrinking disks is not supported") => {
            after_success(record, work);
            record.failure = None;
        }
        // Waiting to try these again would keep the guest from being started and looked after.
        Work::RollingBack => {
            record
                .rollback
                .iter_mut()
                .for_each(|it| it.state = RollbackState::Failed(failure.message.clone()));
            record.failure = None;
        }
        Work::Relocating => {
            if let Some(migration) = &mut record.migration {
                migration.error = Some(failure.message.clone());
                migration.since = now;
            }
            record.failure = None;
        }
        // A disk that an earlier guest left behind has the name that the new one needs.
        Work::Creating if says("already exists") && record.upgrade.is_none() => {
            record.blocked_vmids.extend(record.replacement.as_ref().map_or(record.vmid, |it| it.helper));
        }
        _ => {}
    }
}
