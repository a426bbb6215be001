//! Tests of whole plans, and the guests and records that all tests of planning start from.

mod edits;
mod lifecycle;
mod ownership;

use serde_json::{Value, json};

use super::Change::*;
use super::*;
use crate::container::tests::validate as container;
use crate::guest::identity::{Proof, Scope};
use crate::guest::mark::Owner;
use crate::guest::observation::{Existing, Site};
use crate::pve::{Config, Guest, GuestKind, Location, Params, param};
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
