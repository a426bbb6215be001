//! The typed fields for hardware and for a container's command.

use anyhow::Result;
use proxmox_sim::{StorageKind, Version};
use serde_json::json;

use crate::world::{BOTH_RELEASES, KIND, World, assert_says, disk, from_image, nic};

#[tokio::test]
async fn typed_hardware_is_set_unset_and_set_again() -> Result<()> {
    let run = async |version: Version| {
        let world = World::with_vms(version).await?;
        world.pve.add_storage("files", StorageKind::Nfs);
        let operator = world.start_restless_operator().await?;
        let root = json!({
            "device": "scsi0", "storage": "files", "size": "20G",
            "format": "qcow2", "discard": true, "ssd": true, "iothread": true, "backup": false,
        });
        let card = json!({"model": "virtio", "bridge": "vmbr0", "vlan": 7, "mtu": 9000});
        let all = json!({"template": {
            "memory": "4Gi", "cpuType": "host", "machine": "q35", "agent": false, "disk": [root], "network": [card],
            "uefi": {"storage": "local-lvm", "secureBoot": true}, "tpm": {"storage": "local-lvm"},
        }});
        let first = world.run("web", all.clone()).await?;
        for (option, words) in [
            ("memory", "4096"),
            ("cpu", "host"),
            ("machine", "q35"),
            ("agent", "enabled=0"),
            ("bios", "ovmf"),
            ("efidisk0", "pre-enrolled-keys=1"),
            ("tpmstate0", "version=v2.0"),
            ("scsi0", ".qcow2,backup=0,discard=on,iothread=1,size=20G,ssd=1"),
            ("net0", "mtu=9000,tag=7"),
        ] {
            assert_says(&first.boots[0][option], words);
        }
        world.ns.wait_condition("VirtualMachine", &world.id("web"), "SpecHonoured", "True", "").await?;

        let mut plain_root = disk("scsi0", 20);
        plain_root["storage"] = json!("files");
        let none = json!({"template": {
            "cpuType": null, "machine": null, "agent": null, "uefi": null, "tpm": null,
            "disk": [plain_root], "network": [nic("virtio", "vmbr0")],
        }});
        world.edit("web", none).await?;
        let plain = world.running("web").await?;
        let unset = ["cpu", "machine", "bios", "efidisk0", "tpmstate0"].map(|option| plain.get(option));
        assert_eq!((unset, plain.get("agent"), plain.boots.len()), ([None; 5], Some("enabled=1"), 2));
        assert!(
            plain.config["scsi0"].ends_with(".qcow2,size=20G") && plain.config["net0"].ends_with("=vmbr0")
        );

        // The disks that hold the guest's keys come back.
        world.edit("web", all).await?;
        assert_eq!(world.running("web").await?.config, first.config);
        world.edit("web", json!({"template": {"uefi": {"secureBoot": false}}})).await?;
        assert_says(&world.falsehood("web", "SpecHonoured", "OnlyAtCreation").await?, "pre-enrolled-keys");
        world.wait_at_rest(&operator).await
    };
    futures::future::try_join_all(BOTH_RELEASES.map(run)).await.map(drop)
}

#[tokio::test]
async fn a_containers_command_and_variables_lie_over_those_of_its_image() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?.of(KIND);
    let operator = world.start_operator().await?;
    world.pve.set_image_option("db:1", "env", "MODE=old\0VERSION=1");
    world.pve.set_image_option("db:2", "env", "MODE=new\0VERSION=2");
    world.put_secret("login", json!({"password": "first,secret=1"})).await?;
    let mut spec = from_image("db:1");
    spec["template"]["entrypoint"] = json!("/serve --fast");
    spec["template"]["memory"] = json!("1.5Gi");
    spec["template"]["env"] = json!([
        {"name": "MODE", "value": "mine"},
        {"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}},
    ]);
    let guest = world.run("db", spec).await?;
    let first = ["env", "entrypoint", "memory"].map(|option| guest.boots[0][option].as_str());
    assert_eq!(first, ["MODE=mine\0PASSWORD=first,secret=1\0VERSION=1", "/serve --fast", "1536"]);

    world.put_secret("login", json!({"password": "second secret"})).await?;
    world.wait_guest(guest.vmid, "a reboot", |it| it.boots.len() == 2).await?;
    world.edit("db", from_image("db:2")).await?;
    let upgraded = world.running("db").await?;
    assert_eq!(upgraded.get("env"), Some("MODE=mine\0PASSWORD=second secret\0VERSION=2"));
    let shown =
        json!([world.get("db").await?, world.ns.events(KIND, &world.id("db")).await?, operator.logs()]);
    assert!(!shown.to_string().contains("first,secret") && !shown.to_string().contains("second secret"));

    world.edit("db", json!({"template": {"env": null, "entrypoint": null}})).await?;
    let plain = world.running("db").await?;
    assert_eq!(
        [plain.get("env"), plain.get("entrypoint")],
        [Some("MODE=new\0VERSION=2"), Some("/docker-entrypoint.sh")]
    );
    Ok(())
}
