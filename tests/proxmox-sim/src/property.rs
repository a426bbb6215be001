//! PVE's small text formats: property strings, lists and sizes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
const UNITS: [(char, u64); 4] = [('T', 1 << 40), ('G', GIB), ('M', MIB), ('K', 1 << 10)];

/// A disk or a network device: `key=value` items, of which the volume needs no key.
#[derive(Clone, Debug, Default)]
pub struct Properties(pub BTreeMap<String, String>);

impl Properties {
    /// Reads a value that has passed the parameter checks.
    pub fn parse(text: &str) -> Self {
        Self(items(text).map(|(key, value)| (key.unwrap_or("volume").into(), value.into())).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn with(mut self, key: &str, value: impl Into<String>) -> Self {
        self.0.insert(key.to_owned(), value.into());
        self
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).map(boolean_word) == Some("1")
    }

    pub fn is_off(&self, key: &str) -> bool {
        self.get(key).map(boolean_word) == Some("0")
    }

    pub fn volume(&self) -> &str {
        self.get("volume").unwrap_or_default()
    }
}

/// PVE's order: the keyless item, then required keys, then the others by name.
impl fmt::Display for Properties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_by_key(|(key, _)| (*key != "volume", *key != "name" && *key != "mp"));
        let item = |(key, value): (&String, &String)| match key.as_str() {
            "volume" => value.clone(),
            _ => format!("{key}={value}"),
        };
        f.write_str(&entries.into_iter().map(item).collect::<Vec<_>>().join(","))
    }
}

/// The items of a property string, each with its key if it has one.
pub fn items(text: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    let parts = text.split(',').filter(|part| !part.trim().is_empty());
    parts.map(|part| part.split_once('=').map_or((None, part), |(key, value)| (Some(key), value)))
}

/// Inside a property string, and only there, a boolean may be a word.
pub fn boolean_word(text: &str) -> &str {
    match text.to_ascii_lowercase().as_str() {
        "on" | "yes" | "true" => "1",
        "off" | "no" | "false" => "0",
        _ => text,
    }
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || ",;\0".contains(c)).filter(|item| !item.is_empty())
}

/// Tags as PVE stores them: in lower case, sorted, and each once.
pub fn unique_tags(tags: &str) -> String {
    let unique: BTreeSet<_> = list(tags).map(str::to_lowercase).collect();
    Vec::from_iter(unique).join(";")
}

/// Whether `word` is among `words`, which are separated by blanks.
pub fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|candidate| candidate == word)
}

/// Splits a numbered option such as `net0` into its family and number.
pub fn numbered(key: &str) -> Option<(&str, u32)> {
    let family = key.trim_end_matches(|c: char| c.is_ascii_digit());
    let number: u32 = key[family.len()..].parse().ok()?;
    (format!("{family}{number}") == key).then_some((family, number))
}

/// An option's name without its number.
pub fn family(key: &str) -> &str {
    numbered(key).map_or(key, |(family, _)| family)
}

pub fn parse_size(text: &str) -> Option<u64> {
    let with_unit = UNITS.iter().find_map(|(unit, factor)| Some((text.strip_suffix(*unit)?, *factor)));
    let (number, factor) = with_unit.unwrap_or((text, 1));
    Some((number.parse::<f64>().ok()? * factor as f64) as u64)
}

/// The size that a disk has after a resize to `size`, which with a `+` is relative.
pub fn resized(current: u64, size: &str) -> u64 {
    let (base, amount) = size.strip_prefix('+').map_or((0, size), |more| (current, more));
    base.saturating_add(parse_size(amount).unwrap_or_default())
}

pub fn format_size(bytes: u64) -> String {
    let exact = UNITS.iter().find(|(_, factor)| bytes.is_multiple_of(*factor));
    exact.map_or_else(|| bytes.to_string(), |(unit, factor)| format!("{}{unit}", bytes / factor))
}
