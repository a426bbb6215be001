//! Checks a spec.

use std::collections::BTreeMap;

use kube::ResourceExt;
use reconcile_core::Outcome;
use reqwest::Url;

use crate::api::{AuthMethod, SwiftProxy, SwiftProxySpec, Tenant};
use crate::checks::{Problems, given};
use crate::ini;
use crate::pod::{Labels, Placement, labels};
use crate::settings::Images;
use crate::tenancy::PROXY_LABEL;

pub const ENDPOINTS: [&str; 2] = ["public", "internal"];
pub const PORT: i32 = 8080;

// The files that `spec.defaultConfigOverwrite` can replace.
pub const MAIN: &str = "00-proxy-server.conf";
pub const OVERRIDES: &str = "01-proxy-server.conf";
pub const KEYMASTER: &str = "keymaster.conf";
pub const HAPROXY: &str = "haproxy.cfg";

/// A SwiftProxy whose texts are safe in a config file, and whose images are filled in.
pub struct Proxy {
    pub name: String,
    pub namespace: String,
    pub spec: SwiftProxySpec,
    /// The image that ends TLS.
    pub tls_image: String,
    /// The bytes that each of `spec.tenants` may store.
    pub quotas: BTreeMap<String, Option<u64>>,
}

impl Proxy {
    pub fn validate(object: &SwiftProxy, images: &Images) -> Result<Self, Outcome> {
        let mut this = Self {
            name: object.name_any(),
            namespace: object.namespace().unwrap_or_default(),
            spec: object.spec.clone(),
            tls_image: images.swift.clone(),
            quotas: BTreeMap::new(),
        };
        let mut problems = this.problems();
        this.quotas = quotas(&this.spec, &mut problems);
        problems.finish()?;
        for (field, default) in [
            (&mut this.spec.container_image_proxy, images.proxy.as_str()),
            (&mut this.spec.memcached_instance, "memcached"),
        ] {
            if field.is_empty() {
                default.clone_into(field);
            }
        }
        Ok(this)
    }

    /// The Go operator's pods go on reading `<name>-config-data` until they are replaced.
    pub fn config_name(&self) -> String {
        format!("{}-config", self.name)
    }

    pub fn users_name(&self) -> String {
        self.own_users_name().map_or_else(|| self.generated_users_name(), str::to_owned)
    }

    pub fn own_users_name(&self) -> Option<&str> {
        given(&self.spec.auth.as_ref()?.users_secret)
    }

    pub fn generated_users_name(&self) -> String {
        format!("{}-users", self.name)
    }

    /// The hosts, with their ports, whose TLS ends in front of the pods.
    pub fn https_hosts(&self) -> Vec<String> {
        let services = self.spec.overrides.iter().flat_map(|overrides| overrides.service.values());
        let urls = services.filter_map(|service| Url::parse(&service.endpoint_url).ok());
        urls.filter(|url| url.scheme() == "https").map(|url| url.authority().to_owned()).collect()
    }

    pub fn ca_bundle(&self) -> Option<&str> {
        given(&self.spec.tls.as_ref()?.ca_bundle_secret_name)
    }

    /// The Secret with an endpoint's certificate.
    pub fn certificate(&self, endpoint: &str) -> Option<&str> {
        let api = self.spec.tls.as_ref()?.api.as_ref()?;
        given(&if endpoint == "public" { &api.public } else { &api.internal }.as_ref()?.secret_name)
    }

    pub fn has_tls(&self) -> bool {
        ENDPOINTS.iter().any(|endpoint| self.certificate(endpoint).is_some())
    }

    pub fn placement(&self) -> Placement<'_> {
        Placement {
            node_selector: &self.spec.node_selector,
            options: &self.spec.pod_options,
            has_topology: self.spec.topology_ref.is_some(),
            has_networks: !self.spec.network_attachments.is_empty(),
        }
    }

    fn problems(&self) -> Problems {
        let spec = &self.spec;
        let auth = spec.auth.clone().unwrap_or_default();
        let mut problems = Problems::default();
        problems.own_name(&self.name, 63);
        problems.within("replicas", spec.replicas.into(), 0..=1000);
        problems.within("apiTimeout", spec.api_timeout, 1..=86400);
        problems.image("containerImageProxy", &spec.container_image_proxy);
        problems.ring_maps(&spec.ring_config_maps);
        problems.resources("resources", spec.resources.as_ref());
        for (field, name) in [
            ("secret", spec.secret.as_str()),
            ("memcachedInstance", &spec.memcached_instance),
            ("swiftConfSecret", &spec.swift_conf_secret),
            ("encryptionSecret", &spec.encryption_secret),
            ("auth.usersSecret", &auth.users_secret),
            ("auth.applicationCredentialSecret", &auth.application_credential_secret),
            ("tls.caBundleSecretName", self.ca_bundle().unwrap_or_default()),
            ("tls.api.public.secretName", self.certificate("public").unwrap_or_default()),
            ("tls.api.internal.secretName", self.certificate("internal").unwrap_or_default()),
        ] {
            problems.reference(field, name);
        }
        for (field, names) in [
            ("encryptionRotationSecrets", &spec.encryption_rotation_secrets),
            ("bucketDomains", &spec.bucket_domains),
        ] {
            problems.require(
                !names.contains(&String::new()),
                format!("spec.{field} has an empty item; remove it"),
            );
            names.iter().for_each(|name| problems.reference(field, name));
        }
        problems.require(
            ini::is_line(&spec.service_user),
            "spec.serviceUser must be one line with no space at its ends",
        );
        problems.require(
            given(&auth.keystone_url).is_none_or(is_url),
            "spec.auth.keystoneURL must be an http or https URL with no user, query or white space",
        );
        let wants_keystone = auth.method == Some(AuthMethod::Keystone) || auth.names_keystone();
        let wants_users = auth.method == Some(AuthMethod::TempAuth) || !auth.users_secret.is_empty();
        problems.require(
            !(wants_keystone && wants_users),
            "spec.auth has settings for both Keystone and TempAuth; remove those of one",
        );
        for key in spec.overrides.iter().flat_map(|it| it.service.keys()) {
            let problem = format!("spec.override.service has {key:?}; it takes only public and internal");
            problems.require(ENDPOINTS.contains(&key.as_str()), problem);
        }
        problems
    }
}

fn quotas(spec: &SwiftProxySpec, problems: &mut Problems) -> BTreeMap<String, Option<u64>> {
    let mut quotas = BTreeMap::new();
    for Tenant { namespace, quota } in &spec.tenants {
        let is_first = quotas.insert(namespace.clone(), problems.size("tenants[].quota", quota)).is_none();
        problems.require(is_first && !namespace.is_empty(), "spec.tenants must name each namespace once");
        if namespace != "*" {
            problems.reference("tenants[].namespace", namespace);
        }
    }
    quotas
}

/// What the NetworkPolicies of storage and memcached know a proxy by.
pub fn shared_labels() -> Labels {
    labels([("service", "swift"), PROXY_LABEL])
}

pub fn is_file(key: &str) -> bool {
    [MAIN, OVERRIDES, KEYMASTER, HAPROXY].contains(&key)
}

pub fn is_url(text: &str) -> bool {
    let is_plain = |url: Url| {
        ["http", "https"].contains(&url.scheme()) && url.query().is_none() && url.fragment().is_none()
    };
    !text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '@')
        && Url::parse(text).is_ok_and(is_plain)
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    pub fn proxy(spec: Value) -> Proxy {
        Proxy {
            name: "p".into(),
            namespace: "ns".into(),
            spec: from_value(spec).unwrap(),
            tls_image: "i".into(),
            quotas: BTreeMap::new(),
        }
    }

    #[test]
    fn each_problem_names_its_field() {
        assert_eq!(
            proxy(json!({"auth": {"keystoneURL": "https://k:5000/identity"}})).problems().finish(),
            Ok(())
        );
        for (spec, field) in [
            (json!({"replicas": -1}), "spec.replicas"),
            (json!({"apiTimeout": i64::MAX}), "spec.apiTimeout"),
            (json!({"serviceUser": "a\n[filter:authtoken]"}), "spec.serviceUser"),
            (json!({"auth": {"keystoneURL": "keystone:5000"}}), "spec.auth.keystoneURL"),
            (json!({"auth": {"keystoneURL": "http://k\n/x"}}), "spec.auth.keystoneURL"),
            (json!({"auth": {"keystoneURL": "http://me:pw@k"}}), "spec.auth.keystoneURL"),
            (json!({"auth": {"keystoneURL": "http://k", "usersSecret": "u"}}), "spec.auth has"),
            (json!({"auth": {"method": "Keystone", "usersSecret": "u"}}), "spec.auth has"),
            (json!({"override": {"service": {"admin": {}}}}), "spec.override.service"),
            (json!({"tls": {"api": {"internal": {"secretName": "A"}}}}), "spec.tls.api.internal.secretName"),
            (json!({"encryptionRotationSecrets": ["a\nb"]}), "spec.encryptionRotationSecrets"),
            (json!({"bucketDomains": ["*.s3.example.com"]}), "spec.bucketDomains"),
            (json!({"bucketDomains": [""]}), "spec.bucketDomains"),
            (json!({"tenants": [{"namespace": "team-*"}]}), "spec.tenants[].namespace"),
            (json!({"tenants": [{"namespace": "*", "quota": "1 TB"}]}), "spec.tenants[].quota"),
            (json!({"tenants": [{"namespace": "a"}, {"namespace": "a"}]}), "spec.tenants must"),
        ] {
            let proxy = proxy(spec);
            let mut problems = proxy.problems();
            quotas(&proxy.spec, &mut problems);
            problems.assert_only(field);
        }
    }
}
