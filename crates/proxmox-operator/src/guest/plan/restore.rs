//! The parameters that create a guest from a backup, for an object that may read it.

use std::collections::BTreeSet;

use reconcile_core::Outcome;

use super::reach;
use crate::guest::identity::Identity;
use crate::guest::mark::{Mark, Owner, Summary};
use crate::guest::observation::Site;
use crate::guest::wanted::{TEMPLATE_FIELD, Wanted};
use crate::pve::{GuestKind, Params, backed_up_vmid, param};
use crate::task::Record;

pub fn options(wanted: &Wanted, identity: &Identity, site: &Site, backup: &str) -> Result<Params, Outcome> {
    let vmid = backed_up_vmid(wanted.kind, backup).unwrap_or_default();
    let original = Mark::find(&site.backup_notes).filter(|mark| mark.vmid == vmid).map(|mark| mark.owner);
    let is_own = original.as_ref().is_some_and(|original| is_same_object(original, &identity.owner));
    if !is_own && !wanted.may_use.contains(&vmid.to_string()) {
        let cure = reach::cure(wanted, &[vmid.to_string()]);
        let message = format!("{backup} holds the data of guest {vmid}; to restore it, {cure}");
        return Err(Outcome::stalled("NotAllowed", message));
    }
    let mut options = match wanted.kind {
        GuestKind::Container => vec![param("ostemplate", backup), param("restore", 1)],
        GuestKind::VirtualMachine => vec![param("archive", backup)],
    };
    // A copy runs beside its original, and so needs MAC addresses of its own.
    let is_copy = !original.is_some_and(|original| {
        original.has_same_name(&identity.owner) && original.cluster == identity.owner.cluster
    });
    options.extend(is_copy.then(|| param("unique", 1)));
    options.extend(storage(wanted).map(|storage| param("storage", storage)));
    Ok(options)
}

/// A neighbour's backup holds Secrets and devices that this object's author may have no right to. A name without a
/// namespace may have been another team's before, so there only the very object counts.
fn is_same_object(original: &Owner, own: &Owner) -> bool {
    let is_successor =
        own.namespace().is_some() && original.cluster == own.cluster && original.has_same_name(own);
    original == own || is_successor
}

/// Puts on record which template the backup's root disk is from, if that is not the spec's.
pub fn note_template(site: &Site, record: &mut Record) {
    let Some(named) = record.fixed.get_mut(TEMPLATE_FIELD) else { return };
    let summary = Summary::find(&site.backup_notes).unwrap_or_default();
    let actual = summary.fixed.get(TEMPLATE_FIELD).cloned().unwrap_or_default();
    if *named != actual {
        record.restored_under = Some(std::mem::replace(named, actual));
    }
}

/// The call takes one storage for all disks. Without it, a VM's go back to where they were.
fn storage(wanted: &Wanted) -> Option<&String> {
    let mut storages = wanted.disks.iter().filter_map(|disk| disk.storage.as_ref());
    match wanted.kind {
        GuestKind::Container => storages.next(),
        GuestKind::VirtualMachine => {
            let all = BTreeSet::from_iter(storages);
            all.first().copied().filter(|_| all.len() == 1)
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::guest::plan::tests::{identity, plan_for, record, seen, vm_guest};
    use crate::virtual_machine::tests::validate;

    #[test]
    fn only_the_backups_of_an_object_of_the_same_name_need_no_leave() {
        for (own, cluster, object, uid, expected) in [
            ("web", "c", "web", "u", true),
            ("web", "c", "web", "earlier", false),
            ("shop/web", "c", "shop/web", "earlier", true),
            ("shop/web", "c", "shop/db", "other", false),
            ("shop/web", "c", "bank/web", "other", false),
            ("shop/web", "other", "shop/web", "other", false),
        ] {
            let own = Owner { object: own.into(), ..identity().owner };
            let original =
                Owner { cluster: cluster.into(), object: object.into(), uid: uid.into(), ..own.clone() };
            assert_eq!(is_same_object(&original, &own), expected, "{original:?}");
        }
    }

    #[test]
    fn a_restored_root_from_another_template_is_reported_and_stays_until_the_name_changes() {
        let naming = |name: &str| validate(json!({"template": {"name": name, "replaceOnChange": true}}));
        for (backed_up, later, difference, is_replaced) in [
            (Some("b"), "b", None, false),
            (Some("a"), "b", Some("RestoredRoot"), false),
            (None, "b", Some("RestoredRoot"), false),
            (Some("a"), "a", None, false),
            (Some("a"), "c", None, true),
        ] {
            let summary = backed_up.map(|name| Summary::of(&record(naming(name))));
            let backup_notes = Mark { owner: identity().owner, vmid: 100 }.written_into("", summary.as_ref());
            let mut record = record(naming("b"));
            note_template(&Site { backup_notes, ..Site::default() }, &mut record);
            let wanted = naming(later).unwrap();
            let plan = plan_for(&wanted, seen(&vm_guest()), &record);
            let reported = plan.differences.first().map(|(reason, _)| *reason);
            assert_eq!(
                (reported, wanted.replacement_for(&record).is_some()),
                (difference, is_replaced),
                "{later}"
            );
        }
    }
}
