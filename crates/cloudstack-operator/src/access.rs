//! From a failure domain to a CloudStack client that acts for it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use reconcile_core::http::Trust;
use reconcile_core::{Object, Outcome, Pass, SecretData, SecretRef};
use reqwest::Url;

use crate::api::{FailureDomainSpec, SecretReference};
use crate::cloudstack::{Client, Clients, Endpoint, Keys, Tenant};
use crate::settings::Settings;

pub struct Access {
    clients: Clients,
    same_namespace_secrets: bool,
}

/// The Secrets that one pass has read. Each pass reads them anew, so an edit applies within a second.
pub struct Credentials<'a> {
    access: &'a Access,
    /// By namespace and name.
    secrets: BTreeMap<(String, String), Result<SecretData, Outcome>>,
}

impl Access {
    pub fn new(settings: &Settings) -> Self {
        Self {
            clients: Clients::new(settings.client_cache_ttl),
            same_namespace_secrets: settings.same_namespace_secrets,
        }
    }

    pub fn credentials(&self) -> Credentials<'_> {
        Credentials { access: self, secrets: BTreeMap::new() }
    }
}

impl Credentials<'_> {
    /// A client that acts for the failure domain's tenant.
    pub async fn connect<K: Object>(
        &mut self,
        pass: &mut Pass<K>,
        domain: &FailureDomainSpec,
    ) -> Result<Arc<Client>> {
        let tenant = Tenant {
            account: domain.account.clone(),
            domain: domain.domain.clone(),
            project: domain.project.clone(),
        };
        self.connect_as(pass, domain, tenant).await
    }

    /// A client that acts as the Secret's own user, who may be allowed more than the tenant.
    pub async fn connect_directly<K: Object>(
        &mut self,
        pass: &mut Pass<K>,
        domain: &FailureDomainSpec,
    ) -> Result<Arc<Client>> {
        self.connect_as(pass, domain, Tenant::default()).await
    }

    /// Like [`connect`](Self::connect), for a server whose CKS is usable.
    pub async fn connect_to_cks<K: Object>(
        &mut self,
        pass: &mut Pass<K>,
        domain: &FailureDomainSpec,
    ) -> Result<Arc<Client>> {
        let client = self.connect(pass, domain).await?;
        client.require_cks().await.with_context(|| format!("Failure domain {}", domain.name))?;
        Ok(client)
    }

    /// The metadata of a Secret in the object's own namespace, if it exists.
    pub async fn metadata<K: Object>(
        &mut self,
        pass: &mut Pass<K>,
        name: &str,
    ) -> Result<Option<ObjectMeta>> {
        let secret = self.read(pass, "", name).await?;
        Ok(secret.as_ref().ok().map(|secret| secret.metadata().clone()))
    }

    async fn connect_as<K: Object>(
        &mut self,
        pass: &mut Pass<K>,
        domain: &FailureDomainSpec,
        tenant: Tenant,
    ) -> Result<Arc<Client>> {
        let title = || format!("Failure domain {}", domain.name);
        let endpoint = self.endpoint(pass, domain).await.with_context(title)?;
        self.access.clients.get(endpoint, tenant).await.with_context(title)
    }

    async fn endpoint<K: Object>(
        &mut self,
        pass: &mut Pass<K>,
        domain: &FailureDomainSpec,
    ) -> Result<Endpoint> {
        let SecretReference { name, namespace } = &domain.acs_endpoint;
        let own = pass.object().namespace().unwrap_or_default();
        if self.access.same_namespace_secrets && !namespace.is_empty() && *namespace != own {
            let message =
                format!("--same-namespace-secrets forbids Secret {namespace}/{name}; use a Secret in {own}");
            bail!(Outcome::stalled("SecretForbidden", message));
        }
        let secret = match self.read(pass, namespace, name).await? {
            Ok(secret) => secret,
            Err(refusal) => {
                pass.note(refusal.to_string());
                // A kind without conditions shows trouble only as a Warning event, which a wait does not raise.
                bail!(Outcome::stalled(refusal.reason(), refusal.to_string()));
            }
        };
        Ok(parse(&secret.entries().collect()).map_err(|problem| secret.invalid(problem))?)
    }

    async fn read<K: Object>(
        &mut self,
        pass: &mut Pass<K>,
        namespace: &str,
        name: &str,
    ) -> Result<&Result<SecretData, Outcome>> {
        let place = match namespace {
            "" => pass.object().namespace().unwrap_or_default(),
            given => given.to_owned(),
        };
        Ok(match self.secrets.entry((place, name.to_owned())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let reference = SecretRef { namespace: Some(namespace), name, field: "acsEndpoint" };
                new.insert(pass.secret(reference).await?)
            }
        })
    }
}

/// The error never quotes a value.
pub fn parse(secret: &BTreeMap<&str, &[u8]>) -> Result<Endpoint, String> {
    let text = |key: &str| Some(str::from_utf8(secret.get(key)?).ok()?.trim_start_matches('\u{feff}').trim());
    let required =
        |key: &str| text(key).filter(|text| !text.is_empty()).ok_or(format!("needs text in the key {key}"));
    // A query would reach the server unsigned, and fail every request.
    let url = Url::parse(required("api-url")?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
        .ok_or("needs an api-url like https://cloud.example.com/client/api, with no query")?;
    let keys = Keys { api: required("api-key")?.into(), secret: required("secret-key")?.into() };
    let trust = match (text("verify-ssl"), text("ca.crt").filter(|bundle| !bundle.is_empty())) {
        (Some("false"), Some(_)) => return Err("has both ca.crt and verify-ssl: false; remove one".into()),
        (Some("false"), None) => Trust::Anything,
        (_, Some(bundle)) => Trust::Bundle(bundle.to_owned()),
        (_, None) => Trust::System,
    };
    Ok(Endpoint { url, keys, trust })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_with(key: &str, value: &str) -> Result<Endpoint, String> {
        let pairs =
            [("api-url", "https://a.example/api\n"), ("api-key", "k"), ("secret-key", "s"), (key, value)];
        parse(&pairs.map(|(key, value)| (key, value.as_bytes())).into())
    }

    #[test]
    fn only_the_exact_word_turns_certificate_checks_off() {
        for (value, verifies) in [("false", false), ("False", true), ("0", true), ("", true), ("true", true)]
        {
            assert_eq!(parse_with("verify-ssl", value).unwrap().trust == Trust::System, verifies, "{value}");
        }
        assert_eq!(parse_with("unknown", "false").unwrap().trust, Trust::System);
        assert_eq!(parse_with("ca.crt", "PEM\n").unwrap().trust, Trust::Bundle("PEM".into()));
    }

    #[test]
    fn a_bad_key_is_named_without_its_value() {
        let urls = ["hunter2", "ftp://hunter2/api", "https://a.example/api?key=hunter2", ""];
        for (key, value) in
            urls.map(|url| ("api-url", url)).into_iter().chain([("api-key", " "), ("secret-key", "")])
        {
            let problem = parse_with(key, value).err().unwrap();
            assert!(problem.contains(key) && !problem.contains("hunter2"), "{problem}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_url_is_http_or_refused_without_being_quoted(start in "(https?://|ftp://)?[ -~]{0,12}") {
            match parse_with("api-url", &format!("{start}hunter2")) {
                Ok(Endpoint { url, .. }) => assert!(url.scheme().starts_with("http") && url.query().is_none()),
                Err(problem) => assert!(!problem.contains("hunter2")),
            }
        }
    }
}
