//! HA rules, which PVE 9 has in the place of groups.

use serde_json::{Value, json};

use super::{COMMENT, EDITS, NODES, READ, WRITE, during};
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::ha::placement::{self, NODE_AFFINITY, RESOURCE_AFFINITY};
use crate::params::{self, Param, Rule, TEXT, optional, required};
use crate::world::World;
use crate::{Config, Version};

const TYPE: Rule = Rule::OneOf(&[NODE_AFFINITY, RESOURCE_AFFINITY]);
const RESOURCES: Rule = Rule::List(&Rule::Format(r"(vm|ct):\d+", "invalid resource ID"));
const OPTIONS: &[Param] = &[
    COMMENT,
    optional("affinity", Rule::OneOf(&["positive", "negative"])),
    optional("disable", Rule::Boolean),
    optional("nodes", NODES),
    optional("resources", RESOURCES),
    optional("strict", Rule::Boolean),
];
const NEW: &[Param] =
    &[required("rule", params::CONFIG_ID), required("type", TYPE), required("resources", RESOURCES)];

pub const ROUTES: &[Route] = &[
    route("GET /cluster/ha/rules", list)
        .takes(&[&[optional("type", TYPE), optional("resource", TEXT)]])
        .needs(READ)
        .since(Version::V9_1),
    route("POST /cluster/ha/rules", create).takes(&[NEW, OPTIONS]).needs(WRITE).since(Version::V9_1),
    route("GET /cluster/ha/rules/{rule}", |world, call| reply(show(world, call.text("rule"))?))
        .needs(READ)
        .since(Version::V9_1),
    route("PUT /cluster/ha/rules/{rule}", update)
        .takes(&[OPTIONS, EDITS, &[required("type", TYPE)]])
        .needs(WRITE)
        .since(Version::V9_1),
    route("DELETE /cluster/ha/rules/{rule}", delete).needs(WRITE).since(Version::V9_1),
];

fn show(world: &World, id: &str) -> Result<Value> {
    let rules = &world.ha.rules;
    let mut entry =
        super::show(rules, "rule", id).ok_or_else(|| Error::failed(format!("no such ha rule '{id}'")))?;
    if let Some(problem) = placement::problem(rules, &rules[id], world.nodes.len()) {
        entry["errors"] = json!({ "resources": [problem] });
    }
    Ok(entry)
}

fn list(world: &mut World, call: &Call) -> Result<Reply> {
    let wanted = world.ha.rules.iter().filter(|(_, rule)| {
        call.get("type").is_none_or(|kind| rule["type"] == kind)
            && call.get("resource").is_none_or(|sid| placement::members(rule).contains(sid))
    });
    reply(wanted.map(|(id, _)| show(world, id)).collect::<Result<Value>>()?)
}

fn create(world: &mut World, call: &Call) -> Result<Reply> {
    let (id, kind) = (call.text("rule"), call.text("type"));
    check_fits_type(call, kind)?;
    let needed = if kind == NODE_AFFINITY { "nodes" } else { "affinity" };
    fail_if!(call.get(needed).is_none(), "missing value for required option '{needed}'");
    during("create ha rule", || {
        fail_if!(world.ha.rules.contains_key(id), "HA rule '{id}' already defined");
        write(world, call, [("type".into(), kind.into())].into())
    })
}

fn update(world: &mut World, call: &Call) -> Result<Reply> {
    let id = call.text("rule");
    check_fits_type(call, call.text("type"))?;
    during("update HA rules", || {
        super::check_digest(&world.ha.rules, call)?;
        let rule = world.ha.rules.get(id).cloned();
        let rule = rule.ok_or_else(|| Error::failed(format!("HA rule '{id}' does not exist")))?;
        fail_if!(rule["type"] != call.text("type"), "can't change value of fixed parameter 'type'");
        write(world, call, rule)
    })
}

/// A rule that does not exist is no error.
fn delete(world: &mut World, call: &Call) -> Result<Reply> {
    world.ha.rules.remove(call.text("rule"));
    reply(Value::Null)
}

fn check_fits_type(call: &Call, kind: &str) -> Result {
    if call.get("affinity") == Some("positive") {
        return Err(Error::new(501, "the simulator does not model positive affinity"));
    }
    let foreign: &[&str] = if kind == NODE_AFFINITY { &["affinity"] } else { &["nodes", "strict"] };
    match foreign.iter().find(|option| call.get(option).is_some()) {
        Some(option) => Err(Error::parameter(option, format!("unexpected property '{option}'"))),
        None => Ok(()),
    }
}

/// Lists are stored sorted, and `disable=0` is dropped, so it enables nothing.
fn write(world: &mut World, call: &Call, rule: Config) -> Result<Reply> {
    let mut call = call.clone();
    call.values.retain(|option, value| option != "disable" || value == "1");
    check_names(world, &call.values)?;
    let id = call.text("rule");
    let mut rule = super::edited(rule, &call, OPTIONS)?;
    let resources = Vec::from_iter(placement::members(&rule)).join(",");
    rule.insert("resources".into(), resources);
    let ranked =
        |(node, priority)| if priority == 0 { String::from(node) } else { format!("{node}:{priority}") };
    let nodes = Vec::from_iter(placement::priorities(&rule).into_iter().map(ranked)).join(",");
    rule.entry("nodes".into()).and_modify(|own| *own = nodes);

    let mut rules = world.ha.rules.clone();
    rules.insert(id.to_owned(), rule);
    if let Some(problem) = placement::problem(&rules, &rules[id], world.nodes.len()) {
        return Err(Error::failed(format!("400 Rule '{id}' is invalid.\nresources: {problem}")));
    }
    world.ha.rules = rules;
    reply(Value::Null)
}

fn check_names(world: &World, given: &Config) -> Result {
    let (members, nodes) = (placement::members(given), placement::priorities(given));
    fail_if!(given.contains_key("resources") && members.is_empty(), "no resources were specified");
    fail_if!(given.contains_key("nodes") && nodes.is_empty(), "no nodes were specified");
    let unmanaged: Vec<_> =
        members.into_iter().filter(|sid| !world.ha.resources.contains_key(*sid)).collect();
    fail_if!(!unmanaged.is_empty(), "cannot use unmanaged resource(s) {}.", unmanaged.join(", "));
    let unknown: Vec<_> = nodes.into_keys().filter(|node| !world.nodes.contains_key(*node)).collect();
    fail_if!(!unknown.is_empty(), "cannot use non-existent node(s) {}.", unknown.join(", "));
    Ok(())
}
