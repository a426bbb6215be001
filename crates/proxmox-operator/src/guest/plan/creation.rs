//! The plan for a guest that does not exist. Later passes configure and start it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use reconcile_core::Outcome;

use super::action::{Action, Creation, Purpose};
use super::changes::{compare, listed};
use super::originals::{self, Originals};
use super::result::{Awaited, Plan};
use super::settings::Edit;
use super::{deletion, reach, restore};
use crate::guest::identity::{Identity, Scope};
use crate::guest::mark::{Summary, owner_of};
use crate::guest::observation::Site;
use crate::guest::wanted::{Slot, Source, Wanted};
use crate::pve::{Config, Guest, GuestKind, Params, Properties, Vmid, is_disk, param};
use crate::task::{Placement, Record, RollbackState, Work};

/// How soon to look again for something that is expected to appear.
const SOON: Duration = Duration::from_secs(10);
/// How soon to look again for something that only a person can provide.
pub const LATER: Duration = Duration::from_secs(60);

pub fn plan(wanted: &Wanted, identity: &Identity, site: &Site, record: &Record) -> Plan {
    if !wanted.policy.creates() {
        let message = format!("No guest is named {}, and mode WatchOnly creates none", wanted.name);
        return Plan::of(Outcome::waiting("GuestNotFound", message).recheck_after(LATER));
    }
    if let Some(plan) = await_restore(wanted, identity, site, record) {
        return plan;
    }
    let actions = deletion::tidy_up(identity, &site.leftovers);
    if !actions.is_empty() {
        return Plan { actions, ..Plan::of(Work::Creating.under_way(None).recheck_after(LATER)) };
    }
    let placement = wanted.placement();
    let wanted = &match site.cluster.first_node(wanted, record.chosen_node.as_deref()) {
        Ok(node) => Wanted { node, ..wanted.clone() },
        Err(obstacle) => return Plan::of(obstacle),
    };
    let creation = match creation(wanted, identity, site, record, placement) {
        Ok(creation) => creation,
        Err(obstacle) => {
            let notes = Vec::from_iter((obstacle.reason() == "NotAllowed").then(|| obstacle.to_string()));
            return Plan { notes, ..Plan::of(obstacle) };
        }
    };
    let missing_image = wanted.image().filter(|_| !site.has_file).cloned();
    let pull = missing_image.map(|image| Action::Pull { node: wanted.node.clone(), image });
    let actions = pull.into_iter().chain([Action::Create(Box::new(creation))]).collect();
    Plan { actions, ..Plan::of(Work::Creating.under_way(None).recheck_after(LATER)) }
}

pub fn no_vmid(range: Option<&RangeInclusive<Vmid>>) -> Outcome {
    let message = match range.map(|range| (range.start(), range.end())) {
        Some((start, end)) if start == end => format!("VMID {start} is taken; change spec.vmid"),
        Some((start, end)) => format!("No VMID from {start} to {end} is free; change spec.vmidRange"),
        None => "No free VMID was found; set spec.vmidRange".to_owned(),
    };
    Outcome::stalled("VmidTaken", message).recheck_after(LATER / 2)
}

/// A restore from a backup begins with destroying the guest, and a new one would take its VMID and its address.
fn await_restore(wanted: &Wanted, identity: &Identity, site: &Site, record: &Record) -> Option<Plan> {
    let vmid = identity.vmid().filter(|_| !record.new && !matches!(wanted.source, Source::Nothing))?;
    let since = record.missing_since.filter(|since| *since <= site.now).unwrap_or(site.now);
    let left = wanted.recreate_after.checked_sub(Duration::from_secs(site.now.abs_diff(since)))?;
    let message = format!(
        "Guest {vmid} is gone. Unless it is restored from a backup within {} s of that, a blank one takes its place; \
         the annotation reconcile-core/mode=Disable holds that off for longer",
        wanted.recreate_after.as_secs()
    );
    (!left.is_zero()).then(|| Plan {
        awaited: Some(Awaited { vmid, since }),
        warnings: vec![("GuestMissing", message.clone())],
        notes: vec![message.clone()],
        ..Plan::of(Outcome::waiting("GuestMissing", message).recheck_after(left.min(SOON)))
    })
}

fn creation(
    wanted: &Wanted,
    identity: &Identity,
    site: &Site,
    record: &Record,
    placement: Placement,
) -> Result<Creation, Outcome> {
    let nodes: Vec<_> = site.cluster.nodes.iter().map(|node| node.name.as_str()).collect();
    if !nodes.contains(&wanted.node.as_str()) {
        let nodes = nodes.join(", ");
        let message = format!("There is no node {}; set the spec's node to one of {nodes}", wanted.node);
        return Err(Outcome::stalled("NodeNotFound", message).recheck_after(LATER));
    }
    let settings = from_nothing(wanted);
    let mut all = settings.iter().chain(&wanted.creation);
    if let Some(why) =
        all.find_map(|(option, value)| reach::refusal(wanted, option, value, None, site.is_root_login))
    {
        return Err(Outcome::stalled("NotAllowed", why));
    }
    let (source, mut options) = match &wanted.source {
        Source::Clone(name) => {
            clone_request(wanted, site, name).map(|(source, options)| (Some(source), options))?
        }
        Source::Backup(volume) => (None, restore::options(wanted, identity, site, volume)?),
        _ => (None, [base_options(wanted, site)?, settings].concat()),
    };
    if site.lacks_vmid {
        return Err(no_vmid(wanted.vmids.as_ref()));
    }
    let pool = wanted.pool.clone().or(site.permissions.only_pool().map(str::to_owned));
    options.push(param(wanted.kind.name_option(), &wanted.name));
    options.extend(pool.iter().map(|pool| param("pool", pool)));
    options.extend(wanted.creation.iter().cloned());
    // Later entries replace the defaults before them.
    let mut options = BTreeMap::from_iter(options);
    // For tags Proxmox asks a privilege on the guest, which is not in its pool yet. The first change sets them.
    if site.permissions.needs_pool() {
        options.remove("tags");
    }
    let has_choice = wanted.vmids.as_ref().is_none_or(|vmids| vmids.start() < vmids.end());
    Ok(Creation {
        owner: identity.owner.clone(),
        scope: Scope { kind: wanted.kind, pool: pool.clone(), creating_on: Some(first_node(wanted, source)) },
        name: wanted.name.clone(),
        node: wanted.node.clone(),
        origin: origin(wanted).to_owned(),
        source: source.cloned(),
        image: wanted.image().cloned(),
        options: Vec::from_iter(options),
        vmids: wanted.vmids.clone(),
        recorded_vmid: identity.vmid(),
        blocked_vmids: if has_choice { record.blocked_vmids.clone() } else { BTreeSet::new() },
        purpose: purpose(wanted, site, source, pool, record, placement),
    })
}

fn purpose(
    wanted: &Wanted,
    site: &Site,
    source: Option<&Guest>,
    pool: Option<String>,
    old: &Record,
    placement: Placement,
) -> Purpose {
    let nothing = Config::default();
    let mut originals = Originals::new();
    originals::note_first(wanted, source.map_or(&nothing, |source| &source.config), &mut originals, |_| {
        false
    });
    originals.retain(|id, _| !originals::comes_with_image(id));
    let mut record = Record {
        uid: old.uid.clone(),
        endpoint: Some(site.endpoint.clone()),
        node: Some(first_node(wanted, source)),
        pool,
        new: true,
        fixed: wanted.fixed.clone(),
        listed: listed(wanted, &nothing, &Record::default()),
        originals: Some(originals),
        password: wanted.password_version(),
        failure: old.failure.clone(),
        repeats: old.repeats.clone(),
        blocked_vmids: old.blocked_vmids.clone(),
        restored: matches!(wanted.source, Source::Backup(_)),
        chosen_node: Some(wanted.node.clone()).filter(|node| *node != placement.node),
        placed: Some(placement),
        user_data_files: old.user_data_files.clone(),
        rollback: old.rollback.clone().filter(|last| last.state != RollbackState::Sent),
        ..Record::default()
    };
    if record.restored {
        restore::note_template(site, &mut record);
    }
    let summary = Summary::of(&record);
    if source.is_some() || record.restored {
        // A clone has other volumes and MAC addresses than its source, so its originals are read from the clone.
        record.originals = None;
        record.password = None;
    }
    Purpose::Guest { record: Box::new(record), summary }
}

/// The options of a guest that is created with all of them at once.
fn from_nothing(wanted: &Wanted) -> Params {
    let record = Record { new: true, ..Record::default() };
    let mismatches = compare(wanted, &Config::default(), &record, &[]).mismatches;
    let options = mismatches.into_iter().filter_map(|mismatch| match mismatch.edit {
        Edit::Set(value) | Edit::Allocate(value) => Some((mismatch.option, value)),
        Edit::Delete | Edit::Grow(_) => None,
    });
    options.filter(|(option, _)| !originals::comes_with_image(option)).collect()
}

fn origin(wanted: &Wanted) -> &str {
    match &wanted.source {
        Source::Clone(name)
        | Source::Archive(name)
        | Source::Backup(name)
        | Source::CloudImage { volume: name, .. } => name,
        Source::Image(image) => &image.reference,
        Source::Scratch | Source::Nothing => "scratch",
    }
}

/// What a guest that is not a clone has before the spec is applied.
fn base_options(wanted: &Wanted, site: &Site) -> Result<Params, Outcome> {
    let container = |archive: &str| {
        let network = param("net0", "name=eth0,bridge=vmbr0,ip=dhcp");
        vec![param("ostemplate", archive), param("unprivileged", 1), param("cores", 1), network]
    };
    match &wanted.source {
        Source::Scratch | Source::Clone(_) | Source::Backup(_) => Ok(Params::new()),
        Source::Nothing => {
            let message =
                format!("No guest is named {}, and the spec names nothing to create one from", wanted.name);
            Err(Outcome::stalled("GuestNotFound", message).recheck_after(LATER))
        }
        Source::Image(image) if site.supports_images => Ok(container(&image.volume())),
        Source::Image(_) => {
            let message =
                "spec.template.image needs Proxmox VE 9.1 or later; upgrade, or use spec.template.archive";
            Err(Outcome::stalled("Unsupported", message).recheck_after(10 * LATER))
        }
        Source::Archive(volume) if site.has_file => Ok(container(volume)),
        Source::Archive(volume) => {
            let message = format!(
                "Archive {volume} not found on node {}; download it or correct spec.template.archive",
                wanted.node
            );
            Err(Outcome::waiting("TemplateNotFound", message).recheck_after(SOON))
        }
        Source::CloudImage { volume, .. } if !volume.contains(":import/") && !site.is_root_login => {
            let message = "Only the login root@pam can import content iso; set spec.imageConfig.content to import, \
                and end its filename in .qcow2, .raw or .vmdk";
            Err(Outcome::stalled("Unsupported", message))
        }
        Source::CloudImage { wait: Some(wait), .. } => Err(wait.clone()),
        Source::CloudImage { volume, storage, wait: None } => Ok(vec![
            param("scsi0", format!("{storage}:0,import-from={}", site.image_path.as_ref().unwrap_or(volume))),
            param("boot", "order=scsi0"),
            param("scsihw", "virtio-scsi-pci"),
        ]),
    }
}

/// A clone appears beside its source. Proxmox can clone straight to another node only between shared storages.
fn first_node(wanted: &Wanted, source: Option<&Guest>) -> String {
    source.map_or(&wanted.node, |source| &source.at.node).clone()
}

/// The guest to clone for the wanted node, and the parameters of the call that depend on it.
pub fn clone_request<'a>(
    wanted: &Wanted,
    site: &'a Site,
    name: &str,
) -> Result<(&'a Guest, Params), Outcome> {
    let source = clone_source(wanted, site, name)?;
    let options = if wanted.is_linked_clone {
        linked_clone(wanted, site, source)?
    } else {
        clone_options(wanted, source)
    };
    Ok((source, options))
}

fn linked_clone(wanted: &Wanted, site: &Site, source: &Guest) -> Result<Params, Outcome> {
    let disks = source
        .config
        .options()
        .filter(|(option, _)| is_disk(option))
        .map(|(_, disk)| Properties::parse(disk));
    let is_local = |disk: Properties| disk.storage().is_some_and(|id| !site.is_shared(id));
    let has_local_disk = disks.into_iter().any(is_local);
    let obstacle = if !source.is_template() {
        "is not a template".to_owned()
    } else if source.at.node != wanted.node && has_local_disk {
        format!("is on local storage of node {}", source.at.node)
    } else {
        return Ok(vec![param("full", 0)]);
    };
    let message = format!(
        "{} {obstacle}, so no clone can be linked to it; set spec.template.cloneMode to Full",
        source.at
    );
    Err(Outcome::stalled("Unsupported", message).recheck_after(LATER))
}

/// A clone call takes one storage and one format for all the disks that it copies.
fn clone_options(wanted: &Wanted, source: &Guest) -> Params {
    let is_copied = |slot: &Slot| matches!(slot, Slot::Option(option) if source.config.get(option).is_some());
    let disks = || wanted.disks.iter().filter(|disk| is_copied(&disk.slot));
    let storages: BTreeSet<_> = disks().filter_map(|disk| disk.storage.as_ref()).collect();
    let formats: BTreeSet<_> = disks().filter_map(|disk| disk.flags.get("format")).collect();
    let agreed =
        [("storage", storages), ("format", formats)].into_iter().filter(|(_, values)| values.len() == 1);
    agreed.filter_map(|(name, values)| Some(param(name, values.first()?))).collect()
}

/// The one guest of that name on the node. A template is preferred to other guests.
fn clone_source<'a>(wanted: &Wanted, site: &'a Site, name: &str) -> Result<&'a Guest, Outcome> {
    let node = &wanted.node;
    let has_template = site.clone_sources.iter().any(Guest::is_template);
    let candidates: Vec<_> =
        site.clone_sources.iter().filter(|it| it.is_template() == has_template).collect();
    let obstacle = match candidates[..] {
        [] if name.contains(".tar") || name.contains("vztmpl") => Outcome::stalled(
            "TemplateNotFound",
            format!("{name} looks like an archive; move it to spec.template.archive"),
        ),
        [] if !site.offline_source_nodes.is_empty() => Outcome::waiting(
            "NodeOffline",
            format!(
                "Template {name} is on no node that is online; bring back node {}, or name another template. One \
                 with highAvailability comes to another node by itself",
                Vec::from_iter(site.offline_source_nodes.iter().map(String::as_str)).join(" or ")
            ),
        ),
        // It may be on its way, from a VirtualMachineTemplate that was applied at the same time.
        [] => Outcome::waiting(
            "TemplateNotFound",
            format!("Template {name} not found on node {node}; create it or correct spec.template.name"),
        ),
        [source] if has_template => return Ok(source),
        [source] if owner_of(source).is_some_and(|owner| owner.kind == "VirtualMachineTemplate") => {
            return Err(Work::Converting.under_way(None));
        }
        [source] if wanted.kind == GuestKind::Container && source.power.is_running() => Outcome::stalled(
            "TemplateRunning",
            format!("Template {name} ({}) is running and cannot be cloned; stop it", source.at),
        ),
        [source] if wanted.may_use.contains(&source.at.vmid.to_string()) => return Ok(source),
        [source] => {
            let cure = reach::cure(wanted, &[source.at.vmid.to_string()]);
            Outcome::stalled(
                "NotAllowed",
                format!("{name} ({}) is not a template; to clone it, {cure}", source.at),
            )
        }
        [first, ..] if first.at.node != *node => Outcome::stalled(
            "TemplateAmbiguous",
            format!(
                "Several other nodes have a template {name}; rename all but one, or put one on node {node}"
            ),
        ),
        _ => Outcome::stalled(
            "TemplateAmbiguous",
            format!("Several guests on node {node} are named {name}; rename all but one"),
        ),
    };
    Err(obstacle.recheck_after(SOON))
}
