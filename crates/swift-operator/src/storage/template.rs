//! The storage pod, with a container for each daemon.

use k8s_openapi::api::core::v1::{
    ConfigMapProjection, Container, KeyToPath, Pod, PodTemplateSpec, Sysctl, VolumeProjection,
};

use super::config::{self, CACHE_DIR, RSYNC_PORT, SERVERS};
use super::observe::Observed;
use super::validate::Storage;
use crate::pod::{self, SWIFT_DIR, Volumes, daemon, new_container, script, serving};
use crate::reporter;

pub const MEMCACHED: &str = "memcached";
pub const SHARDER: &str = "container-sharder";

const PREPARE: &str = "xattr-restore";
const PREPARE_DISK: &str = include_str!("scripts/prepare-disk.sh");
const NO_XATTRS_EXIT_CODE: i32 = 95;
/// A shell that is process 1 ignores SIGTERM unless it traps it, and would hold up every restart.
const RECON_LOOP: &str =
    r#"trap 'exit 0' TERM; while true; do swift-recon-cron "$1"; sleep 300 & wait $!; done"#;

pub fn new(storage: &Storage, seen: &Observed, config_hash: &str) -> PodTemplateSpec {
    let (image, disk) = (&storage.spec.container_image_object, seen.shape.mount_path());
    let (metadata, mut pod) = pod::template(&seen.shape.selector, &storage.placement(), seen.template());
    let low_ports =
        Sysctl { name: "net.ipv4.ip_unprivileged_port_start".to_owned(), value: RSYNC_PORT.to_string() };
    pod.security_context.get_or_insert_default().sysctls = Some(vec![low_ports]);
    pod.init_containers = Some(vec![script(PREPARE, image, PREPARE_DISK, &[&disk])]);
    pod.containers = daemons(storage);
    pod.containers.push(reporter::container(image, &disk, CACHE_DIR));
    volumes(storage, seen, config_hash).attach(&mut pod, image);
    if let Some(image) = &seen.needs.cache.sidecar {
        pod.containers.push(new_container(
            MEMCACHED,
            image,
            &["memcached", "--listen=127.0.0.1", "--port=11211"],
        ));
    }

    for container in pod.init_containers.iter_mut().flatten().chain(&mut pod.containers) {
        let is_server = container.name.ends_with("-server");
        let asked = if is_server { &storage.spec.resources } else { &storage.spec.daemon_resources };
        container.resources = asked.clone().or(container.resources.take());
        if container.name == reporter::CONTAINER {
            container.volume_mounts.iter_mut().flatten().for_each(|mount| mount.read_only = Some(true));
        }
    }
    PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) }
}

pub fn lacks_xattrs(pod: &Pod) -> bool {
    let statuses = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    statuses.filter(|status| status.name == PREPARE).any(|status| {
        let end =
            [&status.state, &status.last_state].into_iter().find_map(|it| it.as_ref()?.terminated.as_ref());
        end.is_some_and(|end| end.exit_code == NO_XATTRS_EXIT_CODE)
    })
}

fn volumes(storage: &Storage, seen: &Observed, hash: &str) -> Volumes {
    let files = config::paths().map(|(key, path)| KeyToPath { key, path, mode: None }).collect();
    let config = ConfigMapProjection { name: storage.config_name(), items: Some(files), optional: None };
    let inputs = pod::Inputs {
        config: VolumeProjection { config_map: Some(config), ..Default::default() },
        hash,
        swift_conf: &seen.needs.swift_conf.name,
        ring_maps: &storage.spec.ring_config_maps,
        rings: &seen.needs.rings,
        ca_bundle: storage.ca_bundle(),
        cache: &seen.needs.cache,
    };
    let mut volumes = Volumes::new(&inputs, seen.pod());
    volumes.mount(&seen.shape.claim, &seen.shape.mount_path(), None);
    volumes.add_scratch("cache", CACHE_DIR);
    volumes.add_scratch("lock", "/var/lock");
    volumes
}

fn daemons(storage: &Storage) -> Vec<Container> {
    let spec = &storage.spec;
    let images =
        [&spec.container_image_account, &spec.container_image_container, &spec.container_image_object];
    let mut containers = Vec::new();
    for ((kind, port), image) in SERVERS.into_iter().zip(images) {
        let name = format!("{kind}-server");
        let server =
            Container { resources: Some(pod::requests("20m", "96Mi")), ..daemon(&name, image, &name) };
        containers.push(serving(server, (kind, port), pod::http_probe("HTTP", port, "/healthcheck")));
        containers.extend(config::daemons(kind).map(|role| daemon(&format!("{kind}-{role}"), image, &name)));
    }
    let image = &spec.container_image_object;
    let rsync =
        ["rsync", "--daemon", "--no-detach", "--config=/etc/swift/rsyncd.conf", "--log-file=/dev/stdout"];
    let rsync =
        serving(new_container("rsync", image, &rsync), ("rsync", RSYNC_PORT), pod::tcp_probe(RSYNC_PORT));
    containers.extend([
        daemon("object-expirer", &spec.container_image_proxy, "object-expirer"),
        // It logs every connection, and no client waits for it.
        Container { readiness_probe: None, ..rsync },
        script("swift-recon-cron", image, RECON_LOOP, &[&format!("{SWIFT_DIR}/object-server.conf.d")]),
    ]);
    if spec.container_sharder_enabled {
        containers.push(daemon(SHARDER, &spec.container_image_container, "container-server"));
    }
    containers
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::validate::tests::storage;
    use super::*;
    use crate::inputs::Cache;

    #[test]
    fn each_daemon_runs_its_own_program_from_its_own_image_and_has_its_section() {
        let storage = storage(json!({
            "containerSharderEnabled": true,
            "containerImageAccount": "account",
            "containerImageContainer": "container",
            "containerImageObject": "object",
            "containerImageProxy": "proxy",
        }));
        let files = config::files(&Default::default(), &Cache::default(), "::");
        let mut containers = daemons(&storage);
        assert_eq!(containers.len(), 16);
        containers.retain(|container| !["rsync", "swift-recon-cron"].contains(&container.name.as_str()));
        for Container { name, image, command, .. } in containers {
            let kind = name.split('-').next().unwrap();
            let (expected, service) = if name == "object-expirer" {
                ("proxy", name.clone())
            } else {
                (kind, format!("{kind}-server"))
            };
            assert_eq!(image.unwrap(), expected);
            assert_eq!(
                command.unwrap(),
                [&format!("swift-{name}"), &format!("/etc/swift/{service}.conf.d"), "-v"]
            );
            assert!(files[&format!("00-{service}.conf")].contains(&format!("{name}]\n")), "{name}");
        }
    }
}
