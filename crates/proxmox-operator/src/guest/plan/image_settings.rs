//! The settings that Proxmox takes from an OCI image when it creates a container.

use std::collections::BTreeMap;

use crate::guest::wanted::short_digest;
use crate::pve::{Config, format_env, parse_env};

/// The options that the API can set.
pub const OPTIONS: [&str; 5] = ["arch", "cmode", "entrypoint", "env", "ostype"];
/// The lines of the configuration file that it cannot.
pub const RAW_LINES: [&str; 5] =
    ["lxc.init.cwd", "lxc.init.gid", "lxc.init.groups", "lxc.init.uid", "lxc.signal.halt"];

type Settings = BTreeMap<String, String>;

pub fn digests(config: &Config) -> Settings {
    read(config).into_iter().map(|(name, value)| (name, short_digest(&value))).collect()
}

/// The options and raw lines that `current` should have on the image that `new` was made from. What someone has set
/// by hand stays. `digests` tells that from what the old image brought; without it, only a variable that the new
/// image lacks counts as set by hand.
pub fn merged(current: &Config, new: &Config, digests: Option<&Settings>) -> Settings {
    let mut merged = read(new);
    for (name, value) in read(current) {
        let is_by_hand = match digests {
            Some(digests) => digests.get(&name) != Some(&short_digest(&value)),
            None => name.starts_with("env.") && !merged.contains_key(&name),
        };
        if is_by_hand {
            merged.insert(name, value);
        }
    }
    let variables: Settings = merged.extract_if(.., |name, _| name.starts_with("env.")).collect();
    let variables = variables.iter().map(|(name, value)| (&name["env.".len()..], value.as_str())).collect();
    merged.extend(format_env(&variables).map(|env| ("env".to_owned(), env)));
    merged
}

/// Each variable of `env` is a setting of its own, `env.<NAME>`.
fn read(config: &Config) -> Settings {
    let names = OPTIONS.into_iter().filter(|option| *option != "env").chain(RAW_LINES);
    let options = names.filter_map(|name| Some((name.to_owned(), config.get(name)?.to_owned())));
    let variables = parse_env(config.get("env").unwrap_or_default()).into_iter();
    options.chain(variables.map(|(name, value)| (format!("env.{name}"), value.to_owned()))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_was_set_by_hand_outlasts_the_image() {
        let config = |entrypoint: &str, env: &str| -> Config {
            serde_json::from_value(json!({"entrypoint": entrypoint, "env": env.replace(' ', "\0")})).unwrap()
        };
        let old = digests(&config("/old", "DATA=/a GONE=1 VERSION=1"));
        let new = config("/new", "DATA=/a VERSION=2");
        for (current, digests, entrypoint, env) in [
            (config("/old", "DATA=/a GONE=1 VERSION=1"), Some(&old), "/new", "DATA=/a VERSION=2"),
            (config("/mine", "DATA=/b KEY=x=y VERSION=1"), Some(&old), "/mine", "DATA=/b KEY=x=y VERSION=2"),
            (config("/old", "KEY=x VERSION=1"), None, "/new", "DATA=/a KEY=x VERSION=2"),
        ] {
            let merged = merged(&current, &new, digests);
            assert_eq!(
                (merged["entrypoint"].as_str(), merged["env"].replace('\0', " ").as_str()),
                (entrypoint, env)
            );
        }
    }
}
