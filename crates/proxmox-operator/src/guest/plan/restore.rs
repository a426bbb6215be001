//! The parameters that create a guest from a backup, for an object that may read it.

use std::collections::BTreeSet;

use reconcile_core::Outcome;

use super::reach;
use crate::guest::identity::Identity;
use crate::guest::mark::{Mark, Owner};
use crate::guest::observation::Site;
use crate::guest::wanted::Wanted;
use crate::pve::{GuestKind, Params, backed_up_vmid, param};

pub fn options(wanted: &Wanted, identity: &Identity, site: &Site, backup: &str) -> Result<Params, Outcome> {
    let vmid = backed_up_vmid(wanted.kind, backup).unwrap_or_default();
    let original = Mark::find(&site.backup_notes).filter(|mark| mark.vmid == vmid).map(|mark| mark.owner);
    let is_own = original.as_ref().is_some_and(|original| is_same_tenant(original, &identity.owner));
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

/// A name without a namespace may have been another team's before, so there only the very object counts.
fn is_same_tenant(original: &Owner, own: &Owner) -> bool {
    let shares_namespace = own.namespace().is_some() && own.namespace() == original.namespace();
    original == own || (original.cluster == own.cluster && shares_namespace)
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
