//! `/cluster/ha`. Its three configuration files are read and edited alike.

pub mod groups;
pub mod resources;
pub mod rules;
pub mod status;

use aws_lc_rs::digest;
use serde_json::{Value, json};

use super::Call;
use crate::error::{Error, Result, fail_if};
use crate::ha::Sections;
use crate::params::{Param, Rule, optional};
use crate::{Config, property};

const READ: &[(&str, &str)] = &[("/", "Sys.Audit")];
const WRITE: &[(&str, &str)] = &[("/", "Sys.Console")];
const COMMENT: Param = optional("comment", Rule::Text(0, 4096));
const EDITS: &[Param] = &[optional("delete", Rule::Text(0, 4096)), optional("digest", Rule::Text(0, 64))];
const NODES: Rule =
    Rule::List(&Rule::Format(r"(?i)[a-z0-9]([a-z0-9-]*[a-z0-9])?(:\d+)?", "unable to parse HA node entry"));
const NUMBERS: &str = "disable failback max_relocate max_restart nofailback restricted strict";

fn digest(file: &Sections) -> String {
    hex::encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, format!("{file:?}").as_bytes()))
}

fn check_digest(file: &Sections, call: &Call) -> Result {
    let is_stale = call.get("digest").is_some_and(|expected| expected != digest(file));
    fail_if!(is_stale, "detected modified configuration - file changed by other user? Try again.");
    Ok(())
}

/// An entry as the API shows it, with its id under `key`.
fn show(file: &Sections, key: &str, id: &str) -> Option<Value> {
    let mut entry = json!({ key: id, "digest": digest(file) });
    for (option, value) in file.get(id)? {
        let number = value.parse::<u64>().ok().filter(|_| property::is_among(option, NUMBERS));
        entry[option] = number.map_or_else(|| value.as_str().into(), Value::from);
    }
    Some(entry)
}

/// In the order of a Perl hash.
fn show_all(file: &Sections, key: &str) -> Vec<Value> {
    let mut entries: Vec<_> = file.keys().filter_map(|id| show(file, key, id)).collect();
    fastrand::shuffle(&mut entries);
    entries
}

/// `entry` with the call's options, and without those that it deletes.
fn edited(mut entry: Config, call: &Call, options: &[Param]) -> Result<Config> {
    let is_option = |name: &str| options.iter().any(|option| option.rule_for(name).is_some());
    let given = call.values.iter().filter(|(name, _)| is_option(name));
    entry.extend(given.map(|(name, value)| (name.clone(), value.clone())));
    for name in property::list(call.text("delete")) {
        fail_if!(!is_option(name), "no such option '{name}'");
        fail_if!(
            property::is_among(name, "affinity nodes resources"),
            "unable to delete required option '{name}'"
        );
        entry.remove(name);
    }
    Ok(entry)
}

/// What fails while the files are locked is told after the name of the action.
fn during<T>(action: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work().map_err(|error| Error::new(500, format!("{action} failed: {}", error.message)))
}
