//! Leaves the Go operator's pods running until something that they are made from changes.
//!
//! Their template and config files stay as they are. The StatefulSet's own metadata gets a digest of what was asked
//! for at the takeover. Once that differs, the pods would restart anyway, and they get our template.

use k8s_openapi::api::core::v1::{PodSpec, ResourceRequirements};
use kube::ResourceExt;
use reconcile_core::digest;
use serde_json::json;

use super::config::{self, Files};
use super::inputs::MEMCACHED;
use super::observe::{Observed, Scripts};
use super::refusal;
use super::validate::Storage;
use crate::inputs::SWIFT_CONF;
use crate::pod::{self, is_own};
use crate::{programs, quantity};

pub const TAKEN_OVER_WITH: &str = "swift.openstack.org/taken-over-with";
pub const RESTORE_SCRIPT: &str = "xattr-restore.sh";

/// Whether the pods are the Go operator's, and still what the spec asks for.
pub fn still_serves(storage: &Storage, seen: &Observed) -> bool {
    let (Some(workload), Some(pod), Some(config)) = (&seen.workload, seen.pod(), &seen.config) else {
        return false;
    };
    // The ConfigMap is written first, so its mark shows a change that a crash cut short.
    !is_own(&config.metadata)
        && seen.is_inherited()
        && !storage.replaces_pods
        && !matches!(seen.scripts, Scripts::Missing)
        && workload.annotations().get(TAKEN_OVER_WITH).is_none_or(|then| *then == fingerprint(storage, seen))
        && pod::swift_conf(pod).unwrap_or(SWIFT_CONF) == seen.inputs.swift_conf.name
        && seen.inputs.cache.sidecar.as_deref().is_none_or(|image| pod::image(pod, MEMCACHED) == Some(image))
        && agrees(storage, pod, &config.data.clone().unwrap_or_default())
}

/// Whether this pass takes the StatefulSet over.
pub fn is_first_sight(seen: &Observed) -> bool {
    seen.is_inherited()
        && seen.workload.as_ref().is_some_and(|it| !it.annotations().contains_key(TAKEN_OVER_WITH))
}

/// Our own program in place of the Go operator's script, once a pod fails in that. It does so for good when a file
/// in a backup hook's dump has gone.
pub fn mended_script(seen: &Observed) -> Option<String> {
    let Scripts::Found(scripts) = &seen.scripts else { return None };
    seen.instances.iter().find_map(|instance| refusal::failure(instance.pod.as_ref()?))?;
    let script =
        format!("exec python3 - {} <<'PYTHON'\n{}PYTHON\n", seen.shape.mount_path(), programs::XATTRS);
    (*scripts.data.as_ref()?.get(RESTORE_SCRIPT)? != script).then_some(script)
}

/// Covers what [`agrees`] cannot see, such as an override that was removed. It is stored, so a release that adds to
/// this list restarts all inherited pods.
pub fn fingerprint(storage: &Storage, seen: &Observed) -> String {
    let spec = &storage.spec;
    let inputs = &seen.inputs;
    let overrides: Vec<_> =
        spec.default_config_overwrite.iter().filter(|(key, _)| config::is_file(key)).collect();
    let cache = json!([inputs.cache.servers, inputs.cache.tls]);
    let kept = [spec.topology_ref.is_some(), !spec.network_attachments.is_empty()];
    digest(json!([overrides, spec.ring_config_maps, cache, inputs.certificates, kept]).to_string())
}

/// Whether a pod and its files show the spec, which may have been edited while no operator ran.
fn agrees(storage: &Storage, live: &PodSpec, files: &Files) -> bool {
    let spec = &storage.spec;
    let images = [
        &spec.container_image_account,
        &spec.container_image_container,
        &spec.container_image_object,
        &spec.container_image_proxy,
    ];
    let resources = pod::container(live, "object-server").and_then(|server| server.resources.as_ref());
    let mut overrides = spec.default_config_overwrite.iter().filter(|(key, _)| config::is_file(key));
    config::SERVICES.into_iter().zip(images).all(|(name, image)| pod::image(live, name) == Some(image))
        && pod::container(live, config::SHARDER).is_some() == spec.container_sharder_enabled
        && live.node_selector.clone().unwrap_or_default() == spec.node_selector
        && amounts(resources) == amounts(spec.resources.as_ref())
        && spec.daemon_resources.is_none()
        && spec.pod_options == Default::default()
        && spec.ring_config_maps.iter().all(|name| pod::config_maps(live).contains(&name.as_str()))
        && storage.ca_bundle().is_none_or(|name| pod::secrets(live).contains(&name))
        && overrides.all(|(key, text)| files.get(key) == Some(text))
}

/// The server respells the quantities of a pod, but not those of a custom resource.
fn amounts(resources: Option<&ResourceRequirements>) -> [Vec<(&String, Option<f64>)>; 2] {
    [resources.and_then(|it| it.requests.as_ref()), resources.and_then(|it| it.limits.as_ref())].map(
        |amounts| {
            amounts.into_iter().flatten().map(|(name, amount)| (name, quantity::parse(&amount.0))).collect()
        },
    )
}

#[cfg(test)]
mod tests {
    use super::super::tests::storage;
    use super::*;
    use crate::pod::labels;

    #[test]
    fn an_edit_made_while_no_operator_ran_is_noticed() {
        let resources = json!({"requests": {"cpu": "500m"}});
        let containers =
            config::SERVICES.map(|name| json!({"name": name, "image": "", "resources": resources}));
        let volumes = json!([{"name": "rings", "configMap": {"name": "swift-ring-files"}}]);
        let live = serde_json::from_value(json!({"containers": containers, "volumes": volumes})).unwrap();
        for (field, value, expected) in [
            ("replicas", json!(9), true),
            ("defaultConfigOverwrite", json!({"rsyncd.conf": "old", "unknown": ""}), true),
            ("defaultConfigOverwrite", json!({"rsyncd.conf": "new"}), false),
            ("containerImageProxy", json!("new"), false),
            ("containerSharderEnabled", json!(true), false),
            ("nodeSelector", json!({"disk": "ssd"}), false),
            ("resources", json!({}), false),
            ("daemonResources", json!({}), false),
            ("ringConfigMaps", json!(["other"]), false),
            ("tls", json!({"caBundleSecretName": "ca"}), false),
        ] {
            let mut spec = json!({"resources": {"requests": {"cpu": "0.5"}}});
            spec[field] = value;
            assert_eq!(agrees(&storage(spec), &live, &labels([("rsyncd.conf", "old")])), expected, "{field}");
        }
    }
}
