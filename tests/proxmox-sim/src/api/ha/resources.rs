//! The guests that the HA manager looks after.

use serde_json::{Value, json};

use super::{COMMENT, EDITS, READ, WRITE, during, groups};
use crate::Version;
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::ha::{self, Command, placement};
use crate::params::{self, COUNT, Param, Rule, optional, required};
use crate::world::World;

pub const SID: Param = required("sid", Rule::Format(r"((vm|ct):)?\d+", "invalid resource ID"));
const TYPE: Param = optional("type", Rule::OneOf(&["ct", "vm"]));
const TARGET: &[&[Param]] = &[&[required("node", params::NODE)]];
const OPTIONS: &[Param] = &[
    COMMENT,
    optional("failback", Rule::Boolean).since(Version::V9_1),
    optional("group", params::CONFIG_ID),
    optional("max_relocate", COUNT),
    optional("max_restart", COUNT),
    optional("state", Rule::OneOf(&["started", "stopped", "enabled", "disabled", "ignored"])),
];

pub const ROUTES: &[Route] = &[
    route("GET /cluster/ha/resources", list).takes(&[&[TYPE]]).needs(READ),
    route("POST /cluster/ha/resources", create).takes(&[OPTIONS, &[SID, TYPE]]).needs(WRITE),
    route("GET /cluster/ha/resources/{sid}", read).needs(READ),
    route("PUT /cluster/ha/resources/{sid}", update).takes(&[OPTIONS, EDITS]).needs(WRITE),
    route("DELETE /cluster/ha/resources/{sid}", delete)
        .takes(&[&[optional("purge", Rule::Boolean).since(Version::V9_1)]])
        .needs(WRITE),
    route("POST /cluster/ha/resources/{sid}/migrate", |world, call| {
        request_move(world, call, Command::Migrate)
    })
    .takes(TARGET)
    .needs(WRITE),
    route("POST /cluster/ha/resources/{sid}/relocate", |world, call| {
        request_move(world, call, Command::Relocate)
    })
    .takes(TARGET)
    .needs(WRITE),
];

/// A bare VMID stands for the guest that has it.
fn sid(world: &World, call: &Call) -> Result<String> {
    let Some(vmid) = call.number::<u32>("sid") else { return Ok(call.text("sid").to_owned()) };
    let unknown = || Error::failed(format!("unable to detect SID from VMID - VM/CT {vmid} does not exist"));
    world.guests.get(&vmid).map(ha::sid).ok_or_else(unknown)
}

fn missing(sid: &str) -> Error {
    Error::failed(format!("no such resource '{sid}'"))
}

fn list(world: &mut World, call: &Call) -> Result<Reply> {
    let mut entries = super::show_all(&world.ha.resources, "sid");
    entries.retain(|entry| call.get("type").is_none_or(|wanted| entry["type"] == wanted));
    reply(entries)
}

fn read(world: &mut World, call: &Call) -> Result<Reply> {
    let sid = sid(world, call)?;
    reply(super::show(&world.ha.resources, "sid", &sid).ok_or_else(|| missing(&sid))?)
}

/// Unlike an update, this does not look whether the group exists.
fn create(world: &mut World, call: &Call) -> Result<Reply> {
    let sid = sid(world, call)?;
    let (kind, vmid) = sid.split_once(':').unwrap_or_default();
    fail_if!(call.get("type").is_some_and(|given| given != kind), "types does not match");
    if call.get("group").is_some() {
        groups::check_supported(world, "invalid parameter 'group'")?;
    }
    fail_if!(world.ha_guest(&sid).is_none(), "resource '{kind}:{vmid}' does not exist in cluster");
    let resource = during("create resource", || {
        fail_if!(world.ha.resources.contains_key(&sid), "resource ID '{sid}' already defined");
        super::edited([("type".into(), kind.into())].into(), call, OPTIONS)
    })?;
    world.set_ha_resource(&sid, Some(resource));
    reply(Value::Null)
}

fn update(world: &mut World, call: &Call) -> Result<Reply> {
    let sid = sid(world, call)?;
    if let Some(group) = call.get("group") {
        groups::check_supported(world, "invalid parameter 'group'")?;
        fail_if!(!world.ha.groups.contains_key(group), "HA group '{group}' does not exist");
    }
    if call.get("state") != Some("disabled") {
        world.ha.check_not_in_error(&sid)?;
    }
    let resource = during("update resources config", || {
        super::check_digest(&world.ha.resources, call)?;
        super::edited(world.ha.resources.get(&sid).ok_or_else(|| missing(&sid))?.clone(), call, OPTIONS)
    })?;
    world.set_ha_resource(&sid, Some(resource));
    reply(Value::Null)
}

/// The guest stays as it is, running or not.
fn delete(world: &mut World, call: &Call) -> Result<Reply> {
    let sid = sid(world, call)?;
    fail_if!(!world.ha.resources.contains_key(&sid), "cannot delete service '{sid}', not HA managed!");
    world.set_ha_resource(&sid, None);
    if call.flag("purge") != Some(false) {
        world.ha.purge_from_rules(&sid);
    }
    reply(Value::Null)
}

/// Succeeds even if the manager will drop the command.
fn request_move(world: &mut World, call: &Call, command: fn(String) -> Command) -> Result<Reply> {
    let sid = sid(world, call)?;
    fail_if!(!world.ha.is_managed(&sid), "resource '{sid}' is not HA managed");
    world.ha.check_not_in_error(&sid)?;
    world.ha.commands.push((sid.clone(), command(call.node().to_owned())));
    if world.options.version < Version::V9_1 {
        return reply(Value::Null);
    }
    let mut data = json!({ "sid": sid, "requested-node": call.node() });
    if let Some(blockers) = blockers(world, &sid, call.node()) {
        data["blocking-resources"] = blockers;
    }
    reply(data)
}

/// What keeps a resource from moving to `node`, as the API shows it.
pub fn blockers(world: &World, sid: &str, node: &str) -> Option<Value> {
    let blockers = placement::blockers(world, sid, node);
    let entries = blockers.iter().map(|other| json!({ "sid": other, "cause": "resource-affinity" }));
    (!blockers.is_empty()).then(|| entries.collect())
}
