//! Compares a guest's configuration with what is wanted.

use std::collections::{BTreeMap, BTreeSet};

use super::originals::{self, is_same};
use super::settings::{self, Edit};
use crate::guest::wanted::{Disk, Setting, Slot, Wanted, short_digest};
use crate::pve::{Config, GIB, Properties, is_drive, is_numbered};
use crate::task::{Detached, Record};

/// One thing that differs, and what would mend it.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    /// An option, or a disk's id.
    pub id: String,
    /// Of what the spec asks for, so that an edit of the spec can be told from drift.
    pub digest: String,
    pub option: String,
    pub edit: Edit,
}

/// A reason and a sentence.
pub type Remark = (&'static str, String);

pub struct Comparison<'a> {
    pub mismatches: Vec<Mismatch>,
    /// What the spec asks for and will not get.
    pub differences: Vec<Remark>,
    wanted: &'a Wanted,
    config: &'a Config,
    record: &'a Record,
    pending: &'a [String],
    /// What options go back to, before the spec is applied on top.
    undone: BTreeMap<String, Option<String>>,
    reattached: Vec<&'a Detached>,
}

pub fn compare<'a>(
    wanted: &'a Wanted,
    config: &'a Config,
    record: &'a Record,
    pending: &'a [String],
) -> Comparison<'a> {
    let undone = record.originals.as_ref().map(|originals| originals::undone(wanted, config, originals));
    let mut found = Comparison {
        mismatches: Vec::new(),
        differences: Vec::new(),
        wanted,
        config,
        record,
        pending,
        undone: undone.unwrap_or_default(),
        reattached: Vec::new(),
    };
    wanted.settings.iter().for_each(|(option, setting)| found.setting(option, setting));
    wanted.disks.iter().for_each(|disk| found.disk(disk));
    found.cloud_init_drive();
    found.tags();
    found.removals();
    found.boot_order();
    found
}

/// The devices and tags that the spec lists, and those that it once listed and that are still to be removed.
///
/// A list of devices that is left out altogether is no longer managed, so its devices are forgotten.
pub fn listed(wanted: &Wanted, config: &Config, record: &Record) -> BTreeSet<String> {
    fn list_of(id: &str) -> &str {
        if is_drive(id) { "disk" } else { id.trim_end_matches(|c: char| c.is_ascii_digit()) }
    }
    let to_be_removed = record.listed.iter().filter(|id| match id.strip_prefix("tag:") {
        Some(tag) => config.tags().any(|present| present.eq_ignore_ascii_case(tag)),
        None => {
            let managed =
                id.starts_with("mount:") || wanted.devices.iter().any(|other| list_of(other) == list_of(id));
            managed && option_of(id, config).is_some()
        }
    });
    let tags = wanted.tags.iter().map(|tag| format!("tag:{tag}"));
    wanted.devices.iter().chain(to_be_removed).cloned().chain(tags).collect()
}

impl<'a> Comparison<'a> {
    fn add(&mut self, id: &str, request: &str, option: &str, edit: Edit) {
        if matches!(&edit, Edit::Set(value) if option != "cipassword" && is_same(option, Some(value), self.config.get(option)))
        {
            return;
        }
        self.mismatches.push(Mismatch {
            id: id.to_owned(),
            digest: short_digest(request),
            option: option.to_owned(),
            edit,
        });
    }

    fn setting(&mut self, option: &str, setting: &Setting) {
        let mut baseline = self.undone.remove(option);
        // A network device that comes back keeps its MAC address.
        if let Some(device) = self.record.detached.get(option)
            && is_numbered(option, "net")
            && self.config.get(option).is_none()
        {
            baseline = Some(Some(device.value.clone()));
            self.reattached.push(device);
        }
        let actual = baseline.as_ref().map_or(self.config.get(option), Option::as_deref);
        let edit = match settings::edit(option, setting, actual, self.record.password.as_deref()) {
            Some(Edit::Allocate(value)) => {
                Some(self.reattach(option).map_or(Edit::Allocate(value), Edit::Set))
            }
            Some(edit) => Some(edit),
            None => baseline.map(|value| value.map_or(Edit::Delete, Edit::Set)),
        };
        if let Some(edit) = edit {
            self.add(option, &settings::request(setting), option, edit);
        } else if let Some(message) = settings::ignored_part(option, setting, self.config.get(option)) {
            self.differences.push(("OnlyAtCreation", message));
        }
    }

    fn disk(&mut self, disk: &Disk) {
        let id = disk.slot.id();
        let Some(option) = option_of(&id, self.config) else { return self.missing_disk(disk) };
        let baseline = self.undone.remove(&option).flatten();
        let actual = Properties::parse(baseline.as_deref().or(self.config.get(&option)).unwrap_or_default());
        if actual.get("media") == Some("cdrom") {
            let message = format!("{option} holds a CD drive; give the disk another device");
            return self.differences.push(("SlotTaken", message));
        }
        if let (Some(wanted), Some(storage)) = (&disk.storage, actual.storage())
            && wanted != storage
        {
            let message =
                format!("{option} is on {storage} and is not moved to {wanted}; move it in Proxmox");
            self.differences.push(("DiskNotMoved", message));
        }
        self.disk_flags(disk, &option, &actual);

        let grown =
            actual.volume().and_then(|volume| self.record.grown.get(volume)).map_or(0, |gib| gib * GIB);
        // A size of 0 is a directory without a quota, which has no size to change.
        let (Some(gib), Some(size)) = (disk.gib, actual.size().filter(|size| *size > 0)) else { return };
        let size = size.max(grown);
        if size < gib * GIB {
            self.add(&id, &gib.to_string(), &option, Edit::Grow(gib));
        } else if size > gib * GIB {
            let message = format!(
                "{option} cannot shrink to {gib} GiB; set {} to {} or more",
                disk.field,
                size.div_ceil(GIB)
            );
            self.differences.push(("DiskCannotShrink", message));
        }
    }

    fn disk_flags(&mut self, disk: &Disk, option: &str, actual: &Properties) {
        let mut flagged = actual.clone();
        for (key, value) in &disk.flags {
            if key == "format" {
                let extension =
                    actual.volume().and_then(|volume| volume.rsplit_once('.')).map(|(_, end)| end);
                if actual.get("format").or(extension).unwrap_or("raw") != value {
                    let message =
                        format!("{option} is not converted to {value}; move it in Proxmox with that format");
                    self.differences.push(("DiskNotMoved", message));
                }
            } else if flagged.get(key).or(usual_flag(key)).map(as_digit) != Some(as_digit(value)) {
                flagged = flagged.with(key, value);
            }
        }
        let request =
            disk.flags.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        self.add(&format!("{option}.flags"), &request, option, Edit::Set(flagged.to_string()));
    }

    fn missing_disk(&mut self, disk: &Disk) {
        let (Some(storage), Some(gib)) = (&disk.storage, disk.gib) else { return };
        let id = disk.slot.id();
        let flags = disk.flags.iter().map(|(key, value)| format!(",{key}={value}")).collect::<String>();
        let (option, value) = match &disk.slot {
            Slot::Option(option) => (Some(option.clone()), format!("{storage}:{gib}{flags}")),
            Slot::Mount(path) => {
                let former = self.record.detached.get(&id).map(|mount| mount.option.clone());
                // A slot whose removal is pending looks free, and still holds another path's volume.
                let others =
                    (0..256).map(|index| format!("mp{index}")).filter(|slot| !self.pending.contains(slot));
                // Without `backup`, a mount point is left out of backups.
                (
                    self.free_slot(former.into_iter().chain(others)),
                    format!("{storage}:{gib},mp={path},backup=1"),
                )
            }
        };
        let Some(option) = option else { return };
        let edit = self.reattach(&id).map_or(Edit::Allocate(value), Edit::Set);
        self.add(&id, &gib.to_string(), &option, edit);
    }

    /// The value of a disk that left the spec, if the guest still has its volume.
    fn reattach(&mut self, id: &str) -> Option<String> {
        let disk = self.record.detached.get(id)?;
        let is_unused = self.config.unused_slot_of(Properties::parse(&disk.value).volume()?).is_some();
        if !is_unused && !self.pending.contains(&disk.option) {
            return None;
        }
        self.reattached.push(disk);
        Some(disk.value.clone())
    }

    fn boot_order(&mut self) {
        let is_planned = self.wanted.names("boot") || self.mismatches.iter().any(|it| it.option == "boot");
        let orders = self.reattached.iter().filter_map(|device| device.boot.as_deref());
        let Some(boot) = orders.max_by_key(|boot| boot.len()).filter(|_| !is_planned) else { return };
        let exists = |option: &str| {
            let is_removed = self.mismatches.iter().any(|it| it.option == option && it.edit == Edit::Delete);
            (self.config.get(option).is_some() && !is_removed)
                || self.reattached.iter().any(|it| it.option == option)
        };
        if let Some(boot) = originals::boot_order(boot, exists) {
            self.add("boot", "", "boot", Edit::Set(boot));
        }
    }

    fn removals(&mut self) {
        for id in listed(self.wanted, self.config, self.record).iter().filter(|id| !self.wanted.names(id)) {
            if let Some(option) = option_of(id, self.config) {
                self.undone.remove(&option);
                self.add(id, "", &option, Edit::Delete);
            }
        }
        for (option, value) in std::mem::take(&mut self.undone) {
            self.add(&option, "", &option, value.map_or(Edit::Delete, Edit::Set));
        }
    }

    fn cloud_init_drive(&mut self) {
        let drives = || self.config.options().filter(|(option, _)| is_drive(option));
        let mut settings = self.wanted.settings.values();
        let planned =
            settings.any(|setting| matches!(setting, Setting::Raw(value) if value.contains(":cloudinit")));
        if !self.wanted.needs_cloud_init_drive
            || planned
            || drives().any(|(_, value)| value.contains("cloudinit"))
        {
            return;
        }
        let existing = drives()
            .map(|(_, value)| Properties::parse(value))
            .find(|drive| drive.get("media") != Some("cdrom"));
        let of_spec = self.wanted.disks.iter().find_map(|disk| disk.storage.as_deref());
        let storage = of_spec.or(existing.as_ref().and_then(Properties::storage));
        match (self.free_slot(["ide2", "ide0", "ide1", "ide3"].map(String::from)), storage) {
            (Some(slot), Some(storage)) => {
                self.add("cloudinit", "", &slot, Edit::Allocate(format!("{storage}:cloudinit")))
            }
            _ => self.differences.push((
                "NoCloudInitDrive",
                "A cloud-init drive needs a free IDE slot, and a disk whose storage it can share".into(),
            )),
        }
    }

    fn tags(&mut self) {
        let first = self.wanted.first_tag.iter().filter(|_| self.record.new);
        let required: BTreeSet<_> = self.wanted.tags.iter().chain(first).cloned().collect();
        let before: Vec<_> = self.config.tags().map(str::to_owned).collect();
        let mut tags = before.clone();
        tags.retain(|tag| {
            required.contains(&tag.to_lowercase())
                || !self.record.listed.contains(&format!("tag:{}", tag.to_lowercase()))
        });
        let is_missing = |tag: &&String| !before.iter().any(|present| present.eq_ignore_ascii_case(tag));
        tags.extend(required.iter().filter(is_missing).cloned());
        if tags != before {
            let edit = if tags.is_empty() { Edit::Delete } else { Edit::Set(tags.join(";")) };
            self.add("tags", &Vec::from_iter(required).join(";"), "tags", edit);
        }
    }

    fn free_slot(&self, slots: impl IntoIterator<Item = String>) -> Option<String> {
        slots.into_iter().find(|slot| {
            self.config.get(slot).is_none()
                && !self.wanted.names(slot)
                && self.wanted.creation.iter().all(|(option, _)| option != slot)
                && self.mismatches.iter().all(|mismatch| mismatch.option != *slot)
        })
    }
}

/// The option that a device's id stands for, if the guest has that device.
pub fn option_of(id: &str, config: &Config) -> Option<String> {
    let Some(path) = id.strip_prefix("mount:") else { return config.get(id).map(|_| id.to_owned()) };
    let mut mounts = config.options().filter(|(option, _)| is_numbered(option, "mp"));
    mounts
        .find(|(_, value)| Properties::parse(value).get("mp") == Some(path))
        .map(|(option, _)| option.to_owned())
}

/// What a disk's flag is when its option leaves it out.
fn usual_flag(key: &str) -> Option<&'static str> {
    match key {
        "discard" => Some("ignore"),
        "ssd" | "iothread" => Some("0"),
        "backup" => Some("1"),
        _ => None,
    }
}

/// Inside an option, Proxmox takes several words for each truth value.
fn as_digit(value: &str) -> &str {
    match value {
        "on" | "yes" | "true" => "1",
        "off" | "no" | "false" => "0",
        other => other,
    }
}
