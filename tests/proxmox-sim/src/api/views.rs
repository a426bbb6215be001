//! How the API shows and names the options of a container or VM.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::Call;
use crate::error::{Error, Result};
use crate::params::Rule;
use crate::{Guest, property};

/// New values by option. `None` is a removal.
pub type Changes = BTreeMap<String, Option<String>>;
/// Finds the rule of an option that this kind of guest has.
type Rules = fn(&str) -> Option<Rule>;

fn shown(rules: Rules, option: &str, value: &str) -> Value {
    if option == "cipassword" {
        return "**********".into();
    }
    let is_numeric = matches!(rules(option), Some(Rule::Boolean | Rule::Integer(..)));
    value.parse::<i64>().ok().filter(|_| is_numeric).map_or_else(|| value.into(), Value::from)
}

fn is_raw(option: &str) -> bool {
    option.starts_with("lxc.")
}

/// Pending changes are shown as if they were in force, unless `current` is set.
pub fn config(guest: &Guest, call: &Call, rules: Rules) -> Value {
    let mut options: Changes =
        guest.config.iter().map(|(option, value)| (option.clone(), Some(value.clone()))).collect();
    if call.flag("current") != Some(true) {
        options.extend(guest.pending.clone());
    }
    let (raw, plain): (Vec<_>, Vec<_>) = options
        .into_iter()
        .filter_map(|(option, value)| Some((option, value?)))
        .partition(|(option, _)| is_raw(option));
    let mut data: Map<_, _> =
        plain.iter().map(|(option, value)| (option.clone(), shown(rules, option, value))).collect();
    data.insert("digest".into(), guest.digest().into());
    if let Some(parent) = &guest.parent_snapshot {
        data.insert("parent".into(), parent.as_str().into());
    }
    if !raw.is_empty() {
        data.insert("lxc".into(), json!(raw));
    }
    data.into()
}

pub fn pending(guest: &Guest, rules: Rules) -> Value {
    let keys: BTreeSet<_> =
        guest.config.keys().chain(guest.pending.keys()).filter(|option| !is_raw(option)).collect();
    let entries = keys.into_iter().map(|option| {
        let mut entry = json!({ "key": option });
        if let Some(value) = guest.get(option) {
            entry["value"] = shown(rules, option, value);
        }
        match guest.pending.get(option) {
            Some(Some(value)) => entry["pending"] = shown(rules, option, value),
            Some(None) => entry["delete"] = 1.into(),
            None => {}
        }
        entry
    });
    entries.chain([json!({ "key": "digest", "value": guest.digest() })]).collect()
}

/// The options named by the parameter `delete` or `revert`.
pub fn listed<'a>(call: &'a Call, param: &str, rules: Rules) -> Result<Vec<&'a str>> {
    let check = |option: &'a str| match (rules(option), call.get(option)) {
        (None, _) => Err(Error::parameter(param, format!("unknown option '{option}'"))),
        (_, Some(_)) => Err(Error::parameter(
            param,
            format!("you can't use '-{option}' and '-{param} {option}' at the same time"),
        )),
        _ => Ok(option),
    };
    property::list(call.text(param)).map(check).collect()
}
