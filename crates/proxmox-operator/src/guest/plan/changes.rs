//! Compares a guest's configuration with what is wanted.

use std::collections::BTreeSet;

use secrecy::ExposeSecret;

use crate::guest::mark::Mark;
use crate::guest::wanted::short_digest;
use crate::guest::{Disk, Setting, Slot, Wanted, is_drive};
use crate::pve::{Config, GIB, Properties};
use crate::task::Record;

/// One thing that differs, and what would mend it.
#[derive(Debug, PartialEq)]
pub struct Change {
    /// An option, or a disk's id.
    pub id: String,
    /// Of what the spec asks for, so that an edit of the spec can be told from drift.
    pub digest: String,
    pub edit: Edit,
}

#[derive(Debug, PartialEq)]
pub enum Edit {
    Set(String, String),
    /// Like `Set`, but it makes a disk, so it must never be applied to a slot that has one.
    Allocate(String, String),
    Delete(String),
    /// To this many GiB.
    Grow(String, u64),
}

/// Something that the spec asks for and will not get: a reason and a sentence.
pub type Difference = (&'static str, String);

pub fn compare(wanted: &Wanted, config: &Config, record: &Record) -> (Vec<Change>, Vec<Difference>) {
    let mut found = Comparison { wanted, config, changes: Vec::new(), differences: Vec::new() };
    for (option, setting) in &wanted.settings {
        if let Some(edit) = edit(option, setting, config, record) {
            found.add(option, &request(setting), edit);
        }
    }
    wanted.disks.iter().for_each(|disk| found.disk(disk));
    found.cloud_init_drive();
    found.tags(record);
    let dropped = listed(wanted, config, record);
    for id in dropped.iter().filter(|id| !wanted.devices.contains(*id) && !wanted.settings.contains_key(*id))
    {
        if let Some(option) = option_of(id, config) {
            found.add(id, "", Edit::Delete(option));
        }
    }
    (found.changes, found.differences)
}

/// The devices and tags that the spec lists, and those that it once listed and that are still to be removed.
///
/// A list of devices that is left out altogether is no longer managed, so its devices are forgotten and stay.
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

struct Comparison<'a> {
    wanted: &'a Wanted,
    config: &'a Config,
    changes: Vec<Change>,
    differences: Vec<Difference>,
}

impl Comparison<'_> {
    fn add(&mut self, id: &str, request: &str, edit: Edit) {
        self.changes.push(Change { id: id.to_owned(), digest: short_digest(request), edit });
    }

    fn disk(&mut self, disk: &Disk) {
        let (id, size_field) = (disk.slot.id(), &disk.field);
        let request = disk.gib.unwrap_or_default().to_string();
        let Some((option, actual)) = option_of(&id, self.config)
            .and_then(|option| Some((option.clone(), self.config.properties(&option)?)))
        else {
            let (Some(storage), Some(gib)) = (&disk.storage, disk.gib) else { return };
            let (option, value) = match &disk.slot {
                Slot::Option(option) => (Some(option.clone()), format!("{storage}:{gib}")),
                // Without `backup`, a mount point is left out of backups.
                Slot::Mount(path) => (
                    self.free_slot((0..256).map(|index| format!("mp{index}"))),
                    format!("{storage}:{gib},mp={path},backup=1"),
                ),
            };
            return option
                .into_iter()
                .for_each(|option| self.add(&id, &request, Edit::Allocate(option, value.clone())));
        };
        if actual.get("media") == Some("cdrom") {
            return self
                .differences
                .push(("SlotTaken", format!("{option} holds a CD drive; give the disk another device")));
        }
        if let (Some(wanted), Some(storage)) = (&disk.storage, actual.storage())
            && wanted != storage
        {
            self.differences.push((
                "DiskNotMoved",
                format!("{option} is on {storage} and is not moved to {wanted}; move it in Proxmox"),
            ));
        }
        // A size of 0 is a directory without a quota, which has no size to change.
        match (disk.gib, actual.size().filter(|size| *size > 0)) {
            (Some(gib), Some(size)) if size < gib * GIB => self.add(&id, &request, Edit::Grow(option, gib)),
            (Some(gib), Some(size)) if size > gib * GIB => {
                let message = format!(
                    "{option} cannot shrink to {gib} GiB; set {size_field} to {} or more",
                    size.div_ceil(GIB)
                );
                self.differences.push(("DiskCannotShrink", message));
            }
            _ => {}
        }
    }

    fn cloud_init_drive(&mut self) {
        let drives = || self.config.options().filter(|(option, _)| is_drive(option));
        let planned = self
            .wanted
            .settings
            .values()
            .any(|setting| matches!(setting, Setting::Raw(value) if value.contains(":cloudinit")));
        if !self.wanted.needs_cloud_init_drive
            || planned
            || drives().any(|(_, value)| value.contains("cloudinit"))
        {
            return;
        }
        let existing = drives()
            .map(|(_, value)| Properties::parse(value))
            .find(|drive| drive.get("media") != Some("cdrom"));
        let storage = self
            .wanted
            .disks
            .iter()
            .find_map(|disk| disk.storage.as_deref())
            .or(existing.as_ref().and_then(Properties::storage));
        match (self.free_slot(["ide2", "ide0", "ide1", "ide3"].map(String::from)), storage) {
            (Some(slot), Some(storage)) => {
                self.add("cloudinit", "", Edit::Allocate(slot, format!("{storage}:cloudinit")))
            }
            _ => self.differences.push((
                "NoCloudInitDrive",
                "A cloud-init drive needs a free IDE slot, and a disk whose storage it can share".into(),
            )),
        }
    }

    fn tags(&mut self, record: &Record) {
        let first = self.wanted.first_tag.iter().filter(|_| record.new);
        let required: BTreeSet<_> = self.wanted.tags.iter().chain(first).cloned().collect();
        let mut tags: Vec<_> = self.config.tags().map(str::to_owned).collect();
        let before = tags.clone();
        tags.retain(|tag| {
            required.contains(&tag.to_lowercase())
                || !record.listed.contains(&format!("tag:{}", tag.to_lowercase()))
        });
        tags.extend(
            required
                .iter()
                .filter(|tag| !before.iter().any(|present| present.eq_ignore_ascii_case(tag)))
                .cloned(),
        );
        if tags != before {
            let edit = if tags.is_empty() {
                Edit::Delete("tags".into())
            } else {
                Edit::Set("tags".into(), tags.join(";"))
            };
            self.add("tags", &Vec::from_iter(required).join(";"), edit);
        }
    }

    fn free_slot(&self, slots: impl IntoIterator<Item = String>) -> Option<String> {
        slots.into_iter().find(|slot| {
            self.config.get(slot).is_none()
                && !self.wanted.devices.contains(slot)
                && !self.wanted.settings.contains_key(slot)
                && self.wanted.creation.iter().all(|(option, _)| option != slot)
                && !self
                    .changes
                    .iter()
                    .any(|change| matches!(&change.edit, Edit::Allocate(taken, _) if taken == slot))
        })
    }
}

/// The option that a device's id stands for, if the guest has that device.
fn option_of(id: &str, config: &Config) -> Option<String> {
    let Some(path) = id.strip_prefix("mount:") else { return config.get(id).map(|_| id.to_owned()) };
    let mut mounts = config.options().filter(|(option, _)| option.starts_with("mp"));
    mounts
        .find(|(_, value)| Properties::parse(value).get("mp") == Some(path))
        .map(|(option, _)| option.to_owned())
}

/// What the spec asks of an option, as text. Its digest is stored, so the form must not change.
fn request(setting: &Setting) -> String {
    match setting {
        Setting::Value(text, _) | Setting::Raw(text) | Setting::Notes(text) => text.clone(),
        Setting::Keys { keys, .. } => keys
            .iter()
            .filter_map(|(key, value)| Some(format!("{key}={}", value.as_ref()?)))
            .collect::<Vec<_>>()
            .join(","),
        Setting::Nic { model, bridge } => format!("{model},bridge={bridge}"),
        Setting::Password(password) => password.version.clone(),
    }
}

fn edit(option: &str, setting: &Setting, config: &Config, record: &Record) -> Option<Edit> {
    let (actual, set) = (config.get(option), |value: String| Some(Edit::Set(option.to_owned(), value)));
    match setting {
        Setting::Value(value, default) if actual.or(*default) == Some(value) => None,
        Setting::Value(value, _) => set(value.clone()),
        Setting::Password(password)
            if actual.is_some() && record.password.as_ref() == Some(&password.version) =>
        {
            None
        }
        Setting::Password(password) => set(password.value.expose_secret().to_owned()),
        Setting::Notes(text) => {
            let notes = actual.unwrap_or_default();
            let marked = Mark::find(notes)?.written_into(text);
            if marked == notes.trim_end() { None } else { set(marked) }
        }
        Setting::Nic { model, bridge } => match actual.map(Properties::parse) {
            Some(device)
                if device.get("bridge") == Some(bridge) && device.clone().with_model(model) == device =>
            {
                None
            }
            Some(device) => set(device.with_model(model).with("bridge", bridge).to_string()),
            None => set(request(setting)),
        },
        Setting::Keys { keys, bare_key, base } => {
            let before = Properties::parse(actual.unwrap_or(base)).naming(bare_key);
            let differs = |(key, value): &&(&str, Option<String>)| {
                before.get(key).filter(|value| *value != "0") != value.as_deref()
            };
            let after =
                keys.iter().filter(differs).fold(before.clone(), |edited, (key, value)| match value {
                    Some(value) => edited.with(key, value),
                    None => edited.without(key),
                });
            match (actual, after.to_string()) {
                (Some(_), _) if after == before => None,
                (None, value) if value.is_empty() => None,
                (Some(_), value) if value.is_empty() => Some(Edit::Delete(option.to_owned())),
                (_, value) => set(value),
            }
        }
        Setting::Raw(value) => raw_edit(option, value, actual),
    }
}

fn raw_edit(option: &str, value: &str, actual: Option<&str>) -> Option<Edit> {
    let wanted = Properties::parse(value);
    let is_volume = is_drive(option) || matches!(option, "efidisk0" | "tpmstate0");
    let volume = wanted.clone().naming("file");
    let amount = volume.get("file").and_then(|volume| volume.split_once(':')).map(|(_, amount)| amount);
    if is_volume && amount.is_some_and(|amount| amount == "cloudinit" || amount.parse::<f64>().is_ok()) {
        return actual.is_none().then(|| Edit::Allocate(option.to_owned(), value.to_owned()));
    }
    let actual = actual.map(Properties::parse);
    if let Some(actual) = actual.as_ref().filter(|_| option.starts_with("net")) {
        let wanted = wanted.as_stored_nic(actual);
        return (!actual.includes(&wanted)).then(|| Edit::Set(option.to_owned(), wanted.to_string()));
    }
    // Proxmox adds a size to a volume.
    let agrees = actual.is_some_and(|actual| match is_volume {
        true => actual.naming("file").includes(&volume),
        false => actual.includes(&wanted) && wanted.includes(&actual),
    });
    (!agrees).then(|| Edit::Set(option.to_owned(), value.to_owned()))
}
