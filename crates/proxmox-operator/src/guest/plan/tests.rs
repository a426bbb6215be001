use serde_json::{Value, json};

use super::Action::*;
use super::*;
use crate::container::tests::validate as container;
use crate::guest::Password;
use crate::policy::Policy;
use crate::pve::{GuestKind, Location};
use crate::virtual_machine::tests::validate as vm;

const MAC: &str = "02:00:00:00:00:01";

fn guest(kind: GuestKind, status: &str, config: Value) -> Guest {
    Guest {
        at: Location { kind, node: "n1".into(), vmid: 100 },
        config: serde_json::from_value(config).unwrap(),
        power: serde_json::from_value(json!({"status": status})).unwrap(),
    }
}

fn container_guest(status: &str, tags: &str) -> Guest {
    let config = json!({
        "hostname": "web", "cores": "2", "tags": tags, "features": "keyctl=1",
        "rootfs": "lvm:vm-100-disk-0,size=8G", "mp0": "lvm:vm-100-disk-1,mp=/data,size=2G",
        "net0": format!("name=eth0,bridge=vmbr0,hwaddr={MAC},tag=7"),
    });
    guest(GuestKind::Container, status, config)
}

fn vm_guest() -> Guest {
    let config = json!({
        "name": "WEB", "sockets": 2, "cores": 2, "memory": "current=2048", "vga": "memory=16,type=virtio",
        "scsi0": "lvm:vm-100-disk-0,size=1T", "scsi1": "lvm:vm-100-disk-1,size=8G", "efidisk0": "lvm:vm-100-disk-2,size=4M",
        "ide2": "local:iso/a.iso,media=cdrom", "hostpci0": "0000:03:00,rombar=0", "cipassword": "**********",
        "net0": format!("virtio={MAC},bridge=vmbr0,firewall=1"), "net1": format!("e1000={MAC},bridge=vmbr1"),
    });
    guest(GuestKind::VirtualMachine, "running", config)
}

/// The record of a guest that was made from the unpatched spec.
fn record(base: Result<Wanted, reconcile_core::Outcome>) -> Record {
    Record { fixed: base.unwrap().fixed, ..Record::default() }
}

fn summary(plan: Plan) -> (Vec<Action>, Vec<&'static str>) {
    (plan.actions, plan.differences.iter().map(|(reason, _)| *reason).collect())
}

fn params(options: &[(&str, &str)]) -> Params {
    options.iter().map(|(key, value)| param(*key, value)).collect()
}

fn set(options: &[(&str, &str)]) -> Vec<Action> {
    vec![Configure(params(options))]
}

fn template(template: Value) -> Value {
    json!({"template": template})
}

fn image(reference: &str) -> Image {
    Image { reference: reference.into(), storage: "local".into() }
}

fn with_image(reference: &str, protected: bool) -> Wanted {
    let template = json!({"name": null, "image": image(reference), "disk": [{"storage": "lvm", "size": 8}]});
    container(json!({"deletionProtection": protected, "template": template})).unwrap()
}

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
            None,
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
                Configure(params(&[
                    ("ipconfig0", "ip=dhcp"),
                    ("sshkeys", "ssh-ed25519%20A%2B%2F%3D%20a%40b"),
                ])),
            ],
            vec![],
        ),
    ] {
        let plan = plan(&vm(patch.clone()).unwrap(), &vm_guest(), &record(vm(json!({}))), None);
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
    let actions =
        |wanted: &Wanted, ids| plan(wanted, &vm_guest(), &listing(ids, vm(json!({}))), None).actions;
    assert_eq!(actions(&shorter, &[]), []);
    assert_eq!(actions(&shorter, &["net0", "net1", "scsi1", "hostpci0"]), set(&[("delete", "net1,scsi1")]));
    assert_eq!(actions(&vm(json!({})).unwrap(), &["net1", "scsi1"]), []);

    let record = listing(&["mount:/data", "tag:old"], container(json!({})));
    let plan = plan(&container(json!({})).unwrap(), &container_guest("running", "old;theirs"), &record, None);
    assert_eq!(plan.actions, set(&[("tags", "theirs"), ("delete", "mp0")]));
}

#[test]
fn a_password_is_written_only_when_its_version_changes() {
    let wanted = vm(json!({"additionalConfig": {"cipassword": "new"}})).unwrap();
    for (written, expected) in [("new", vec![]), ("old", set(&[("cipassword", "new")]))] {
        let record = Record { password: Some(Password::inline(written).version), ..record(vm(json!({}))) };
        assert_eq!(plan(&wanted, &vm_guest(), &record, None).actions, expected);
    }
}

#[test]
fn power_follows_the_spec_and_the_record() {
    use PowerAction::*;
    let (old, new) = (Record::default(), Record { new: true, ..Record::default() });
    let rebooting = Record { rebooting: true, ..Record::default() };
    let manual = json!({"enableAutoStart": false});
    for (patch, status, record, pending, expected) in [
        (json!({}), "stopped", &old, false, Some(Start)),
        (manual.clone(), "stopped", &old, false, None),
        (manual.clone(), "stopped", &new, false, Some(Start)),
        (manual, "stopped", &rebooting, false, Some(Start)),
        (json!({"enableAutoStart": false, "powerState": "Running"}), "stopped", &old, false, Some(Start)),
        (json!({"powerState": "Stopped"}), "stopped", &new, false, None),
        (json!({"powerState": "Stopped"}), "running", &old, true, Some(Stop)),
        (json!({}), "running", &old, true, Some(Reboot)),
        (json!({"rebootPolicy": "Manual"}), "running", &old, true, None),
    ] {
        assert_eq!(
            power(&container(patch.clone()).unwrap(), &container_guest(status, ""), record, pending),
            expected,
            "{patch}"
        );
    }
}

#[test]
fn an_unmanaged_guest_is_only_finished() {
    let (guest, wanted) = (container_guest("stopped", ""), container(template(json!({"cores": 4}))).unwrap());
    for (policy, new, acts) in [
        (Policy::EnsureExists, true, true),
        (Policy::EnsureExists, false, false),
        (Policy::WatchOnly, true, false),
    ] {
        let (wanted, record) = (Wanted { policy, ..wanted.clone() }, Record { new, ..Record::default() });
        assert_eq!(!plan(&wanted, &guest, &record, None).actions.is_empty(), acts);
        assert_eq!(power(&wanted, &guest, &record, false).is_some(), acts);
    }
}

#[test]
fn an_adopted_guest_keeps_what_differs_until_the_spec_changes() {
    let wanted = |size, bridge| {
        container(template(json!({"disk": [{"size": size}], "network": [{"bridge": bridge}]}))).unwrap()
    };
    let guest = container_guest("running", "");
    let tolerated = lacking(&wanted(50, "a"), &guest.config, &Record::default());
    assert_eq!(
        json!(tolerated),
        json!({"net0": &reconcile_core::digest("bridge=a")[..8], "rootfs": &reconcile_core::digest("50")[..8]})
    );
    let record = Record { tolerated, ..record(container(json!({}))) };
    assert_eq!(summary(plan(&wanted(50, "a"), &guest, &record, None)), (vec![], vec!["AdoptedAsIs"]));
    assert!(matches!(plan(&wanted(51, "b"), &guest, &record, None).actions[..], [Configure(_), Grow(_, 51)]));
}

#[test]
fn only_an_unprotected_guest_of_a_known_image_is_replaced() {
    let (guest, old) = (container_guest("running", "img-app-1"), image("app:1"));
    let decide = |wanted: Wanted, applied| {
        summary(plan(&wanted, &guest, &Record { new: true, ..Record::default() }, applied))
    };
    assert_eq!(decide(with_image("app:1", false), Some(&old)), (vec![], vec![]));
    assert_eq!(decide(with_image("app:2", false), Some(&old)), (vec![Replace(image("app:2"))], vec![]));
    assert_eq!(decide(with_image("app:2", true), Some(&old)), (vec![], vec!["ImageNotApplied"]));
    assert_eq!(decide(with_image("app:2", false), None), (vec![], vec!["ImageNotApplied"]));
    let unmanaged = Wanted { policy: Policy::EnsureExists, ..with_image("app:2", false) };
    assert_eq!(decide(unmanaged, Some(&old)), (vec![], vec!["NotManaged"]));
}

#[test]
fn the_applied_image_is_read_from_status_and_tags() {
    for (tags, reported, adopting, expected) in [
        ("prod;img-app-2", None, false, Some("app:2")),
        ("", None, true, Some("app:2")),
        ("", None, false, None),
        ("prod", None, true, None),
        ("img-app-1", Some("app:1"), true, Some("app:1")),
        ("img-app-2", Some("app:1"), true, Some("app:2")),
    ] {
        let applied = applied_image(
            &with_image("app:2", false),
            &container_guest("running", tags),
            reported.map(image),
            adopting,
        );
        assert_eq!(applied, expected.map(image), "{tags} {reported:?}");
    }
}
