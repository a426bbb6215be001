//! Where groups and rules let a resource run.

use std::collections::{BTreeMap, BTreeSet};

use super::Sections;
use crate::world::World;
use crate::{Config, property};

pub const NODE_AFFINITY: &str = "node-affinity";
pub const RESOURCE_AFFINITY: &str = "resource-affinity";

fn text<'a>(section: &'a Config, key: &str) -> &'a str {
    section.get(key).map_or("", String::as_str)
}

pub fn members(rule: &Config) -> BTreeSet<&str> {
    property::list(text(rule, "resources")).collect()
}

/// The nodes of a group or rule, with their priorities.
pub fn priorities(section: &Config) -> BTreeMap<&str, i64> {
    let entries =
        property::list(text(section, "nodes")).map(|item| item.split_once(':').unwrap_or((item, "0")));
    entries.map(|(node, priority)| (node, priority.parse().unwrap_or(0))).collect()
}

fn enabled<'a>(rules: &'a Sections, kind: &'a str) -> impl Iterator<Item = &'a Config> {
    rules.values().filter(move |rule| text(rule, "type") == kind && text(rule, "disable") != "1")
}

/// What makes the manager ignore one of `rules`.
pub fn problem(rules: &Sections, rule: &Config, node_count: usize) -> Option<&'static str> {
    let own = members(rule);
    let sharing = |kind| enabled(rules, kind).filter(|other| !members(other).is_disjoint(&own));
    let is_ranked = |rule: &Config| BTreeSet::from_iter(priorities(rule).into_values()).len() > 1;
    let checks = match text(rule, "type") {
        _ if text(rule, "disable") == "1" => vec![],
        NODE_AFFINITY => vec![
            (sharing(NODE_AFFINITY).count() > 1, "resource is already used in another node affinity rule"),
            (
                is_ranked(rule) && sharing(RESOURCE_AFFINITY).next().is_some(),
                "resources are in a resource affinity rule and cannot be in a node affinity rule with \
                 multiple priorities",
            ),
            (
                sharing(RESOURCE_AFFINITY).any(|apart| lacks_nodes(rules, apart)),
                "at least one resource is in a negative resource affinity rule and this rule would restrict \
                 these to less nodes than available to the resources",
            ),
        ],
        _ => vec![
            (own.len() < 2, "rule is ineffective as there are less than two resources"),
            (own.len() > node_count, "rule defines more resources than available nodes"),
            (
                sharing(NODE_AFFINITY).any(is_ranked),
                "resources are in node affinity rules with multiple priorities",
            ),
            (
                lacks_nodes(rules, rule),
                "two or more resources are restricted to less nodes than available to the resources",
            ),
        ],
    };
    checks.into_iter().find_map(|(is_broken, problem)| is_broken.then_some(problem))
}

/// Whether node affinities, strict or not, name fewer nodes than there are resources to keep apart on them.
fn lacks_nodes(rules: &Sections, apart: &Config) -> bool {
    let own = members(apart);
    let mut nodes = BTreeSet::new();
    let mut located = BTreeSet::new();
    for rule in enabled(rules, NODE_AFFINITY).filter(|rule| !members(rule).is_disjoint(&own)) {
        nodes.extend(priorities(rule).into_keys());
        located.extend(members(rule).intersection(&own).copied());
    }
    nodes.len() < located.len()
}

fn rules_of<'a>(world: &'a World, kind: &'a str, sid: &'a str) -> impl Iterator<Item = &'a Config> {
    enabled(&world.ha.rules, kind).filter(move |rule| {
        members(rule).contains(sid) && problem(&world.ha.rules, rule, world.nodes.len()).is_none()
    })
}

/// The resources on `node`, or on their way there, that a rule keeps `sid` away from. Stopped ones count.
pub fn blockers<'a>(world: &'a World, sid: &'a str, node: &str) -> BTreeSet<&'a str> {
    let others = rules_of(world, RESOURCE_AFFINITY, sid).flat_map(members).filter(|other| *other != sid);
    others.filter(|other| is_on(world, other, node)).collect()
}

fn is_on(world: &World, sid: &str, node: &str) -> bool {
    let Some(service) = world.ha.services.get(sid) else { return false };
    service.target() == Some(node) || world.ha_guest(sid).is_some_and(|guest| guest.node == node)
}

fn group_of<'a>(world: &'a World, sid: &str) -> Option<&'a Config> {
    world.ha.groups.get(world.ha.resources.get(sid)?.get("group")?)
}

/// The living nodes that a resource may run on, with their priorities.
fn allowed<'a>(world: &'a World, sid: &'a str) -> BTreeMap<&'a str, i64> {
    let affinity = group_of(world, sid).or_else(|| rules_of(world, NODE_AFFINITY, sid).next());
    let listed = affinity.map(priorities).unwrap_or_default();
    let is_strict = affinity.is_some_and(|it| text(it, "restricted") == "1" || text(it, "strict") == "1");
    let online = world.nodes.keys().map(String::as_str).filter(|node| world.is_online(node));
    online
        .filter_map(|node| Some((node, listed.get(node).copied().or((!is_strict).then_some(-1))?)))
        .collect()
}

/// Whether the manager leaves a resource on the node that it runs on.
pub fn may_stay(world: &World, sid: &str, node: &str) -> bool {
    let fails_back = group_of(world, sid).is_none_or(|group| text(group, "nofailback") != "1")
        && world.ha.resources.get(sid).is_none_or(|resource| text(resource, "failback") != "0");
    let allowed = allowed(world, sid);
    let is_good_enough =
        allowed.get(node).is_some_and(|own| !fails_back || allowed.values().max() == Some(own));
    is_good_enough && blockers(world, sid, node).is_empty()
}

/// Of the nodes with the highest priority, the one with the fewest resources. Lower priorities are never tried.
pub fn best_node(world: &World, sid: &str, failed: &[String]) -> Option<String> {
    let allowed = allowed(world, sid);
    let highest = allowed.values().max()?;
    let preferred = allowed.iter().filter(|(_, priority)| *priority == highest).map(|(node, _)| *node);
    let free = preferred
        .filter(|node| failed.iter().all(|failed| failed != node) && blockers(world, sid, node).is_empty());
    let load = |node: &&str| world.ha.services.keys().filter(|other| is_on(world, other, node)).count();
    free.min_by_key(load).map(str::to_owned)
}
