//! Checks a spec.

use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{SwiftStorage, SwiftStorageSpec};
use crate::checks::{Problems, given, is_set};
use crate::pod::Placement;
use crate::quantity;
use crate::settings::Images;

pub const FORCE_ROLLOUT: &str = "swift.openstack.org/force-rollout";
pub const REPLACE_PODS: &str = "swift.openstack.org/replace-pods";

/// A StatefulSet adds eleven characters to its name in a label of its pods.
const LONGEST_NAME: usize = 52;
/// A pass reads every pod's claim.
pub const MOST_REPLICAS: i32 = 1000;

/// A SwiftStorage whose names are safe in a config file.
pub struct Storage {
    pub name: String,
    pub namespace: String,
    pub spec: SwiftStorageSpec,
    /// Whether pods may be replaced although the data is not healthy.
    pub forces_rollout: bool,
    /// Whether the Go operator's pods are to be replaced although nothing has changed.
    pub replaces_pods: bool,
}

impl Storage {
    pub fn check(object: &SwiftStorage) -> Result<Self, Outcome> {
        let name = object.name_any();
        let spec = object.spec.clone();
        problems(&name, &spec).finish()?;
        Ok(Self {
            name,
            namespace: object.namespace().unwrap_or_default(),
            spec,
            forces_rollout: is_set(object, FORCE_ROLLOUT),
            replaces_pods: is_set(object, REPLACE_PODS),
        })
    }

    pub fn with_defaults(mut self, images: &Images) -> Self {
        for (field, default) in [
            (&mut self.spec.container_image_account, images.account.as_str()),
            (&mut self.spec.container_image_container, &images.container),
            (&mut self.spec.container_image_object, &images.object),
            (&mut self.spec.container_image_proxy, &images.proxy),
            (&mut self.spec.memcached_instance, "memcached"),
        ] {
            if field.is_empty() {
                default.clone_into(field);
            }
        }
        self
    }

    pub fn config_name(&self) -> String {
        format!("{}-config-data", self.name)
    }

    pub fn policy_name(&self) -> String {
        format!("np-{}", self.name)
    }

    pub fn ca_bundle(&self) -> Option<&str> {
        given(&self.spec.tls.as_ref()?.ca_bundle_secret_name)
    }

    pub fn placement(&self) -> Placement<'_> {
        Placement {
            node_selector: &self.spec.node_selector,
            options: &self.spec.pod_options,
            has_topology: self.spec.topology_ref.is_some(),
            has_networks: !self.spec.network_attachments.is_empty(),
        }
    }
}

fn problems(name: &str, spec: &SwiftStorageSpec) -> Problems {
    let mut problems = Problems::default();
    problems.own_name(name, LONGEST_NAME);
    problems.within("replicas", spec.replicas.into(), 0..=MOST_REPLICAS.into());
    problems.require(
        quantity::parse(&spec.storage_request).is_some_and(|bytes| bytes > 0.0),
        "spec.storageRequest must be a size above zero, such as 10Gi",
    );
    problems.ring_maps(&spec.ring_config_maps);
    problems.reference("storageClass", &spec.storage_class);
    problems.reference("memcachedInstance", &spec.memcached_instance);
    problems.reference("swiftConfSecret", &spec.swift_conf_secret);
    problems
        .reference("tls.caBundleSecretName", spec.tls.as_ref().map_or("", |tls| &tls.ca_bundle_secret_name));
    problems.image("containerImageAccount", &spec.container_image_account);
    problems.image("containerImageContainer", &spec.container_image_container);
    problems.image("containerImageObject", &spec.container_image_object);
    problems.image("containerImageProxy", &spec.container_image_proxy);
    problems.image("containerImageMemcached", &spec.container_image_memcached);
    problems.resources("resources", spec.resources.as_ref());
    problems.resources("daemonResources", spec.daemon_resources.as_ref());
    problems
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::storage;
    use super::*;

    #[test]
    fn each_problem_names_its_field() {
        assert_eq!(problems("s", &storage(json!({})).spec).finish(), Ok(()));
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
            problems(name, &storage(spec).spec).assert_only(field);
        }
    }
}
