//! How clients prove who they are.
//!
//! Keystone's accounts are named by project id and TempAuth's by their users, so under the other method every
//! account looks empty. Only the spec can change a method that is in use.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Secret;
use reconcile_core::{Outcome, Pass};
use serde_json::Value;

use super::live::Live;
use super::validate::{Proxy, is_url};
use crate::api::{AuthMethod, SwiftProxy};
use crate::checks::given;
use crate::ini;
use crate::inputs::{secret, secret_line};

pub struct Keystone {
    /// Without `/v3`.
    pub url: String,
    pub region: Option<String>,
    pub credential: Credential,
}

pub enum Credential {
    Password { user: String, password: String },
    Application { id: String, secret: String },
}

pub async fn observe_method(pass: &mut Pass<SwiftProxy>, proxy: &Proxy, live: &Live) -> Result<AuthMethod> {
    if let Some(method) = known_method(proxy, live)? {
        return Ok(method);
    }
    if pass.get::<Secret>(&proxy.generated_users_name()).await?.is_some() {
        return Ok(AuthMethod::TempAuth);
    }
    let passwords = secret(pass, "spec.secret", &proxy.spec.secret).await?;
    let has_password = passwords.is_ok_and(|it| it.bytes(&proxy.spec.password_selectors.service).is_ok());
    if has_password || keystone_api(pass).await?.is_some() {
        return Ok(AuthMethod::Keystone);
    }
    Ok(AuthMethod::TempAuth)
}

/// `None` for a new proxy whose spec does not say.
fn known_method(proxy: &Proxy, live: &Live) -> Result<Option<AuthMethod>, Outcome> {
    let asked = proxy.spec.auth.clone().unwrap_or_default();
    let names_users = !asked.users_secret.is_empty();
    if asked.method.is_some() {
        return Ok(asked.method);
    }
    if !asked.names_keystone() && !live.has_filter("authtoken") && !live.is_inherited() {
        return Ok((names_users || live.has_filter("tempauth")).then_some(AuthMethod::TempAuth));
    }
    if names_users {
        let message = "spec.auth.usersSecret is set, but Keystone is in use; to leave it and its accounts behind, \
                       set spec.auth.method to TempAuth";
        return Err(Outcome::stalled("KeystoneInUse", message));
    }
    Ok(Some(AuthMethod::Keystone))
}

impl Keystone {
    pub async fn observe(pass: &mut Pass<SwiftProxy>, proxy: &Proxy, live: &Live) -> Result<Self> {
        let asked = proxy.spec.auth.clone().unwrap_or_default();
        let api =
            if asked.keystone_url.is_empty() { keystone_api(pass).await? } else { None }.unwrap_or_default();
        let running = |option| ini::text(&live.config, "filter:authtoken", option);
        let url =
            given(&asked.keystone_url).or(api["apiEndpoints"]["public"].as_str()).or(running("auth_url"));
        let Some(url) = url.filter(|url| is_url(url)) else {
            let message = "Keystone's address is not known; set spec.auth.keystoneURL, or set spec.auth.method to \
                           TempAuth for a store without Keystone";
            bail!(Outcome::waiting("KeystoneNotFound", message));
        };
        let url = url.trim_end_matches('/').trim_end_matches("/v3").to_owned();
        let is_same = running("auth_url").is_some_and(|running| running.starts_with(&url));
        let region = api["region"].as_str().or(running("region_name").filter(|_| is_same));
        let region = region.filter(|it| !it.is_empty() && ini::is_line(it)).map(str::to_owned);

        let spec = &proxy.spec;
        let field = "spec.auth.applicationCredentialSecret";
        let credential = match given(&asked.application_credential_secret) {
            Some(name) => Credential::Application {
                id: secret_line(pass, field, name, "AC_ID").await?,
                secret: secret_line(pass, field, name, "AC_SECRET").await?,
            },
            None => Credential::Password {
                user: spec.service_user.clone(),
                password: secret_line(pass, "spec.secret", &spec.secret, &spec.password_selectors.service)
                    .await?,
            },
        };
        Ok(Self { url, region, credential })
    }
}

/// The status of the Keystone that OpenStack's own operator runs.
async fn keystone_api(pass: &mut Pass<SwiftProxy>) -> Result<Option<Value>> {
    let api = pass.get_any_version("keystone.openstack.org", "KeystoneAPI", "keystone").await?;
    Ok(api.map(|api| api.data["status"].clone()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::validate::tests::proxy;
    use super::*;

    #[test]
    fn a_method_that_is_in_use_stays_until_the_spec_names_another() {
        use AuthMethod::{Keystone, TempAuth};
        for (auth, filter, expected) in [
            (json!({}), "", Ok(None)),
            (json!({}), "tempauth", Ok(Some(TempAuth))),
            (json!({}), "authtoken", Ok(Some(Keystone))),
            (json!({"usersSecret": "u"}), "", Ok(Some(TempAuth))),
            (json!({"usersSecret": "u"}), "authtoken", Err("KeystoneInUse")),
            (json!({"method": "TempAuth"}), "authtoken", Ok(Some(TempAuth))),
            (json!({"keystoneURL": "http://k"}), "tempauth", Ok(Some(Keystone))),
        ] {
            let live =
                Live { config: format!("[pipeline:main]\npipeline = cache {filter}"), ..Live::default() };
            let method = known_method(&proxy(json!({"auth": auth})), &live);
            assert_eq!(method.map_err(|it| it.reason()), expected, "{auth} {filter}");
        }
    }
}
