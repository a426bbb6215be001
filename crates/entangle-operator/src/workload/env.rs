//! The environment of an edgevpn container.

use k8s_openapi::api::core::v1::{EnvVar, EnvVarSource, SecretKeySelector};

use super::secret;
use crate::edgevpn::token;

/// The last entry of a name is the one that a container sees, and an apply refuses a list with two.
pub fn effective(env: &[EnvVar]) -> impl Iterator<Item = &EnvVar> {
    let is_last = |index: usize, name: &str| env[index + 1..].iter().all(|later| later.name != name);
    let entries = env.iter().enumerate();
    entries
        .filter(move |(index, entry)| entry.name != token::VARIABLE && is_last(*index, &entry.name))
        .map(|(_, entry)| entry)
}

/// A warning, if an entry has no effect.
pub fn unused(env: &[EnvVar]) -> Option<&'static str> {
    (effective(env).count() < env.len()).then_some(
        "An entry of spec.env has no effect, since a later one or the network token has the same name",
    )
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

/// The kubelet expands `$(NAME)` in arguments. That is how a node's address gets into a host, but it must not be
/// a way to put the token on a command line.
pub fn without_variables(text: &str, env: &[EnvVar]) -> String {
    effective(env).fold(text.to_owned(), |text, entry| text.replace(&format!("$({})", entry.name), "x"))
}
