//! Keeps a guest's HA resource, and the rules or the group that say where it may run.
//!
//! The resource's comment says that it is ours, whether it was made by hand, and which set the guest belongs to. Its
//! requested state is written only once: Proxmox changes it with every start and shutdown.

use std::collections::BTreeSet;

use reconcile_core::digest;

use super::changes::Remark;
use crate::guest::identity::Identity;
use crate::guest::observation::Existing;
use crate::guest::wanted::Wanted;
use crate::pve::{
    Config, GuestKind, HaChange, HaConfig, HaEdit, HaList, Params, Properties, Storage, Vmid, is_disk, param,
    resource_id,
};

const COMMENT: &str = "proxmox-operator: managed";
/// Follows the comment on a resource that was made by hand, and is itself followed by the group that it was in.
const ADOPTED: &str = "adopted:";
const APART_PREFIX: &str = "k8s-apart-";

/// `destination` is the node that the guest is about to move to.
pub fn plan(
    wanted: &Wanted,
    identity: &Identity,
    seen: &Existing,
    destination: Option<&str>,
) -> Vec<HaChange> {
    let Some(ha) = &seen.ha else { return Vec::new() };
    let at = &seen.guest.at;
    let id = resource_id(at.kind, at.vmid);
    let resource = ha.entry(HaList::Resources, &id);
    let handmade = resource.filter(|resource| own_group(resource).is_some());
    // Proxmox refuses to update a resource in this state.
    let has_error = seen.guest.power.ha_state() == Some("error");
    let Some(limits) = &wanted.high_availability else {
        return match handmade {
            Some(_) if has_error => Vec::new(),
            Some(resource) => handing_back(ha, resource, &id, at.vmid),
            None => removal(ha, at.kind, at.vmid),
        };
    };
    if has_error || (resource.is_none() && obstacle(wanted, seen).is_some()) {
        return Vec::new();
    }

    let apart = apart_rule_id(wanted, identity);
    let mut options = vec![param("comment", comment(resource, apart.as_deref()))];
    // A resource that was made by hand keeps what the spec does not name.
    let default = handmade.is_none().then_some(1);
    options.extend(limits.max_restart.or(default).map(|limit| param("max_restart", limit)));
    options.extend(limits.max_relocate.or(default).map(|limit| param("max_relocate", limit)));
    options.extend((ha.has_rules && handmade.is_none()).then(|| param("failback", 0)));
    if resource.is_none() {
        options.push(param("state", if seen.guest.power.is_running() { "started" } else { "stopped" }));
    }
    let mut changes = Vec::from_iter(write(ha, HaList::Resources, &id, options));

    // HA would at once move a guest that is outside its nodes, so they include the one that it is on.
    let nodes = wanted.nodes.iter().map(String::as_str).chain([at.node.as_str()]).chain(destination);
    let nodes = Vec::from_iter(BTreeSet::from_iter(nodes)).join(",");
    match wanted.nodes.is_empty() {
        true => changes.extend(release_nodes(ha, &id, at.vmid)),
        false => changes.extend(restrict_nodes(ha, &id, at.vmid, &nodes)),
    }
    changes.extend(leave_apart_rules(ha, &id, apart.as_deref()));
    changes.extend(apart.and_then(|rule| keep_apart(wanted, seen, ha, &rule)));
    changes
}

/// Why HA could not start the guest on another node. It would still move its configuration there, away from its disks.
pub fn obstacle(wanted: &Wanted, seen: &Existing) -> Option<Remark> {
    wanted.high_availability.as_ref()?;
    let storages = &seen.site.storages;
    let is_elsewhere_too =
        |storage: &Storage| storage.shared || (storage.is_replicable() && seen.is_replicated);
    let is_local = |name: &str| storages.iter().any(|it| it.name == name && !is_elsewhere_too(it));
    let disks = seen.guest.config.options().filter(|(option, _)| is_disk(option));
    let local = disks.filter(|(_, disk)| Properties::parse(disk).storage().is_some_and(is_local));
    let mut names: BTreeSet<_> = local.map(|(option, _)| option).collect();
    names.extend(wanted.user_data.as_ref().filter(|it| is_local(&it.storage)).map(|_| "userData.storage"));
    let message = format!(
        "HA cannot start the guest on another node; put these on shared storage: {}",
        Vec::from_iter(names.iter().copied()).join(", ")
    );
    (!names.is_empty()).then_some(("LocalStorage", message))
}

pub fn is_ours(ha: &HaConfig, kind: GuestKind, vmid: Vmid) -> bool {
    ha.entry(HaList::Resources, &resource_id(kind, vmid))
        .is_some_and(|resource| has_comment(resource, COMMENT))
}

/// Takes a guest out of HA, which leaves it running.
pub fn removal(ha: &HaConfig, kind: GuestKind, vmid: Vmid) -> Vec<HaChange> {
    let id = resource_id(kind, vmid);
    let mut changes = leave_apart_rules(ha, &id, None);
    let resource = is_ours(ha, kind, vmid).then(|| delete(HaList::Resources, &id));
    if ha.has_rules || resource.is_none() {
        changes.extend(release_nodes(ha, &id, vmid));
        changes.extend(resource);
        return changes;
    }
    // In the state `error`, Proxmox lets a resource be removed but not leave its group.
    let mut rest = ha.clone();
    rest.resources.retain(|resource| resource.get("sid") != Some(&id));
    changes.extend(resource);
    changes.extend(release_nodes(&rest, &id, vmid));
    changes
}

/// Leaves a resource that was made by hand in HA, without our rules and our mark.
fn handing_back(ha: &HaConfig, resource: &Config, id: &str, vmid: Vmid) -> Vec<HaChange> {
    let mut changes = leave_apart_rules(ha, id, None);
    changes.extend(release_nodes(ha, id, vmid));
    let unmarked = match text_of(resource) {
        "" => param("delete", "comment"),
        text => param("comment", text),
    };
    changes.extend(has_comment(resource, COMMENT).then(|| update(HaList::Resources, id, vec![unmarked])));
    changes
}

/// Removes what Proxmox keeps of a guest that was destroyed by hand, unless the VMID has a new owner.
pub fn leftovers(ha: &HaConfig, vmid: Vmid) -> Vec<HaChange> {
    let ids = [GuestKind::Container, GuestKind::VirtualMachine].map(|kind| resource_id(kind, vmid));
    if ids.iter().any(|id| ha.entry(HaList::Resources, id).is_some()) {
        return Vec::new();
    }
    release_nodes(ha, "", vmid)
}

/// What people wrote in the comment stays.
fn comment(resource: Option<&Config>, apart: Option<&str>) -> String {
    let text = resource.map(text_of).unwrap_or_default();
    let adopted = resource.and_then(own_group).map(|group| format!(" {ADOPTED}{group}")).unwrap_or_default();
    format!("{text} {COMMENT}{adopted} {}", apart.unwrap_or_default()).trim().to_owned()
}

fn text_of(resource: &Config) -> &str {
    resource.get("comment").and_then(|comment| comment.split(COMMENT).next()).unwrap_or_default().trim()
}

/// The group that a resource was made in by hand, which is empty if it had none. `None` if we made the resource.
fn own_group(resource: &Config) -> Option<&str> {
    match resource.get("comment").and_then(|comment| comment.split_once(COMMENT)) {
        Some((_, mark)) => mark.split_whitespace().find_map(|word| word.strip_prefix(ADOPTED)),
        None => Some(resource.get("group").unwrap_or_default()),
    }
}

fn has_comment(entry: &Config, words: &str) -> bool {
    entry.get("comment").is_some_and(|comment| comment.contains(words))
}

/// An upgrade to Proxmox VE 9 turns a group into a rule with a longer name.
fn node_constraint_id(ha: &HaConfig, vmid: Vmid) -> String {
    let migrated = format!("ha-group-k8s-{vmid}");
    if ha.entry(ha.constraint_list(), &migrated).is_some() { migrated } else { format!("k8s-{vmid}") }
}

fn restrict_nodes(ha: &HaConfig, resource: &str, vmid: Vmid, nodes: &str) -> Vec<HaChange> {
    let id = node_constraint_id(ha, vmid);
    let mut options = vec![param("nodes", nodes), param("comment", COMMENT)];
    if ha.has_rules {
        options.extend([param("type", "node-affinity"), param("resources", resource), param("strict", 1)]);
        return Vec::from_iter(write(ha, HaList::Rules, &id, options));
    }
    options.extend([param("restricted", 1), param("nofailback", 1)]);
    let group = write(ha, HaList::Groups, &id, options);
    let is_member = ha.entry(HaList::Resources, resource).is_some_and(|it| it.get("group") == Some(&id));
    let join = (!is_member).then(|| update(HaList::Resources, resource, vec![param("group", &id)]));
    group.into_iter().chain(join).collect()
}

fn release_nodes(ha: &HaConfig, resource: &str, vmid: Vmid) -> Vec<HaChange> {
    let id = node_constraint_id(ha, vmid);
    let list = ha.constraint_list();
    if !ha.entry(list, &id).is_some_and(|entry| has_comment(entry, COMMENT)) {
        return Vec::new();
    }
    // Proxmox refuses to remove a group that is in use.
    let members = ha.resources.iter().filter(|it| it.get("group") == Some(&id));
    let (own, others): (Vec<_>, Vec<_>) = members.partition(|it| it.get("sid") == Some(resource));
    let leave = own.first().map(|own| {
        let former = own_group(own).filter(|group| *group != id && ha.entry(list, group).is_some());
        let option = former.map_or(param("delete", "group"), |group| param("group", group));
        update(HaList::Resources, resource, vec![option])
    });
    leave.into_iter().chain(others.is_empty().then(|| delete(list, &id))).collect()
}

/// The rule that keeps the members of the guest's set apart.
fn apart_rule_id(wanted: &Wanted, identity: &Identity) -> Option<String> {
    let set = wanted.set.as_ref().filter(|_| !wanted.nodes.is_empty())?;
    let namespace = identity.owner.namespace().unwrap_or_default();
    Some(format!("{APART_PREFIX}{}", &digest(format!("{}/{namespace}/{set}", identity.owner.cluster))[..12]))
}

/// The resources of the other members of the guest's set, and its own.
fn members<'a>(ha: &'a HaConfig, rule: &str) -> BTreeSet<&'a str> {
    ha.resources.iter().filter(|it| has_comment(it, rule)).filter_map(|it| it.get("sid")).collect()
}

/// The guests whose moves can change the rule for the guest's set.
pub fn siblings(wanted: &Wanted, identity: &Identity, seen: &Existing) -> Vec<Vmid> {
    let Some((ha, rule)) = seen.ha.as_ref().zip(apart_rule_id(wanted, identity)) else { return Vec::new() };
    let members = members(ha, &rule);
    let may_have_rule = ha.has_rules && members.len() < wanted.nodes.len();
    members.into_iter().filter(|_| may_have_rule).filter_map(vmid_of).collect()
}

fn vmid_of(resource: &str) -> Option<Vmid> {
    resource.split_once(':')?.1.parse().ok()
}

/// Proxmox leaves a guest down sooner than break such a rule, and moves guests to satisfy a new one. So the rule
/// exists only while the members are apart and each can still have a node, in a set that has a node to spare.
fn keep_apart(wanted: &Wanted, seen: &Existing, ha: &HaConfig, rule: &str) -> Option<HaChange> {
    let cluster = &seen.site.cluster;
    let members = members(ha, rule);
    let vmids: BTreeSet<_> = members.iter().copied().filter_map(vmid_of).collect();
    let rows = cluster.guests.iter().filter(|row| vmids.contains(&row.at.vmid));
    let occupied: BTreeSet<_> = rows.map(|row| &row.at.node).collect();
    let is_possible = (2..wanted.nodes.len()).contains(&members.len())
        && members.len() <= cluster.usable(wanted).count()
        && occupied.len() == members.len()
        && occupied.iter().all(|node| wanted.allows_node(node));
    if !ha.has_rules || !is_possible {
        return ha.entry(HaList::Rules, rule).map(|_| delete(HaList::Rules, rule));
    }
    write(ha, HaList::Rules, rule, apart_options(members))
}

fn apart_options(members: BTreeSet<&str>) -> Params {
    vec![
        param("type", "resource-affinity"),
        param("affinity", "negative"),
        param("resources", Vec::from_iter(members).join(",")),
        param("comment", COMMENT),
    ]
}

/// Takes the resource out of the rules of all sets but `own`. A rule needs two resources.
fn leave_apart_rules(ha: &HaConfig, resource: &str, own: Option<&str>) -> Vec<HaChange> {
    let leave = |rule: &Config| {
        let id = rule.get("rule").filter(|id| id.starts_with(APART_PREFIX) && Some(*id) != own)?;
        let mut members = items(rule.get("resources")?);
        members.remove(resource).then(|| match members.len() {
            ..2 => delete(HaList::Rules, id),
            _ => update(HaList::Rules, id, apart_options(members)),
        })
    };
    ha.constraints.iter().filter_map(leave).collect()
}

/// Creates or updates an entry, unless it has these options.
fn write(ha: &HaConfig, list: HaList, id: &str, options: Params) -> Option<HaChange> {
    let Some(entry) = ha.entry(list, id) else {
        return Some(HaChange { list, id: id.to_owned(), edit: HaEdit::Create(options) });
    };
    let default = |key: &str| if key.starts_with("max_") { "1" } else { "" };
    let agrees =
        options.iter().all(|(key, value)| items(entry.get(key).unwrap_or(default(key))) == items(value));
    (!agrees).then(|| update(list, id, options))
}

fn items(list: &str) -> BTreeSet<&str> {
    list.split(',').map(str::trim).collect()
}

fn update(list: HaList, id: &str, options: Params) -> HaChange {
    HaChange { list, id: id.to_owned(), edit: HaEdit::Update(options) }
}

fn delete(list: HaList, id: &str) -> HaChange {
    HaChange { list, id: id.to_owned(), edit: HaEdit::Delete }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::guest::plan::tests::{identity, seen, vm_guest};
    use crate::virtual_machine::tests::validate;

    #[test]
    fn members_are_held_apart_only_while_that_strands_and_moves_none() {
        for (nodes, offline, sibling_on, has_rule, expected) in [
            ("n1 n2 n3", "", "n2", false, Some("create")),
            ("n1 n2 n3", "", "n2", true, None),
            ("n1 n2 n3", "n2", "n2", true, None),
            ("n1 n2 n3", "n2 n3", "n2", true, Some("remove")),
            ("n1 n2 n3", "", "n1", false, None),
            ("n1 n2", "", "n2", true, Some("remove")),
        ] {
            let spec = json!({"nodes": Vec::from_iter(nodes.split(' ')), "highAvailability": {}});
            let wanted = Wanted { set: Some("s".into()), ..validate(spec).unwrap() };
            let id = apart_rule_id(&wanted, &identity()).unwrap();
            let resources =
                ["vm:100", "vm:101"].map(|sid| json!({"sid": sid, "comment": comment(None, Some(&id))}));
            let rule = json!({
                "rule": id, "type": "resource-affinity", "affinity": "negative", "resources": "vm:101,vm:100", "comment": COMMENT,
            });
            let ha = HaConfig {
                has_rules: true,
                resources: from_value(json!(resources)).unwrap(),
                constraints: Vec::from_iter(has_rule.then(|| from_value(rule).unwrap())),
            };
            let mut seen = seen(&vm_guest());
            let node = |name| json!({"node": name, "status": if offline.contains(name) { "offline" } else { "online" }});
            seen.site.cluster.nodes = from_value(json!(["n1", "n2", "n3"].map(node))).unwrap();
            let rows = [(100, "n1"), (101, sibling_on)]
                .map(|(vmid, node)| json!({"type": "qemu", "vmid": vmid, "node": node}));
            seen.site.cluster.guests = from_value(json!(rows)).unwrap();
            let change = keep_apart(&wanted, &seen, &ha, &id).map(|change| change.to_string());
            assert_eq!(
                change,
                expected.map(|verb| format!("{verb} HA rule {id}")),
                "{nodes} {offline} {sibling_on}"
            );
        }
    }

    #[test]
    fn only_entries_with_our_comment_are_removed() {
        for (resource, group, expected) in [
            (COMMENT, COMMENT, "remove HA resource vm:100, remove HA group k8s-100"),
            (COMMENT, "by hand", "remove HA resource vm:100"),
            ("by hand", "by hand", ""),
        ] {
            let ha = HaConfig {
                has_rules: false,
                resources: from_value(json!([{"sid": "vm:100", "group": "k8s-100", "comment": resource}]))
                    .unwrap(),
                constraints: from_value(json!([{"group": "k8s-100", "comment": group}])).unwrap(),
            };
            let changes = removal(&ha, GuestKind::VirtualMachine, 100);
            assert_eq!(Vec::from_iter(changes.iter().map(HaChange::to_string)).join(", "), expected);
            assert_eq!(leftovers(&ha, 100), []);
        }
    }

    #[test]
    fn a_resource_that_was_made_by_hand_is_handed_back_with_its_comment_and_group() {
        let edits = |spec, resource| {
            let groups = json!([{"group": "fast"}, {"group": "k8s-100", "comment": COMMENT}]);
            let ha = HaConfig {
                has_rules: false,
                resources: from_value(json!([resource])).unwrap(),
                constraints: from_value(groups).unwrap(),
            };
            let seen = Existing { ha: Some(ha), ..seen(&vm_guest()) };
            let changes = plan(&validate(spec).unwrap(), &identity(), &seen, None);
            Vec::from_iter(changes.into_iter().filter(|it| it.list == HaList::Resources).map(|it| it.edit))
        };
        let set = |key: &str, value: &str| HaEdit::Update(vec![param(key, value)]);
        let marked = "Ask Ops proxmox-operator: managed adopted:fast";
        let by_hand = json!({"sid": "vm:100", "group": "fast", "comment": "Ask Ops", "max_restart": 5});
        assert_eq!(edits(json!({"highAvailability": {}}), by_hand.clone()), [set("comment", marked)]);
        assert_eq!(edits(json!({}), by_hand), []);
        for (comment, expected) in [
            (marked, vec![set("group", "fast"), set("comment", "Ask Ops")]),
            ("proxmox-operator: managed adopted:", vec![set("delete", "group"), set("delete", "comment")]),
            (COMMENT, vec![HaEdit::Delete]),
        ] {
            assert_eq!(
                edits(json!({}), json!({"sid": "vm:100", "group": "k8s-100", "comment": comment})),
                expected
            );
        }
    }
}
