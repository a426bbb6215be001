//! Compares one option with one setting.

use secrecy::ExposeSecret;

use crate::guest::mark;
use crate::guest::wanted::{Key, Setting};
use crate::pve::{Properties, format_env, is_disk, parse_env};

#[derive(Debug, PartialEq)]
pub enum Edit {
    Set(String),
    /// Like `Set`, but it makes a disk, so it must never be applied to a slot that has one.
    Allocate(String),
    Delete,
    /// To this many GiB.
    Grow(u64),
}

/// What the spec asks of an option, as text. Its digest is stored, so the form must not change.
pub fn request(setting: &Setting) -> String {
    let items = |keys: &[Key]| -> Vec<String> {
        keys.iter().filter_map(|(key, value)| Some(format!("{key}={}", value.as_ref()?))).collect()
    };
    match setting {
        Setting::Value(text, _) | Setting::Raw(text) | Setting::Notes(text) => text.clone(),
        Setting::Keys { keys, .. } => items(keys).join(","),
        Setting::Nic { model, bridge, keys } => {
            [vec![format!("{model},bridge={bridge}")], items(keys)].concat().join(",")
        }
        Setting::Password(password) => password.version.clone(),
        Setting::Variables { values, .. } => {
            values.iter().map(|(name, it)| format!("{name}={},", it.version)).collect()
        }
    }
}

/// `password_version` is that of the password that was last written.
pub fn edit(
    option: &str,
    setting: &Setting,
    actual: Option<&str>,
    password_version: Option<&str>,
) -> Option<Edit> {
    match setting {
        Setting::Value(value, default) => {
            (actual.or(*default) != Some(value)).then(|| Edit::Set(value.clone()))
        }
        Setting::Password(password) => {
            let is_written = actual.is_some() && password_version == Some(&password.version);
            (!is_written).then(|| Edit::Set(password.value.expose_secret().to_owned()))
        }
        Setting::Notes(text) => {
            let notes = actual.filter(|notes| mark::Mark::find(notes).is_some())?;
            (mark::text_of(notes) != mark::text_of(text)).then(|| Edit::Set(mark::with_text(notes, text)))
        }
        Setting::Nic { model, bridge, keys } => {
            let Some(before) = actual.map(Properties::parse) else {
                return Some(Edit::Set(request(setting)));
            };
            let remodelled = before.clone().with_model(model);
            let after = with_keys(with_keys(remodelled, &[("bridge", Some(bridge.clone()))]), keys);
            (after != before).then(|| Edit::Set(after.to_string()))
        }
        Setting::Keys { keys, bare_key, base } => {
            let before = Properties::parse(actual.unwrap_or(base)).naming(bare_key);
            let after = with_keys(before.clone(), keys);
            match (actual, after.to_string()) {
                (Some(_), _) if after == before => None,
                (None, value) if value.is_empty() => None,
                (Some(_), value) if value.is_empty() => Some(Edit::Delete),
                (_, value) => Some(Edit::Set(value)),
            }
        }
        Setting::Variables { values, .. } => {
            let before = parse_env(actual.unwrap_or_default());
            let mut after = before.clone();
            after.extend(values.iter().map(|(name, it)| (name.as_str(), it.value.expose_secret())));
            format_env(&after).filter(|_| after != before).map(Edit::Set)
        }
        Setting::Raw(value) => raw_edit(option, value, actual),
    }
}

/// How a small disk that exists differs from the one that an option would have made. It is never made again, since it
/// holds the guest's keys.
pub fn ignored_part(option: &str, setting: &Setting, actual: Option<&str>) -> Option<String> {
    let (Setting::Raw(value), "efidisk0" | "tpmstate0") = (setting, option) else { return None };
    let wanted = Properties::parse(value);
    let actual = Properties::parse(actual?);
    let differs = |key: &&str| {
        let present = actual.get(key).or((*key == "pre-enrolled-keys").then_some("0"));
        wanted.get(key).zip(present).is_some_and(|(wanted, present)| wanted != present)
    };
    let key = ["efitype", "pre-enrolled-keys", "version"].into_iter().find(differs);
    let part = key.or((wanted.storage() != actual.storage()).then_some("storage"))?;
    Some(format!("{option} has another {part}, which counts only when that disk is made"))
}

fn with_keys(mut properties: Properties, keys: &[Key]) -> Properties {
    for (key, value) in keys {
        if properties.get(key).filter(|value| *value != "0") != value.as_deref() {
            properties = match value {
                Some(value) => properties.with(key, value),
                None => properties.without(key),
            };
        }
    }
    properties
}

fn raw_edit(option: &str, value: &str, actual: Option<&str>) -> Option<Edit> {
    let wanted = Properties::parse(value);
    let amount = wanted.volume().and_then(|volume| volume.split_once(':')).map(|(_, amount)| amount);
    if is_disk(option) && amount.is_some_and(|amount| amount == "cloudinit" || amount.parse::<f64>().is_ok())
    {
        return actual.is_none().then(|| Edit::Allocate(value.to_owned()));
    }
    let actual = actual.map(Properties::parse);
    if let Some(actual) = actual.as_ref().filter(|_| option.starts_with("net")) {
        let wanted = wanted.as_stored_nic(actual);
        return (!actual.includes(&wanted)).then(|| Edit::Set(wanted.to_string()));
    }
    // Proxmox adds a size to a volume.
    let agrees = actual.is_some_and(|actual| match is_disk(option) {
        true => actual.naming("file").includes(&wanted.clone().naming("file")),
        false => actual.includes(&wanted) && wanted.includes(&actual),
    });
    (!agrees).then(|| Edit::Set(value.to_owned()))
}
