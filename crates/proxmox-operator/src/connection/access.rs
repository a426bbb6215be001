//! Turns a ProxmoxConnection with its Secret, or the environment, into an endpoint and credentials.

use reconcile_core::http::Trust;
use reconcile_core::{Outcome, SecretData};
use secrecy::SecretString;

use crate::api::{ProxmoxConnectionSpec, SecretKey};
use crate::pve::{Access, Credentials, Endpoint};

/// `secret` is the one that the spec names.
pub fn from_spec(spec: &ProxmoxConnectionSpec, secret: Option<&SecretData>) -> Result<Access, Outcome> {
    let endpoint =
        Endpoint::parse(&spec.endpoint).map_err(|problem| invalid(format!("spec.endpoint {problem}")))?;
    let trust = match (given(&spec.ca_bundle), spec.insecure_skip_verify) {
        (Some(_), true) => {
            return Err(invalid("spec.caBundle has no effect beside spec.insecureSkipVerify; remove one"));
        }
        (Some(bundle), false) => Trust::Bundle(bundle.to_owned()),
        (None, true) => Trust::Anything,
        (None, false) => Trust::System,
    };
    let credentials = match (given(&spec.username), given(&spec.token_id)) {
        (Some(user), None) => {
            let password = value("password", &spec.password, &spec.password_from, secret)?;
            login("spec.username", user, password)
        }
        (None, Some(id)) => {
            let field =
                if spec.secret_from.is_some() { "The value of spec.secretFrom" } else { "spec.secret" };
            token("spec.tokenID", id, field, value("secret", &spec.secret, &spec.secret_from, secret)?)
        }
        _ => Err("Set exactly one of spec.username and spec.tokenID".to_owned()),
    };
    Ok(Access { endpoint, fallbacks: fallbacks(spec)?, credentials: credentials.map_err(invalid)?, trust })
}

/// Only one cluster knows a token, while a password may also open another, where every guest would seem to be gone.
fn fallbacks(spec: &ProxmoxConnectionSpec) -> Result<Vec<Endpoint>, Outcome> {
    let texts = spec.fallback_endpoints.as_deref().unwrap_or_default();
    if !texts.is_empty() && given(&spec.token_id).is_none() {
        return Err(invalid("spec.fallbackEndpoints needs spec.tokenID in place of spec.username"));
    }
    let parse = |(index, text): (usize, &String)| {
        Endpoint::parse(text).map_err(|problem| invalid(format!("spec.fallbackEndpoints[{index}] {problem}")))
    };
    texts.iter().enumerate().map(parse).collect()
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
    let login_variables = variable("PROXMOX_USERNAME").zip(variable("PROXMOX_PASSWORD"));
    let token_variables = variable("PROXMOX_TOKEN_ID").zip(variable("PROXMOX_SECRET"));
    let credentials = match (login_variables, token_variables) {
        (Some((user, password)), _) => login("PROXMOX_USERNAME", user.trim(), &password),
        (None, Some((id, secret))) => token("PROXMOX_TOKEN_ID", id.trim(), "PROXMOX_SECRET", &secret),
        (None, None) => {
            Err("Set PROXMOX_USERNAME with PROXMOX_PASSWORD, or PROXMOX_TOKEN_ID with PROXMOX_SECRET".into())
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
    Ok(Access { endpoint, fallbacks: Vec::new(), credentials: credentials.map_err(unusable)?, trust })
}

/// No error quotes a value, since the usual mistake is a secret in the wrong field.
fn login(field: &str, user: &str, password: &str) -> Result<Credentials, String> {
    if user.contains('!') {
        return Err(format!("{field} holds a token's id; give it as a token, with its secret"));
    }
    if !has_realm(user) {
        return Err(format!("{field} must end in its realm, as in root@pam or kubernetes@pve"));
    }
    // A value that came from a file or from `echo` ends in a line break, which no password does.
    let password = SecretString::from(password.trim_end_matches(['\r', '\n']));
    Ok(Credentials::Password { user: user.to_owned(), password })
}

fn token(id_field: &str, id: &str, secret_field: &str, secret: &str) -> Result<Credentials, String> {
    if id.contains('=') {
        return Err(format!("{id_field} holds '='; give only user@realm!name there, and the secret apart"));
    }
    if !id.rsplit_once('!').is_some_and(|(user, name)| has_realm(user) && !name.is_empty()) {
        return Err(format!("{id_field} must be user@realm!name, as in kubernetes@pve!operator"));
    }
    if secret.contains('!') {
        return Err(format!(
            "{secret_field} holds the token's id; give only the secret, which follows the '='"
        ));
    }
    Ok(Credentials::Token { id: id.to_owned(), secret: secret.trim().into() })
}

fn has_realm(user: &str) -> bool {
    user.rsplit_once('@').is_some_and(|(name, realm)| !name.is_empty() && !realm.is_empty())
}

fn value<'a>(
    field: &str,
    inline: &'a Option<String>,
    from: &Option<SecretKey>,
    secret: Option<&'a SecretData>,
) -> Result<&'a str, Outcome> {
    match (inline.as_deref().filter(|text| !text.is_empty()), from.as_ref().zip(secret)) {
        (Some(inline), None) => Ok(inline),
        (None, Some((from, secret))) => secret.line(&from.key).map_err(|problem| match problem.reason() {
            reason @ "SecretKeyMissing" => {
                Outcome::waiting(reason, format!("{problem} or correct spec.{field}From.key"))
            }
            _ => problem,
        }),
        _ => Err(invalid(format!("Set exactly one of spec.{field} and spec.{field}From"))),
    }
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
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
        let both = access("ENDPOINT=pve USERNAME=u@pve PASSWORD=p\r\n TOKEN_ID=u@pve!t SECRET=s").unwrap();
        assert!(both.credentials == Credentials::Password { user: "u@pve".into(), password: "p".into() });
        let token = access("ENDPOINT=pve USERNAME=u@pve PASSWORD= TOKEN_ID=u@pve!t SECRET=s\t\n").unwrap();
        assert!(token.credentials == Credentials::Token { id: "u@pve!t".into(), secret: "s".into() });
    }

    #[test]
    fn only_true_turns_certificate_checks_off() {
        for (value, trust) in [("true", Trust::Anything), ("1", Trust::System), ("false", Trust::System)] {
            let variables =
                format!("ENDPOINT=pve TOKEN_ID=u@pve!t SECRET=s INSECURE_SKIP_TLS_VERIFY={value}");
            assert_eq!(access(&variables).unwrap().trust, trust);
        }
    }

    #[test]
    fn what_is_missing_or_misplaced_is_named_and_never_quoted() {
        for (variables, named) in [
            ("", "PROXMOX_ENDPOINT"),
            ("ENDPOINT=pve USERNAME=u@pve", "PROXMOX_PASSWORD"),
            ("ENDPOINT=pve USERNAME=root PASSWORD=hunter2", "PROXMOX_USERNAME must end in its realm"),
            ("ENDPOINT=pve USERNAME=u@pve!t PASSWORD=hunter2", "PROXMOX_USERNAME holds a token's id"),
            ("ENDPOINT=pve TOKEN_ID=u@pve!t=hunter2 SECRET=s", "PROXMOX_TOKEN_ID holds '='"),
            ("ENDPOINT=pve TOKEN_ID=hunter2 SECRET=u@pve!t", "PROXMOX_TOKEN_ID must be"),
            ("ENDPOINT=pve TOKEN_ID=u!t SECRET=hunter2", "PROXMOX_TOKEN_ID must be"),
            ("ENDPOINT=pve TOKEN_ID=u@pve!t SECRET=u@pve!t=hunter2", "PROXMOX_SECRET holds the token's id"),
        ] {
            let message = access(variables).err().unwrap().to_string();
            assert!(message.contains(named) && !message.contains("hunter2"), "{message}");
        }
    }
}
