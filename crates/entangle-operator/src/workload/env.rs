//! The environment of an edgevpn container.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, SecretKeySelector};

use super::pod::Defaults;
use super::secret;
use crate::edgevpn::{self, token};

pub fn literal(name: &str, value: &str) -> EnvVar {
    EnvVar { name: name.to_owned(), value: Some(value.to_owned()), value_from: None }
}

/// The last entry of a name is the one that a container sees, and an apply refuses a list with two.
pub fn effective(env: &[EnvVar]) -> impl Iterator<Item = &EnvVar> {
    let last: HashMap<_, _> =
        env.iter().enumerate().map(|(index, entry)| (entry.name.as_str(), index)).collect();
    let entries = env.iter().enumerate();
    entries
        .filter(move |(index, entry)| entry.name != token::VARIABLE && last[entry.name.as_str()] == *index)
        .map(|(_, entry)| entry)
}

/// A warning, if an entry has no effect.
pub fn unused(env: &[EnvVar]) -> Option<&'static str> {
    (effective(env).count() < env.len()).then_some(
        "An entry of spec.env has no effect, since a later one or the network token has the same name",
    )
}

/// What the flags ask for, and then `own`, which therefore wins.
pub fn over_defaults(defaults: &Defaults, own: &[EnvVar]) -> Vec<EnvVar> {
    let switched_off = edgevpn::PUBLIC_DISCOVERY.iter().filter(|_| defaults.private_discovery);
    switched_off.map(|name| literal(name, "false")).chain(own.iter().cloned()).collect()
}

pub fn with_token_last(env: &[EnvVar], secret: &str) -> Vec<EnvVar> {
    effective(env).cloned().chain([token_from(secret)]).collect()
}

pub fn token_from(secret: &str) -> EnvVar {
    let key = SecretKeySelector { name: secret.to_owned(), key: secret::KEY.to_owned(), optional: None };
    EnvVar {
        name: token::VARIABLE.to_owned(),
        value_from: Some(EnvVarSource { secret_key_ref: Some(key), ..Default::default() }),
        value: None,
    }
}

/// The names that a text refers to as `$(NAME)`.
pub fn references(text: &str) -> impl Iterator<Item = &str> {
    text.split("$(").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0))
}

/// The text with a letter in place of each `$(NAME)` that `env` defines.
///
/// The kubelet expands those in arguments. That is how a node's address gets into a host, but it must not be a way
/// to put the token on a command line.
pub fn without_variables(text: &str, env: &[EnvVar]) -> String {
    let defined: HashSet<_> = effective(env).map(|entry| entry.name.as_str()).collect();
    let mut pieces = text.split("$(");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once(')') {
            Some((name, rest)) if defined.contains(name) => plain.extend(["x", rest]),
            _ => plain.extend(["$(", piece]),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;

    /// Comparing each entry with every other would take minutes.
    #[test]
    fn a_long_environment_takes_linear_time() {
        let env: Vec<_> = (0..100_000).map(|number| literal(&format!("V{number}"), "")).collect();
        let text: String = env.iter().map(|entry| format!("$({})", entry.name)).collect();
        let start = Instant::now();
        assert_eq!(with_token_last(&env, "network").len(), env.len() + 1);
        assert_eq!(without_variables(&text, &env).len(), env.len());
        assert!(start.elapsed() < Duration::from_secs(30));
    }

    proptest::proptest! {
        #[test]
        fn only_defined_variables_are_hidden(text in r"(\$|\(|\)|A|\$\(A\)|\$\(EDGEVPNTOKEN\)){0,8}") {
            let plain = without_variables(&text, &[literal("A", ""), literal(token::VARIABLE, "")]);
            assert_eq!(plain, text.replace("$(A)", "x"));
        }
    }
}
