//! The standalone simulator, and a client that was written for the real Proxmox VE.

use std::process::Stdio;
use std::time::Duration;

use proxmox_sim::{Options, PASSWORD, Simulator, TOKEN_ID, TOKEN_SECRET, USER};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

#[tokio::test]
async fn proxmoxer_drives_guests_through_both_logins() {
    let Some(python) = std::env::var_os("TEST_PYTHON") else {
        return harness::skip("proxmoxer_drives_guests_through_both_logins", "TEST_PYTHON is not set");
    };
    let pve =
        Simulator::start(Options { task_duration: Duration::from_millis(50), ..Options::default() }).unwrap();
    let ca_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca_file, pve.ca_pem()).unwrap();
    let output = Command::new(python)
        .args(["-c", include_str!("drive_with_proxmoxer.py"), &pve.address().to_string()])
        .arg(ca_file.path())
        .args([USER, PASSWORD, TOKEN_ID, TOKEN_SECRET])
        .envs([("no_proxy", "*")])
        // These would take the place of the CA file.
        .env_remove("REQUESTS_CA_BUNDLE")
        .env_remove("CURL_CA_BUNDLE")
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    for user in [USER, TOKEN_ID] {
        let tasks = pve.tasks().into_iter().filter(|task| task.user == user);
        assert_eq!(tasks.filter(|task| task.exit_status.as_deref() == Some("OK")).count(), 18, "{user}");
    }
    assert_eq!(pve.guests().len(), 1);
    assert_eq!(pve.file("pve2", "local:iso/by-token.iso").unwrap(), b"seed");
    pve.assert_requests_conform();
}

#[tokio::test]
async fn the_program_serves_what_its_flags_add_and_prints_requests() {
    let ca_file = tempfile::NamedTempFile::new().unwrap();
    let mut program = Command::new(env!("CARGO_BIN_EXE_proxmox-sim"))
        .args(["--listen=127.0.0.1:0", "--template=tower/alpine", "--storage=nvme=lvm-thin", "--ca-file"])
        .arg(ca_file.path())
        .args(["--vm-template=tower/fedora", "--content=local=import", "--file=tower/local:import/a.qcow2"])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(program.stdout.take().unwrap()).lines();
    let url = lines.next_line().await.unwrap().unwrap().replace("Listening on ", "");
    assert!(lines.next_line().await.unwrap().unwrap().contains(TOKEN_ID));

    let authority = reqwest::Certificate::from_pem(&std::fs::read(&ca_file).unwrap()).unwrap();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    for (path, expected) in [
        ("/nodes/tower/lxc", "alpine"),
        ("/nodes/tower/storage", "nvme"),
        ("/nodes/tower/qemu", "fedora"),
        ("/nodes/tower/storage/local/content", "local:import/a.qcow2"),
    ] {
        let request = http
            .get(format!("{url}{path}"))
            .header("Authorization", format!("PVEAPIToken={TOKEN_ID}={TOKEN_SECRET}"));
        assert!(request.send().await.unwrap().text().await.unwrap().contains(expected));
        assert_eq!(lines.next_line().await.unwrap().unwrap(), format!("GET {path} -> 200"));
    }
}
