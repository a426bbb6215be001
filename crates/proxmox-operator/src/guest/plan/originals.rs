//! Undoes a setting when it leaves the spec.
//!
//! When the spec first names an option, or one key of an option, the record notes what the guest had there. The id of
//! a key is `option.key`, and `option.*` stands for the presence of a device.

use std::collections::{BTreeMap, BTreeSet};

use crate::guest::mark;
use crate::guest::wanted::{Setting, Slot, Wanted};
use crate::pve::{Config, Properties, format_env, is_disk, is_numbered, parse_env};
use crate::task::Original;

pub type Originals = BTreeMap<String, Original>;

/// The ids of all that the spec names.
pub fn named(wanted: &Wanted) -> BTreeSet<String> {
    let mut ids = BTreeSet::new();
    for (option, setting) in &wanted.settings {
        let (keys, always): (&[_], &[_]) = match setting {
            Setting::Keys { keys, .. } if wanted.devices.contains(option) => (keys, &["*"]),
            Setting::Keys { keys, .. } => (keys, &[]),
            Setting::Nic { keys, .. } => (keys, &["*", "model", "bridge"]),
            Setting::Variables { values, .. } => {
                ids.extend(values.keys().map(|name| format!("{option}.{name}")));
                continue;
            }
            _ => {
                ids.insert(option.clone());
                continue;
            }
        };
        ids.extend(keys.iter().map(|(key, _)| key).chain(always).map(|key| format!("{option}.{key}")));
    }
    for disk in &wanted.disks {
        let Slot::Option(option) = &disk.slot else { continue };
        ids.extend(disk.flags.keys().filter(|key| *key != "format").map(|key| format!("{option}.{key}")));
        // A disk of a list is detached by the rule for lists.
        if disk.is_additional {
            ids.insert(format!("{option}.*"));
        }
    }
    ids
}

/// Notes what a guest has when it first meets its object. What it cannot do without stays when it leaves the spec.
///
/// `was_ours` tells the options that an earlier release or kubemox set, and whose earlier value is lost.
pub fn note_first(
    wanted: &Wanted,
    config: &Config,
    originals: &mut Originals,
    was_ours: impl Fn(&str) -> bool,
) {
    for id in named(wanted) {
        let (option, key) = split(&id);
        let is_nic = is_numbered(option, "net");
        let original = match key {
            None if matches!(option, "cores" | "sockets" | "memory") => Original::Keep,
            Some("*" | "model" | "bridge") if is_nic => Original::Keep,
            _ if !was_ours(option) => present(wanted, &id, config),
            None | Some("*") if is_disk(option) || option == "description" => Original::Keep,
            None if is_nic => config
                .properties(option)
                .map_or(Original::Absent, |device| Original::Value(device.without("tag").to_string())),
            _ => Original::Absent,
        };
        originals.entry(id).or_insert(original);
    }
}

/// Notes what the guest has wherever an edit of the spec has begun to name something.
pub fn note_edits(wanted: &Wanted, config: &Config, originals: &mut Originals) {
    for id in named(wanted) {
        let original = present(wanted, &id, config);
        originals.entry(id).or_insert(original);
    }
}

/// Whether Proxmox takes this from an OCI image, whatever the request that creates the container says.
pub fn comes_with_image(id: &str) -> bool {
    matches!(split(id).0, "entrypoint" | "env")
}

/// After an upgrade, what leaves the spec goes back to what the new image has. `fresh` was just made from that.
pub fn note_image(wanted: &Wanted, fresh: &Config, originals: &mut Originals) {
    for (id, original) in originals.iter_mut().filter(|(id, _)| comes_with_image(id)) {
        *original = present(wanted, id, fresh);
    }
}

/// Drops what has left the spec and has been undone. `changing` holds the options that are still to be written.
pub fn forget(wanted: &Wanted, originals: &mut Originals, changing: &BTreeSet<&str>) {
    let named = named(wanted);
    originals.retain(|id, _| {
        let (option, _) = split(id);
        named.contains(id) || named.contains(option) || changing.contains(option)
    });
}

/// The options that differ once all that has left the spec is undone. `None` is one to delete.
pub fn undone(wanted: &Wanted, config: &Config, originals: &Originals) -> BTreeMap<String, Option<String>> {
    let named = named(wanted);
    let mut undone = BTreeMap::<String, Option<String>>::new();
    for (id, original) in originals {
        let (option, key) = split(id);
        let original = match original {
            _ if named.contains(id) || named.contains(option) => continue,
            Original::Keep => continue,
            Original::Absent => None,
            Original::Value(value) => Some(value.as_str()),
        };
        let current = undone.get(option).cloned().unwrap_or_else(|| config.get(option).map(str::to_owned));
        let value = match key {
            None => undo_option(wanted, config, option, original),
            Some("*") => current.filter(|_| wanted.names(option)),
            Some(key) => current.and_then(|current| undo_key(option, &current, key, original)),
        };
        undone.insert(option.to_owned(), value);
    }
    undone.retain(|option, value| !is_same(option, config.get(option), value.as_deref()));
    undone
}

/// Whether two values differ at most in the order of their keys, or in the size that Proxmox adds to a disk.
pub fn is_same(option: &str, a: Option<&str>, b: Option<&str>) -> bool {
    let (Some(a), Some(b)) = (a, b) else { return a == b };
    match option {
        "description" | "entrypoint" | "args" => return a.trim_end() == b.trim_end(),
        "env" => return parse_env(a) == parse_env(b),
        _ => {}
    }
    let [a, b] = [a, b].map(|value| properties(option, value).without("size"));
    BTreeSet::from_iter(a.items()) == BTreeSet::from_iter(b.items())
}

/// A boot order without the devices that are gone, which Proxmox would refuse.
pub fn boot_order(boot: &str, exists: impl Fn(&str) -> bool) -> Option<String> {
    let boot = Properties::parse(boot);
    let Some(order) = boot.get("order") else { return Some(boot.to_string()) };
    let devices: Vec<_> = order.split(';').filter(|device| exists(device)).collect();
    (!devices.is_empty()).then(|| format!("order={}", devices.join(";")))
}

fn undo_option(wanted: &Wanted, config: &Config, option: &str, original: Option<&str>) -> Option<String> {
    let current = config.get(option).map(str::to_owned);
    match original {
        _ if option == "description" => Some(mark::with_text(&current?, original.unwrap_or_default())),
        Some(boot) if option == "boot" => boot_order(boot, |device| config.get(device).is_some()),
        Some(disk) if is_disk(option) && !can_attach(config, option, &Properties::parse(disk)) => current,
        // The device is still in its list, so it keeps its volume or its MAC address.
        None if wanted.names(option) && is_disk(option) => current,
        None if wanted.names(option) && is_numbered(option, "net") => {
            config.properties(option)?.model_and_mac().map(|(model, mac)| format!("{model}={mac}"))
        }
        original => original.map(str::to_owned),
    }
}

fn can_attach(config: &Config, option: &str, disk: &Properties) -> bool {
    let volume = disk.volume().unwrap_or_default();
    let is_attached = config.properties(option).is_some_and(|current| current.volume() == Some(volume));
    let is_medium = disk.get("media") == Some("cdrom") && !volume.contains("cloudinit");
    is_attached || is_medium || config.unused_slot_of(volume).is_some()
}

fn undo_key(option: &str, current: &str, key: &str, original: Option<&str>) -> Option<String> {
    if option == "env" {
        let mut variables = parse_env(current);
        variables.remove(key);
        variables.extend(original.map(|value| (key, value)));
        return format_env(&variables);
    }
    let current = properties(option, current);
    let undone = match (key, original) {
        ("model", Some(model)) => current.with_model(model),
        ("model" | "bridge", None) => current,
        ("ip", None) => current.with("ip", "dhcp"),
        (key, Some(value)) => current.with(key, value),
        (key, None) => current.without(key),
    };
    Some(undone.to_string()).filter(|value| !value.is_empty())
}

fn present(wanted: &Wanted, id: &str, config: &Config) -> Original {
    let (option, key) = split(id);
    let Some(value) = config.get(option) else { return Original::Absent };
    let device = properties(option, value);
    let value = match key {
        Some("*") => return Original::Keep,
        // What a Secret takes the place of may be secret too, and the record is not.
        Some(name) if option == "env" && is_from_secret(wanted, name) => None,
        Some(name) if option == "env" => parse_env(value).get(name).map(|value| value.to_string()),
        Some("model") => device.model_and_mac().map(|(model, _)| model.to_owned()),
        Some(key) => device.get(key).map(str::to_owned),
        // Proxmox shows only asterisks.
        None if option == "cipassword" => None,
        None if option == "description" => Some(mark::text_of(value)).filter(|text| !text.is_empty()),
        None => Some(value.to_owned()),
    };
    value.map_or(Original::Absent, Original::Value)
}

fn is_from_secret(wanted: &Wanted, variable: &str) -> bool {
    matches!(wanted.settings.get("env"), Some(Setting::Variables { from_secrets, .. }) if from_secrets.iter().any(|it| it == variable))
}

/// With the key spelled out that the option's first item may omit.
fn properties(option: &str, value: &str) -> Properties {
    let properties = Properties::parse(value);
    match option {
        "agent" => properties.naming("enabled"),
        "cpu" => properties.naming("cputype"),
        "machine" => properties.naming("type"),
        _ if is_numbered(option, "hostpci") => properties.naming("host"),
        _ => properties,
    }
}

fn split(id: &str) -> (&str, Option<&str>) {
    id.split_once('.').map_or((id, None), |(option, key)| (option, Some(key)))
}
