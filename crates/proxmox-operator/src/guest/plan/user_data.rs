//! Puts the present user-data ISO into a guest's drive, and removes the files that it no longer needs.

use super::action::{Action, Change};
use super::result::Plan;
use crate::guest::observation::Existing;
use crate::guest::user_data::{Iso, attached_isos, owner_of_iso};
use crate::guest::wanted::Wanted;
use crate::pve::{Config, Guest, Properties, is_drive, param};
use crate::task::{Record, StoredFile};

const EMPTY: &str = "none";

/// Notes the guest's own ISOs, so that they are removed even if the record did not know of them.
pub fn advance(seen: &Existing, record: &mut Record) {
    let guest = &seen.guest;
    for volume in attached_isos(&guest.config).into_values() {
        if owner_of_iso(&volume) == Some(guest.at.vmid) {
            record.user_data_files.insert(stored(seen, volume));
        }
    }
}

/// The ISO is made from the guest's options, so this counts only once those are as wanted.
///
/// Proxmox migrates no guest that has an ISO from a local storage in a drive. So that is taken out if the guest
/// `is_leaving`, and uploaded anew on the next node.
pub fn insertion(plan: &mut Plan, wanted: &Wanted, seen: &Existing, is_leaving: bool) {
    let guest = &seen.guest;
    let mut attached = attached_isos(&guest.config);
    attached.retain(|slot, _| !is_named(wanted, slot));
    let iso = Iso::of(wanted, guest).filter(|iso| !is_leaving || seen.site.is_shared(&iso.storage));
    let Some(iso) = iso else {
        return plan.actions.extend(attached.keys().map(|slot| insert(guest, slot, EMPTY)));
    };
    let generated = drives(wanted, &guest.config, |volume| volume.contains("cloudinit"));
    let Some(slot) = attached.keys().chain(&generated).next().cloned().or_else(|| spare_slot(wanted, guest))
    else {
        let message = "The user-data needs an empty CD drive or a free IDE slot".to_owned();
        return plan.differences.push(("NoCloudInitDrive", message));
    };
    let volume = iso.volume();
    if !seen.isos.contains(&volume) {
        let file = stored(seen, volume.clone());
        plan.actions.push(Action::Upload { node: guest.at.node.clone(), iso: Box::new(iso), file });
    }
    // cloud-init would choose between two such drives. A running guest's generated one is freed only by emptying it.
    let in_the_way = generated.iter().filter(|other| **other != slot || guest.power.is_running());
    let others = attached.keys().filter(|other| **other != slot);
    plan.actions.extend(in_the_way.chain(others).map(|other| insert(guest, other, EMPTY)));
    if attached.get(&slot) != Some(&volume) {
        plan.actions.push(insert(guest, &slot, &volume));
    }
}

/// A file on a node that is off waits for a later pass.
pub fn removals(wanted: &Wanted, seen: &Existing, record: &Record) -> Vec<Action> {
    let guest = &seen.guest;
    // A rollback to such a snapshot starts the guest at once, with the ISO that it had then.
    if seen.snapshots.iter().any(|snapshot| snapshot.has_memory) {
        return Vec::new();
    }
    let needed =
        attached_isos(&guest.config).into_values().chain(Iso::of(wanted, guest).map(|iso| iso.volume()));
    let needed: Vec<_> = needed.map(|volume| stored(seen, volume)).collect();
    let remove = |file: &StoredFile| {
        let node = file.node.as_ref().unwrap_or(&guest.at.node);
        let is_reachable = *node == guest.at.node || seen.site.cluster.is_online(node);
        // A storage that was listed as local once may be the shared one that the guest reads from now.
        let is_needed =
            needed.iter().any(|it| it.volume == file.volume && (it.node.is_none() || *node == guest.at.node));
        (is_reachable && !is_needed).then(|| Action::RemoveFile { node: node.clone(), file: file.clone() })
    };
    record.user_data_files.iter().filter_map(remove).collect()
}

fn stored(seen: &Existing, volume: String) -> StoredFile {
    let is_shared = volume.split_once(':').is_some_and(|(storage, _)| seen.site.is_shared(storage));
    StoredFile { volume, node: (!is_shared).then(|| seen.guest.at.node.clone()) }
}

fn is_named(wanted: &Wanted, slot: &str) -> bool {
    wanted.names(slot) || wanted.creation.iter().any(|(option, _)| option == slot)
}

/// The slots that the spec leaves to us and whose volume `fits`.
fn drives(wanted: &Wanted, config: &Config, fits: impl Fn(&str) -> bool) -> Vec<String> {
    let drives = config.options().filter(|(slot, _)| is_drive(slot) && !is_named(wanted, slot));
    let fitting = drives.filter(|(_, drive)| Properties::parse(drive).volume().is_some_and(&fits));
    fitting.map(|(slot, _)| slot.to_owned()).collect()
}

/// An empty CD drive, on SCSI if there is one, since some cloud kernels have no driver for IDE. Or else a free slot.
fn spare_slot(wanted: &Wanted, guest: &Guest) -> Option<String> {
    let is_free = |slot: &String| guest.config.get(slot).is_none() && !is_named(wanted, slot);
    let free = ["ide2", "ide0", "ide1", "ide3"].map(String::from).into_iter().find(is_free);
    drives(wanted, &guest.config, |volume| volume == EMPTY).pop().or(free)
}

fn insert(guest: &Guest, slot: &str, medium: &str) -> Action {
    let options = vec![param(slot, format!("{medium},media=cdrom"))];
    Action::change(guest, Change::Configure { options, password_version: None })
}
