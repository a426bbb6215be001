//! kubemox's own samples, where `UPSTREAM_DATA` says that they are.

use std::path::Path;

use anyhow::Result;
use harness::workspace::{root, yaml_files};
use harness::{Cluster, Operator};
use proxmox_sim::{Options, PASSWORD, Simulator, StorageKind, USER};
use serde_json::json;

use crate::certificates::{install_cert_manager, issue};
use crate::world::{POLICY, SNAPSHOT, VM, World};

#[tokio::test]
async fn every_upstream_sample_converges_and_rests_under_either_set_of_crds() -> Result<()> {
    let Some(data) = harness::upstream_data() else { return Ok(()) };
    let upstream = data.join("proxmox");
    let (ours, theirs, samples) =
        (root().join("deploy/crds/proxmox-operator"), upstream.join("crds"), upstream.join("samples"));
    tokio::try_join!(converge(&ours, &samples), converge(&theirs, &samples)).map(drop)
}

async fn converge(crds: &Path, samples: &Path) -> Result<()> {
    let world = World::on(&Cluster::private().await?, Options::default()).await?.of(VM);
    let (ns, pve) = (&world.ns, &world.pve);
    for file in yaml_files(crds)? {
        ns.apply_file(file).await?;
    }
    install_cert_manager(ns.cluster()).await?;
    stock(pve);
    world.put_secret("cloudinit-secret", json!({"password": "sample"})).await?;

    // The operator is not running yet, so the sample's placeholder address is never looked up.
    let mut objects = Vec::new();
    for file in yaml_files(samples)? {
        objects.extend(ns.apply_file(file).await?);
    }
    let login = json!({"spec": {"endpoint": pve.url(), "username": USER, "password": PASSWORD}});
    ns.patch("ProxmoxConnection", "proxmoxconnection-sample", login).await?;
    // The sample is due at each half hour, and a round of snapshots is no rest.
    let on_leap_days = json!({"spec": {"snapshotSchedule": "*/30 * 29 2 *"}});
    ns.patch(POLICY, "virtualmachinesnapshotpolicy-sample", on_leap_days).await?;
    let operator = Operator::new("proxmox-operator").without_crds().env("POD_NAMESPACE", ns.name());
    let operator = operator.arg("--resync-period=2s").start(ns).await?;
    issue(&world, "customcertificate-sample").await?;

    for object in &objects {
        let (kind, name) = (object["kind"].as_str().unwrap(), object["metadata"]["name"].as_str().unwrap());
        // kubemox's CRDs of these two kinds have no conditions.
        match kind {
            SNAPSHOT => {
                ns.wait_for(kind, name, "the snapshot", |it| it["status"]["status"] == "Created").await?
            }
            POLICY if !crds.starts_with(root()) => continue,
            _ => ns.wait_ready(kind, name).await?,
        };
    }
    let sized = |name: &str, disk| {
        let [guest] = &pve.guests_named(name)[..] else { panic!("{name} is not one guest") };
        assert_eq!((guest.boots.len(), guest.get("memory")), (1, Some("4096")), "{name}");
        guest.property(disk, "size").unwrap()
    };
    assert_eq!(["container-new", "container-from-oci"].map(|name| sized(name, "rootfs")), ["50G"; 2]);
    assert_eq!(
        ["virtualmachine-sample-clone", "virtualmachine-sample-scratch"].map(|name| sized(name, "scsi0")),
        ["60G"; 2]
    );
    assert_eq!(sized("virtualmachineset-test-2", "scsi0"), "50G");
    assert!(pve.guests_named("virtualmachinetemplate-sample")[0].is_template());
    assert_eq!((pve.guests().len(), pve.proxy_restarts("lowtower")), (11, 1));
    world.of(crate::world::TEMPLATE).wait_at_rest(&operator).await
}

/// What the samples take for granted.
fn stock(pve: &Simulator) {
    pve.add_node("lowtower");
    pve.add_storage("nvme", StorageKind::LvmThin);
    pve.add_template("lowtower", "test-container");
    pve.set_option(pve.add_vm_template("lowtower", "fedora-template"), "machine", "q35");
    pve.enable_content("local", "snippets");
    pve.add_file("lowtower", "local:snippets/ubuntu-cloud-config-workers.yaml");
    pve.add_file("lowtower", "local:iso/ubuntu-23.04-live-server-amd64.iso");
}
