//! The steps that a plan can hold, and what must be on record before each.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use reconcile_core::Outcome;

use crate::api::Image;
use crate::guest::identity::Scope;
use crate::guest::mark::{Mark, Owner, Summary};
use crate::guest::observation::locked;
use crate::guest::user_data::Iso;
use crate::pve::{Guest, HaChange, Location, Params, Properties, Shutdown, Vmid, is_disk, option_names};
use crate::task::{
    Detached, Growth, LastRollback, Migration, Record, Replacement, RollbackState, SOON, Stage, StoredFile,
    Swap, Upgrade, Work,
};

#[derive(Debug)]
pub enum Action {
    Pull { node: String, image: Image },
    Create(Box<Creation>),
    Change(Box<Guest>, Change),
    Upload { node: String, iso: Box<Iso>, file: StoredFile },
    RemoveFile { node: String, file: StoredFile },
    Ha(HaChange),
}

/// Something to do to a guest that exists.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// Writes our mark. The binding may be stored only afterwards.
    Mark {
        notes: String,
        binding: Box<Binding>,
    },
    /// Brings the summary in the notes up to date.
    Summarise(String),
    Configure {
        options: Params,
        password_version: Option<String>,
    },
    /// Sets options that make new disks.
    Allocate(Params),
    /// Grows a disk to this many GiB.
    Grow(String, u64),
    Start,
    Stop(Shutdown),
    /// The first half of a reboot. The start follows once the guest is seen stopped.
    Reboot(Shutdown),
    /// Proxmox's own reboot with this timeout, since the HA manager would cut the power.
    RebootOutsideHa(u64),
    ConvertToTemplate,
    /// Moves a new clone from its template's node to this one.
    Migrate(String),
    /// Moves a guest that is in use. A container has this long to shut down.
    Relocate {
        migration: Migration,
        timeout_seconds: u64,
    },
    RollBack {
        snapshot: String,
        requested_at: i64,
    },
    Destroy,
    /// Hands a helper's root disk to the VM whose root disk is being replaced.
    MoveDisk {
        disk: String,
        to: Vmid,
        slot: String,
    },
    /// Gives a stopped VM's `slot` the value `drive`, which names a root disk from `template`.
    AttachRoot {
        slot: String,
        drive: String,
        template: String,
        swap: Swap,
    },
    /// Turns the helper's root disk into a mount point, and saves the settings that the upgrade will replace.
    PrepareHelper(Params),
    /// Hands the helper's mount point to the container that is being upgraded.
    MoveRoot {
        to: Vmid,
        slot: String,
    },
    /// Stops the guest for work on its disks, after which it is started.
    StopTemporarily(Shutdown),
    SwapRoot(Params),
    RestoreRoot(Params),
    EraseRoot {
        slot: String,
        volume: String,
    },
}

/// What an object remembers about its guest.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub record: Record,
    pub applied_image: Option<Image>,
}

/// A guest to create, stopped and with our mark.
#[derive(Debug)]
pub struct Creation {
    pub owner: Owner,
    pub scope: Scope,
    pub name: String,
    pub node: String,
    /// What it is made from, for people to read.
    pub origin: String,
    /// The guest to clone.
    pub source: Option<Guest>,
    pub image: Option<Image>,
    /// The parameters of the call, but for the VMID and the notes.
    pub options: Params,
    pub vmids: Option<RangeInclusive<Vmid>>,
    pub recorded_vmid: Option<Vmid>,
    pub blocked_vmids: BTreeSet<Vmid>,
    pub purpose: Purpose,
}

#[derive(Debug)]
pub enum Purpose {
    /// The object's guest, with the record that it starts with and the summary that it will come to have.
    Guest { record: Box<Record>, summary: Summary },
    /// The helper of this upgrade of that container.
    Helper { upgrade: Box<Upgrade>, of: Location },
    /// The helper of this replacement of that VM's root disk.
    Replacement { replacement: Box<Replacement>, of: Location },
}

impl Action {
    pub fn change(guest: &Guest, change: Change) -> Self {
        Self::Change(Box::new(guest.clone()), change)
    }
}

impl Creation {
    pub fn notes(&self, vmid: Vmid) -> String {
        let summary = if let Purpose::Guest { summary, .. } = &self.purpose { Some(summary) } else { None };
        let inherited = self.source.as_ref().map(Guest::notes).unwrap_or_default();
        Mark { owner: self.owner.clone(), vmid }.written_into(inherited, summary)
    }

    pub fn upgraded_guest(&self) -> Option<&Location> {
        match &self.purpose {
            Purpose::Guest { .. } => None,
            Purpose::Helper { of, .. } | Purpose::Replacement { of, .. } => Some(of),
        }
    }

    pub fn record_intent(&self, record: &mut Record, vmid: Vmid) {
        match &self.purpose {
            Purpose::Guest { record: first, .. } => {
                *record = Record { vmid: Some(vmid), ..(**first).clone() }
            }
            Purpose::Helper { upgrade, .. } => {
                record.upgrade = Some(Upgrade { helper: vmid, ..(**upgrade).clone() })
            }
            Purpose::Replacement { replacement, .. } => {
                record.replacement = Some(Replacement { helper: Some(vmid), ..(**replacement).clone() })
            }
        }
    }
}

impl Change {
    pub fn work(&self) -> Work {
        match self {
            Self::Allocate(_) | Self::MoveRoot { .. } | Self::MoveDisk { .. } => Work::Allocating,
            Self::Grow(..) => Work::Resizing,
            Self::Start => Work::Starting,
            Self::Stop(_) | Self::Reboot(_) | Self::RebootOutsideHa(_) | Self::StopTemporarily(_) => {
                Work::Stopping
            }
            Self::ConvertToTemplate => Work::Converting,
            Self::Migrate(_) => Work::Migrating,
            Self::Relocate { .. } => Work::Relocating,
            Self::RollBack { .. } => Work::RollingBack,
            Self::Destroy => Work::Destroying,
            _ => Work::Updating,
        }
    }

    /// Whether it interrupts the guest or erases data.
    pub fn is_irreversible(&self) -> bool {
        matches!(
            self,
            Self::EraseRoot { .. } | Self::Destroy | Self::RollBack { .. } | Self::AttachRoot { .. }
        ) || self.work() == Work::Stopping
    }

    /// What the change has to wait for. Proxmox lets a few calls through the locks that no task holds.
    pub fn obstacle(&self, guest: &Guest) -> Option<Outcome> {
        match (guest.lock(), self) {
            (Some("suspended"), Self::Start | Self::Destroy) | (Some("mounted"), Self::Start) | (None, _) => {
            }
            (Some(lock), _) => return Some(locked(&guest.at, lock)),
        }
        let wait = |work: Work| work.under_way(None).recheck_after(5 * SOON);
        let needs_rest = matches!(self, Self::RollBack { .. } | Self::AttachRoot { .. });
        let work = match guest.power.ha_state() {
            _ if guest.power.is_moved_by_ha() => return Some(wait(Work::Relocating)),
            // HA would start the guest in the middle of the work.
            Some("started" | "request_start") if needs_rest => return Some(wait(Work::Starting)),
            Some("starting" | "request_start") => Work::Starting,
            Some("stopping" | "request_stop") => Work::Stopping,
            _ => return None,
        };
        // The HA manager has the request already.
        (work == self.work()).then(|| wait(work))
    }

    /// Puts on record what a crash must not lose: the reboot that a write may need, or the start after a stop.
    pub fn record_intent(&self, record: &mut Record, guest: &Guest) {
        match self {
            Self::Configure { options, .. } | Self::Allocate(options) => {
                record.changed = true;
                if guest.power.is_running() {
                    record.written.extend(option_names(options).map(str::to_owned));
                }
            }
            Self::Grow(option, gib) => {
                let volume = guest.config.properties(option).and_then(|disk| Some(disk.volume()?.to_owned()));
                record.growing = volume.map(|volume| Growth { volume, gib: *gib });
            }
            Self::Reboot(_) | Self::RebootOutsideHa(_) | Self::StopTemporarily(_) => record.rebooting = true,
            // Should someone start the guest just before the call, the root disk is pending and needs a reboot.
            Self::SwapRoot(_) | Self::RestoreRoot(_) => drop(record.written.insert("rootfs".to_owned())),
            Self::MoveDisk { slot, .. } => {
                record.replacement.iter_mut().for_each(|it| it.slot = Some(slot.clone()))
            }
            Self::AttachRoot { slot, template, swap, .. } => {
                let to_former_root = Replacement {
                    template: template.clone(),
                    helper: None,
                    helper_node: None,
                    slot: None,
                    swap: None,
                };
                record.replacement.get_or_insert(to_former_root).swap = Some(swap.clone());
                record.written.insert(slot.clone());
                record.changed = true;
            }
            Self::RollBack { snapshot, requested_at } => {
                let snapshot = Some(snapshot.clone());
                record.rollback =
                    Some(LastRollback { requested_at: *requested_at, snapshot, state: RollbackState::Sent });
                forget_what_a_rollback_undoes(record, guest);
            }
            _ => {}
        }
        let Some(upgrade) = &mut record.upgrade else { return };
        match (self, upgrade.stage) {
            (Self::MoveRoot { slot, .. }, _) => upgrade.slot = Some(slot.clone()),
            (Self::StopTemporarily(_), Stage::Preparing) => {
                upgrade.stage = Stage::Switching;
                // The pause that earlier failures have built up would otherwise be spent with the guest down.
                record.failure = None;
            }
            (Self::SwapRoot(_), _) | (Self::Start, Stage::Switching) => {
                upgrade.stage = Stage::Switching;
                upgrade.attempts += 1;
            }
            _ => {}
        }
    }
}

/// Disks that are younger than the snapshot become unused. Noting them has them attached again, not made anew.
fn forget_what_a_rollback_undoes(record: &mut Record, guest: &Guest) {
    for (option, value) in
        guest.config.options().filter(|(option, value)| is_disk(option) && !value.contains("media=cdrom"))
    {
        let id = Properties::parse(value).get("mp").map_or(option.to_owned(), |path| format!("mount:{path}"));
        record
            .detached
            .insert(id, Detached { option: option.to_owned(), value: value.to_owned(), boot: None });
    }
    record.password = None;
    record.grown.clear();
    record.changed = true;
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (at, change) = match self {
            Self::Pull { node, image } => {
                return write!(f, "pull {} to {} on node {node}", image.reference, image.storage);
            }
            Self::Create(creation) => {
                let Creation { scope, name, origin, node, .. } = &**creation;
                return write!(f, "create {} {name} from {origin} on node {node}", scope.kind.noun());
            }
            Self::Upload { node, iso, .. } => return write!(f, "upload {} on node {node}", iso.volume()),
            Self::RemoveFile { node, file } => return write!(f, "remove {} on node {node}", file.volume),
            Self::Ha(change) => return change.fmt(f),
            Self::Change(guest, change) => (&guest.at, change),
        };
        match change {
            Change::Mark { .. } => write!(f, "mark {at} as this object's"),
            Change::Summarise(_) => write!(f, "update our summary in the notes of {at}"),
            Change::Configure { options, .. } => write!(f, "set {} on {at}", describe(options)),
            Change::Allocate(options) => write!(f, "add {} to {at}", describe(options)),
            Change::Grow(disk, gib) => write!(f, "grow {disk} of {at} to {gib} GiB"),
            Change::Start => write!(f, "start {at}"),
            Change::Stop(_) | Change::StopTemporarily(_) => write!(f, "stop {at}"),
            Change::Reboot(_) | Change::RebootOutsideHa(_) => write!(f, "reboot {at}"),
            Change::ConvertToTemplate => write!(f, "turn {at} into a template"),
            Change::Migrate(node) => write!(f, "move {at} to node {node}"),
            Change::Relocate { migration, .. } => write!(f, "migrate {at} to node {}", migration.to),
            Change::RollBack { snapshot, .. } => write!(f, "roll {at} back to snapshot {snapshot}"),
            Change::MoveDisk { to, .. } => write!(f, "move the new root disk from {at} to VM {to}"),
            Change::AttachRoot { template, .. } => write!(f, "give {at} its root disk from {template}"),
            Change::Destroy => write!(f, "destroy {at}"),
            Change::PrepareHelper(_) => write!(f, "prepare the new root disk in {at}"),
            Change::MoveRoot { to, .. } => write!(f, "move the new root disk from {at} to container {to}"),
            Change::SwapRoot(_) => write!(f, "give {at} its new root disk"),
            Change::RestoreRoot(_) => write!(f, "give {at} its old root disk back"),
            Change::EraseRoot { volume, .. } => write!(f, "erase the detached root disk {volume} of {at}"),
        }
    }
}

/// Options for people to read, without the values that are secret or long.
pub fn describe(options: &Params) -> String {
    let show = |(option, value): &(String, String)| match option.as_str() {
        "cipassword" | "sshkeys" | "description" | "args" | "env" => option.clone(),
        _ => format!("{option}={value}"),
    };
    options.iter().map(show).collect::<Vec<_>>().join(" ")
}
