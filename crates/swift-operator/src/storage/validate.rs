//! Checks a spec. The Go operator's CRD admits almost anything, so nothing is left to admission.

use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{SwiftStorage, SwiftStorageSpec};
use crate::quantity;
use crate::settings::Settings;

/// A StatefulSet adds eleven characters to its name in a label of its pods.
const LONGEST_NAME: usize = 52;
/// A pass reads every pod's claim.
pub const MOST_REPLICAS: i32 = 1000;

/// A SwiftStorage whose names are safe in a config file, and whose images are filled in.
pub struct Storage {
    pub name: String,
    pub namespace: String,
    pub spec: SwiftStorageSpec,
}

impl Storage {
    pub fn validate(object: &SwiftStorage, settings: &Settings) -> Result<Self, Outcome> {
        let (name, mut spec) = (object.name_any(), object.spec.clone());
        let problems = problems(&name, &spec);
        if !problems.is_empty() {
            return Err(Outcome::stalled("InvalidSpec", problems.join("; ")));
        }
        for (field, default) in [
            (&mut spec.container_image_account, settings.account_image.as_str()),
            (&mut spec.container_image_container, &settings.container_image),
            (&mut spec.container_image_object, &settings.object_image),
            (&mut spec.container_image_proxy, &settings.proxy_image),
            (&mut spec.memcached_instance, "memcached"),
        ] {
            if field.is_empty() {
                default.clone_into(field);
            }
        }
        Ok(Self { name, namespace: object.namespace().unwrap_or_default(), spec })
    }

    pub fn config_name(&self) -> String {
        format!("{}-config-data", self.name)
    }

    pub fn policy_name(&self) -> String {
        format!("np-{}", self.name)
    }

    pub fn ca_bundle(&self) -> Option<&str> {
        Some(self.spec.tls.as_ref()?.ca_bundle_secret_name.as_str()).filter(|name| !name.is_empty())
    }
}

fn problems(name: &str, spec: &SwiftStorageSpec) -> Vec<String> {
    let mut problems = Vec::new();
    if name.len() > LONGEST_NAME || name.contains('.') || !name.starts_with(|c: char| c.is_ascii_lowercase())
    {
        problems.push(format!(
            "metadata.name must start with a letter and have no dot and at most {LONGEST_NAME} characters"
        ));
    }
    if !(0..=MOST_REPLICAS).contains(&spec.replicas) {
        problems.push(format!("spec.replicas must be from 0 to {MOST_REPLICAS}"));
    }
    if quantity::parse(&spec.storage_request).is_none_or(|bytes| bytes <= 0.0) {
        problems.push("spec.storageRequest must be a size above zero, such as 10Gi".to_owned());
    }
    let maps = &spec.ring_config_maps;
    if maps.is_empty() || maps.iter().enumerate().any(|(at, map)| !is_name(map) || maps[..at].contains(map)) {
        problems.push("spec.ringConfigMaps must name at least one ConfigMap, and each only once".to_owned());
    }
    for (field, name) in [
        ("storageClass", spec.storage_class.as_str()),
        ("memcachedInstance", &spec.memcached_instance),
        ("swiftConfSecret", &spec.swift_conf_secret),
        ("tls.caBundleSecretName", spec.tls.as_ref().map_or("", |tls| &tls.ca_bundle_secret_name)),
    ] {
        if !name.is_empty() && !is_name(name) {
            problems
                .push(format!("spec.{field} must be a name of lower-case letters, digits, dashes and dots"));
        }
    }
    for (field, image) in [
        ("Account", &spec.container_image_account),
        ("Container", &spec.container_image_container),
        ("Object", &spec.container_image_object),
        ("Proxy", &spec.container_image_proxy),
        ("Memcached", &spec.container_image_memcached),
    ] {
        if image.contains(char::is_whitespace) {
            problems.push(format!("spec.containerImage{field} must not contain white space"));
        }
    }
    if let Some(resources) = &spec.resources {
        for (resource, amount) in resources.limits.iter().chain(&resources.requests).flatten() {
            if quantity::parse(&amount.0).is_none_or(|amount| amount < 0.0) {
                problems.push(format!("spec.resources must give {resource} a quantity, such as 500m or 1Gi"));
            }
        }
    }
    problems
}

fn is_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub fn storage(spec: Value) -> Storage {
        Storage { name: "s".into(), namespace: "ns".into(), spec: serde_json::from_value(spec).unwrap() }
    }

    #[test]
    fn each_problem_names_its_field() {
        assert_eq!(problems("s", &storage(json!({})).spec), [""; 0]);
        for (name, spec, field) in [
            ("a.b", json!({}), "metadata.name"),
            ("1st", json!({}), "metadata.name"),
            (&"a".repeat(53), json!({}), "metadata.name"),
            ("s", json!({"replicas": -1}), "spec.replicas"),
            ("s", json!({"replicas": i32::MAX}), "spec.replicas"),
            ("s", json!({"storageRequest": "10GB"}), "spec.storageRequest"),
            ("s", json!({"storageRequest": "0"}), "spec.storageRequest"),
            ("s", json!({"storageClass": "Fast"}), "spec.storageClass"),
            ("s", json!({"ringConfigMaps": []}), "spec.ringConfigMaps"),
            ("s", json!({"ringConfigMaps": [""]}), "spec.ringConfigMaps"),
            ("s", json!({"ringConfigMaps": ["a", "a"]}), "spec.ringConfigMaps"),
            ("s", json!({"memcachedInstance": "a\n[DEFAULT]"}), "spec.memcachedInstance"),
            ("s", json!({"memcachedInstance": "a,b"}), "spec.memcachedInstance"),
            ("s", json!({"swiftConfSecret": "../a"}), "spec.swiftConfSecret"),
            ("s", json!({"tls": {"caBundleSecretName": "-"}}), "spec.tls.caBundleSecretName"),
            ("s", json!({"containerImageProxy": "a "}), "spec.containerImageProxy"),
            ("s", json!({"resources": {"limits": {"cpu": "lots"}}}), "spec.resources"),
        ] {
            let problems = problems(name, &storage(spec).spec);
            assert!(problems.len() == 1 && problems[0].starts_with(field), "{field}: {problems:?}");
        }
    }
}
