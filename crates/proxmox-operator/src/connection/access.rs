//! Finds the endpoint and the credentials: in a ProxmoxConnection and its Secrets, or in the environment.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Secret;
use reconcile_core::http::Trust;
use reconcile_core::{Object, Outcome, Pass};
use secrecy::SecretString;

use crate::api::{ProxmoxConnectionSpec, SecretKey};
use crate::pve::{Access, Credentials, Endpoint};

pub async fn from_spec<K: Object>(pass: &mut Pass<K>, spec: &ProxmoxConnectionSpec) -> Result<Access> {
    let endpoint =
        Endpoint::parse(&spec.endpoint).map_err(|problem| invalid(format!("spec.endpoint {problem}")))?;
    let trust = match (given(&spec.ca_bundle), spec.insecure_skip_verify) {
        (Some(_), true) => {
            bail!(invalid("spec.caBundle has no effect beside spec.insecureSkipVerify; remove one"))
        }
        (Some(bundle), false) => Trust::Bundle(bundle),
        (None, true) => Trust::Anything,
        (None, false) => Trust::System,
    };
    let credentials = match (given(&spec.username), given(&spec.token_id)) {
        (Some(user), None) => Credentials::Password {
            user,
            password: secret(pass, "password", &spec.password, &spec.password_from).await?,
        },
        (None, Some(id)) => {
            Credentials::Token { id, secret: secret(pass, "secret", &spec.secret, &spec.secret_from).await? }
        }
        _ => bail!(invalid("Set exactly one of spec.username and spec.tokenID")),
    };
    Ok(Access { endpoint, credentials, trust })
}

/// The one connection that kubemox had before v0.4.0.
pub fn from_environment(variable: impl Fn(&str) -> Option<String>) -> Result<Access, Outcome> {
    let unusable = |problem: String| Outcome::stalled("ConnectionNotConfigured", problem);
    let variable = |name| variable(name).filter(|value| !value.is_empty());
    let Some(endpoint) = variable("PROXMOX_ENDPOINT") else {
        return Err(unusable("PROXMOX_ENDPOINT is not set".into()));
    };
    let endpoint =
        Endpoint::parse(&endpoint).map_err(|problem| unusable(format!("PROXMOX_ENDPOINT {problem}")))?;
    let pair = |name, secret| Some((variable(name)?.trim().to_owned(), without_line_end(&variable(secret)?)));
    let credentials =
        match (pair("PROXMOX_USERNAME", "PROXMOX_PASSWORD"), pair("PROXMOX_TOKEN_ID", "PROXMOX_SECRET")) {
            (Some((user, password)), _) => Credentials::Password { user, password },
            (None, Some((id, secret))) => Credentials::Token { id, secret },
            (None, None) => {
                let cure =
                    "Set PROXMOX_USERNAME with PROXMOX_PASSWORD, or PROXMOX_TOKEN_ID with PROXMOX_SECRET";
                return Err(unusable(cure.into()));
            }
        };
    let trust = match variable("PROXMOX_CA_FILE") {
        Some(path) => Trust::Bundle(
            std::fs::read_to_string(&path)
                .map_err(|error| unusable(format!("PROXMOX_CA_FILE {path}: {error}")))?,
        ),
        None if variable("PROXMOX_INSECURE_SKIP_TLS_VERIFY").as_deref() == Some("true") => Trust::Anything,
        None => Trust::System,
    };
    Ok(Access { endpoint, credentials, trust })
}

async fn secret<K: Object>(
    pass: &mut Pass<K>,
    field: &str,
    inline: &Option<String>,
    from: &Option<SecretKey>,
) -> Result<SecretString> {
    let SecretKey { name, namespace, key } = match (inline.as_deref().filter(|text| !text.is_empty()), from) {
        (Some(inline), None) => return Ok(without_line_end(inline)),
        (None, Some(from)) => from,
        _ => bail!(invalid(format!("Set exactly one of spec.{field} and spec.{field}From"))),
    };
    let namespace = given(namespace).unwrap_or_else(|| home_namespace(pass));
    Ok(read_secret(pass, &namespace, name, key, &format!("spec.{field}From")).await??.0)
}

/// The operator's own namespace, where cluster-scoped objects keep their Secrets.
pub fn home_namespace<K: Object>(pass: &Pass<K>) -> String {
    given(&std::env::var("POD_NAMESPACE").ok())
        .unwrap_or_else(|| pass.client().default_namespace().to_owned())
}

/// The value that `field` refers to and the Secret's version, or else what is missing.
pub async fn read_secret<K: Object>(
    pass: &mut Pass<K>,
    namespace: &str,
    name: &str,
    key: &str,
    field: &str,
) -> Result<Result<(SecretString, String), Outcome>> {
    let Some(secret) = pass.get_in::<Secret>(namespace, name).await? else {
        let message = format!("Secret {namespace}/{name} does not exist; create it or correct {field}");
        return Ok(Err(Outcome::waiting("SecretNotFound", message)));
    };
    let value = secret.data.as_ref().and_then(|data| str::from_utf8(&data.get(key)?.0).ok());
    let Some(value) = value.filter(|value| !value.is_empty()) else {
        let message =
            format!("Secret {namespace}/{name} has no text under {key}; add it or correct {field}.key");
        return Ok(Err(Outcome::waiting("SecretKeyMissing", message)));
    };
    Ok(Ok((without_line_end(value), secret.metadata.resource_version.unwrap_or_default())))
}

/// A value that came from a file or from `echo` ends in a line break, which no password or token does.
fn without_line_end(text: &str) -> SecretString {
    text.trim_end_matches(['\r', '\n']).into()
}

fn given(text: &Option<String>) -> Option<String> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
}

fn invalid(message: impl Into<String>) -> Outcome {
    Outcome::stalled("InvalidSpec", message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn access(variables: &str) -> Result<Access, Outcome> {
        from_environment(|name| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs
                .find(|(key, _)| name.strip_prefix("PROXMOX_") == Some(key))
                .map(|(_, value)| value.to_owned())
        })
    }

    #[test]
    fn a_password_is_preferred_to_a_token() {
        let both = access("ENDPOINT=pve USERNAME=u PASSWORD=p\r\n TOKEN_ID=t SECRET=s").unwrap();
        assert!(both.credentials == Credentials::Password { user: "u".into(), password: "p".into() });
        let token = access("ENDPOINT=pve USERNAME=u PASSWORD= TOKEN_ID=t SECRET=s").unwrap();
        assert!(token.credentials == Credentials::Token { id: "t".into(), secret: "s".into() });
    }

    #[test]
    fn only_true_turns_certificate_checks_off() {
        for (value, trust) in [("true", Trust::Anything), ("1", Trust::System), ("false", Trust::System)] {
            let variables = format!("ENDPOINT=pve TOKEN_ID=t SECRET=s INSECURE_SKIP_TLS_VERIFY={value}");
            assert_eq!(access(&variables).unwrap().trust, trust);
        }
    }

    #[test]
    fn what_is_missing_is_named() {
        for (variables, named) in [("", "PROXMOX_ENDPOINT"), ("ENDPOINT=pve USERNAME=u", "PROXMOX_PASSWORD")]
        {
            assert!(access(variables).err().unwrap().to_string().contains(named));
        }
    }
}
