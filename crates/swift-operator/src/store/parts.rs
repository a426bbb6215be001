//! The specs of a Swift's SwiftStorage, SwiftRing and SwiftProxy.

use kube::ResourceExt;

use crate::api::{Swift, SwiftProxy, SwiftRing, SwiftSpec, SwiftStorage, Tls};
use crate::checks::given;
use crate::inputs::SWIFT_CONF;

pub struct Parts {
    pub storage: SwiftStorage,
    pub ring: SwiftRing,
    pub proxy: SwiftProxy,
}

impl Parts {
    pub fn new(swift: &Swift, swift_conf: &str) -> Self {
        let spec = &swift.spec;
        let mut storage = spec.swift_storage.clone();
        let mut ring = spec.swift_ring.clone();
        let mut proxy = spec.swift_proxy.clone();

        // The parts must agree on these.
        for maps in [&mut storage.ring_config_maps, &mut ring.ring_config_maps, &mut proxy.ring_config_maps] {
            maps.clone_from(&spec.ring_config_maps);
        }
        storage.memcached_instance.clone_from(&spec.memcached_instance);
        proxy.memcached_instance.clone_from(&spec.memcached_instance);
        // The Go operator's CRDs lack this field, so the usual name is left unsaid.
        let is_usual = swift_conf == SWIFT_CONF
            && spec.swift_conf_secret.is_empty()
            && storage.swift_conf_secret.is_empty();
        storage.swift_conf_secret = if is_usual { String::new() } else { swift_conf.to_owned() };
        proxy.swift_conf_secret.clone_from(&storage.swift_conf_secret);

        if storage.storage_class.is_empty() {
            storage.storage_class.clone_from(&spec.storage_class);
        }
        for selector in [&mut storage.node_selector, &mut proxy.node_selector] {
            if selector.is_empty() {
                selector.clone_from(&spec.node_selector);
            }
        }
        storage.pod_options.inherit(&spec.pod_options);
        proxy.pod_options.inherit(&spec.pod_options);
        for topology in [&mut storage.topology_ref, &mut proxy.topology_ref] {
            *topology = topology.take().or(spec.topology_ref.clone());
        }
        let trusted = proxy.tls.as_ref().and_then(|tls| given(&tls.ca_bundle_secret_name));
        if let Some(name) =
            trusted.filter(|_| storage.tls.as_ref().is_none_or(|it| it.ca_bundle_secret_name.is_empty()))
        {
            storage.tls = Some(Tls { ca_bundle_secret_name: name.to_owned() });
        }
        Self {
            storage: SwiftStorage::new(&name(swift, "storage"), storage),
            ring: SwiftRing::new(&name(swift, "ring"), ring),
            proxy: SwiftProxy::new(&name(swift, "proxy"), proxy),
        }
    }
}

pub fn name(swift: &Swift, part: &str) -> String {
    format!("{}-{part}", swift.name_any())
}

/// The parts' fields that the Swift's own replace. Their defaults cannot be told from a choice, and so say nothing.
pub fn ignored_fields(spec: &SwiftSpec) -> Vec<String> {
    let storage = &spec.swift_storage;
    let ring = &spec.swift_ring;
    let proxy = &spec.swift_proxy;
    let other_maps = |maps: &Vec<String>| *maps != spec.ring_config_maps && *maps != ["swift-ring-files"];
    let other_cache = |name: &str| name != spec.memcached_instance && !["memcached", ""].contains(&name);
    let other_secret = |name: &str| !name.is_empty() && name != spec.swift_conf_secret;
    let replaced = [
        ("swiftStorage", "ringConfigMaps", other_maps(&storage.ring_config_maps)),
        ("swiftRing", "ringConfigMaps", other_maps(&ring.ring_config_maps)),
        ("swiftProxy", "ringConfigMaps", other_maps(&proxy.ring_config_maps)),
        ("swiftStorage", "memcachedInstance", other_cache(&storage.memcached_instance)),
        ("swiftProxy", "memcachedInstance", other_cache(&proxy.memcached_instance)),
        (
            "swiftStorage",
            "swiftConfSecret",
            other_secret(&storage.swift_conf_secret) && !spec.swift_conf_secret.is_empty(),
        ),
        ("swiftProxy", "swiftConfSecret", other_secret(&proxy.swift_conf_secret)),
    ];
    let remark = |(part, field, _)| format!("spec.{part}.{field} has no effect; set spec.{field} instead");
    let networks =
        (!spec.network_attachments.is_empty()).then(|| "spec.networkAttachments has no effect".to_owned());
    replaced.into_iter().filter(|(.., is_replaced)| *is_replaced).map(remark).chain(networks).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_part_gets_its_own_fields_and_inherits_the_rest() {
        let spec = json!({
            "storageClass": "fast",
            "memcachedInstance": "top",
            "nodeSelector": {"for": "all"},
            "swiftStorage": {"memcachedInstance": "nested"},
            "swiftProxy": {
                "apiTimeout": 7,
                "nodeSelector": {"for": "proxy"},
                "topologyRef": {"name": "proxies"},
                "tls": {"caBundleSecretName": "ca"},
            },
        });
        let swift = Swift::new("a", from_value(spec).unwrap());
        let Parts { storage, proxy, .. } = Parts::new(&swift, "hashes");
        let [storage, proxy] = [json!(storage.spec), json!(proxy.spec)];
        for (field, of_storage, of_proxy) in [
            ("storageClass", json!("fast"), json!(null)),
            ("memcachedInstance", json!("top"), json!("top")),
            ("swiftConfSecret", json!("hashes"), json!("hashes")),
            ("nodeSelector", json!({"for": "all"}), json!({"for": "proxy"})),
            ("topologyRef", json!(null), json!({"name": "proxies"})),
            ("apiTimeout", json!(null), json!(7)),
            ("tls", json!({"caBundleSecretName": "ca"}), json!({"caBundleSecretName": "ca"})),
        ] {
            assert_eq!((&storage[field], &proxy[field]), (&of_storage, &of_proxy), "{field}");
        }
        let remark = "spec.swiftStorage.memcachedInstance has no effect; set spec.memcachedInstance instead";
        assert_eq!(ignored_fields(&swift.spec), [remark]);
    }
}
