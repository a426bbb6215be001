//! The script itself, on a folder that stands for a disk.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use reconcile_core::digest;
use serde_json::json;
use swift_ring::{Device, Goal};
use tempfile::TempDir;

use super::{Report, SCRIPT};

struct Running {
    dir: TempDir,
    process: Child,
    port: u16,
}

impl Running {
    fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut command = Command::new("python3");
        command.args(["-c", SCRIPT]).args([dir.path(); 3]).arg("0").env("REPORTER_ADDRESS", "127.0.0.1");
        let (mut process, mut line) = (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let port = line.split_whitespace().last().unwrap().parse().unwrap();
        Self { dir, process, port }
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    /// Gives every partition to one host, and returns the ring's digest.
    fn place_all_on(&self, host: &str) -> String {
        let device =
            Device { host: format!("{host}.s"), name: "pv".into(), weight: 1.0, ..Device::default() };
        let goal = Goal { devices: vec![device], replicas: 1, rest_seconds: 0, now: 0, may_move: true };
        let bytes = swift_ring::build(4, &goal).unwrap().to_bytes();
        swift_ring::FILES.iter().for_each(|(name, _)| self.write(name, &bytes));
        digest(bytes)
    }

    fn report(&self) -> Result<Report, String> {
        let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), String::new());
        stream.write_all(b"GET /report HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).map_err(|_| reply)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn only_a_mounted_disk_without_data_is_empty() {
    let disk = Running::start();
    let ring = disk.place_all_on("elsewhere");
    assert!(disk.report().unwrap_err().contains("is not mounted"));
    for file in [".ismount", "objects/3/hashes.pkl", "objects/3/.lock-replication", "quarantined/a", "tmp/a"]
    {
        disk.write(file, "");
    }
    let report = disk.report().unwrap();
    assert!(report.empty && !report.misplaced && report.free > 0 && report.rings[swift_ring::OBJECT] == ring);

    for (file, misplaced) in [
        ("objects/3/abc/0abc/1.data", true),
        ("objects/3/abc/0abc/1.ts", true),
        ("containers/3/abc/0abc/0abc.db", true),
        ("accounts/3/abc/0abc/0abc.db", true),
        ("objects-1/3/abc/0abc/1.data", false),
        ("async_pending/abc/0abc-1", false),
    ] {
        disk.write(file, "");
        let report = disk.report().unwrap();
        assert_eq!((report.empty, report.misplaced), (false, misplaced), "{file}");
        fs::remove_file(disk.dir.path().join(file)).unwrap();
    }

    let name = Command::new("uname").arg("-n").output().unwrap().stdout;
    disk.place_all_on(str::from_utf8(&name).unwrap().trim());
    disk.write("objects/15/abc/0abc/1.data", "");
    assert!(!disk.report().unwrap().misplaced);
}

#[test]
fn only_a_pass_that_began_with_the_present_ring_counts() {
    let disk = Running::start();
    disk.write(".ismount", "");
    disk.place_all_on("elsewhere");
    assert!(!disk.report().unwrap().replicated);
    let end = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 100;
    for (seconds, minutes, expected) in [(60, 1, true), (95, 1, false), (60, 2, false)] {
        let databases = json!({"replication_last": end, "replication_time": seconds}).to_string();
        disk.write("account.recon", &databases);
        disk.write("container.recon", &databases);
        let objects = json!({"object_replication_last": end, "object_replication_time": minutes});
        disk.write("object.recon", objects.to_string());
        assert_eq!(disk.report().unwrap().replicated, expected, "{seconds} s, {minutes} min");
    }
}
