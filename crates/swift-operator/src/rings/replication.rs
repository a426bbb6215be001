//! Whether every disk has finished with the last move, so that the next step may be taken.

use swift_ring::Ring;

use super::disks::{Disks, Health, Member, OutsideDisk, RingSet};
use super::rules::{REPLICATED, Rules};
use crate::reporter::CleanPass;
use crate::storage::RETIRED;

/// The kubelet and Swift together can take this long to give a proxy new rings. Until then it writes to a partition's
/// source alone, so only a pass that begins later is sure to copy everything.
const PROXY_DELAY_SECONDS: i64 = 150;
/// The least time for a copy from a pod that cannot say when it is done.
const UNREPORTED_COPY_SECONDS: i64 = 3600;

/// Why the next step has to wait, as a clause.
pub fn awaited(rings: &RingSet, disks: &Disks, rules: &Rules) -> Option<String> {
    if disks.are_stopped {
        return Some("the store is stopped".to_owned());
    }
    let judge = Judge { rings, disks, rules };
    let used = disks.members.iter().filter(|member| !member.disk.is_retired && member.is_in(rings));
    let pods = used.filter_map(|member| Some(format!("pod {} {}", member.disk.pod_name, judge.pod(member)?)));
    let outside = disks.outside.iter().filter_map(|disk| {
        Some(format!("disk {}, outside the cluster, {}", disk.host, judge.outside_disk(disk)?))
    });
    pods.chain(outside).next()
}

/// Whether every pod has copied all that was written under the former rings. Unlike [`awaited`], it makes no allowance
/// for a full disk, and gives a pod that does not report its time.
pub fn is_proven(rings: &RingSet, disks: &Disks, rules: &Rules) -> bool {
    let judge = Judge { rings, disks, rules };
    let has_copied = |member: &Member| match member.report().and_then(|report| report.clean_pass) {
        Some(pass) => pass.after_rings > Some(PROXY_DELAY_SECONDS),
        None => judge.seconds_since_move() >= judge.seconds_for_unreported_copy(),
    };
    let mut used = disks.members.iter().filter(|member| !member.disk.is_retired && member.is_in(rings));
    rules.replicated == disks.rings_version || used.all(has_copied)
}

struct Judge<'a> {
    rings: &'a RingSet,
    disks: &'a Disks,
    rules: &'a Rules,
}

impl Judge<'_> {
    fn pod(&self, member: &Member) -> Option<String> {
        let host = &member.disk.host;
        match &member.health {
            Health::Silent(trouble) => {
                Some(format!("{trouble}; if its disk is dead, annotate its claim with {RETIRED}=true"))
            }
            Health::Absent(trouble) => Some(trouble.clone()),
            Health::Behind(_) => Some("has yet to get the present rings".to_owned()),
            Health::Reported(report) if !report.replicated || (report.misplaced && !self.trusts_clock()) => {
                Some("is replicating".to_owned())
            }
            Health::Reported(report) => match report.clean_pass {
                Some(pass) => self.clean_pass(host, pass),
                None => self.unreported_copy(host),
            },
            Health::Running if member.disk.is_leaving => Some("has no reporter yet".to_owned()),
            Health::Running => self.unreported_copy(host),
        }
    }

    fn outside_disk(&self, disk: &OutsideDisk) -> Option<String> {
        match &disk.clean_pass {
            Ok(pass) => self.clean_pass(&disk.host, *pass),
            Err(trouble) => self.unless_confirmed(trouble),
        }
    }

    fn clean_pass(&self, host: &str, pass: CleanPass) -> Option<String> {
        let is_done = if self.is_source(host) {
            pass.after_rings > Some(PROXY_DELAY_SECONDS)
                || (self.trusts_clock() && self.seconds_since_move() >= self.rules.rest_seconds)
        } else {
            // A source may be too full to take what is written during a copy, and has no need of it.
            pass.used_present_rings() || self.trusts_clock() || self.rings.iter().any(Ring::is_copying)
        };
        if is_done { None } else { self.unless_confirmed("has yet to replicate without a failure") }
    }

    fn unreported_copy(&self, host: &str) -> Option<String> {
        let allowed = self.seconds_for_unreported_copy();
        if self.is_source(host) && self.seconds_since_move() < allowed {
            return self.unless_confirmed(&format!("has {} hours to copy its data", allowed / 3600));
        }
        None
    }

    fn seconds_for_unreported_copy(&self) -> i64 {
        self.rules.rest_seconds.max(UNREPORTED_COPY_SECONDS)
    }

    fn unless_confirmed(&self, trouble: &str) -> Option<String> {
        let version = &self.disks.rings_version;
        (self.rules.replicated != *version).then(|| {
            format!(
                "{trouble}; if you know that all disks have replicated with the present rings, annotate the SwiftRing \
                 with {REPLICATED}={version}"
            )
        })
    }

    /// Data that waits for a full disk never arrives, and only a move can cure that. The clock then decides alone.
    fn trusts_clock(&self) -> bool {
        let mut reports = self.disks.members.iter().filter_map(Member::report);
        self.rules.rest_seconds > 0 && reports.any(|report| report.free < report.used / 50)
    }

    fn is_source(&self, host: &str) -> bool {
        self.rings.iter().any(|ring| ring.copies_from(host) > 0)
    }

    fn seconds_since_move(&self) -> i64 {
        self.rules.now - self.rings.iter().filter_map(Ring::last_move).max().unwrap_or_default()
    }
}
