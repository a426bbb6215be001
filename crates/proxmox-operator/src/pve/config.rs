//! A guest's configuration.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::loose;
use super::property::Properties;

/// A guest's options, with pending changes shown as if applied. A container's raw `lxc.*` lines are among them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub struct Config(BTreeMap<String, String>);

impl From<BTreeMap<String, Value>> for Config {
    fn from(mut options: BTreeMap<String, Value>) -> Self {
        let raw = options.remove("lxc").and_then(|lines| serde_json::from_value(lines).ok());
        let raw: Vec<(String, Value)> = raw.unwrap_or_default();
        let all = options.into_iter().chain(raw);
        Self(all.filter_map(|(key, value)| Some((key, loose::text_of(value)?))).collect())
    }
}

impl Config {
    pub fn get(&self, option: &str) -> Option<&str> {
        let value = self.0.get(option)?;
        // A VM's memory is a property string with a single key.
        Some(value.strip_prefix("current=").filter(|_| option == "memory").unwrap_or(value))
    }

    pub fn number(&self, option: &str) -> Option<u64> {
        self.get(option)?.parse().ok()
    }

    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(option, value)| (option.as_str(), value.as_str()))
    }

    pub fn flag(&self, option: &str) -> bool {
        self.get(option).is_some_and(|value| value != "0")
    }

    pub fn properties(&self, option: &str) -> Option<Properties> {
        self.get(option).map(Properties::parse)
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.get("tags").unwrap_or_default().split([';', ',', ' ']).filter(|tag| !tag.is_empty())
    }

    /// The `unused<n>` option under which a detached volume is kept.
    pub fn unused_slot_of(&self, volume: &str) -> Option<&str> {
        let mut unused = self.options().filter(|(option, _)| option.starts_with("unused"));
        unused.find(|(_, kept)| *kept == volume).map(|(option, _)| option)
    }

    /// The disk that has this volume attached.
    pub fn disk_with(&self, volume: &str) -> Option<Properties> {
        let disks = self.options().filter(|(option, _)| is_disk(option));
        disks.map(|(_, value)| Properties::parse(value)).find(|disk| disk.volume() == Some(volume))
    }

    /// From `net0` on.
    pub fn mac_addresses(&self) -> Vec<String> {
        let devices = (0..32).filter_map(|index| self.properties(&format!("net{index}")));
        devices.filter_map(|device| Some(device.model_and_mac()?.1.to_owned())).collect()
    }
}

/// Whether an option is a VM's slot for a disk or a CD.
pub fn is_drive(option: &str) -> bool {
    ["ide", "sata", "scsi", "virtio"].iter().any(|bus| is_numbered(option, bus))
}

/// Whether an option attaches a volume to a guest of either kind.
pub fn is_disk(option: &str) -> bool {
    is_drive(option) || is_numbered(option, "mp") || matches!(option, "rootfs" | "efidisk0" | "tpmstate0")
}

/// Whether an option is one of a family, as `net0` is of `net`.
pub fn is_numbered(option: &str, family: &str) -> bool {
    option.strip_prefix(family).is_some_and(|index| index.parse::<u8>().is_ok())
}

/// The variables in a container's option `env`.
pub fn parse_env(env: &str) -> BTreeMap<&str, &str> {
    env.split('\0').filter_map(|variable| variable.split_once('=')).collect()
}

/// `None` if there is no variable, since the option cannot be empty.
pub fn format_env(variables: &BTreeMap<&str, &str>) -> Option<String> {
    let lines: Vec<_> = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    (!lines.is_empty()).then(|| lines.join("\0"))
}
