//! How clients prove who they are.
//!
//! Keystone's accounts are named by project id and TempAuth's by their users, so under the other method every
//! account looks empty. Only the spec can change a method that is in use.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Secret;
use reconcile_core::{Outcome, Pass};

use super::in_use::InUse;
use super::validate::{Proxy, is_url};
use crate::api::{AuthMethod, SwiftProxy};
use crate::checks::given;
use crate::inputs::{self, secret_line};
use crate::{ini, kept};

const FIRST_USER: &str = "admin.admin";

pub enum Auth {
    TempAuth {
        secret: String,
        /// Each user's key, by account and name.
        users: BTreeMap<(String, String), String>,
    },
    Keystone(Keystone),
}

pub struct Keystone {
    /// Without `/v3`.
    pub url: String,
    pub region: Option<String>,
    pub login: Login,
}

pub enum Login {
    Password { user: String, password: String },
    Application { id: String, secret: String },
}

impl Auth {
    pub async fn read(pass: &mut Pass<SwiftProxy>, proxy: &Proxy, in_use: &InUse) -> Result<Self> {
        match method(pass, proxy, in_use).await? {
            AuthMethod::TempAuth => users(pass, proxy).await,
            AuthMethod::Keystone => keystone(pass, proxy, in_use).await.map(Self::Keystone),
        }
    }
}

async fn method(pass: &mut Pass<SwiftProxy>, proxy: &Proxy, in_use: &InUse) -> Result<AuthMethod> {
    let asked = proxy.spec.auth.clone().unwrap_or_default();
    let uses_keystone = if let Some(method) = asked.method {
        return Ok(method);
    } else if asked.names_keystone() || in_use.has_filter("authtoken") || in_use.is_inherited() {
        if !asked.users_secret.is_empty() {
            let message = "spec.auth.usersSecret is set, but Keystone is in use; to leave it and its accounts \
                           behind, set spec.auth.method to TempAuth";
            bail!(Outcome::stalled("KeystoneInUse", message));
        }
        true
    } else if in_use.has_filter("tempauth")
        || !asked.users_secret.is_empty()
        || pass.get::<Secret>(&generated_name(proxy)).await?.is_some()
    {
        false
    } else {
        let password = inputs::secret_value(pass, &proxy.spec.secret, &proxy.spec.password_selectors.service);
        password.await?.is_ok() || keystone_api(pass).await?.is_some()
    };
    Ok(if uses_keystone { AuthMethod::Keystone } else { AuthMethod::TempAuth })
}

async fn keystone(pass: &mut Pass<SwiftProxy>, proxy: &Proxy, in_use: &InUse) -> Result<Keystone> {
    let (spec, asked) = (&proxy.spec, proxy.spec.auth.clone().unwrap_or_default());
    let api =
        if asked.keystone_url.is_empty() { keystone_api(pass).await? } else { None }.unwrap_or_default();
    let running = |option| ini::text(&in_use.config, "filter:authtoken", option);
    let url = given(&asked.keystone_url).or(api["apiEndpoints"]["public"].as_str()).or(running("auth_url"));
    let Some(url) = url.filter(|url| is_url(url)) else {
        let message = "Keystone's address is not known; set spec.auth.keystoneURL, or set spec.auth.method to \
                       TempAuth for a store without Keystone";
        bail!(Outcome::waiting("KeystoneNotFound", message));
    };
    let url = url.trim_end_matches('/').trim_end_matches("/v3").to_owned();
    let is_same = running("auth_url").is_some_and(|running| running.starts_with(&url));
    let region = api["region"].as_str().or(running("region_name").filter(|_| is_same));
    let login = match given(&asked.application_credential_secret) {
        Some(name) => Login::Application {
            id: secret_line(pass, name, "AC_ID").await?,
            secret: secret_line(pass, name, "AC_SECRET").await?,
        },
        None => Login::Password {
            user: spec.service_user.clone(),
            password: secret_line(pass, &spec.secret, &spec.password_selectors.service).await?,
        },
    };
    Ok(Keystone {
        url,
        region: region.filter(|it| !it.is_empty() && ini::is_line(it)).map(str::to_owned),
        login,
    })
}

/// The status of the Keystone that OpenStack's own operator runs.
async fn keystone_api(pass: &mut Pass<SwiftProxy>) -> Result<Option<serde_json::Value>> {
    let api = pass.get_any_version("keystone.openstack.org", "KeystoneAPI", "keystone").await?;
    Ok(api.map(|api| api.data["status"].clone()))
}

async fn users(pass: &mut Pass<SwiftProxy>, proxy: &Proxy) -> Result<Auth> {
    let own = proxy.spec.auth.as_ref().and_then(|auth| given(&auth.users_secret));
    let name = own.map_or_else(|| generated_name(proxy), str::to_owned);
    let secret = match pass.get::<Secret>(&name).await? {
        Some(secret) => secret,
        None if own.is_some() => {
            let message = format!("Secret {name} does not exist; create it with a key such as {FIRST_USER}");
            bail!(Outcome::waiting("SecretNotFound", message));
        }
        None => {
            let secret = kept::secret(kept::metadata(&name, None), FIRST_USER, kept::random_text()?);
            kept::create(pass, &secret).await?;
            secret
        }
    };
    let entries = secret.data.unwrap_or_default().into_iter().map(|(key, value)| (key, value.0));
    let users = parse_users(entries)
        .map_err(|why| Outcome::stalled("InvalidSecret", format!("Secret {name} {why}")))?;
    Ok(Auth::TempAuth { secret: name, users })
}

/// TempAuth splits an option's name at underscores, and its value at white space.
fn parse_users(
    entries: impl Iterator<Item = (String, Vec<u8>)>,
) -> Result<BTreeMap<(String, String), String>, String> {
    let mut users = BTreeMap::new();
    for (name, value) in entries {
        let parts = name.split_once('.').filter(|(account, user)| !account.is_empty() && !user.is_empty());
        let Some((account, user)) = parts.filter(|_| !name.contains('_')) else {
            return Err(format!("has the key {name}; name each <account>.<user>, with no underscore"));
        };
        let Some(key) = inputs::line(&value).filter(|key| !key.contains(char::is_whitespace)) else {
            return Err(format!("must give {name} a value that is text without white space"));
        };
        users.insert((account.to_owned(), user.to_owned()), key.to_owned());
    }
    if users.is_empty() { Err(format!("has no users; add a key such as {FIRST_USER}")) } else { Ok(users) }
}

fn generated_name(proxy: &Proxy) -> String {
    format!("{}-users", proxy.name)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_user_cannot_reach_beyond_their_own_option() {
        let parse = |name: &str, key: &str| super::parse_users([(name.to_owned(), key.into())].into_iter());
        assert_eq!(parse("a.b.c", "k%=#\r\n"), Ok([(("a".into(), "b.c".into()), "k%=#".into())].into()));
        for (name, key) in [
            ("a", "k"),
            ("a.", "k"),
            ("a_b.c", "k"),
            ("a.b", ""),
            ("a.b", "k .reseller_admin"),
            ("a.b", "k\nx=y"),
        ] {
            let refusal = parse(name, key).unwrap_err();
            assert!(refusal.contains(name) && !refusal.contains("reseller"), "{refusal}");
        }
    }

    proptest::proptest! {
        #[test]
        fn an_accepted_user_is_one_option_with_one_word(name in "[ab._-]{0,6}", key in "[a-c\\s=é\\x00]{0,4}") {
            let parsed = super::parse_users([(name.clone(), key.clone().into_bytes())].into_iter());
            for ((account, user), word) in parsed.unwrap_or_default() {
                assert_eq!(format!("{account}.{user}"), name);
                assert_eq!(format!("user_{account}_{user}").split('_').filter(|it| !it.is_empty()).count(), 3);
                assert_eq!(key.split_whitespace().collect::<Vec<_>>(), [word]);
            }
        }
    }
}
