//! The values that a spec can ask of a guest's options and disks.

use std::collections::BTreeMap;

use secrecy::SecretString;

use super::short_digest;
use crate::pve::{Properties, is_drive};

#[derive(Clone, Debug)]
pub enum Setting {
    /// A whole value, and the one that an absent option stands for.
    Value(String, Option<&'static str>),
    /// Some keys of a property string.
    Keys {
        keys: Vec<Key>,
        /// The key that may be left out of its item.
        bare_key: &'static str,
        /// What a new device starts from.
        base: String,
    },
    /// A VM's network device.
    Nic {
        model: String,
        bridge: String,
        keys: Vec<Key>,
    },
    /// A value as the user typed it, which Proxmox may complete or reorder.
    Raw(String),
    /// What people read in the notes, beside our mark.
    Notes(String),
    Password(Password),
    /// Some of a container's environment variables, and the names of those that come from Secrets.
    Variables {
        values: BTreeMap<String, Password>,
        from_secrets: Vec<String>,
    },
}

/// A key of a property string and its value. `None` is one that must be absent or off.
pub type Key = (&'static str, Option<String>);

#[derive(Clone, Debug)]
pub struct Password {
    pub value: SecretString,
    /// Changes when the value may have. It is stored on the object, so it must not give a Secret's value away.
    pub version: String,
}

impl Password {
    /// For one that is in the spec anyway.
    pub fn inline(value: &str) -> Self {
        Self { value: value.into(), version: short_digest(value) }
    }
}

#[derive(Clone, Debug)]
pub struct Disk {
    pub slot: Slot,
    pub storage: Option<String>,
    pub gib: Option<u64>,
    /// The field that sets the size.
    pub field: String,
    /// Further keys of its option, such as `discard`.
    pub flags: BTreeMap<String, String>,
    /// Whether it comes from `additionalConfig` and not from a list.
    pub is_additional: bool,
}

impl Disk {
    pub fn new(slot: Slot, storage: Option<String>, gib: Option<u64>, field: String) -> Self {
        Self { slot, storage, gib, field, flags: BTreeMap::new(), is_additional: false }
    }

    /// From an option such as `scsi1: local-lvm:40,discard=on`, which asks for a disk and names no volume.
    pub(super) fn from_option(option: &str, value: &str) -> Option<Self> {
        let drive = Properties::parse(value);
        let (storage, gib) = drive.volume()?.split_once(':')?;
        let gib = gib.parse::<u32>().ok().filter(|gib| *gib > 0 && is_drive(option))?;
        let flags = drive.items().filter_map(|(key, value)| Some((key?.to_owned(), value.to_owned())));
        Some(Self {
            slot: Slot::Option(option.to_owned()),
            storage: Some(storage.to_owned()),
            gib: Some(gib.into()),
            is_additional: true,
            field: format!("the size in spec.additionalConfig.{option}"),
            flags: flags.filter(|(key, _)| !matches!(key.as_str(), "file" | "volume" | "size")).collect(),
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Slot {
    Option(String),
    /// A container's disk is known by its path, so that shortening the list cannot move data to another path.
    Mount(String),
}

impl Slot {
    pub fn id(&self) -> String {
        match self {
            Self::Option(option) => option.clone(),
            Self::Mount(path) => format!("mount:{path}"),
        }
    }
}
