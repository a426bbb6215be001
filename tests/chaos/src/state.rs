//! A picture of everything that a run may have touched, in a form that two runs can share.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

/// The server's bookkeeping, the server's choices, prose, and what the runner itself puts on objects.
const UNCOMPARED: [&str; 13] = [
    ".metadata.managedFields",
    ".metadata.generation",
    ".resourceVersion",
    ".observedGeneration",
    ".spec.clusterIP",
    ".spec.clusterIPs",
    ".nodePort",
    ".message",
    ".deployment.kubernetes.io/revision",
    ".reconcile-core/mode",
    ".chaos/nudge",
    ".velero.io/backup-name",
    ".velero.io/restore-name",
];

/// The start of the paths that count what was done, as opposed to what is.
pub const HISTORY: &str = "history/";
const MOST_SHOWN: usize = 12;

/// Values by path, such as `services/web.spec.ports.0.port`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State(BTreeMap<String, String>);

impl State {
    /// `aliases` pairs the texts that are peculiar to this run with what stands for them.
    pub fn new(
        mut items: Vec<(String, Value)>,
        history: &[String],
        mut aliases: Vec<(String, String)>,
    ) -> Self {
        let count = |deed| history.iter().filter(|other| *other == deed).count();
        let deeds: BTreeSet<_> = history.iter().collect();
        items.extend(deeds.into_iter().map(|deed| (format!("{HISTORY}{deed}"), json!(count(deed)))));

        let mut named = BTreeMap::new();
        for (name, item) in items {
            let mut name = generalise(&name, &aliases);
            while named.contains_key(&name) {
                name.push('+');
            }
            named.insert(name, item);
        }
        // A reference to an object that is gone then differs from one to its namesake.
        for (name, item) in &named {
            let uid = item["metadata"]["uid"].as_str().or(item["uid"].as_str());
            aliases.extend(uid.map(|uid| (uid.to_owned(), format!("<uid of {name}>"))));
        }
        let mut state = Self::default();
        named.into_iter().for_each(|(name, item)| state.add(name, &item, &aliases));
        state
    }

    /// Without the values whose path contains any of these texts.
    pub fn without(&self, parts: &[&str]) -> Self {
        let mut values = self.0.clone();
        values.retain(|path, _| !parts.iter().any(|part| path.contains(part)));
        Self(values)
    }

    /// Only the values whose path contains one of these texts.
    pub fn only(&self, parts: &[&str]) -> Self {
        let mut values = self.0.clone();
        values.retain(|path, _| parts.iter().any(|part| path.contains(part)));
        Self(values)
    }

    /// Fails with a list of the differences.
    pub fn ensure_same(&self, expected: &Self) -> Result<()> {
        let show = |value: Option<&String>| value.map_or("nothing".to_owned(), |it| format!("{it:.200}"));
        let paths: BTreeSet<_> = self.0.keys().chain(expected.0.keys()).collect();
        let differences: Vec<_> = paths
            .into_iter()
            .map(|path| (path, self.0.get(path), expected.0.get(path)))
            .filter(|(_, found, wanted)| found != wanted)
            .map(|(path, found, wanted)| format!("\n  {path} is {}, not {}", show(found), show(wanted)))
            .collect();
        let shown = &differences[..differences.len().min(MOST_SHOWN)];
        ensure!(differences.is_empty(), "{} values differ:{}", differences.len(), shown.concat());
        Ok(())
    }

    fn add(&mut self, path: String, value: &Value, aliases: &[(String, String)]) {
        if UNCOMPARED.iter().any(|end| path.ends_with(end)) {
            return;
        }
        match value {
            Value::Null => {}
            Value::Object(fields) => {
                for (key, field) in fields {
                    self.add(format!("{path}.{}", generalise(key, aliases)), field, aliases);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add(format!("{path}.{index}"), item, aliases);
                }
            }
            Value::String(text) => _ = self.0.insert(path, format!("{:?}", generalise(text, aliases))),
            other => _ = self.0.insert(path, other.to_string()),
        }
    }
}

/// Stands for a value that must be compared exactly, ids and times included.
pub fn exact(value: &Value) -> Value {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value).into()
}

/// Replaces what differs between any two runs: aliased texts, times, and ids of eight or more hex digits.
fn generalise(text: &str, aliases: &[(String, String)]) -> String {
    if !text.bytes().any(|byte| byte.is_ascii_digit()) && !text.contains('-') && text.len() < 8 {
        return text.to_owned();
    }
    if let [b'2', _, _, _, b'-', _, _, b'-', _, _, b'T', .., b'Z'] = text.as_bytes() {
        return "<time>".to_owned();
    }
    let present = aliases.iter().filter(|(own, _)| own.len() <= text.len());
    let text = present.fold(text.to_owned(), |text, (own, alias)| text.replace(own, alias));
    let is_of_id = |it: char| matches!(it, '0'..='9' | 'a'..='f' | '-');
    let mut general = String::new();
    for piece in text.split_inclusive(|it| !is_of_id(it)) {
        let run = piece.trim_end_matches(|it| !is_of_id(it));
        let is_id = run.len() >= 8 && run.bytes().filter(u8::is_ascii_hexdigit).count() >= 8;
        general.extend([if is_id { "<id>" } else { run }, &piece[run.len()..]]);
    }
    general
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(owner: &str, reference: &str, jobs: &[&str], history: &[&str]) -> State {
        let mut items =
            vec![("things/a".to_owned(), json!({"metadata": {"uid": owner, "resourceVersion": owner}}))];
        items.extend(jobs.iter().map(|name| (format!("jobs/a-{name}"), json!({"owner": reference}))));
        State::new(items, &history.iter().map(ToString::to_string).collect::<Vec<_>>(), Vec::new())
    }

    #[test]
    fn only_what_differs_between_any_two_runs_is_overlooked() {
        let clean = state("11111111", "11111111", &["0a1b2c3d"], &["created jobs"]);
        assert_eq!(state("22222222", "22222222", &["99999999"], &["created jobs"]), clean);
        for (harm, other) in [
            ("a stale owner", state("22222222", "11111111", &["99999999"], &["created jobs"])),
            ("a duplicate", state("22222222", "22222222", &["99999999", "88888888"], &["created jobs"])),
            ("a loss", state("22222222", "22222222", &[], &["created jobs"])),
            ("a replacement", state("22222222", "22222222", &["99999999"], &["created jobs"; 2])),
        ] {
            assert!(other.ensure_same(&clean).is_err(), "{harm}");
        }
    }
}
