//! What an edit of the spec changes, and what its revert undoes.

use super::*;
use crate::guest::wanted::Password;

#[test]
fn only_what_differs_in_a_container_is_changed() {
    let mount = |path, size| json!({"path": path, "storage": "lvm", "size": size});
    let rewired = format!("name=eth0,hwaddr={MAC},bridge=a");
    for (patch, actions, differences) in [
        (json!({"startOnBoot": false, "tags": ["Prod"]}), vec![], vec![]),
        (
            template(
                json!({"cores": 2, "memory": 512, "nesting": false, "disk": [{"size": 8}], "network": [{"vlan": 7}]}),
            ),
            vec![],
            vec![],
        ),
        (
            json!({"name": "db", "tags": ["a"], "template": {"memory": 64}}),
            set(&[("hostname", "db"), ("memory", "64"), ("tags", "prod;a")]),
            vec![],
        ),
        (template(json!({"nesting": true})), set(&[("features", "keyctl=1,nesting=1")]), vec![]),
        (
            template(json!({"network": [{"bridge": "a", "vlan": 0}, {"bridge": "b", "ip": "192.0.2.7/24"}]})),
            set(&[("net0", &rewired), ("net1", "name=eth1,bridge=b,ip=192.0.2.7/24")]),
            vec![],
        ),
        (
            template(json!({"disk": [{"size": 9}], "mountPoints": [mount("/new", 1), mount("/data", 3)]})),
            vec![
                Allocate(params(&[("mp1", "lvm:1,mp=/new,backup=1")])),
                Grow("rootfs".into(), 9),
                Grow("mp0".into(), 3),
            ],
            vec![],
        ),
        (
            template(json!({"disk": [{"size": 7, "storage": "zfs"}, {}]})),
            vec![],
            vec!["DiskNotMoved", "DiskCannotShrink", "Unsupported"],
        ),
        (
            json!({"nodeName": "n2", "vmid": 200, "template": {"name": "alpine"}}),
            vec![],
            vec!["OnlyAtCreation", "OnlyAtCreation", "OnAnotherNode"],
        ),
    ] {
        let plan = plan(
            &container(patch.clone()).unwrap(),
            &container_guest("running", "prod"),
            &record(container(json!({}))),
        );
        assert_eq!(summary(plan), (actions, differences), "{patch}");
    }
}

#[test]
fn only_what_differs_in_a_vm_is_changed() {
    let disk = |device, size| json!({"device": device, "storage": "lvm", "size": size});
    let raw =
        json!({"vga": "type=virtio,memory=16", "efidisk0": "lvm:1,efitype=4m", "net1": "e1000,bridge=vmbr1"});
    let remodelled = format!("e1000={MAC},firewall=1,bridge=vmbr2");
    for (patch, actions, differences) in [
        (
            template(json!({"socket": 2, "cores": 2, "memory": 2048, "disk": [disk("scsi0", 1024)]})),
            vec![],
            vec![],
        ),
        (json!({"additionalConfig": raw}), vec![], vec![]),
        (
            json!({"additionalConfig": {"scsi1": "lvm:40,discard=on"}}),
            [set(&[("scsi1", "lvm:vm-100-disk-1,size=8G,discard=on")]), vec![Grow("scsi1".into(), 40)]]
                .concat(),
            vec![],
        ),
        (json!({"additionalConfig": {"scsi1": "zfs:8,format=qcow2"}}), vec![], vec!["DiskNotMoved"; 2]),
        (json!({"additionalConfig": {"scsi5": "lvm:vm-101-disk-0"}}), vec![], vec!["NotAllowed"]),
        (json!({"additionalConfig": {"vga": "type=virtio"}}), set(&[("vga", "type=virtio")]), vec![]),
        (template(json!({"network": [{"model": "virtio", "bridge": "vmbr0"}]})), vec![], vec![]),
        (
            template(json!({"network": [{"model": "e1000", "bridge": "vmbr2"}]})),
            set(&[("net0", &remodelled)]),
            vec![],
        ),
        (template(json!({"pciDevices": [{"type": "raw", "deviceID": "0000:03:00"}]})), vec![], vec![]),
        (
            template(json!({"pciDevices": [{"type": "mapped", "deviceID": "gpu", "primaryGPU": true}]})),
            set(&[("hostpci0", "rombar=0,mapping=gpu,x-vga=1")]),
            vec![],
        ),
        (
            template(json!({"disk": [disk("ide2", 1), disk("scsi2", 5)]})),
            vec![Allocate(params(&[("scsi2", "lvm:5")]))],
            vec!["SlotTaken"],
        ),
        (
            template(
                json!({"cloudInitConfig": {"sshKeys": ["ssh-ed25519 A+/= a@b"], "ipConfig": {"ip": "dhcp", "cidr": "24"}}}),
            ),
            vec![
                Allocate(params(&[("ide0", "lvm:cloudinit")])),
                set(&[("ipconfig0", "ip=dhcp"), ("sshkeys", "ssh-ed25519%20A%2B%2F%3D%20a%40b")]).remove(0),
            ],
            vec![],
        ),
    ] {
        let plan = plan(&vm(patch.clone()).unwrap(), &vm_guest(), &record(vm(json!({}))));
        assert_eq!(summary(plan), (actions, differences), "{patch}");
    }
}

#[test]
fn only_what_the_spec_once_listed_is_removed() {
    let nic = json!({"model": "virtio", "bridge": "vmbr0"});
    let shorter = vm(template(
        json!({"network": [nic], "disk": [{"device": "scsi0", "storage": "lvm", "size": 1024}]}),
    ))
    .unwrap();
    let listing =
        |ids: &[&str], base| Record { listed: ids.iter().map(|id| id.to_string()).collect(), ..record(base) };
    let actions = |wanted: &Wanted, ids| changes(plan(wanted, &vm_guest(), &listing(ids, vm(json!({})))));
    assert_eq!(actions(&shorter, &[]), []);
    assert_eq!(actions(&shorter, &["net0", "net1", "scsi1", "hostpci0"]), set(&[("delete", "net1,scsi1")]));
    assert_eq!(actions(&vm(json!({})).unwrap(), &["net1", "scsi1"]), []);

    let record = listing(&["mount:/data", "tag:old"], container(json!({})));
    let plan = plan(&container(json!({})).unwrap(), &container_guest("running", "old;theirs"), &record);
    assert_eq!(changes(plan), set(&[("tags", "theirs"), ("delete", "mp0")]));
}

#[test]
fn what_leaves_the_spec_is_undone() {
    let raw = |option: &str, value: &str| json!({"additionalConfig": {option: value}});
    let card = |rest: &str| format!("virtio={MAC},{rest}");
    let nics = |count: usize| {
        template(json!({"network": vec![json!({"model": "virtio", "bridge": "vmbr0"}); count]}))
    };
    let keys = template(json!({"cloudInitConfig": {"sshKeys": ["a b"]}}));
    let gpus = template(json!({"pciDevices": vec![json!({"type": "mapped", "deviceID": "gpu"}); 2]}));
    let stock = with(&vm_guest(), &[("net1", ""), ("ide0", "lvm:vm-100-cloudinit,media=cdrom")]);
    for (edit, written, undone) in [
        (raw("bios", "ovmf"), vec![("bios", "ovmf")], set(&[("delete", "bios")])),
        (raw("vga", "std"), vec![("vga", "std")], set(&[("vga", "memory=16,type=virtio")])),
        (raw("sockets", "2"), vec![], vec![]),
        (template(json!({"memory": 64})), vec![("memory", "64")], set(&[("memory", "2048")])),
        (keys, vec![("sshkeys", "a%20b")], set(&[("delete", "sshkeys")])),
        (
            raw("net0", "virtio,bridge=vmbr0,tag=5"),
            vec![("net0", &card("bridge=vmbr0,tag=5"))],
            set(&[("net0", &card("bridge=vmbr0,firewall=1"))]),
        ),
        (nics(2), vec![("net1", &card("bridge=vmbr0"))], set(&[("delete", "net1")])),
        (
            gpus,
            vec![("hostpci0", "rombar=0,mapping=gpu"), ("hostpci1", "mapping=gpu")],
            set(&[("hostpci0", "rombar=0,host=0000:03:00"), ("delete", "hostpci1")]),
        ),
        (raw("scsi2", "lvm:1"), vec![("scsi2", "lvm:vm-100-disk-7,size=1G")], set(&[("delete", "scsi2")])),
        (
            raw("scsi1", "lvm:8,ssd=1"),
            vec![("scsi1", "lvm:vm-100-disk-1,size=8G,ssd=1")],
            set(&[("scsi1", "lvm:vm-100-disk-1,size=8G")]),
        ),
    ] {
        let edited = bound(&vm(edit.clone()).unwrap(), &stock, &record(vm(json!({}))));
        let reverted = vm(json!({})).unwrap();
        assert_eq!(changes(plan(&reverted, &with(&stock, &written), &edited)), undone, "{edit}");
        assert_eq!(bound(&reverted, &stock, &edited).originals, Some(Default::default()), "{edit}");
    }
}

#[test]
fn what_an_earlier_release_set_is_unset_unless_the_guest_needs_it() {
    let first = json!({"cores": 2, "network": [{"bridge": "vmbr0", "vlan": 7}]});
    let guest = container_guest("running", "");
    let old = Record { originals: None, ..record(container(json!({}))) };
    let upgraded = plan(&container(template(first)).unwrap(), &guest, &old);
    assert!(upgraded.actions.is_empty());
    let plan = plan(&container(json!({})).unwrap(), &guest, &upgraded.binding.unwrap().record);
    assert_eq!(changes(plan), set(&[("net0", &format!("name=eth0,bridge=vmbr0,hwaddr={MAC}"))]));

    let ignored = vm(json!({"additionalConfig": {"scsi1": "lvm:40,discard=on"}})).unwrap();
    let old = Record { originals: None, ..record(vm(json!({}))) };
    assert_eq!(summary(super::plan(&ignored, &vm_guest(), &old)), (vec![], vec!["AdoptedAsIs"]));
}

#[test]
fn a_device_that_is_put_back_is_the_one_that_left() {
    let disk = |device, size| json!({"device": device, "storage": "lvm", "size": size});
    let nics = [json!({"model": "virtio", "bridge": "vmbr0"}), json!({"model": "e1000", "bridge": "vmbr1"})];
    let all =
        vm(template(json!({"disk": [disk("scsi0", 1024), disk("scsi1", 8)], "network": nics}))).unwrap();
    let fewer = vm(template(json!({"disk": [disk("scsi0", 1024)], "network": nics[..1]}))).unwrap();
    let before = with(&vm_guest(), &[("boot", "order=scsi1;scsi0")]);
    let record = bound(&fewer, &before, &bound(&all, &before, &record(vm(json!({})))));
    let erased = with(&before, &[("scsi1", ""), ("net1", ""), ("boot", "order=scsi0")]);
    let card = format!("e1000={MAC},bridge=vmbr1");

    let detached = with(&erased, &[("unused0", "lvm:vm-100-disk-1")]);
    let attached =
        [("net1", card.as_str()), ("scsi1", "lvm:vm-100-disk-1,size=8G"), ("boot", "order=scsi1;scsi0")];
    assert_eq!(changes(plan(&all, &detached, &record)), set(&attached));
    let pending = Existing { pending: vec!["scsi1".into()], ..seen(&erased) };
    assert_eq!(changes(plan_for(&all, pending, &record)), set(&attached));
    assert_eq!(changes(plan(&all, &erased, &record))[0], Allocate(params(&[("scsi1", "lvm:8")])));
    assert!(bound(&all, &before, &record).detached.is_empty());
}

#[test]
fn a_password_is_written_only_when_its_version_changes() {
    let wanted = vm(json!({"additionalConfig": {"cipassword": "new"}})).unwrap();
    let write =
        Configure { options: params(&[("cipassword", "new")]), password_version: wanted.password_version() };
    for (written, expected) in [("new", vec![]), ("old", vec![write])] {
        let record = Record { password: Some(Password::inline(written).version), ..record(vm(json!({}))) };
        assert_eq!(changes(plan(&wanted, &vm_guest(), &record)), expected);
    }
}
