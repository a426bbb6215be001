use serde_json::{Value, json};

use super::Change::*;
use super::*;
use crate::api::Image;
use crate::container::tests::validate as container;
use crate::guest::identity::{Proof, Scope};
use crate::guest::mark::{Mark, Owner, Summary};
use crate::guest::observation::{Existing, Remains, Site};
use crate::guest::wanted::Password;
use crate::policy::Policy;
use crate::pve::{Config, Guest, GuestKind, Location, Params, Shutdown, param};
use crate::virtual_machine::tests::validate as vm;

const MAC: &str = "02:00:00:00:00:01";

pub fn identity() -> Identity {
    Identity {
        owner: Owner { cluster: "c".into(), kind: "K".into(), object: "o".into(), uid: "u".into() },
        scope: Scope { kind: GuestKind::Container, pool: None, creating_on: None },
        is_template: false,
        name: "web".into(),
        early_name: None,
        bound: Some(100),
        reported: None,
        last_node: None,
        inherits: false,
        adopt: None,
        predecessors: None,
        endpoint: None,
    }
}

pub fn seen(guest: &Guest) -> Existing {
    Existing {
        site: Site { has_file: true, ..Site::default() },
        ..Existing::new(guest.clone(), Proof::Marked)
    }
}

pub fn plan_for(wanted: &Wanted, seen: Existing, record: &Record) -> Plan {
    super::plan(wanted, &identity(), &Observed::Existing(Box::new(seen)), record.clone(), None)
}

fn plan(wanted: &Wanted, guest: &Guest, record: &Record) -> Plan {
    plan_for(wanted, seen(guest), record)
}

fn changes(plan: Plan) -> Vec<Change> {
    let change = |action| if let Action::Change(_, change) = action { change } else { panic!("{action}") };
    plan.actions.into_iter().map(change).collect()
}

/// The record once a plan has been made.
fn bound(wanted: &Wanted, guest: &Guest, record: &Record) -> Record {
    plan(wanted, guest, record).binding.unwrap().record
}

/// The guest with these options set, or with an empty value removed.
pub fn with(guest: &Guest, options: &[(&str, &str)]) -> Guest {
    let all = guest.config.options().chain(options.iter().copied());
    let config: serde_json::Map<_, _> =
        all.map(|(option, value)| (option.to_owned(), json!(value))).collect();
    Guest { config: serde_json::from_value::<Config>(config.into()).unwrap(), ..guest.clone() }
}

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

pub fn vm_guest() -> Guest {
    let config = json!({
        "name": "WEB", "sockets": 2, "cores": 2, "memory": "current=2048", "vga": "memory=16,type=virtio",
        "scsi0": "lvm:vm-100-disk-0,size=1T", "scsi1": "lvm:vm-100-disk-1,size=8G", "efidisk0": "lvm:vm-100-disk-2,size=4M",
        "ide2": "local:iso/a.iso,media=cdrom", "hostpci0": "0000:03:00,rombar=0", "cipassword": "**********",
        "net0": format!("virtio={MAC},bridge=vmbr0,firewall=1"), "net1": format!("e1000={MAC},bridge=vmbr1"),
    });
    guest(GuestKind::VirtualMachine, "running", config)
}

/// The record of a guest that was made from the unpatched spec.
pub fn record(base: Result<Wanted, reconcile_core::Outcome>) -> Record {
    Record {
        vmid: Some(100),
        fixed: base.unwrap().fixed,
        originals: Some(Default::default()),
        ..Record::default()
    }
}

fn summary(plan: Plan) -> (Vec<Change>, Vec<&'static str>) {
    let reasons = plan.differences.iter().map(|(reason, _)| *reason).collect();
    (changes(plan), reasons)
}

fn params(options: &[(&str, &str)]) -> Params {
    options.iter().map(|(key, value)| param(*key, value)).collect()
}

fn set(options: &[(&str, &str)]) -> Vec<Change> {
    vec![Configure { options: params(options), password_version: None }]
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
    assert_eq!(summary(self::plan(&ignored, &vm_guest(), &old)), (vec![], vec!["AdoptedAsIs"]));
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

#[test]
fn power_follows_the_spec_and_the_record() {
    let old = record(container(json!({})));
    let new = Record { new: true, ..old.clone() };
    let rebooting = Record { rebooting: true, ..old.clone() };
    let written = Record { written: ["features".into()].into(), ..old.clone() };
    let timed_out = Record { shutdown_timed_out: Some(0), ..written.clone() };
    let manual = json!({"enableAutoStart": false});
    let shutdown = |timeout_seconds, force| Shutdown { timeout_seconds, force };
    for (patch, status, record, expected) in [
        (json!({}), "stopped", &old, Some(Start)),
        (manual.clone(), "stopped", &old, None),
        (manual.clone(), "stopped", &new, Some(Start)),
        (manual, "stopped", &rebooting, Some(Start)),
        (json!({"enableAutoStart": false, "powerState": "Running"}), "stopped", &old, Some(Start)),
        (json!({"powerState": "Stopped"}), "stopped", &new, None),
        (json!({"powerState": "Stopped"}), "running", &written, Some(Stop(shutdown(600, true)))),
        (json!({}), "running", &old, None),
        (json!({}), "running", &written, Some(Reboot(shutdown(600, false)))),
        (json!({"shutdownTimeoutSeconds": 5}), "running", &written, Some(Reboot(shutdown(5, false)))),
        (json!({}), "running", &timed_out, None),
        (json!({"rebootPolicy": "Force"}), "running", &timed_out, Some(Reboot(shutdown(600, true)))),
        (json!({"rebootPolicy": "Manual"}), "running", &written, None),
    ] {
        let guest = with(&container_guest(status, ""), &[("startup", "order=2,down=600")]);
        let seen = Existing { pending: vec!["features".into()], ..seen(&guest) };
        assert_eq!(
            changes(plan_for(&container(patch.clone()).unwrap(), seen, record)).pop(),
            expected,
            "{patch}"
        );
    }
}

#[test]
fn the_ha_manager_is_never_asked_for_a_reboot() {
    let power = serde_json::from_value(json!({"status": "running", "ha": {"managed": 1}})).unwrap();
    let container_guest = Guest { power, ..container_guest("", "") };
    let vm_guest = Guest { power: container_guest.power.clone(), ..vm_guest() };
    for (wanted, guest, expected) in [
        (vm(json!({})), vm_guest, vec![RebootOutsideHa(60)]),
        (container(json!({})), container_guest, vec![]),
    ] {
        let record = Record { written: ["cores".into()].into(), ..record(wanted.clone()) };
        let plan =
            plan_for(&wanted.unwrap(), Existing { pending: vec!["cores".into()], ..seen(&guest) }, &record);
        assert!(plan.reboot_pending.is_some());
        assert_eq!(changes(plan), expected);
    }
}

#[test]
fn an_unmanaged_guest_is_only_finished() {
    let guest = container_guest("stopped", "");
    let wanted = container(template(json!({"cores": 4}))).unwrap();
    for (policy, new, count) in
        [(Policy::EnsureExists, true, 2), (Policy::EnsureExists, false, 0), (Policy::WatchOnly, true, 0)]
    {
        let record = Record { new, ..record(container(json!({}))) };
        assert_eq!(plan(&Wanted { policy, ..wanted.clone() }, &guest, &record).actions.len(), count);
    }
}

#[test]
fn an_adopted_guest_keeps_what_differs_until_the_spec_changes() {
    let wanted = |size, bridge| {
        container(template(json!({"disk": [{"size": size}], "network": [{"bridge": bridge}]}))).unwrap()
    };
    let guest = container_guest("running", "");
    let adoption =
        plan_for(&wanted(50, "a"), Existing { proof: Proof::Adopted, ..seen(&guest) }, &Record::default());
    assert!(adoption.binding.is_none());
    let [Change::Mark { notes, binding }] = &changes(adoption)[..] else { panic!("it is not only marked") };
    assert_eq!(
        json!(binding.record.tolerated),
        json!({"net0": &reconcile_core::digest("bridge=a")[..8], "rootfs": &reconcile_core::digest("50")[..8]})
    );
    // The notes stand in for a record that is lost.
    let marked = with(&guest, &[("description", notes)]);
    for record in [&binding.record, &Record::default()] {
        assert_eq!(summary(plan(&wanted(50, "a"), &marked, record)), (vec![], vec!["AdoptedAsIs"]));
        assert!(matches!(
            changes(plan(&wanted(51, "b"), &marked, record))[..],
            [Configure { .. }, Grow(_, 51)]
        ));
    }
}

#[test]
fn a_guest_that_is_reconnected_gets_the_edits_that_were_made_meanwhile() {
    let earlier = Mark { owner: Owner { cluster: "lost".into(), ..identity().owner }, vmid: 100 };
    let summary = Summary { added: ["net0.tag".into()].into(), ..Summary::of(&record(container(json!({})))) };
    let guest =
        with(&container_guest("running", ""), &[("description", &earlier.written_into("", Some(&summary)))]);
    let wanted = container(template(json!({"disk": [{"size": 9}]}))).unwrap();
    let plan = plan_for(&wanted, Existing { proof: Proof::Adopted, ..seen(&guest) }, &Record::default());
    let untagged = set(&[("net0", &format!("name=eth0,bridge=vmbr0,hwaddr={MAC}"))]);
    assert_eq!(changes(plan)[1..], [untagged, vec![Grow("rootfs".into(), 9)]].concat());
}

#[test]
fn only_an_unprotected_guest_of_a_known_image_is_upgraded() {
    let guest = container_guest("running", "img-app-1");
    let decide = |wanted: Wanted, guest: &Guest, reported: Option<&str>| {
        let seen = Existing { reported_image: reported.map(image), ..seen(guest) };
        let plan = plan_for(&wanted, seen, &record(container(json!({}))));
        let actions = plan.actions.iter().map(Action::to_string).collect::<Vec<_>>().join("; ");
        (actions, plan.differences.first().map(|(reason, _)| *reason))
    };
    let refused = (String::new(), Some("ImageNotApplied"));
    assert_eq!(decide(with_image("app:1", false), &guest, Some("app:1")), (String::new(), None));
    let helper = "create container upgrade-of-100 from app:2 on node n1".to_owned();
    assert_eq!(decide(with_image("app:2", false), &guest, Some("app:1")), (helper, None));
    assert_eq!(decide(with_image("app:2", true), &guest, Some("app:1")), refused);
    assert_eq!(decide(with_image("app:2", false), &guest, None), refused);
    for obstacle in [("protection", "1"), ("lxc.idmap", "u 0 1000 1"), ("rootfs", "/srv/root")] {
        assert_eq!(decide(with_image("app:2", false), &with(&guest, &[obstacle]), Some("app:1")), refused);
    }
    let unmanaged = Wanted { policy: Policy::EnsureExists, ..with_image("app:2", false) };
    assert_eq!(decide(unmanaged, &guest, Some("app:1")), (String::new(), Some("NotManaged")));
}

#[test]
fn a_guest_that_has_vanished_is_waited_for_unless_it_was_never_finished() {
    let wanted = Wanted { recreate_after: Duration::from_secs(300), ..with_image("app:1", false) };
    for (new, missing_since, awaited_since) in [
        (false, None, Some(1000)),
        (false, Some(701), Some(701)),
        (false, Some(700), None),
        (false, Some(5000), Some(1000)),
        (true, None, None),
    ] {
        let mut site = Site { supports_images: true, now: 1000, ..Site::default() };
        site.cluster.nodes = serde_json::from_value(json!([{"node": "n1"}])).unwrap();
        let record = Record { new, missing_since, ..Record::default() };
        let plan = super::plan(&wanted, &identity(), &Observed::Missing(Box::new(site)), record, None);
        assert_eq!(plan.awaited.map(|awaited| awaited.since), awaited_since);
        assert_eq!(plan.actions.len(), if awaited_since.is_some() { 0 } else { 2 });
    }
}

#[test]
fn a_guest_that_will_not_be_destroyed_is_not_stopped() {
    let plain = with(&vm_guest(), &[("startup", "down=600")]);
    let stop = Stop(Shutdown { timeout_seconds: 600, force: true });
    for (guest, may_destroy, expected, reason) in [
        (plain.clone(), true, vec![stop, Destroy], "Deleted"),
        (plain.clone(), false, vec![], "Forbidden"),
        (with(&plain, &[("protection", "1")]), true, vec![], "GuestProtected"),
    ] {
        let plan = deletion(
            &identity(),
            &Remains::Guest { guest: Box::new(guest), leftovers: Box::default(), may_destroy },
            None,
        );
        assert_eq!((plan.outcome.reason(), changes(plan)), (reason, expected));
    }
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
        let applied = binding::applied_image(
            &with_image("app:2", false),
            &container_guest("running", tags),
            reported.map(image),
            adopting,
        );
        assert_eq!(applied, expected.map(image), "{tags} {reported:?}");
    }
}
