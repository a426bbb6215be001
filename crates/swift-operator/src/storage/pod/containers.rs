//! A container for each daemon. Programs are found through `PATH`, since their directory differs between images.

use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EnvVar, HTTPGetAction, Probe, SecurityContext, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::volumes::{INPUTS_DIR, SWIFT_DIR};
use crate::storage::config::{self, RSYNC_PORT, SERVERS};
use crate::storage::observe::Observed;
use crate::storage::validate::Storage;

pub const MEMCACHED: &str = "memcached";
pub const RING_SYNC: &str = "ring-sync";
pub const SHARDER: &str = "container-sharder";

const RESTORE_XATTRS: &str = include_str!("scripts/restore-xattrs.sh");
const SYNC_RINGS: &str = include_str!("scripts/sync-rings.sh");
/// A shell that is process 1 ignores SIGTERM unless it traps it, and would hold up every restart.
const RECON_LOOP: &str =
    r#"trap 'exit 0' TERM; while true; do swift-recon-cron "$1"; sleep 300 & wait $!; done"#;

/// The init containers and the containers.
pub fn all(
    storage: &Storage,
    seen: &Observed,
    mounts: &[VolumeMount],
    unpacks_rings: bool,
    config_hash: &str,
) -> (Vec<Container>, Vec<Container>) {
    let image = &storage.spec.container_image_object;
    let mut first = vec![script("xattr-restore", image, RESTORE_XATTRS, &[&seen.shape.mount_path()])];
    let mut then = daemons(storage);
    if unpacks_rings {
        first.push(script("ring-unpack", image, SYNC_RINGS, &[INPUTS_DIR, SWIFT_DIR, "once"]));
        then.push(script(RING_SYNC, image, SYNC_RINGS, &[INPUTS_DIR, SWIFT_DIR, "forever"]));
    }
    let hash =
        EnvVar { name: "CONFIG_HASH".to_owned(), value: Some(config_hash.to_owned()), value_from: None };
    for container in first.iter_mut().chain(&mut then) {
        container.volume_mounts = Some(mounts.to_vec());
        container.env = Some(vec![hash.clone()]);
    }
    if let Some(image) = &seen.inputs.cache.sidecar {
        then.push(container(MEMCACHED, image, &["memcached", "--listen=127.0.0.1", "--port=11211"]));
    }
    (first, then)
}

fn daemons(storage: &Storage) -> Vec<Container> {
    let spec = &storage.spec;
    let images =
        [&spec.container_image_account, &spec.container_image_container, &spec.container_image_object];
    let mut containers = Vec::new();
    for ((kind, port), image) in SERVERS.into_iter().zip(images) {
        let server = format!("{kind}-server");
        containers.push(Container {
            ports: ports(kind, port),
            readiness_probe: Some(healthcheck(port)),
            resources: spec.resources.clone(),
            ..daemon(&server, image, &server)
        });
        containers
            .extend(config::daemons(kind).map(|role| daemon(&format!("{kind}-{role}"), image, &server)));
    }
    let image = &spec.container_image_object;
    let rsync =
        ["rsync", "--daemon", "--no-detach", "--config=/etc/swift/rsyncd.conf", "--log-file=/dev/stdout"];
    containers.extend([
        daemon("object-expirer", &spec.container_image_proxy, "object-expirer"),
        Container { ports: ports("rsync", RSYNC_PORT), ..container("rsync", image, &rsync) },
        script("swift-recon-cron", image, RECON_LOOP, &[&config_dir("object-server")]),
    ]);
    if spec.container_sharder_enabled {
        containers.push(daemon(SHARDER, &spec.container_image_container, "container-server"));
    }
    containers
}

fn daemon(name: &str, image: &str, service: &str) -> Container {
    container(name, image, &[&format!("swift-{name}"), &config_dir(service), "-v"])
}

fn config_dir(service: &str) -> String {
    format!("{SWIFT_DIR}/{service}.conf.d")
}

/// Values reach a script as arguments, and never as part of its text.
fn script(name: &str, image: &str, text: &str, arguments: &[&str]) -> Container {
    container(name, image, &[&["sh", "-c", text, name], arguments].concat())
}

fn container(name: &str, image: &str, command: &[&str]) -> Container {
    Container {
        name: name.to_owned(),
        image: Some(image.to_owned()),
        image_pull_policy: Some("IfNotPresent".to_owned()),
        command: Some(command.iter().map(|&word| word.to_owned()).collect()),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn ports(name: &str, port: i32) -> Option<Vec<ContainerPort>> {
    Some(vec![ContainerPort { name: Some(name.to_owned()), container_port: port, ..Default::default() }])
}

fn healthcheck(port: i32) -> Probe {
    let request = HTTPGetAction {
        path: Some("/healthcheck".to_owned()),
        port: IntOrString::Int(port),
        ..Default::default()
    };
    Probe { http_get: Some(request), timeout_seconds: Some(5), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use serde_json::json;

    use super::*;
    use crate::ring;
    use crate::storage::inputs::Cache;
    use crate::storage::validate::tests::storage;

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

    #[test]
    fn archived_rings_are_unpacked_beside_the_config_and_bare_ones_win() {
        let root = tempfile::tempdir().unwrap();
        let [inputs, target] = ["in $put", "tar get"].map(|name| root.path().join(name));
        fs::create_dir_all(inputs.join("object-server.conf.d")).unwrap();
        fs::create_dir(&target).unwrap();
        let sync = || {
            let mut command = Command::new("sh");
            command.args(["-c", SYNC_RINGS, "sync"]).args([&inputs, &target]).arg("once");
            command.output().unwrap().status.success()
        };
        let read = |name| fs::read_to_string(target.join(name)).unwrap();

        let file = fs::File::create(inputs.join(ring::ARCHIVE)).unwrap();
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(file, Default::default()));
        for name in ring::FILES {
            let mut header = tar::Header::new_gnu();
            header.set_size(8);
            header.set_mode(0o644);
            archive.append_data(&mut header, name, &b"archived"[..]).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap();
        assert!(sync() && target.join("object-server.conf.d").is_dir());
        assert_eq!(ring::FILES.map(read), ["archived"; 3]);

        fs::write(inputs.join(ring::OBJECT), "bare").unwrap();
        assert!(sync());
        assert_eq!(ring::FILES.map(read), ["archived", "archived", "bare"]);

        fs::write(inputs.join(ring::ARCHIVE), "broken").unwrap();
        assert!(!sync());
        assert_eq!(ring::FILES.map(read), ["archived", "archived", "bare"]);
    }
}
