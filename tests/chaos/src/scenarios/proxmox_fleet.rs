//! What proxmox-operator does for a VM in a cluster of nodes: user-data, HA, migration, new images and recovery.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use proxmox_sim::StorageKind;
use serde_json::json;

use super::proxmox::guest;
use crate::backends::{Backend, Proxmox};
use crate::scenario::Scenario;
use crate::world::World;

const USER_DATA: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: setup}, stringData: {user-data: planted-user-data}}";

const HIGHLY_AVAILABLE: &str = "
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: VirtualMachine
metadata: {name: $NS}
spec:
  connectionRef: {name: $NS}
  name: web
  nodeName: pve1
  nodes: [pve1, pve2]
  highAvailability: {}
  allowMigration: true
  template:
    name: old
    replaceOnChange: true
    disk: [{device: scsi0, storage: nas, size: 4}]
    cloudInitConfig: {userData: {secretKeyRef: {name: setup, key: user-data}, storage: nas}}
";

const FROM_BACKUP: &str = "
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: VirtualMachine
metadata: {name: $NS, annotations: {proxmox.alperen.cloud/may-use: '101'}}
spec:
  connectionRef: {name: $NS}
  name: copy
  nodeName: pve1
  template: {backup: 'local:backup/vzdump-qemu-101-2024_01_01-00_00_00.vma.zst'}
";

pub fn all() -> Vec<Scenario> {
    vec![
        guest("virtualmachine-ha")
            .backend(with_images)
            .given(USER_DATA)
            .secret("planted-user-data")
            .sampling(1)
            .create(HIGHLY_AVAILABLE)
            .change("migrate", json!({"nodeName": "pve2"}))
            .change("replace", json!({"template": {"name": "new"}})),
        guest("virtualmachine-backup")
            .backend(with_backup)
            .sampling(1)
            .create(FROM_BACKUP)
            .step("rollback", roll_back),
    ]
}

fn with_images() -> Result<Box<dyn Backend>> {
    Proxmox::start(|pve| {
        pve.add_storage("nas", StorageKind::Nfs);
        for image in ["old", "new"] {
            pve.write_disk(pve.add_vm_template("pve1", image), "scsi0", image);
        }
    })
}

fn with_backup() -> Result<Box<dyn Backend>> {
    Proxmox::start(|pve| {
        let original = pve.add_vm("pve1", "original");
        pve.write_disk(original, "scsi0", "saved");
        pve.add_backup(original, "local");
    })
}

/// Takes a snapshot, spoils the disk, and asks for the snapshot back.
async fn roll_back(world: &World) -> Result<()> {
    let Proxmox(pve) = world.backend()?;
    for guest in pve.guests_named("copy") {
        pve.add_snapshot(guest.vmid, "before", "");
        pve.write_disk(guest.vmid, "scsi0", "spoilt");
    }
    // A request counts only from the second after its object was made.
    tokio::time::sleep(Duration::from_secs(1)).await;
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    world.change(&json!({"rollback": {"snapshotName": "before", "requestedAt": now}})).await
}
