use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;
use crate::reporter::Report;

const OWN: &str = "127.0.0.1";

fn report(reporter: &Running) -> Result<Report, String> {
    let mut stream = TcpStream::connect((OWN, reporter.port)).unwrap();
    stream.write_all(b"GET /report HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).map_err(|_| reply)
}

/// Each replicator's last pass ends in 100 seconds.
fn write_passes(pod: &Pod, seconds: u64, minutes: u64, counts: &Value) {
    let end = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 100;
    let databases =
        json!({"replication_last": end, "replication_time": seconds, "replication_stats": counts});
    pod.write("account.recon", databases.to_string());
    pod.write("container.recon", databases.to_string());
    let objects = json!({"object_replication_last": end, "object_replication_time": minutes,
        "replication_stats": counts, "async_pending": 7});
    pod.write("object.recon", objects.to_string());
}

#[test]
fn only_a_mounted_disk_without_data_is_empty() {
    let pod = Pod::new(OWN);
    let ring = pod.place_all_on(&["elsewhere"]);
    let reporter = pod.reporter();
    assert!(report(&reporter).unwrap_err().contains("is not mounted"));
    for file in [
        ".ismount",
        "objects/3/hashes.pkl",
        "objects/3/.lock-replication",
        "quarantined/objects/a/1",
        "tmp/a",
    ] {
        pod.write(file, "");
    }
    let first = report(&reporter).unwrap();
    assert!(first.empty && !first.misplaced && first.free > 0 && first.rings[swift_ring::OBJECT] == ring);
    assert_eq!(first.quarantined, 1);

    for (file, misplaced) in [
        ("objects/3/abc/0abc/1.data", true),
        ("objects/3/abc/0abc/1.ts", true),
        ("containers/3/abc/0abc/0abc.db", true),
        ("accounts/3/abc/0abc/0abc.db", true),
        ("objects-1/3/abc/0abc/1.data", false),
        ("async_pending/abc/0abc-1", false),
    ] {
        pod.write(file, "");
        let report = report(&reporter).unwrap();
        assert_eq!((report.empty, report.misplaced), (false, misplaced), "{file}");
        fs::remove_file(pod.path(file)).unwrap();
    }

    pod.place_all_on(&[&format!("{OWN}.s")]);
    pod.write("objects/15/abc/0abc/1.data", "");
    assert!(!report(&reporter).unwrap().misplaced);
}

#[test]
fn only_a_pass_that_began_with_the_present_ring_counts() {
    let pod = Pod::new(OWN);
    pod.write(".ismount", "");
    let reporter = pod.reporter();
    assert!(!report(&reporter).unwrap().replicated);
    for (seconds, minutes, expected) in [(60, 1, true), (120, 1, false), (60, 2, false)] {
        write_passes(&pod, seconds, minutes, &json!({"attempted": 1, "failure": 0}));
        let report = report(&reporter).unwrap();
        assert_eq!(report.replicated, expected, "{seconds} s, {minutes} min");
        assert_eq!((report.clean_pass.unwrap().used_present_rings(), report.pending_updates), (expected, 7));
    }
}

#[test]
fn a_pass_is_clean_only_if_it_tried_and_never_failed_and_is_then_remembered() {
    let pod = Pod::new(OWN);
    pod.write(".ismount", "");
    pod.write("objects/15/abc/0abc/1.data", "");
    let reporter = pod.reporter();
    for (attempted, failure, expected) in [(0, 0, false), (5, 1, false), (5, 0, true), (5, 1, true)] {
        write_passes(&pod, 0, 0, &json!({"attempted": attempted, "failure": failure}));
        let pass = report(&reporter).unwrap().clean_pass.unwrap();
        assert_eq!(pass.used_present_rings(), expected, "{failure} of {attempted}");
    }
}

#[test]
fn a_disk_that_cannot_be_written_to_is_reported() {
    let pod = Pod::new(OWN);
    pod.write(".ismount", "");
    let reporter = pod.reporter();
    let look_after = |disk: &Path| {
        let mut python = Command::new("python3");
        python.args([
            "-B",
            "-c",
            "import chores, pathlib, sys; chores.look_after(pathlib.Path(sys.argv[1]))",
        ]);
        python.arg(disk).current_dir(pod.path("operator")).env("POD_CACHE_DIR", pod.disk());
        assert!(python.status().unwrap().success());
        report(&reporter).unwrap().write_error
    };
    assert_eq!(look_after(&pod.path("swift.conf")), "Not a directory");
    assert_eq!(look_after(pod.disk()), "");
    assert_eq!(fs::read_dir(pod.path(".swift-runs")).unwrap().count(), 1);
}
