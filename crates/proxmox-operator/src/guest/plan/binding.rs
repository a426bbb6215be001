//! Brings the record in line with a guest, which it may be meeting for the first time.

use std::collections::{BTreeMap, BTreeSet};

use super::action::Binding;
use super::changes::{self, compare};
use super::settings::Edit;
use super::{image_settings, originals};
use crate::api::Image;
use crate::guest::identity::{Identity, Proof};
use crate::guest::mark::{Summary, owner_of};
use crate::guest::observation::Existing;
use crate::guest::wanted::Wanted;
use crate::pve::{Config, Guest, Properties, is_disk, is_numbered};
use crate::task::{Detached, Original, Record, RollbackState};

/// The id under which the record tolerates that an adopted guest is stopped.
pub const POWER: &str = "power";

pub fn bind(wanted: &Wanted, identity: &Identity, seen: &Existing, record: Record) -> Binding {
    let guest = &seen.guest;
    let is_first_sight = record.vmid != Some(guest.at.vmid) || seen.proof != Proof::Marked;
    let is_returning = is_first_sight && identity.is_named_by(guest);
    let mut record = match (is_first_sight, is_returning) {
        (false, _) => record,
        (true, true) => resumed(wanted, seen, record),
        (true, false) => adopted(wanted, seen, record),
    };
    record.endpoint = Some(seen.site.endpoint.clone());
    record.missing_since = None;
    if record.replacement.is_none() {
        record.blocked_vmids.clear();
    }
    record.listed = changes::listed(wanted, &guest.config, &record);
    record.grown.retain(|volume, gib| is_understated(&guest.config, volume, *gib));
    if record.new && wanted.image().is_some() && guest.lock().is_none() {
        record.image_settings.get_or_insert_with(|| image_settings::digests(&guest.config));
    }

    let was_set_from_spec = !record.new && (seen.proof != Proof::Adopted || is_returning);
    if is_first_sight || record.originals.is_none() {
        note_first(wanted, seen, &mut record, was_set_from_spec);
    }
    originals::note_edits(wanted, &guest.config, record.originals.get_or_insert_default());
    let lacking = lacking(wanted, seen, &record);
    record.tolerated.retain(|id, digest| lacking.get(id) == Some(digest));
    note_removals(wanted, seen, &mut record);

    let applied_image = match &record.upgrade {
        Some(upgrade) => Some(upgrade.from.clone()),
        None if is_returning => applied_image(wanted, guest, seen.reported_image.clone(), false)
            .or_else(|| image_by_tag(wanted, guest)),
        None => applied_image(wanted, guest, seen.reported_image.clone(), is_first_sight),
    };
    Binding { record, applied_image }
}

fn blank(wanted: &Wanted, guest: &Guest, old: Record) -> Record {
    Record {
        uid: old.uid,
        vmid: Some(guest.at.vmid),
        password: wanted.password_version(),
        fixed: wanted.fixed.clone(),
        failure: old.failure,
        repeats: old.repeats,
        user_data_files: old.user_data_files,
        ..Record::default()
    }
}

/// kubemox ignored many fields, and applying them now would make the takeover an event.
fn adopted(wanted: &Wanted, seen: &Existing, old: Record) -> Record {
    let mut record = blank(wanted, &seen.guest, old);
    record.tolerated = lacking(wanted, seen, &record);
    if !wanted.adopts_as_is {
        record.tolerated.retain(|id, _| !matches!(id.as_str(), "cores" | "memory" | POWER));
    }
    record
}

/// The guest has been run from this object's manifest before, so what differs now is an edit that is due.
fn resumed(wanted: &Wanted, seen: &Existing, old: Record) -> Record {
    let guest = &seen.guest;
    let mut record = blank(wanted, guest, old);
    let marked_uid = owner_of(guest).map(|owner| owner.uid);
    let predecessor =
        seen.predecessor.clone().filter(|it| it.vmid == record.vmid && Some(&it.uid) == marked_uid.as_ref());
    if let Some(earlier) = predecessor {
        // What was under way when the backup was made is long over.
        record = Record {
            uid: record.uid,
            failure: record.failure,
            repeats: record.repeats,
            task: None,
            upgrade: None,
            failed_upgrade: None,
            shutdown_timed_out: None,
            rebooting: false,
            new: false,
            migration: None,
            ..earlier
        };
    }
    if let Some(summary) = Summary::find(guest.notes()) {
        let originals = record.originals.get_or_insert_default();
        for id in summary.added {
            originals.entry(id).or_insert(Original::Absent);
        }
        // The guest has been given another root disk since, and volume names are reused.
        if record.fixed != summary.fixed {
            record.replacement = None;
        }
        record.former_roots = summary.former_roots;
        record.restored_under = summary.restored_under;
        record.listed = summary.listed;
        record.fixed = summary.fixed;
        record.tolerated = summary.tolerated;
        record.detached = summary.detached;
    }
    record
}

fn note_first(wanted: &Wanted, seen: &Existing, record: &mut Record, was_set_from_spec: bool) {
    let config = &seen.guest.config;
    let is_unrecorded = was_set_from_spec && record.originals.is_none();
    let mismatches = compare(wanted, config, record, &seen.pending).mismatches;
    let was_ours = |option: &str| is_unrecorded && mismatches.iter().all(|it| it.option != option);
    originals::note_first(wanted, config, record.originals.get_or_insert_default(), was_ours);
    if is_unrecorded {
        // The first release ignored the size and the flags of a disk in additionalConfig once the disk was there.
        let named = originals::named(wanted);
        let ignored = mismatches.into_iter().filter(|it| {
            is_disk(&it.option)
                && named.contains(&format!("{}.*", it.option))
                && config.get(&it.option).is_some()
        });
        record.tolerated.extend(ignored.map(|mismatch| (mismatch.id, mismatch.digest)));
    }
}

/// Remembers the devices that are about to be removed, and forgets what has been undone, applied or put back.
fn note_removals(wanted: &Wanted, seen: &Existing, record: &mut Record) {
    let config = &seen.guest.config;
    let mismatches = compare(wanted, config, record, &seen.pending).mismatches;
    let is_rolling_back = record.rollback.as_ref().is_some_and(|it| it.state == RollbackState::Sent);
    record.detached.retain(|_, device| match Properties::parse(&device.value).volume() {
        _ if is_rolling_back => true,
        Some(volume) if is_disk(&device.option) => config.disk_with(volume).is_none(),
        _ => is_numbered(&device.option, "net") && config.get(&device.option).is_none(),
    });
    for removal in mismatches.iter().filter(|it| it.edit == Edit::Delete) {
        let option = &removal.option;
        let Some(value) = config.get(option).filter(|_| is_disk(option) || is_numbered(option, "net")) else {
            continue;
        };
        let boot =
            config.get("boot").filter(|boot| boot.split(['=', ';', ',']).any(|device| device == option));
        let device =
            Detached { option: option.clone(), value: value.to_owned(), boot: boot.map(str::to_owned) };
        record.detached.insert(removal.id.clone(), device);
    }
    let changing: BTreeSet<_> = mismatches.iter().map(|it| it.option.as_str()).collect();
    // An option that is still to change may be on its way, in a request whose reply was lost.
    let may_be_pending =
        |option: &String| seen.pending.contains(option) || changing.contains(option.as_str());
    record.written.retain(|option| seen.guest.power.is_running() && may_be_pending(option));
    originals::forget(wanted, record.originals.get_or_insert_default(), &changing);
}

/// The digests of what the guest lacks of the spec.
fn lacking(wanted: &Wanted, seen: &Existing, record: &Record) -> BTreeMap<String, String> {
    let mismatches = compare(wanted, &seen.guest.config, record, &seen.pending).mismatches;
    let mut lacking: BTreeMap<_, _> = mismatches.into_iter().map(|it| (it.id, it.digest)).collect();
    if !seen.guest.power.is_running() && wanted.auto_start && wanted.power.is_none() {
        lacking.insert(POWER.to_owned(), String::new());
    }
    lacking
}

fn is_understated(config: &Config, volume: &str, gib: u64) -> bool {
    config.disk_with(volume).and_then(|disk| disk.size()).is_some_and(|size| size < gib * crate::pve::GIB)
}

/// The image that a guest is made from, as far as status and its tags tell.
pub fn applied_image(
    wanted: &Wanted,
    guest: &Guest,
    reported: Option<Image>,
    adopting: bool,
) -> Option<Image> {
    let Some(image) = wanted.image() else { return reported };
    let tagged = |image: &Image| guest.config.tags().any(|tag| tag == image.tag());
    let is_wanted = match &reported {
        // kubemox writes status only after the fact, so the tag may be ahead of it.
        Some(reported) => tagged(image) && !tagged(reported),
        None => tagged(image) || (adopting && guest.config.tags().next().is_none()),
    };
    if is_wanted { Some(image.clone()) } else { reported }
}

/// Without status, the tag is all that tells of the image. It gives the file's name and not the reference.
fn image_by_tag(wanted: &Wanted, guest: &Guest) -> Option<Image> {
    let stem = guest.config.tags().find_map(|tag| tag.strip_prefix("img-"))?;
    Some(Image { reference: stem.to_owned(), storage: wanted.image()?.storage.clone() })
}
