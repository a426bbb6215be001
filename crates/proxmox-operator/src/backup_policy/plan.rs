//! Decides which guests to back up and which backups to remove. The notes of the backups are the only record.

use std::cmp::Reverse;
use std::fmt;

use crate::pve::Backup;

/// A guest's object with what the storage on its node holds.
pub struct Subject<'a> {
    /// Kind and name.
    pub title: String,
    /// A new object of the same name may have a blank guest, whose backups must not push out the old one's.
    pub uid: &'a str,
    pub node: &'a str,
    pub stored: &'a [Backup],
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// `subject` is a position in the planned list.
    BackUp {
        subject: usize,
        title: String,
        notes: String,
        /// In seconds since 1970.
        due: i64,
    },
    Remove {
        node: String,
        volume: String,
    },
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BackUp { title, .. } => write!(f, "back up {title}"),
            Self::Remove { volume, .. } => write!(f, "remove backup {volume}"),
        }
    }
}

pub struct Wanted {
    /// `<cluster id>/<namespace>/<name>`
    pub policy: String,
    /// The latest scheduled time, in seconds since 1970. Notes hold it, since a node's clock may differ from ours.
    pub due: Option<i64>,
    pub keep: Option<usize>,
}

/// All that is to be done, beginning after `last_step`.
pub fn plan(wanted: &Wanted, subjects: &[Subject], last_step: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for (index, subject) in subjects.iter().enumerate() {
        let own = own_backups(wanted, subject);
        if let Some(due) = wanted.due.filter(|due| own.first().is_none_or(|(newest, _)| newest < due)) {
            let notes = format!("{}; {}{due}", subject.title, mark(wanted, subject));
            steps.push(Step::BackUp { subject: index, title: subject.title.clone(), notes, due });
        }
        let unprotected: Vec<_> = own.into_iter().filter(|(_, backup)| !backup.protected).collect();
        // A lost reply can leave two backups for one time, which must not cost an older one.
        let by_time = unprotected.chunk_by(|(a, _), (b, _)| a == b);
        for (_, backup) in by_time.skip(wanted.keep.unwrap_or(usize::MAX)).flatten() {
            steps.push(Step::Remove { node: subject.node.to_owned(), volume: backup.volume.clone() });
        }
    }
    steps.sort_by_cached_key(|step| {
        let name = step.to_string();
        (name.as_str() <= last_step, name)
    });
    steps
}

/// The latest scheduled time since which every guest has been backed up.
pub fn complete_until(wanted: &Wanted, subjects: &[Subject]) -> Option<i64> {
    subjects.iter().map(|subject| Some(own_backups(wanted, subject).first()?.0)).min()?
}

/// Newest first, each with the time that it was due.
fn own_backups<'a>(wanted: &Wanted, subject: &Subject<'a>) -> Vec<(i64, &'a Backup)> {
    let mark = mark(wanted, subject);
    let due_of = |backup: &Backup| {
        let (_, rest) = backup.notes.as_deref()?.split_once(&mark)?;
        rest.split_whitespace().next()?.parse().ok()
    };
    let mut own: Vec<_> =
        subject.stored.iter().filter_map(|backup| Some((due_of(backup)?, backup))).collect();
    own.sort_by_key(|(due, backup)| Reverse((*due, &backup.volume)));
    own
}

/// The time follows it. Backups outlive releases, so its form is fixed.
fn mark(wanted: &Wanted, subject: &Subject) -> String {
    format!("proxmox-operator: policy={} guest={} due=", wanted.policy, subject.uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn backup(volume: &str, policy: &str, guest: &str, due: i64) -> Backup {
        let notes =
            format!("VirtualMachine web; proxmox-operator: policy={policy} guest={guest} due={due}\nchecked");
        Backup { volume: volume.into(), notes: Some(notes), protected: false }
    }

    fn steps(due: Option<i64>, keep: Option<usize>, last_step: &str) -> Vec<Step> {
        let stored = [
            backup("a9", "c/ns/p", "a", 9),
            backup("a30", "c/ns/p", "a", 30),
            backup("a30 again", "c/ns/p", "a", 30),
            backup("a20", "c/ns/p", "a", 20),
            Backup { protected: true, ..backup("protected", "c/ns/p", "a", 25) },
            backup("other policy", "c/ns/p2", "b", 30),
            backup("earlier guest", "c/ns/p", "b0", 30),
            Backup { volume: "by hand".into(), notes: None, protected: false },
        ];
        let subjects = ["a", "b"].map(|uid| Subject { title: uid.into(), uid, node: "n", stored: &stored });
        plan(&Wanted { policy: "c/ns/p".into(), due, keep }, &subjects, last_step)
    }

    #[test]
    fn each_guest_is_backed_up_once_for_each_time_and_only_its_own_old_backups_go() {
        for (due, keep, last_step, expected) in [
            (None, None, "", ""),
            (Some(30), None, "", "back up b"),
            (Some(40), Some(3), "", "back up a, back up b"),
            (Some(30), Some(2), "", "back up b, remove backup a9"),
            (None, Some(1), "", "remove backup a20, remove backup a9"),
            (Some(40), Some(2), "back up a", "back up b, remove backup a9, back up a"),
        ] {
            let names: Vec<_> = steps(due, keep, last_step).iter().map(Step::to_string).collect();
            assert_eq!(names.join(", "), expected);
        }
    }

    #[test]
    fn a_round_is_complete_up_to_the_guest_that_is_furthest_behind() {
        let stored = [backup("a30", "p", "a", 30), backup("b10", "p", "b", 10), backup("b20", "p", "b", 20)];
        let subjects =
            ["a", "b", "c"].map(|uid| Subject { title: uid.into(), uid, node: "n", stored: &stored });
        let wanted = Wanted { policy: "p".into(), due: Some(40), keep: None };
        assert_eq!(
            [1, 2, 3].map(|count| complete_until(&wanted, &subjects[..count])),
            [Some(30), Some(20), None]
        );
    }

    #[test]
    fn the_stored_form_is_written() {
        let notes = "b; proxmox-operator: policy=c/ns/p guest=b due=30".to_owned();
        assert_eq!(
            steps(Some(30), None, ""),
            [Step::BackUp { subject: 1, title: "b".into(), notes, due: 30 }]
        );
    }
}
