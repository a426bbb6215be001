//! The `cloudstack-sim` program.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::client::*;

#[tokio::test]
async fn it_prints_its_endpoint_and_obeys_its_flags() {
    let folder = tempfile::tempdir().unwrap();
    let pem = folder.path().join("server.pem");
    let mut program = Command::new(env!("CARGO_BIN_EXE_cloudstack-sim"))
        .args(["--listen=127.0.0.1:0", "--plugin=switched-off", "--cloudstack-version=4.20.0.0"])
        .args(["--max-page-size=1", "--tls", "--write-certificate"])
        .arg(&pem)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(program.stdout.take().unwrap()).lines();
    let first = lines.next_line().await.unwrap().unwrap();

    let mut admin = Client::admin(first.strip_prefix("api-url:").unwrap().trim());
    let certificate = reqwest::Certificate::from_pem(&std::fs::read(pem).unwrap()).unwrap();
    admin.http = http().tls_certs_only([certificate]).build().unwrap();
    assert_eq!(admin.ok("listCapabilities", &[]).await["capability"]["cloudstackversion"], "4.20.0.0");
    assert_eq!(admin.names("listVirtualMachines", &[]).await, ["demo-vm-1"]);
    admin.fails(LIST, &[], 530, "plugin is disabled").await;
}
