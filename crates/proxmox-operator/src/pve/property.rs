//! Property strings, such as `local-lvm:vm-100-disk-0,size=8G`.

use std::fmt;

pub const GIB: u64 = 1 << 30;

/// The items of an option, in order. Editing one keeps the rest, a device's MAC address among them.
#[derive(Clone, Debug, PartialEq)]
pub struct Properties(Vec<String>);

impl Properties {
    pub fn parse(text: &str) -> Self {
        Self(text.split(',').filter(|item| !item.is_empty()).map(str::to_owned).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find_map(|item| item.strip_prefix(key)?.strip_prefix('='))
    }

    /// `value` must hold no comma.
    pub fn with(mut self, key: &str, value: &str) -> Self {
        self = self.without(key);
        self.0.push(format!("{key}={value}"));
        self
    }

    pub fn without(mut self, key: &str) -> Self {
        self.0.retain(|item| item.split_once('=').is_none_or(|(name, _)| name != key));
        self
    }

    /// Spells out the key of the one item that may omit it.
    pub fn naming(mut self, key: &str) -> Self {
        if let Some(bare) = self.0.iter_mut().find(|item| !item.contains('=')) {
            *bare = format!("{key}={bare}");
        }
        self
    }

    /// Puts a VM's network device, which begins `<model>=<MAC>`, on another model and keeps its address.
    pub fn with_model(mut self, model: &str) -> Self {
        if self.get("model").is_some() {
            return self.with("model", model);
        }
        match self
            .0
            .iter_mut()
            .find_map(|item| Some((item.split_once('=').filter(|(_, mac)| is_mac(mac))?.1.to_owned(), item)))
        {
            Some((mac, item)) => *item = format!("{model}={mac}"),
            None => self.0.insert(0, model.to_owned()),
        }
        self
    }

    /// Spells a VM's network device as Proxmox stores it. Unless it names an address, it keeps that of `present`.
    pub fn as_stored_nic(&self, present: &Self) -> Self {
        let named = self.clone().naming("model");
        let mac = named.get("macaddr").or_else(|| {
            present.0.iter().find_map(|item| Some(item.split_once('=')?.1).filter(|it| is_mac(it)))
        });
        match (named.get("model"), mac) {
            (Some(model), Some(mac)) => named.clone().without("model").without("macaddr").with(model, mac),
            _ => self.clone(),
        }
    }

    /// Whether every item of `other` is here. A bare word is also found as a key, as a device's model is.
    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|item| self.0.contains(item) || self.get(item).is_some())
    }

    /// The model and the MAC address of a VM's network device, as Proxmox stores it.
    pub fn model_and_mac(&self) -> Option<(&str, &str)> {
        self.0.iter().find_map(|item| item.split_once('=').filter(|(_, mac)| is_mac(mac)))
    }

    /// Each item's key, if it has one, and its value.
    pub fn items(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        self.0
            .iter()
            .map(|item| item.split_once('=').map_or((None, item.as_str()), |(key, value)| (Some(key), value)))
    }

    /// The volume of a disk.
    pub fn volume(&self) -> Option<&str> {
        self.items().find(|(key, _)| matches!(key, None | Some("volume" | "file"))).map(|(_, volume)| volume)
    }

    /// The same disk on another volume.
    pub fn with_volume(mut self, volume: &str) -> Self {
        self = self.without("volume");
        self.0.retain(|item| item.contains('='));
        self.0.insert(0, volume.to_owned());
        self
    }

    /// The storage of a disk.
    pub fn storage(&self) -> Option<&str> {
        Some(self.volume()?.split_once(':')?.0)
    }

    /// The size of a disk in bytes.
    pub fn size(&self) -> Option<u64> {
        let size = self.get("size")?;
        let (digits, shift) = match "KMGT".find(size.chars().last()?) {
            Some(unit) => (&size[..size.len() - 1], 10 * (unit + 1)),
            None => (size, 0),
        };
        let count: f64 = digits.parse().ok().filter(|count: &f64| count.is_finite() && *count >= 0.0)?;
        Some((count * (1u64 << shift) as f64) as u64)
    }
}

fn is_mac(text: &str) -> bool {
    text.len() == 17 && text.split(':').count() == 6
}

impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn disks_are_read_in_every_unit() {
        for (size, bytes) in [
            ("8G", Some(8 * GIB)),
            ("1032M", Some(1032 << 20)),
            ("1.5T", Some(1536 * GIB)),
            ("9", Some(9)),
            ("G", None),
        ] {
            let disk = Properties::parse(&format!("size={size},tank:vm-100-disk-0"));
            assert_eq!((disk.storage(), disk.size()), (Some("tank"), bytes));
        }
    }

    proptest::proptest! {
        #[test]
        fn an_edit_keeps_every_other_key(text in "([ab]{1,2}=[a-z:é]{0,3},|size=.{0,4},){0,5}", value in "[a-z0-9]{1,4}") {
            let before = Properties::parse(&text);
            let after = Properties::parse(&before.clone().with("a", &value).to_string());
            assert_eq!(after.get("a"), Some(value.as_str()));
            assert_eq!((after.get("ab"), after.get("b"), after.size()), (before.get("ab"), before.get("b"), before.size()));
        }
    }
}
