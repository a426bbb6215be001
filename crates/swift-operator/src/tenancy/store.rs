//! The store that a SwiftUser or SwiftBucket names.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use reconcile_core::{Object, Outcome, Pass, list_paged};

use super::access::{AccessFile, SigningKey};
use crate::api::SwiftProxy;
use crate::checks::given;
use crate::{ini, pod};

pub const PROXY_LABEL: (&str, &str) = ("component", "swift-proxy");
/// The key in the Secret of the signing key.
pub const SIGNING_KEY: &str = "signingKey";

pub struct Store {
    pub endpoint: String,
    pub region: String,
    pub signing_key: SigningKey,
    namespace: String,
    proxy: String,
    ready_pods: Vec<Pod>,
}

impl Store {
    /// The inner error says that no store in `namespace` serves the reconciled object's namespace.
    pub async fn observe<K: Object>(pass: &mut Pass<K>, namespace: &str) -> Result<Result<Self, Outcome>> {
        let tenant = pass.object().namespace().unwrap_or_default();
        let proxies = pass.list_everywhere::<SwiftProxy>().await?;
        let proxy = match serving(proxies, namespace, &tenant) {
            Ok(proxy) => proxy,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let secret = pass.get_in::<Secret>(namespace, &signing_secret_name(&proxy.name_any())).await?;
        let signing_key = secret.and_then(|secret| secret.data?.remove(SIGNING_KEY));
        let Some(signing_key) = signing_key.and_then(|bytes| String::from_utf8(bytes.0).ok()) else {
            bail!(Outcome::waiting(
                "WaitingForProxies",
                format!("The store in {namespace} is not set up yet")
            ));
        };

        // The SwiftProxy counts its ready pods, so this list needs no trigger of its own.
        let selector = ListParams::default().labels(&format!("{}={}", PROXY_LABEL.0, PROXY_LABEL.1));
        let pods = list_paged(&Api::<Pod>::namespaced(pass.client(), namespace), selector).await;
        let overrides: Vec<_> = proxy.spec.default_config_overwrite.values().map(String::as_str).collect();
        Ok(Ok(Self {
            endpoint: public_endpoint(&proxy).unwrap_or_default().trim_end_matches('/').to_owned(),
            region: ini::text(&overrides.join("\n"), "filter:s3api", "location")
                .unwrap_or("us-east-1")
                .into(),
            signing_key: SigningKey(signing_key.trim().to_owned()),
            namespace: namespace.to_owned(),
            proxy: proxy.name_any(),
            ready_pods: pods.context("Listing the proxy pods")?.into_iter().filter(pod::is_ready).collect(),
        }))
    }

    /// There is at least one.
    pub fn ready_pods(&self) -> Result<&[Pod], Outcome> {
        if self.ready_pods.is_empty() {
            let message = format!("The store in {} has no proxy pod that is ready", self.namespace);
            return Err(Outcome::waiting("WaitingForProxies", message));
        }
        Ok(&self.ready_pods)
    }

    /// It changes with every user of the store, and wakes the reader each time.
    pub async fn access_file<K: Object>(&self, pass: &mut Pass<K>) -> Result<AccessFile> {
        let secret = pass.get_in::<Secret>(&self.namespace, &access_secret_name(&self.proxy)).await?;
        Ok(secret.as_ref().and_then(AccessFile::in_secret).unwrap_or_default())
    }
}

/// The namespace that a field `storeNamespace` stands for.
pub fn store_namespace(object: &impl ResourceExt, field: &str) -> String {
    given(field).map_or_else(|| object.namespace().unwrap_or_default(), str::to_owned)
}

pub fn allows(proxy: &SwiftProxy, namespace: &str) -> bool {
    proxy.namespace().as_deref() == Some(namespace)
        || proxy.spec.tenants.iter().any(|tenant| [namespace, "*"].contains(&tenant.namespace.as_str()))
}

pub fn signing_secret_name(proxy: &str) -> String {
    format!("{proxy}-signing-key")
}

pub fn access_secret_name(proxy: &str) -> String {
    format!("{proxy}-access")
}

/// A missing store is reported like one that does not allow the tenant, so that nobody learns which exist.
fn serving(proxies: Vec<SwiftProxy>, namespace: &str, tenant: &str) -> Result<SwiftProxy, Outcome> {
    let candidates = proxies.into_iter().filter(|proxy| {
        proxy.namespace().as_deref() == Some(namespace)
            && proxy.metadata.deletion_timestamp.is_none()
            && allows(proxy, tenant)
    });
    // Of two proxies in a namespace, only the one with the Services has endpoints.
    let Some(proxy) = candidates.max_by_key(|proxy| public_endpoint(proxy).is_some()) else {
        if namespace == tenant {
            let message = "This namespace has no store; name the one that has in spec.storeNamespace";
            return Err(Outcome::waiting("StoreNotFound", message));
        }
        let message = format!(
            "No store in {namespace} allows this namespace; its owner can add {{namespace: {tenant}}} to \
             spec.swiftProxy.tenants of the Swift"
        );
        return Err(Outcome::stalled("NotAllowed", message));
    };
    if public_endpoint(&proxy).is_none() {
        return Err(Outcome::waiting(
            "WaitingForProxies",
            format!("The store in {namespace} is not set up yet"),
        ));
    }
    if proxy.status.as_ref().is_some_and(|status| status.users_secret.is_empty()) {
        let message = format!("The store in {namespace} takes its users from Keystone; make them there");
        return Err(Outcome::stalled("KeystoneInUse", message));
    }
    Ok(proxy)
}

fn public_endpoint(proxy: &SwiftProxy) -> Option<&str> {
    proxy.status.as_ref()?.endpoints.get("public").map(String::as_str)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_store_serves_its_own_namespace_and_those_that_it_lists() {
        let running = json!({"endpoints": {"public": "http://a"}, "usersSecret": "users"});
        let with_keystone = json!({"endpoints": {"public": "http://a"}});
        for (listed, status, namespace, tenant, refusal) in [
            ("shop", &running, "store", "shop", None),
            ("*", &running, "store", "shop", None),
            ("bank", &running, "store", "store", None),
            ("bank", &running, "store", "shop", Some("NotAllowed")),
            ("shop", &running, "elsewhere", "shop", Some("NotAllowed")),
            ("shop", &running, "shop", "shop", Some("StoreNotFound")),
            ("shop", &json!({}), "store", "shop", Some("WaitingForProxies")),
            ("shop", &with_keystone, "store", "shop", Some("KeystoneInUse")),
            ("bank", &with_keystone, "store", "shop", Some("NotAllowed")),
        ] {
            let spec = json!({"tenants": [{"namespace": listed}]});
            let proxy = json!({"metadata": {"namespace": "store"}, "spec": spec, "status": status});
            let found = serving(vec![from_value(proxy).unwrap()], namespace, tenant);
            assert_eq!(found.err().map(|it| it.reason()), refusal, "{listed} {namespace} {tenant}");
        }
    }
}
