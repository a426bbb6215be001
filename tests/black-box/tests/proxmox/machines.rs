//! VirtualMachines: creation, hardware, reboots, power and takeover.

use anyhow::Result;
use proxmox_sim::{SSH_KEY, StorageKind, VM_TEMPLATE_VMID, Version};
use serde_json::json;

use crate::world::{BOTH_RELEASES, VM, World, assert_says, disk, kubemox_status, nic};

#[tokio::test]
async fn a_clone_boots_once_with_all_of_its_spec_and_leaves_nothing_behind() -> Result<()> {
    for version in BOTH_RELEASES {
        let world = World::with_vms(version).await?;
        let pve = &world.pve;
        pve.add_pci_mapping("gpu");
        pve.add_pool("shop");
        pve.add_storage("bulk", StorageKind::LvmThin);
        let before = (pve.guests(), pve.volumes());
        let operator = world.start_restless_operator().await?;

        let address = json!({"ip": "192.0.2.7", "cidr": "24", "gateway": "192.0.2.1", "ipv6": "auto"});
        let cloud_init = json!({
            "user": "ops", "passwordFrom": {"name": "login", "key": "password"}, "sshKeys": [SSH_KEY],
            "upgradePackages": false, "dnsServers": ["192.0.2.53"], "ipConfig": address,
        });
        let template = json!({
            "socket": 2, "cores": 2, "memory": 2048, "cloudInitConfig": cloud_init,
            "disk": [disk("scsi0", 9), {"device": "scsi1", "storage": "bulk", "size": 3}],
            "network": [nic("virtio", "vmbr1"), nic("e1000", "vmbr0")],
            "pciDevices": [{"type": "mapped", "deviceID": "gpu", "pcie": true}],
        });
        let more =
            json!({"machine": "q35", "balloon": "0", "description": "The shop", "efidisk0": "local-lvm:1"});
        let spec = json!({"template": template, "additionalConfig": more, "vmid": 700, "pool": "shop", "tags": ["Web"]});
        world.create("web", spec).await?;
        world.not_ready("web", "SecretNotFound").await?;
        world.put_secret("login", json!({"password": "first secret"})).await?;

        let guest = world.running("web").await?;
        assert_eq!((guest.vmid, pve.pool_of(700)), (700, Some("shop".into())));
        let [boot] = &guest.boots[..] else { panic!("it booted {} times", guest.boots.len()) };
        for (option, words) in [
            ("name", "web"),
            ("sockets", "2"),
            ("cores", "2"),
            ("memory", "2048"),
            ("scsi0", "size=9G"),
            ("scsi1", "bulk:"),
            ("efidisk0", "local-lvm:"),
            ("net0", "bridge=vmbr1"),
            ("net1", "e1000="),
            ("hostpci0", "mapping=gpu,pcie=1"),
            ("description", "The shop\n\nproxmox-operator: "),
            ("tags", "kubemox;web"),
            ("ciuser", "ops"),
            ("cipassword", "first secret"),
            ("ciupgrade", "0"),
            ("nameserver", "192.0.2.53"),
            ("ipconfig0", "ip=192.0.2.7/24,gw=192.0.2.1,ip6=auto"),
        ] {
            assert_says(&boot[option], words);
        }
        assert_eq!(guest.ssh_keys(), [SSH_KEY]);
        let object = world.wait_status("web", "IPAddress", json!("192.0.2.7")).await?;
        assert_ne!(object["status"]["status"]["OSInfo"], "nil");

        world.put_secret("login", json!({"password": "second secret"})).await?;
        world.wait_guest(700, "the new password", |it| it.get("cipassword") == Some("second secret")).await?;
        world.wait_at_rest(&operator).await?;
        let passwords = pve.writes().iter().filter(|it| it.params.contains_key("cipassword")).count();
        assert_eq!((passwords, world.running("web").await?.boots.len()), (2, 1));
        let shown =
            json!([world.get("web").await?, world.ns.events(VM, &world.id("web")).await?, operator.logs()]);
        assert!(!shown.to_string().contains("first secret") && !shown.to_string().contains("second secret"));

        world.delete("web").await?;
        assert_eq!((pve.guests(), pve.volumes()), before);
    }
    Ok(())
}

#[tokio::test]
async fn a_machine_from_scratch_gets_its_medium_and_cloud_init_in_one_call() -> Result<()> {
    for version in BOTH_RELEASES {
        let world = World::with_vms(version).await?;
        let operator = world.start_restless_operator().await?;
        world.pve.add_file("pve1", "local:iso/setup.iso");
        let scratch = json!({
            "socket": 2, "cores": 2, "memory": 1024, "disk": [disk("scsi0", 8)], "network": [nic("virtio", "vmbr0")],
            "osImage": {"name": "ide2", "value": "local:iso/setup.iso"},
            "cloudInitConfig": {"user": "ops", "password": "inline", "ipConfig": {"ip": "dhcp"}},
        });
        let guest =
            world.run("web", json!({"template": null, "vmSpec": scratch, "enableAutoStart": false})).await?;
        for (option, words) in
            [("ide2", "setup.iso"), ("ide0", "cloudinit"), ("scsi0", "size=8G"), ("ipconfig0", "ip=dhcp")]
        {
            assert_says(&guest.boots[0][option], words);
        }
        world.wait_at_rest(&operator).await?;
        assert_eq!(world.writes_after(0), ["POST qemu", "POST start"]);
        world.delete("web").await?;
        assert!(world.pve.guest(guest.vmid).is_none() && world.has_file("local:iso/setup.iso"));
    }
    Ok(())
}

#[tokio::test]
async fn devices_are_edited_in_place_and_only_those_once_listed_are_removed() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    world.pve.add_storage("bulk", StorageKind::LvmThin);
    let operator = world.start_restless_operator().await?;
    let data = json!({"device": "scsi1", "storage": "bulk", "size": 2});
    let before = world.run("web", json!({"template": {"disk": [data]}})).await?;
    assert!(before.get("scsi0").unwrap().starts_with("local-lvm:"), "an unlisted disk stays on its storage");
    let card = format!("{},firewall=1,tag=5", before.get("net0").unwrap());
    world.pve.set_option(before.vmid, "net0", &card);

    let template =
        json!({"disk": [disk("scsi2", 1)], "network": [nic("virtio", "vmbr1"), nic("virtio", "vmbr0")]});
    world.edit("web", json!({"template": template})).await?;
    let after = world.running("web").await?;
    assert_eq!((after.get("scsi0"), after.get("scsi1")), (before.get("scsi0"), None));
    assert_eq!(after.get("unused0").map(str::to_owned), before.property("scsi1", "volume"));
    assert_eq!(after.get("net0"), Some(card.replace("vmbr0", "vmbr1").as_str()));
    assert!(after.get("scsi2").is_some() && after.get("net1").is_some());

    // However a raw option spells a device, its address stays and it is written once.
    for (spelling, stored) in [("virtio,bridge=vmbr0,tag=7", "7"), ("bridge=vmbr0,model=virtio,tag=8", "8")] {
        world.edit("web", json!({"additionalConfig": {"net0": spelling}})).await?;
        let guest = world.running("web").await?;
        assert_eq!(guest.property("net0", "virtio"), before.property("net0", "virtio"));
        assert_eq!(guest.property("net0", "tag").unwrap(), stored);
    }
    world.wait_at_rest(&operator).await?;

    world.edit("web", json!({"template": {"disk": null, "network": [nic("virtio", "vmbr1")]}})).await?;
    let last = world.running("web").await?;
    assert_eq!((last.get("net1"), last.get("scsi2"), last.boots.len()), (None, after.get("scsi2"), 1));
    Ok(())
}

#[tokio::test]
async fn a_change_costs_one_reboot_and_only_when_that_is_allowed() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    world.pve.add_pci_mapping("gpu");
    let mut operator = world.start_operator().await?;
    let vmid = world.run("web", json!({"rebootPolicy": "Manual", "enableAutoStart": false})).await?.vmid;
    let pending = async |world: &World| {
        let object = world.ns.wait_condition(VM, &world.id("web"), "RebootPending", "True", "").await?;
        anyhow::Ok(crate::world::message(&object, "RebootPending"))
    };

    let devices = json!([{"type": "mapped", "deviceID": "gpu"}]);
    world.edit("web", json!({"template": {"socket": 2, "cores": 2, "pciDevices": devices}})).await?;
    assert_says(&pending(&world).await?, "cores, hostpci0, sockets");
    operator.restart().await?;
    world.edit("web", json!({"template": {"memory": 512}})).await?;
    assert_says(&pending(&world).await?, "cores, hostpci0, memory, sockets");
    assert_eq!(world.running("web").await?.boots.len(), 1);

    world.pve.set_ignores_shutdown(vmid, true);
    world.pve.drop_next_reply("POST", "shutdown");
    world.edit("web", json!({"rebootPolicy": "Force"})).await?;
    let guest = world.running("web").await?;
    assert_eq!((guest.boots.len(), guest.pending.len(), guest.get("memory")), (2, 0, Some("512")));
    assert_eq!(harness::condition(&world.get("web").await?, "RebootPending"), None);

    // Without hot-plugging, a network device needs a reboot like anything else.
    world.pve.set_option(vmid, "hotplug", "0");
    world
        .edit("web", json!({"template": {"network": [nic("virtio", "vmbr0"), nic("virtio", "vmbr1")]}}))
        .await?;
    let guest = world.running("web").await?;
    assert_eq!((guest.boots.len(), guest.property("net1", "bridge")), (3, Some("vmbr1".into())));
    Ok(())
}

#[tokio::test]
async fn power_and_vmid_are_as_declared() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let _operator = world.start_operator().await?;
    let range = json!({"start": VM_TEMPLATE_VMID, "end": VM_TEMPLATE_VMID + 1});
    world.create("web", json!({"vmidRange": range, "powerState": "Stopped"})).await?;
    let vmid = VM_TEMPLATE_VMID + 1;
    assert_eq!(world.ready("web", "Stopped").await?["status"]["status"]["id"], vmid);
    assert!(world.pve.guest(vmid).unwrap().boots.is_empty());

    for (name, spec) in [("full", json!({"vmidRange": range})), ("taken", json!({"vmid": vmid}))] {
        world.create(name, spec).await?;
        world.not_ready(name, "VmidTaken").await?;
        world.delete(name).await?;
    }

    // A guest that does not answer is asked first, and then loses its power.
    world.pve.set_ignores_shutdown(vmid, true);
    world.pve.start_guest(vmid);
    world.wait_guest(vmid, "a stop", |it| !it.running()).await?;
    world.edit("web", json!({"powerState": "Running", "enableAutoStart": false})).await?;
    world.running("web").await?;
    world.pve.stop_guest(vmid);
    world.wait_guest(vmid, "a start", |it| it.running()).await?;
    world.delete("web").await?;
    assert!(world.pve.guest(vmid).is_none() && !world.writes_after(0).contains(&"POST stop".to_owned()));
    Ok(())
}

#[tokio::test]
async fn a_takeover_reboots_nothing_and_applies_nothing_that_kubemox_ignored() -> Result<()> {
    let world = World::with_vms(Version::V8_4).await?;
    let vmid = world.pve.add_vm("pve1", "WEB");
    world.pve.start_guest(vmid);
    let template = json!({
        "socket": 2, "cores": 1, "memory": 1024, "disk": [disk("scsi0", 4)], "network": [nic("virtio", "vmbr0")],
        "cloudInitConfig": {"user": "ops", "password": "inline"},
    });
    world.inherit(world.manifest("web", json!({"template": template})), None, kubemox_status(vmid)).await?;
    let operator = world.start_restless_operator().await?;

    assert_says(&world.falsehood("web", "SpecHonoured", "AdoptedAsIs").await?, "cipassword, ciuser, sockets");
    world.wait_at_rest(&operator).await?;
    world.assert_only_marked(1);

    world.edit("web", json!({"template": {"memory": 2048}})).await?;
    let guest = world.running("web").await?;
    assert_eq!((guest.vmid, guest.boots.len(), guest.get("sockets")), (vmid, 2, Some("1")));
    Ok(())
}
