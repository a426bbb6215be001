use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::*;

const OWN: &str = "127.0.0.2";
const PEER: &str = "127.0.0.1";
const DAY: u64 = 86_400;

/// Stores something as Swift would under the hash values of [`SWIFT_CONF`], and prints its file.
const STORE: &str = r#"
import hashlib, os, pickle, sqlite3, sys
kind, power = sys.argv[1], int(sys.argv[2])
name = {"account": "/a", "container": "/a/c", "object": "/a/c/o"}[kind]
digest = hashlib.md5(f"before{name}after".encode()).hexdigest()
folder = f"{kind}s/{int(digest[:8], 16) >> (32 - power)}/{digest[-3:]}/{digest}"
os.makedirs(folder)
file = f"{folder}/1.data" if kind == "object" else f"{folder}/{digest}.db"
if kind == "object":
    open(file, "w").close()
    os.setxattr(file, "user.swift.metadata", pickle.dumps({b"name": name.encode()}, 2))
else:
    sqlite3.connect(file).executescript(f"CREATE TABLE {kind}_stat AS SELECT 'a' AS account, 'c' AS container")
print(file)
"#;

fn python(pod: &Pod, script: &str, arguments: &[&str]) -> String {
    let output = Command::new("python3")
        .args(["-c", script])
        .args(arguments)
        .current_dir(pod.disk())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn prepare(pod: &Pod, port: u16) -> Command {
    let mut command = pod.command("prepare");
    command.arg(pod.disk()).arg(port.to_string()).stdout(Stdio::null());
    command
}

/// The exit code of a first start.
fn exit_code(pod: &Pod, port: u16) -> i32 {
    fs::remove_file(pod.path("refusal")).ok();
    prepare(pod, port).status().unwrap().code().unwrap()
}

/// Each run is given by the days ago at which it began and ended.
fn write_runs(pod: &Pod, runs: &[(u64, u64)]) {
    fs::remove_dir_all(pod.path(".swift-runs")).ok();
    let ago = |days: u64| SystemTime::now() - Duration::from_secs(days * DAY);
    for &(start, end) in runs {
        let name = format!(".swift-runs/{}", ago(start).duration_since(UNIX_EPOCH).unwrap().as_secs());
        pod.write(&name, "");
        fs::File::options().write(true).open(pod.path(&name)).unwrap().set_modified(ago(end)).unwrap();
    }
}

#[test]
fn no_server_starts_on_data_of_other_hash_values() {
    let other = SWIFT_CONF.replace("after", "other");
    for kind in ["account", "container", "object"] {
        let pod = Pod::new(OWN);
        python(&pod, STORE, &[kind, "4"]);
        let restart = || pod.command("start").arg(pod.disk()).arg("true").output().unwrap().status.success();
        pod.write("swift.conf", &other);
        assert_eq!((exit_code(&pod, 0), restart()), (96, false), "{kind}");
        assert!(!pod.path(".swift.conf").exists());

        // Started again, it waits until the values are right.
        let mut waiting = prepare(&pod, 0).spawn().unwrap();
        pod.write("draft", SWIFT_CONF);
        fs::rename(pod.path("draft"), pod.path("swift.conf")).unwrap();
        assert!(waiting.wait().unwrap().success() && restart());
        assert_eq!(fs::read_to_string(pod.path(".swift.conf")).unwrap(), SWIFT_CONF);
    }
}

#[test]
fn the_disks_copy_of_the_hash_values_decides_where_no_name_can_be_read() {
    let pod = Pod::new(OWN);
    pod.write(".swift.conf", SWIFT_CONF.replace("after", "other"));
    pod.write("objects/3/abc/0abc/1.ts", "");
    assert_eq!(exit_code(&pod, 0), 96);
    fs::remove_dir_all(pod.path("objects")).unwrap();
    assert_eq!(exit_code(&pod, 0), 0, "an empty disk may join any store");
}

#[test]
fn no_server_starts_on_data_of_another_part_power() {
    let pod = Pod::new(OWN);
    python(&pod, STORE, &["object", "10"]);
    assert_eq!(exit_code(&pod, 0), 97);
    assert!(fs::read_to_string(pod.path("termination-log")).unwrap().ends_with("part power 10"));
}

#[test]
fn a_dump_restores_what_is_missing_however_stale_or_short_it_is() {
    let pod = Pod::new(OWN);
    let elsewhere = Pod::new(OWN);
    let root = pod.disk().strip_prefix("/").unwrap().display();
    pod.write("lost", "");
    pod.write("new\nline", "");
    let kept = python(&pod, STORE, &["object", "4"]);
    let dump = format!(
        "# file: {root}//overwritten\nuser.swift.metadata=0sAAE=\n\n\
         # file: {root}//lost\nuser.swift.a=0sAAE=\nuser.swift.b=\"x\\\"\\012\"\nuser.swift.c=0x0203\n\n\
         # file: {root}//{kept}\nuser.swift.metadata=\"stale\"\n\n\
         # file: {}\nuser.swift.a=\"foreign\"\n\n\
         # file: {root}//new\\012line\nuser.swift.a=\"whole\"\nuser.swift.b=0sAAEC",
        elsewhere.path("swift.conf").display()
    );
    pod.write(".swift-xattrs.dump", dump);
    assert_eq!(exit_code(&pod, 0), 0);

    let show =
        "import os, sys; f = sys.argv[1]; print([os.getxattr(f, it) for it in sorted(os.listxattr(f))])";
    assert_eq!(python(&pod, show, &["lost"]), r#"[b'\x00\x01', b'x"\n', b'\x02\x03']"#);
    assert_eq!(python(&pod, show, &["new\nline"]), "[b'whole']");
    assert!(python(&pod, show, &[&kept]).contains("/a/c/o"));
    assert_eq!(python(&elsewhere, show, &["swift.conf"]), "[]");
    assert!(pod.path(".swift-xattrs.dump.applied").exists());
}

#[test]
fn a_disk_is_held_only_if_the_store_ran_without_it_longer_ago_than_reclaim_age() {
    let peer = Pod::new(PEER);
    let reporter = peer.reporter();
    let pod = Pod::new(OWN);
    pod.place_all_on(&[OWN, PEER]);
    let file = python(&pod, STORE, &["object", "4"]);
    for (what, left, theirs, told, expected) in [
        ("a short absence", 6, &[(50, 0)][..], json!({}), 0),
        ("a long one", 8, &[(50, 0)], json!({}), 98),
        ("the user's choice", 8, &[(50, 0)], json!({"mayRejoin": [OWN]}), 0),
        ("a stopped store", 30, &[(50, 30)], json!({}), 0),
        ("the other started first", 30, &[(50, 30), (1, 0)], json!({}), 0),
        ("it was away when the store stopped", 30, &[(50, 28), (0, 0)], json!({}), 98),
        ("disks that cannot be asked", 30, &[(50, 30)], json!({"outside": ["192.0.2.1"]}), 98),
    ] {
        write_runs(&pod, &[(50, left)]);
        write_runs(&peer, theirs);
        pod.tell(told);
        assert_eq!(exit_code(&pod, reporter.port), expected, "{what}");
        assert!(pod.path(&file).exists());
    }

    let port = reporter.port;
    drop(reporter);
    for (told, expected) in [(json!({}), 99), (json!({"startsInOrder": true}), 0)] {
        pod.tell(told);
        assert_eq!(exit_code(&pod, port), expected);
    }
    pod.tell(json!({}));
    for kind in ["account", "container", "object"] {
        pod.write(&format!("{kind}-server.conf.d/01.conf"), format!("[DEFAULT]\nreclaim_age = {}", 31 * DAY));
    }
    assert_eq!(exit_code(&pod, port), 0, "under a longer reclaim_age");
}

#[test]
fn a_pod_that_is_cut_off_for_too_long_stops_until_its_disk_has_been_checked() {
    const WITHOUT_DNS: &str = "
import pathlib, socket, sys
sys.path.insert(0, 'operator')
import chores
def time_out(*_):
    raise socket.gaierror(socket.EAI_AGAIN, 'Temporary failure in name resolution')
socket.getaddrinfo = time_out
chores.main(pathlib.Path.cwd())
";
    let pod = Pod::new(OWN);
    pod.place_all_on(&[OWN, PEER]);
    python(&pod, STORE, &["object", "4"]);
    write_runs(&pod, &[(50, 8)]);
    let ended = pod.python().args(["-c", WITHOUT_DNS]).current_dir(pod.disk()).output().unwrap();
    assert!(String::from_utf8_lossy(&ended.stderr).contains("cut off for longer than reclaim_age"));

    let restart = || pod.command("start").arg(pod.disk()).arg("true").output().unwrap().status.success();
    assert_eq!((restart(), exit_code(&pod, 0)), (false, 99));
    pod.tell(json!({"mayRejoin": [OWN]}));
    assert_eq!((exit_code(&pod, 0), restart()), (0, true));
}
