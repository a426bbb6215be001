//! A node's lists of guests, and a guest's status.

use serde_json::{Value, json};

use super::{Call, Reply, Route, reply, route};
use crate::error::Result;
use crate::property::{self, GIB, MIB};
use crate::world::World;
use crate::{Guest, GuestKind, Version};

pub const AUDIT: &[(&str, &str)] = &[("/vms/{vmid}", "VM.Audit")];
pub const HOST_CPUS: u64 = 16;

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/lxc", |world, call| list(world, call, GuestKind::Container)),
    route("GET /nodes/{node}/qemu", |world, call| list(world, call, GuestKind::Vm)),
    route("GET /nodes/{node}/lxc/{vmid}/status/current", container_status).needs(AUDIT),
];

/// A guest that the caller may not audit is left out without a word.
pub fn visible<'a>(world: &'a World, call: &Call) -> impl Iterator<Item = &'a Guest> {
    world
        .guests
        .values()
        .filter(|guest| world.access.allows(&call.user, &format!("/vms/{}", guest.vmid), "VM.Audit"))
}

fn list(world: &World, call: &Call, kind: GuestKind) -> Result<Reply> {
    let guests = visible(world, call).filter(|guest| guest.kind == kind && guest.node == call.node());
    let mut entries: Vec<_> = guests.map(|guest| summary(guest, world.options.version)).collect();
    // PVE walks a Perl hash, so the order changes from call to call.
    fastrand::shuffle(&mut entries);
    reply(entries)
}

fn container_status(world: &mut World, call: &Call) -> Result<Reply> {
    let version = world.options.version;
    let guest = world.container(call.node(), call.vmid())?;
    let mut status = summary(guest, version);
    status["ha"] = if guest.ha_managed {
        json!({ "managed": 1, "state": ha_state(guest) })
    } else {
        json!({ "managed": 0 })
    };
    reply(status)
}

pub fn summary(guest: &Guest, version: Version) -> Value {
    let loose =
        |number: u64| if version == Version::V8_2 { json!(number.to_string()) } else { json!(number) };
    let is_container = guest.kind == GuestKind::Container;
    let disk = guest.property("rootfs", "size").and_then(|size| property::parse_size(&size));
    let mut entry = json!({
        "vmid": loose(guest.vmid.into()),
        "name": guest.name(),
        "status": if guest.running() { "running" } else { "stopped" },
        "uptime": guest.started.map_or(0, |started| started.elapsed().as_secs()),
        "cpus": guest.number("cores").unwrap_or(if is_container { HOST_CPUS } else { 1 }),
        "maxmem": guest.number("memory").unwrap_or(512).saturating_mul(MIB),
        "maxdisk": disk.unwrap_or(if is_container { 4 * GIB } else { 0 }),
        "cpu": 0, "mem": 0, "disk": 0, "diskread": 0, "diskwrite": 0, "netin": 0, "netout": 0,
    });
    if is_container {
        entry["type"] = "lxc".into();
        entry["swap"] = 0.into();
        entry["maxswap"] = guest.number("swap").unwrap_or(0).saturating_mul(MIB).into();
    }
    if guest.running() {
        entry["pid"] = loose(20_000 + guest.serial);
        entry["cpu"] = 0.0125.into();
        entry["mem"] = (12 * MIB).into();
    }
    if guest.is_template() {
        entry["template"] = 1.into();
    }
    add_tags_and_lock(&mut entry, guest);
    entry
}

pub fn add_tags_and_lock(entry: &mut Value, guest: &Guest) {
    for option in ["tags", "lock"] {
        if let Some(value) = guest.get(option) {
            entry[option] = value.into();
        }
    }
}

pub fn ha_state(guest: &Guest) -> &'static str {
    if guest.running() { "started" } else { "stopped" }
}
