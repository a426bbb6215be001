//! The cluster as a whole: its version, nodes, VMIDs and resources.

use serde_json::{Value, json};

use super::guests::{self, HOST_CPUS};
use super::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result};
use crate::params::{Rule, optional};
use crate::property::GIB;
use crate::world::World;
use crate::{Guest, Version, ha};

pub const ROUTES: &[Route] = &[
    route("GET /version", version),
    route("GET /nodes", |world, call| reply(nodes(world, call))),
    route("GET /nodes/{node}/status", node_status).needs(&[("/nodes/{node}", "Sys.Audit")]),
    route("GET /cluster/status", cluster_status).needs(&[("/", "Sys.Audit")]),
    route("GET /cluster/replication", replication),
    route("GET /cluster/nextid", next_id).takes(&[&[optional("vmid", Rule::Vmid)]]),
    route("GET /cluster/resources", resources)
        .takes(&[&[optional("type", Rule::OneOf(&["vm", "storage", "node", "sdn"]))]]),
];

const HOST_MEMORY: u64 = 64 * GIB;
const HOST_UPTIME: u64 = 86_400;

fn release(world: &World) -> (&'static str, &'static str) {
    match world.options.version {
        Version::V8_2 => ("8.2", "8.2.4"),
        Version::V8_4 => ("8.4", "8.4.1"),
        Version::V9_1 => ("9.1", "9.1.1"),
    }
}

fn version(world: &mut World, _: &Call) -> Result<Reply> {
    let (release, version) = release(world);
    reply(json!({ "release": release, "version": version, "repoid": "0123456789abcdef" }))
}

fn nodes(world: &World, call: &Call) -> Vec<Value> {
    let entry = |(node, &online): (&String, &bool)| {
        let status = if online { "online" } else { "offline" };
        let mut entry = json!({ "id": format!("node/{node}"), "type": "node", "node": node, "status": status, "level": "" });
        if online && world.access.allows(&call.user, &format!("/nodes/{node}"), "Sys.Audit") {
            entry["maxcpu"] = HOST_CPUS.into();
            entry["maxmem"] = HOST_MEMORY.into();
            let guests = world.guests.values().filter(|guest| guest.node == *node && guest.running());
            let used = guests.filter_map(|guest| guests::summary(guest, Version::V9_1)["maxmem"].as_u64());
            entry["mem"] = used.fold(GIB, u64::saturating_add).min(HOST_MEMORY).into();
            entry["uptime"] = HOST_UPTIME.into();
        }
        entry
    };
    world.nodes.iter().map(entry).collect()
}

fn node_status(world: &mut World, _: &Call) -> Result<Reply> {
    reply(json!({
        "pveversion": format!("pve-manager/{}/0123456789abcdef", release(world).1),
        "uptime": HOST_UPTIME,
        "loadavg": ["0.10", "0.08", "0.05"],
        "cpuinfo": { "cpus": HOST_CPUS, "cores": HOST_CPUS, "sockets": 1, "mhz": "2400.000" },
        "memory": { "total": HOST_MEMORY, "used": GIB, "free": HOST_MEMORY - GIB },
    }))
}

fn cluster_status(world: &mut World, _: &Call) -> Result<Reply> {
    let cluster = json!({ "type": "cluster", "id": "cluster", "name": "demo", "nodes": world.nodes.len(), "quorate": 1, "version": 2 });
    let members = world.nodes.iter().zip(1..).map(|((node, &online), number)| {
        json!({
            "type": "node", "id": format!("node/{node}"), "name": node, "nodeid": number, "level": "",
            "online": u8::from(online), "local": u8::from(node == "pve1"), "ip": format!("192.0.2.{number}"),
        })
    });
    reply(std::iter::once(cluster).chain(members).collect::<Value>())
}

/// The jobs are only listed: nothing is copied.
fn replication(world: &mut World, call: &Call) -> Result<Reply> {
    let job = |guest: &Guest| {
        let target = world.nodes.keys().find(|node| **node != guest.node);
        json!({ "id": format!("{}-0", guest.vmid), "type": "local", "guest": guest.vmid, "jobnum": 0, "target": target })
    };
    let replicated = guests::visible(world, call).filter(|guest| world.attachments.is_replicated(guest.vmid));
    reply(replicated.map(job).collect::<Value>())
}

/// Reserves nothing, and answers with a string although the schema promises an integer.
fn next_id(world: &mut World, call: &Call) -> Result<Reply> {
    let vmid = call.number("vmid").unwrap_or_else(|| world.next_vmid());
    if world.guests.contains_key(&vmid) {
        return Err(Error::parameter("vmid", format!("VM {vmid} already exists")));
    }
    reply(vmid.to_string())
}

fn resources(world: &mut World, call: &Call) -> Result<Reply> {
    let wants = |kind| call.get("type").is_none_or(|wanted| wanted == kind);
    let mut entries = Vec::new();
    if wants("vm") {
        entries.extend(guests::visible(world, call).map(|guest| guest_resource(world, call, guest)));
    }
    if wants("node") {
        entries.extend(nodes(world, call));
    }
    if wants("storage") {
        entries.extend(storage_resources(world, call));
    }
    reply(entries)
}

/// Place, pool, tags and lock are current. The rest is as old as the last statistics for that VMID.
fn guest_resource(world: &World, call: &Call, guest: &Guest) -> Value {
    let Guest { vmid, node, .. } = guest;
    let kind = guest.kind.api_name();
    let mut entry = json!({ "id": format!("{kind}/{vmid}"), "vmid": vmid, "node": node, "type": kind, "status": "unknown" });
    if let Some(reported) = world.statistics.get(vmid).filter(|_| world.is_online(node)) {
        let summary = guests::summary(reported, Version::V9_1);
        for key in ["name", "uptime", "maxmem", "maxdisk", "mem", "disk", "cpu"] {
            entry[key] = summary[key].clone();
        }
        entry["status"] = reported.state().into();
        entry["maxcpu"] = summary["cpus"].clone();
        entry["template"] = u8::from(reported.is_template()).into();
    }
    guests::add_tags_and_lock(&mut entry, guest);
    let may_see = |pool: &&String| world.access.allows(&call.user, &format!("/pool/{pool}"), "Pool.Audit");
    if let Some(pool) = world.access.pool_members.get(vmid).filter(may_see) {
        entry["pool"] = pool.as_str().into();
    }
    let sid = ha::sid(guest);
    if let Some(state) = world.ha.state(&sid).or(world.ha.requested(&sid)) {
        entry["hastate"] = state.into();
    }
    entry
}

fn storage_resources(world: &World, call: &Call) -> Vec<Value> {
    let mut entries = Vec::new();
    for (storage, kind) in &world.storages.kinds {
        if world.access.allows(&call.user, &format!("/storage/{storage}"), "Datastore.Audit") {
            entries.extend(world.nodes.iter().map(|(node, &online)| {
                json!({
                    "id": format!("storage/{node}/{storage}"), "type": "storage", "storage": storage, "node": node,
                    "plugintype": kind.api_name(), "content": world.storages.content(storage).join(","),
                    "status": if online { "available" } else { "unknown" },
                })
            }));
        }
    }
    entries
}
