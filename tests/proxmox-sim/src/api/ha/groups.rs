//! HA groups: the nodes that resources prefer. PVE 9 has the endpoints, and refuses them.

use serde_json::Value;

use super::{COMMENT, EDITS, NODES, READ, WRITE, during};
use crate::Version;
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{self, Param, Rule, optional, required};
use crate::world::World;

const OPTIONS: &[Param] = &[
    COMMENT,
    optional("nodes", NODES),
    optional("nofailback", Rule::Boolean),
    optional("restricted", Rule::Boolean),
];
const NEW: &[Param] = &[
    required("group", params::CONFIG_ID),
    required("nodes", NODES),
    optional("type", Rule::OneOf(&["group"])),
];

pub const ROUTES: &[Route] = &[
    route("GET /cluster/ha/groups", list).needs(READ),
    route("POST /cluster/ha/groups", create).takes(&[NEW, OPTIONS]).needs(WRITE),
    route("GET /cluster/ha/groups/{group}", read).needs(READ),
    route("PUT /cluster/ha/groups/{group}", update).takes(&[OPTIONS, EDITS]).needs(WRITE),
    route("DELETE /cluster/ha/groups/{group}", delete).needs(WRITE),
];

pub fn check_supported(world: &World, refusal: &str) -> Result {
    fail_if!(world.options.version >= Version::V9_1, "{refusal}: ha groups have been migrated to rules");
    Ok(())
}

fn missing(group: &str) -> Error {
    Error::failed(format!("no such ha group '{group}'"))
}

fn list(world: &mut World, _: &Call) -> Result<Reply> {
    check_supported(world, "cannot index groups")?;
    reply(super::show_all(&world.ha.groups, "group"))
}

fn read(world: &mut World, call: &Call) -> Result<Reply> {
    check_supported(world, "cannot read group")?;
    let group = call.text("group");
    reply(super::show(&world.ha.groups, "group", group).ok_or_else(|| missing(group))?)
}

fn create(world: &mut World, call: &Call) -> Result<Reply> {
    check_supported(world, "cannot create group")?;
    let group = call.text("group");
    during("create ha group", || {
        fail_if!(world.ha.groups.contains_key(group), "ha group ID '{group}' already defined");
        let options = super::edited([("type".into(), "group".into())].into(), call, OPTIONS)?;
        world.ha.groups.insert(group.to_owned(), options);
        reply(Value::Null)
    })
}

fn update(world: &mut World, call: &Call) -> Result<Reply> {
    check_supported(world, "cannot update group")?;
    let group = call.text("group");
    during("update ha group", || {
        super::check_digest(&world.ha.groups, call)?;
        let options = world.ha.groups.get_mut(group).ok_or_else(|| missing(group))?;
        *options = super::edited(options.clone(), call, OPTIONS)?;
        reply(Value::Null)
    })
}

/// A group that does not exist is no error.
fn delete(world: &mut World, call: &Call) -> Result<Reply> {
    check_supported(world, "cannot delete group")?;
    let group = call.text("group");
    during("delete ha group", || {
        for (sid, resource) in &world.ha.resources {
            fail_if!(
                resource.get("group").is_some_and(|own| own == group),
                "ha group is used by service '{sid}'"
            );
        }
        world.ha.groups.remove(group);
        reply(Value::Null)
    })
}
