//! Moves a container to another OCI image by giving it a new root disk.
//!
//! The container keeps its VMID, and with it its other volumes, snapshots, MAC addresses, backup and replication
//! jobs, HA and firewall rules. Proxmox unpacks an image only into a new container, so a helper is made for that:
//!
//! 1. The helper is created from the image, with a spare volume.
//! 2. It swaps the two, since Proxmox moves a mount point to another container, and never a root disk.
//! 3. The unpacked volume moves to the container, where it is unused. Up to here the container runs undisturbed.
//! 4. The container is stopped, takes that volume for its root disk and is started. If it does not run, it gets the
//!    old one back.
//! 5. The helper is destroyed. The old root disk stays, unused, and the one from the upgrade before is erased.

use std::collections::BTreeMap;

use super::action::{Action, Binding, Change, Creation, Purpose};
use super::image_settings::{self, OPTIONS, RAW_LINES};
use super::{originals, power};
use crate::api::Image;
use crate::guest::identity::{Identity, Scope};
use crate::guest::observation::Existing;
use crate::guest::wanted::{Slot, Wanted};
use crate::pve::{GIB, Guest, Params, Properties, param};
use crate::task::{PreviousRoot, Record, Root, Setback, Stage, Upgrade};

/// One swap and three starts.
const MOST_ATTEMPTS: u32 = 4;
/// How long the container must run on its new root disk for the upgrade to stand.
const TRIAL_SECONDS: u64 = 3;
const SPARE_PATH: &str = "/.spare";
/// Starts the line of the helper's notes that holds the container's settings from before the upgrade. They may be
/// secret, so they do not go into the record.
const SAVED: &str = "saved: ";

#[derive(Default)]
pub struct Steps {
    pub actions: Vec<Action>,
    /// Whether nothing else may be done to the guest meanwhile.
    pub is_exclusive: bool,
    pub refusal: Option<String>,
    pub note: Option<String>,
}

/// Brings the record of an upgrade in line with what has been seen.
pub fn advance(wanted: &Wanted, seen: &Existing, binding: &mut Binding) {
    let guest = &seen.guest;
    let record = &mut binding.record;
    record.failed_upgrade.take_if(|setback| setback.generation != wanted.generation);
    let Some(mut upgrade) = record.upgrade.take() else { return };
    if let Some(volume) = upgrade.slot.as_ref().and_then(|slot| guest.config.get(slot)) {
        upgrade.new_root = Some(Root { volume: volume.to_owned(), size: format!("{}G", upgrade.gib) });
        upgrade.slot = None;
    }
    let is_swapped = is_on_new_root(guest, &upgrade);
    upgrade.new_root.take_if(|root| !is_swapped && guest.config.unused_slot_of(&root.volume).is_none());

    let is_running = guest.power.is_running();
    let has_held = if is_running {
        guest.power.uptime >= Some(TRIAL_SECONDS)
    } else {
        !power::should_run(wanted, record)
    };
    let is_unwanted = wanted.image() != Some(&upgrade.to) || refusal(wanted, guest).is_some();
    let is_hopeless =
        upgrade.attempts >= MOST_ATTEMPTS || (is_swapped && guest.power.ha_state() == Some("error"));
    upgrade.stage = match upgrade.stage {
        Stage::Preparing if is_unwanted => Stage::Abandoned,
        Stage::Switching if is_swapped && has_held => {
            if let (Some(helper), Some(originals)) = (&seen.helper, &mut record.originals) {
                originals::note_image(wanted, &helper.config, originals);
            }
            record.image_settings =
                seen.helper.as_ref().map(|helper| image_settings::digests(&helper.config));
            Stage::Succeeded
        }
        Stage::Switching if is_hopeless && !(is_swapped && is_running) => {
            record.failed_upgrade = Some(setback(wanted, record, &upgrade));
            Stage::Abandoned
        }
        Stage::Switching
            if !is_swapped && (is_unwanted || seen.helper.is_none() || upgrade.new_root.is_none()) =>
        {
            Stage::Abandoned
        }
        stage => stage,
    };
    if upgrade.stage == Stage::Succeeded {
        binding.applied_image = Some(upgrade.to.clone());
    }
    match upgrade.stage {
        Stage::Succeeded if tidying(seen, record, &upgrade).is_empty() => {
            record.previous_root = Some(PreviousRoot { image: upgrade.from, root: upgrade.old_root });
        }
        Stage::Abandoned if !is_swapped && tidying(seen, record, &upgrade).is_empty() => {}
        _ => record.upgrade = Some(upgrade),
    }
}

pub fn plan(wanted: &Wanted, identity: &Identity, seen: &Existing, binding: &Binding) -> Steps {
    let guest = &seen.guest;
    let record = &binding.record;
    let Some(upgrade) = &record.upgrade else { return begin(wanted, identity, seen, binding) };
    let exclusive = |change: Option<Change>| Steps {
        actions: Vec::from_iter(change.map(|change| Action::change(guest, change))),
        is_exclusive: true,
        ..Steps::default()
    };
    let stop = Change::StopTemporarily(power::forced(wanted.shutdown_timeout, guest));
    let is_running = guest.power.is_running();
    match (upgrade.stage, is_on_new_root(guest, upgrade), &seen.helper) {
        (Stage::Switching, true, _) => exclusive((!is_running).then_some(Change::Start)),
        (Stage::Switching, false, _) | (Stage::Abandoned, true, _) if is_running => exclusive(Some(stop)),
        (Stage::Switching, false, helper) => {
            exclusive(helper.as_ref().and_then(|it| swap(guest, it, record, upgrade)))
        }
        (Stage::Abandoned, true, helper) => exclusive(Some(restore(guest, helper.as_ref(), upgrade))),
        (Stage::Succeeded | Stage::Abandoned, ..) => {
            Steps { actions: tidying(seen, record, upgrade), ..Steps::default() }
        }
        (Stage::Preparing, _, None) => create_helper(wanted, identity, seen, record, upgrade.clone()),
        (Stage::Preparing, _, Some(helper)) => prepare(guest, helper, record, upgrade, stop),
    }
}

fn begin(wanted: &Wanted, identity: &Identity, seen: &Existing, binding: &Binding) -> Steps {
    let guest = &seen.guest;
    let record = &binding.record;
    let Some(image) = wanted.image().filter(|image| binding.applied_image.as_ref() != Some(image)) else {
        return Steps::default();
    };
    let Some(from) = binding.applied_image.clone() else {
        let why = format!(
            "it is not known to be made from an OCI image. If it is from this one, give it the tag {} in Proxmox",
            image.tag()
        );
        return refused(image, &why);
    };
    if let Some(why) =
        refusal(wanted, guest).or(record.failed_upgrade.as_ref().map(|_| "the upgrade was undone"))
    {
        return refused(image, why);
    }
    let rootfs = guest.config.properties("rootfs").unwrap_or_else(|| Properties::parse(""));
    let old_root = Root {
        volume: rootfs.volume().unwrap_or_default().to_owned(),
        size: rootfs.get("size").unwrap_or("0").to_owned(),
    };
    let gib_of_spec = wanted.disks.iter().find(|disk| is_root(&disk.slot)).and_then(|disk| disk.gib);
    // An edit that is reverted brings back the root disk that it replaced.
    let previous = record.previous_root.as_ref().filter(|previous| previous.image.tag() == image.tag());
    let upgrade = Upgrade {
        from,
        to: image.clone(),
        helper: 0,
        old_root,
        gib: rootfs.size().unwrap_or_default().div_ceil(GIB).max(gib_of_spec.unwrap_or(1)),
        slot: None,
        new_root: previous.filter(|it| it.image.storage == image.storage).map(|it| it.root.clone()),
        attempts: 0,
        stage: Stage::Preparing,
    };
    create_helper(wanted, identity, seen, record, upgrade)
}

fn refusal(wanted: &Wanted, guest: &Guest) -> Option<&'static str> {
    if wanted.protected {
        Some("spec.deletionProtection forbids replacing its root disk")
    } else if guest.config.flag("protection") {
        Some("its protection option in Proxmox forbids replacing its root disk")
    } else if guest.config.get("lxc.idmap").is_some() {
        Some("Proxmox cannot unpack an image for a container with an lxc.idmap of its own")
    } else if guest.config.properties("rootfs").is_none_or(|rootfs| rootfs.storage().is_none()) {
        Some("its root disk is not on a storage")
    } else {
        None
    }
}

fn refused(image: &Image, why: &str) -> Steps {
    Steps { refusal: Some(format!("The guest does not run {}: {why}", image.reference)), ..Steps::default() }
}

fn create_helper(
    wanted: &Wanted,
    identity: &Identity,
    seen: &Existing,
    record: &Record,
    upgrade: Upgrade,
) -> Steps {
    let guest = &seen.guest;
    let node = guest.at.node.clone();
    let image = upgrade.to.clone();
    let root_disk = wanted.disks.iter().find(|disk| is_root(&disk.slot));
    let storage = root_disk.and_then(|disk| disk.storage.as_deref()).unwrap_or_default();
    let name = format!("upgrade-of-{}", guest.at.vmid);
    let permissions = &seen.site.permissions;
    let pool =
        identity.scope.pool.as_deref().or(permissions.only_pool()).filter(|_| permissions.needs_pool());
    let mut options = vec![
        param("hostname", &name),
        param("ostemplate", image.volume()),
        param("unprivileged", u8::from(guest.config.flag("unprivileged"))),
        param("rootfs", format!("{storage}:{}", upgrade.gib)),
        param("mp0", format!("{storage}:1,mp={SPARE_PATH}")),
    ];
    options.extend(pool.map(|pool| param("pool", pool)));
    options.extend(wanted.creation.iter().cloned());
    let creation = Creation {
        owner: identity.owner.of_helper(),
        scope: Scope { creating_on: Some(node.clone()), ..identity.scope.clone() },
        name,
        node: node.clone(),
        origin: image.reference.clone(),
        source: None,
        image: None,
        options,
        vmids: None,
        recorded_vmid: record.upgrade.as_ref().map(|upgrade| upgrade.helper),
        blocked_vmids: Default::default(),
        purpose: Purpose::Helper { upgrade: Box::new(upgrade), of: guest.at.clone() },
    };
    let note = format!(
        "After that, {} would be restarted on the new root disk. Its old one and all its other volumes would stay",
        guest.at
    );
    let pull = (!seen.site.has_file).then_some(Action::Pull { node, image });
    let actions = pull.into_iter().chain([Action::Create(Box::new(creation))]).collect();
    Steps { actions, note: Some(note), ..Steps::default() }
}

fn prepare(guest: &Guest, helper: &Guest, record: &Record, upgrade: &Upgrade, stop: Change) -> Steps {
    let step = |on: &Guest, change| Steps { actions: vec![Action::change(on, change)], ..Steps::default() };
    let mount = helper.config.properties("mp0");
    if helper.at.node != guest.at.node || (mount.is_none() && upgrade.new_root.is_none()) {
        return step(helper, Change::Destroy);
    }
    if let Some(why) = raw_lines_to_edit(guest, helper, record) {
        return refused(&upgrade.to, &why);
    }
    let current = current_settings(guest);
    let mut options = Params::new();
    if saved_settings(helper).as_ref() != Some(&current) {
        let own_lines =
            helper.notes().lines().filter(|line| !line.starts_with(SAVED)).collect::<Vec<_>>().join("\n");
        let json = serde_json::to_string(&current).unwrap_or_default();
        options.push(param("description", format!("{own_lines}\n{SAVED}{json}")));
    }
    if let (Some(spare), Some(unpacked), None) = (mount, helper.config.get("rootfs"), &upgrade.new_root)
        && spare.get("mp") == Some(SPARE_PATH)
    {
        options
            .extend([param("rootfs", spare.without("mp")), param("mp0", format!("{unpacked},mp=/new-root"))]);
    }
    if !options.is_empty() {
        return step(helper, Change::PrepareHelper(options));
    }
    match (swap(guest, helper, record, upgrade), free_slot(guest)) {
        (Some(_), _) if guest.power.is_running() => step(guest, stop),
        (Some(swap), _) => step(guest, swap),
        (None, Some(slot)) => step(helper, Change::MoveRoot { to: guest.at.vmid, slot }),
        (None, None) => refused(&upgrade.to, "it has too many unused disks; remove some in Proxmox"),
    }
}

/// Proxmox's API cannot set an image's user, working directory or stop signal on a container that exists.
fn raw_lines_to_edit(guest: &Guest, helper: &Guest, record: &Record) -> Option<String> {
    let merged = image_settings::merged(&guest.config, &helper.config, record.image_settings.as_ref());
    let edits = RAW_LINES.iter().filter_map(|key| match merged.get(*key) {
        wanted if wanted.map(String::as_str) == guest.config.get(key) => None,
        Some(value) => Some(format!("set `{key}: {value}`")),
        None => Some(format!("remove `{key}`")),
    });
    let edits = edits.collect::<Vec<_>>().join(", ");
    let file = format!("/etc/pve/nodes/{}/lxc/{}.conf", guest.at.node, guest.at.vmid);
    (!edits.is_empty())
        .then(|| format!("it needs settings that Proxmox's API cannot change; in {file}, {edits}"))
}

/// `None` until the container has the new root disk.
fn swap(guest: &Guest, helper: &Guest, record: &Record, upgrade: &Upgrade) -> Option<Change> {
    let mut options =
        root_options(guest, upgrade.new_root.as_ref()?, &upgrade.old_root, &upgrade.to, &upgrade.from);
    let merged = image_settings::merged(&guest.config, &helper.config, record.image_settings.as_ref());
    options.extend(setting_options(guest, &merged));
    Some(Change::SwapRoot(options))
}

fn restore(guest: &Guest, helper: Option<&Guest>, upgrade: &Upgrade) -> Change {
    let attached = upgrade.new_root.as_ref().unwrap_or(&upgrade.old_root);
    let mut options = root_options(guest, &upgrade.old_root, attached, &upgrade.from, &upgrade.to);
    options.extend(helper.and_then(saved_settings).iter().flat_map(|saved| setting_options(guest, saved)));
    Change::RestoreRoot(options)
}

/// Proxmox drops the `unused` option of a volume that is attached, but adds none for a root disk that is replaced.
fn root_options(guest: &Guest, attach: &Root, detach: &Root, image: &Image, former: &Image) -> Params {
    let rootfs = guest.config.properties("rootfs").unwrap_or_else(|| Properties::parse(""));
    let others =
        guest.config.tags().filter(|tag| *tag != former.tag() && *tag != image.tag()).map(str::to_owned);
    let mut options = vec![
        param("rootfs", rootfs.with_volume(&attach.volume).with("size", &attach.size)),
        param("tags", others.chain([image.tag()]).collect::<Vec<_>>().join(";")),
    ];
    options.extend(free_slot(guest).map(|slot| param(slot, &detach.volume)));
    options
}

fn setting_options(guest: &Guest, settings: &BTreeMap<String, String>) -> Params {
    let mut options = Params::new();
    let mut deletions = Vec::new();
    for option in OPTIONS {
        match settings.get(option) {
            value if value.map(String::as_str) == guest.config.get(option) => {}
            Some(value) => options.push(param(option, value)),
            None => deletions.push(option),
        }
    }
    options.extend((!deletions.is_empty()).then(|| param("delete", deletions.join(","))));
    options
}

/// What is left to remove once the container is on the root disk that it stays on.
fn tidying(seen: &Existing, record: &Record, upgrade: &Upgrade) -> Vec<Action> {
    let previous = record.previous_root.as_ref().map(|previous| &previous.root.volume);
    let new = upgrade.new_root.as_ref().map(|root| &root.volume);
    let surplus = match upgrade.stage {
        Stage::Succeeded => previous.filter(|volume| **volume != upgrade.old_root.volume),
        _ => new.filter(|_| new != previous),
    };
    let erase = surplus.and_then(|volume| {
        let slot = seen.guest.config.unused_slot_of(volume).filter(|slot| is_own_slot(slot))?.to_owned();
        Some(Action::change(&seen.guest, Change::EraseRoot { slot, volume: volume.clone() }))
    });
    erase
        .into_iter()
        .chain(seen.helper.iter().map(|helper| Action::change(helper, Change::Destroy)))
        .collect()
}

fn setback(wanted: &Wanted, record: &Record, upgrade: &Upgrade) -> Setback {
    let cause = record.failure.as_ref().map_or("It did not keep running", |failure| &failure.message);
    let message = format!(
        "The container does not run on {}, so it is back on {}. {cause}. An edit of the spec tries again",
        upgrade.to.reference, upgrade.from.reference
    );
    Setback { generation: wanted.generation, message }
}

fn current_settings(guest: &Guest) -> BTreeMap<String, String> {
    OPTIONS
        .iter()
        .filter_map(|option| Some((option.to_string(), guest.config.get(option)?.to_owned())))
        .collect()
}

fn saved_settings(helper: &Guest) -> Option<BTreeMap<String, String>> {
    serde_json::from_str(helper.notes().lines().find_map(|line| line.strip_prefix(SAVED))?).ok()
}

fn is_on_new_root(guest: &Guest, upgrade: &Upgrade) -> bool {
    let rootfs = guest.config.properties("rootfs");
    upgrade
        .new_root
        .as_ref()
        .is_some_and(|root| rootfs.is_some_and(|rootfs| rootfs.volume() == Some(&root.volume)))
}

fn is_root(slot: &Slot) -> bool {
    matches!(slot, Slot::Option(option) if option == "rootfs")
}

/// Proxmox keeps a detached disk under the lowest free slot, so root disks go under the highest. A volume that is
/// anywhere else is never erased: its name may have been given to another disk.
fn own_slots() -> impl Iterator<Item = String> {
    (240..256).rev().map(|index| format!("unused{index}"))
}

fn is_own_slot(slot: &str) -> bool {
    own_slots().any(|own| own == slot)
}

fn free_slot(guest: &Guest) -> Option<String> {
    own_slots().find(|slot| guest.config.get(slot).is_none())
}
