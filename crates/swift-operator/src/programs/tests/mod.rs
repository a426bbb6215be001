//! The programs themselves, on folders that stand for disks.

mod prepare;
mod reporter;
mod rsyncd;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use reconcile_core::digest;
use serde_json::{Value, json};
use swift_ring::{Device, Goal};
use tempfile::TempDir;

const SWIFT_CONF: &str = "[swift-hash]\nswift_hash_path_prefix = before\nswift_hash_path_suffix = after\n";

/// One folder is the pod's disk, its `/etc/swift` and its cache.
struct Pod {
    dir: TempDir,
    name: &'static str,
}

/// A program that has said on which port it listens.
struct Running {
    process: Child,
    port: u16,
}

impl Pod {
    /// It listens on the loopback address that is its name.
    fn new(name: &'static str) -> Self {
        let this = Self { dir: tempfile::tempdir().unwrap(), name };
        super::FILES.iter().for_each(|(name, text)| this.write(&format!("{}/{name}", super::FOLDER), text));
        this.write("swift.conf", SWIFT_CONF);
        this.tell(json!({}));
        this.place_all_on(&[name]);
        this
    }

    fn disk(&self) -> &Path {
        self.dir.path()
    }

    fn path(&self, path: &str) -> PathBuf {
        self.disk().join(path)
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), bytes).unwrap();
    }

    /// Writes what the operator says of the peers.
    fn tell(&self, changes: Value) {
        let mut peers = json!({"outside": [], "withoutLogin": [], "mayRejoin": [], "startsInOrder": false});
        peers.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        self.write("peers.json", peers.to_string());
    }

    /// Gives every partition of power 4 to each of the hosts, and returns the ring's digest.
    fn place_all_on(&self, hosts: &[&str]) -> String {
        let device = |host: &&str| Device {
            host: host.to_string(),
            name: "pv".into(),
            weight: 1.0,
            ..Device::default()
        };
        let devices = hosts.iter().map(device).collect();
        let goal = Goal { devices, replicas: hosts.len(), rest_seconds: 0, now: 0, may_move: true };
        let bytes = swift_ring::build(4, &goal).unwrap().to_bytes();
        swift_ring::FILES.iter().for_each(|(name, _)| self.write(name, &bytes));
        digest(bytes)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.python();
        command.arg(self.path(&format!("{}/{program}.py", super::FOLDER)));
        command
    }

    fn python(&self) -> Command {
        let mut command = Command::new("python3");
        command.args(["-B", "-u"]);
        command.envs(["POD_SWIFT_DIR", "POD_CACHE_DIR", "POD_PEERS_DIR"].map(|name| (name, self.disk())));
        command.env("POD_NAME", self.name).env("POD_ADDRESS", self.name).env("POD_PATIENCE", "0");
        command.env("POD_TERMINATION_LOG", self.path("termination-log"));
        command
    }

    fn reporter(&self) -> Running {
        Running::start(self.command("reporter").arg(self.disk()).arg("0"))
    }
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        Self { process, port: line.split_whitespace().last().unwrap().parse().unwrap() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}
