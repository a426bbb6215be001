//! The storage pod.

use k8s_openapi::api::core::v1::{
    ConfigMapProjection, ConfigMapVolumeSource, Container, ContainerPort, ExecAction, KeyToPath,
    PodTemplateSpec, Probe, Sysctl, Volume, VolumeProjection,
};

use super::config::{self, CACHE_DIR, RSYNC_PORT, SERVERS, SHARDER};
use super::inputs::MEMCACHED;
use super::observe::Observed;
use super::validate::Storage;
use super::{peers, refusal};
use crate::pod::{self, SWIFT_DIR, Volumes, new_container, serving};
use crate::{programs, reporter};

const EXPIRER: &str = "object-expirer";

pub fn new(storage: &Storage, seen: &Observed, config_hash: &str) -> PodTemplateSpec {
    let image = &storage.spec.container_image_object;
    let disk = seen.shape.mount_path();
    let (metadata, mut pod) = pod::template(&seen.shape.selector, &storage.placement(), seen.template());
    let low_ports =
        Sysctl { name: "net.ipv4.ip_unprivileged_port_start".to_owned(), value: RSYNC_PORT.to_string() };
    pod.security_context.get_or_insert_default().sysctls = Some(vec![low_ports]);
    let port = reporter::PORT.to_string();
    pod.init_containers = Some(vec![program(refusal::CONTAINER, image, "prepare", &[&disk, &port])]);
    pod.containers = swift(storage, &disk);
    pod.containers.push(rsync(image));
    pod.containers.push(reporter(image, &disk));
    volumes(storage, seen, config_hash).attach(&mut pod, image);
    // Where rings are unpacked, that is also what puts our programs into place.
    pod.init_containers.get_or_insert_default().rotate_left(1);
    if let Some(image) = &seen.inputs.cache.sidecar {
        let command = ["memcached", "--listen=127.0.0.1", "--port=11211"];
        pod.containers.push(new_container(MEMCACHED, image, &command));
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

fn volumes(storage: &Storage, seen: &Observed, hash: &str) -> Volumes {
    let paths = config::paths().chain(config::program_paths());
    let files = paths.map(|(key, path)| KeyToPath { key, path, mode: None }).collect();
    let config = ConfigMapProjection { name: storage.config_name(), items: Some(files), optional: None };
    let inputs = pod::Inputs {
        config: VolumeProjection { config_map: Some(config), ..Default::default() },
        hash,
        swift_conf: &seen.inputs.swift_conf.name,
        ring_maps: &storage.spec.ring_config_maps,
        rings: &seen.inputs.rings,
        ca_bundle: storage.ca_bundle(),
        cache: &seen.inputs.cache,
    };
    let mut volumes = Volumes::new(&inputs, seen.pod());
    volumes.mount(&seen.shape.claim, &seen.shape.mount_path(), None);
    volumes.add_scratch("cache", CACHE_DIR);
    volumes.add_scratch("lock", "/var/lock");
    let config_map = Some(ConfigMapVolumeSource { name: peers::name(seen), ..Default::default() });
    volumes.add(
        Volume { name: peers::VOLUME.to_owned(), config_map, ..Default::default() },
        peers::DIR,
        None,
    );
    volumes
}

/// Swift's programs share a container, unless the spec gives them resources or images of their own.
fn swift(storage: &Storage, disk: &str) -> Vec<Container> {
    let spec = &storage.spec;
    let image = &spec.container_image_object;
    let others =
        [&spec.container_image_account, &spec.container_image_container, &spec.container_image_proxy];
    let can_share = spec.resources.is_none() && spec.daemon_resources.is_none() && others == [image; 3];
    let mut containers = if can_share { vec![shared(image, disk)] } else { separate(storage, disk) };
    if spec.container_sharder_enabled {
        containers.push(daemon(SHARDER, &spec.container_image_container, "container-server", disk));
    }
    containers
}

/// It has the name that backup hooks run their commands in.
fn shared(image: &str, disk: &str) -> Container {
    let mut names = vec![EXPIRER.to_owned()];
    for (kind, _) in SERVERS {
        names
            .extend(["server"].into_iter().chain(config::daemons(kind)).map(|role| format!("{kind}-{role}")));
    }
    let arguments: Vec<_> = [disk].into_iter().chain(names.iter().map(String::as_str)).collect();
    let [.., objects] = SERVERS;
    let port = |(kind, port): (&str, i32)| ContainerPort {
        name: Some(kind.to_owned()),
        container_port: port,
        ..Default::default()
    };
    Container {
        ports: Some(SERVERS.map(port).into()),
        resources: Some(pod::requests("100m", "256Mi")),
        ..server(program("object-server", image, "daemons", &arguments), objects)
    }
}

fn separate(storage: &Storage, disk: &str) -> Vec<Container> {
    let spec = &storage.spec;
    let images =
        [&spec.container_image_account, &spec.container_image_container, &spec.container_image_object];
    let mut containers = Vec::new();
    for ((kind, port), image) in SERVERS.into_iter().zip(images) {
        let name = format!("{kind}-server");
        let resources = Some(pod::requests("20m", "96Mi"));
        containers.push(server(Container { resources, ..daemon(&name, image, &name, disk) }, (kind, port)));
        containers
            .extend(config::daemons(kind).map(|role| daemon(&format!("{kind}-{role}"), image, &name, disk)));
    }
    for replicator in containers.iter_mut().filter(|container| container.name.ends_with("-replicator")) {
        replicator.liveness_probe = Some(stop_when_cut_off());
    }
    containers.push(daemon(EXPIRER, &spec.container_image_proxy, EXPIRER, disk));
    containers.push(program("swift-recon-cron", &spec.container_image_object, "chores", &[disk]));
    containers
}

/// `programs/chores.py` makes the file. In the shared container it also ends the replicators.
fn stop_when_cut_off() -> Probe {
    let command = ["test", "!", "-e", &format!("{CACHE_DIR}/cut-off")].map(str::to_owned);
    Probe {
        exec: Some(ExecAction { command: Some(command.into()) }),
        period_seconds: Some(300),
        timeout_seconds: Some(60),
        ..Default::default()
    }
}

fn server(container: Container, (kind, port): (&str, i32)) -> Container {
    serving(container, (kind, port), pod::http_probe("HTTP", port, "/healthcheck"))
}

/// One of Swift's programs, with the config directory of `service`.
fn daemon(name: &str, image: &str, service: &str, disk: &str) -> Container {
    program(
        name,
        image,
        "start",
        &[disk, &format!("swift-{name}"), &format!("{SWIFT_DIR}/{service}.conf.d"), "-v"],
    )
}

fn rsync(image: &str) -> Container {
    let container = small(program("rsync", image, "rsyncd", &[&RSYNC_PORT.to_string()]));
    // It logs every connection, and no client waits for it.
    Container {
        readiness_probe: None,
        ..serving(container, ("rsync", RSYNC_PORT), pod::tcp_probe(RSYNC_PORT))
    }
}

fn reporter(image: &str, disk: &str) -> Container {
    let container =
        small(program(reporter::CONTAINER, image, "reporter", &[disk, &reporter::PORT.to_string()]));
    let container = serving(container, (reporter::CONTAINER, reporter::PORT), pod::tcp_probe(reporter::PORT));
    // A restart cures no disk, so only readiness depends on it.
    Container { readiness_probe: Some(pod::http_probe("HTTP", reporter::PORT, "/ready")), ..container }
}

fn small(container: Container) -> Container {
    Container { resources: Some(pod::requests("5m", "16Mi")), ..container }
}

/// One of the operator's own programs.
fn program(name: &str, image: &str, program: &str, arguments: &[&str]) -> Container {
    let path = format!("{SWIFT_DIR}/{}/{program}.py", programs::FOLDER);
    new_container(name, image, &[&["python3", "-B", "-u", &path], arguments].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::storage;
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
        let mut containers = swift(&storage, "/disk");
        assert_eq!(containers.len(), 15);
        containers.retain(|container| container.name != "swift-recon-cron");
        for Container { name, image, command, .. } in containers {
            let kind = name.split('-').next().unwrap();
            assert_eq!(image.unwrap(), if name == EXPIRER { "proxy" } else { kind });
            let service = if name == EXPIRER { name.clone() } else { format!("{kind}-server") };
            assert_eq!(
                command.unwrap()[4..],
                ["/disk", &format!("swift-{name}"), &format!("/etc/swift/{service}.conf.d"), "-v"]
            );
            assert!(files[&format!("00-{service}.conf")].contains(&format!("{name}]\n")), "{name}");
        }
    }

    #[test]
    fn a_shared_container_runs_the_same_daemons() {
        let [shared] = swift(&storage(json!({})), "/disk").try_into().unwrap();
        let mut together = shared.command.unwrap().split_off(5);
        together.push("swift-recon-cron".to_owned());
        together.sort();
        for field in ["resources", "daemonResources"] {
            let containers = swift(&storage(json!({field: {}})), "/disk");
            let mut apart: Vec<_> = containers.into_iter().map(|container| container.name).collect();
            apart.sort();
            assert_eq!(apart, together, "{field}");
        }
    }
}
