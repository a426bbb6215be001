//! The privileges that the manual lists for each kind are enough.

use anyhow::Result;
use proxmox_sim::{TOKEN_ID, Version};
use serde_json::json;

use crate::certificates::{install_cert_manager, issue};
use crate::world::{CERTIFICATE, DOWNLOAD, KIND, SNAPSHOT, TEMPLATE, World, disk, from_image, nic};

const GUEST: &str = "VM.Audit VM.Allocate VM.Config.CPU VM.Config.Memory VM.Config.Disk VM.Config.Network \
    VM.Config.Options Datastore.AllocateSpace SDN.Use";
const FETCH: &str = "Datastore.AllocateTemplate Sys.AccessNetwork";

#[tokio::test]
async fn each_kind_works_with_its_least_privileges() -> Result<()> {
    let run = async |version| {
        let machines = World::with_vms(version).await?;
        let [containers, templates, downloads, snapshots, certificates] =
            [KIND, TEMPLATE, DOWNLOAD, SNAPSHOT, CERTIFICATE].map(|kind| machines.of(kind));
        let pve = &machines.pve;
        let allow = |lists: &[&str]| {
            pve.grant(TOKEN_ID, "/", &Vec::from_iter(lists.iter().flat_map(|it| it.split(' '))))
        };
        pve.enable_content("local", "import");
        pve.add_pci_mapping("gpu");
        install_cert_manager(machines.ns.cluster()).await?;
        let _operator = machines.start_operator().await?;

        allow(&[GUEST, "VM.PowerMgmt VM.Clone"]);
        let template = json!({
            "cores": 2, "memory": 256, "disk": [{"size": 5}], "network": [{"bridge": "vmbr1"}], "nesting": true,
        });
        containers.run("box", json!({"template": template, "tags": ["a"]})).await?;
        containers.delete("box").await?;
        if version == Version::V9_1 {
            allow(&[GUEST, "VM.PowerMgmt", FETCH]);
            containers.run("app", from_image("app:1")).await?;
            containers.delete("app").await?;
        }

        let agent = if version == Version::V9_1 { "VM.GuestAgent.Audit" } else { "VM.Monitor" };
        allow(&[GUEST, "VM.PowerMgmt VM.Clone", agent]);
        let template = json!({
            "cores": 2, "memory": 512, "disk": [disk("scsi0", 5), disk("scsi1", 1)],
            "network": [nic("virtio", "vmbr1")], "cloudInitConfig": {"user": "ops"},
        });
        let guest = machines.run("web", json!({"template": template})).await?;
        machines.wait_status("web", "IPAddress", json!(guest.dhcp_address())).await?;

        allow(&["VM.Audit VM.Snapshot", agent]);
        snapshots.create("first", json!({})).await?;
        snapshots.ready("first", "Created").await?;
        snapshots.annotate("first", "proxmox.alperen.cloud/expired", json!("true")).await?;
        snapshots.ready("first", "Removed").await?;

        allow(&[
            GUEST,
            "VM.PowerMgmt VM.Config.HWType Mapping.Use VM.Config.CDROM VM.Config.Cloudinit",
            agent,
        ]);
        pve.remove_option(guest.vmid, "ide2");
        pve.remove_file("pve1", &guest.property("ide2", "volume").unwrap());
        machines
            .edit("web", json!({"template": {"pciDevices": [{"type": "mapped", "deviceID": "gpu"}]}}))
            .await?;
        assert!(machines.running("web").await?.get("ide2").is_some());
        machines.delete("web").await?;

        allow(&[FETCH, "Datastore.Audit Datastore.Allocate"]);
        downloads.create("setup", json!({})).await?;
        downloads.ready("setup", "Downloaded").await?;
        downloads.delete("setup").await?;

        allow(&[GUEST, FETCH, "VM.Config.HWType Datastore.Allocate"]);
        templates.create("cloud", json!({"cloudInitConfig": {"user": "ops"}})).await?;
        templates.ready("cloud", "Available").await?;
        templates.delete("cloud").await?;
        downloads.gone("cloud-image").await?;

        allow(&["Sys.Modify"]);
        certificates.create("tls", json!({})).await?;
        issue(&certificates, &certificates.id("tls")).await?;
        certificates.ready("tls", "Available").await?;
        certificates.delete("tls").await?;

        assert_eq!((pve.guests().len(), pve.custom_certificate("pve1")), (2, None));
        assert!(pve.writes().iter().all(|it| it.status == Some(200)), "{:?}", pve.writes());
        anyhow::Ok(())
    };
    futures::future::try_join_all([Version::V8_4, Version::V9_1].map(run)).await.map(drop)
}
