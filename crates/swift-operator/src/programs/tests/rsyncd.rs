use std::time::{Duration, Instant};

use super::*;

const OWN: &str = "127.0.0.1";
const OUTSIDE: &str = "127.0.0.3";

/// Sends a file from an address, as a replicator of `sender` would, or else with a wrong password.
fn push(sender: Option<&Pod>, from: &str, port: u16) -> bool {
    let mut command = sender.map_or_else(|| Command::new("env"), |pod| pod.command("start"));
    command.args(sender.map(Pod::disk)).env("RSYNC_PASSWORD", "guess").env("USER", "swift");
    command.args(["rsync", &format!("--address={from}"), concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")]);
    command.arg(format!("rsync://{OWN}:{port}/object/")).output().unwrap().status.success()
}

#[test]
fn rsync_admits_only_the_stores_pods_and_its_disks_outside_the_cluster() {
    let pod = Pod::new(OWN);
    // As root, rsync would otherwise become nobody.
    let id = String::from_utf8(Command::new("id").arg("-u").output().unwrap().stdout).unwrap();
    let user = if id.trim() == "0" { "uid = 0\n" } else { "" };
    let config =
        format!("{user}use chroot = no\n[object]\nread only = no\npath = {}\n", pod.disk().display());
    pod.write("rsyncd.conf", config);
    pod.tell(json!({"outside": [OUTSIDE]}));
    let server = Running::start(pod.command("rsyncd").arg("0"));

    let peer = Pod::new("127.0.0.2");
    let stranger = Pod::new("127.0.0.2");
    stranger.write("swift.conf", SWIFT_CONF.replace("after", "other"));
    assert!(!push(None, peer.name, server.port) && !push(Some(&stranger), peer.name, server.port));
    assert!(!pod.path("Cargo.toml").exists());
    assert!(push(Some(&peer), peer.name, server.port), "rsync must be installed");
    assert!(pod.path("Cargo.toml").exists());

    let deadline = Instant::now() + Duration::from_secs(30);
    while !push(None, OUTSIDE, server.port) {
        assert!(Instant::now() < deadline, "a disk outside the cluster is not admitted");
    }
    assert!(push(Some(&peer), OUTSIDE, server.port), "a login that is not asked for does no harm");
}
