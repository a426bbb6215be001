//! The VirtualMachines that a set asks for.

use std::net::Ipv4Addr;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use reconcile_core::{Outcome, digest};
use serde_json::Value;

use super::health::{condition, guest_state};
use crate::api::{
    AddressRange, PciMode, RebootPolicy, VirtualMachine, VirtualMachineSet, VirtualMachineSpec,
};
use crate::problems::{Problems, given};

/// Holds the set's name.
pub const LABEL: &str = "owner";
/// Holds a digest of the spec that the set last gave the member. Without it, a field that has left the set's spec
/// could not be told from one that a user has put on the member.
pub const REVISION: &str = "proxmox.alperen.cloud/revision";
const MOST_REPLICAS: i64 = 1000;

/// A set's checked spec.
pub struct Wanted {
    /// By index, and without what they [inherit](super::inheritance).
    pub members: Vec<VirtualMachine>,
    pub max_unavailable: usize,
    /// To choose from. While it has any, `members` have no node.
    pub nodes: Vec<String>,
}

pub fn validate(set: &VirtualMachineSet) -> Result<Wanted, Outcome> {
    let spec = &set.spec;
    let mut problems = Problems::default();
    let template = spec.template.clone().unwrap_or_default();
    problems.require(
        set.name_any().len() <= 63,
        "metadata.name labels the members, so it must have at most 63 characters",
    );
    problems.require(
        (0..=MOST_REPLICAS).contains(&spec.replicas),
        format!("spec.replicas must be from 0 to {MOST_REPLICAS}"),
    );
    problems
        .require(given(&template.name).is_some(), "spec.template.name is missing; name the guest to clone");
    problems.require(
        given(&template.backup).is_none(),
        "spec.template.backup is for one guest; set it on that member",
    );
    let cloud_init = template.hardware.cloud_init_config.as_ref();
    let is_static =
        cloud_init.and_then(|it| it.ip_config.as_ref()?.ip.as_deref()).is_some_and(|ip| ip.contains('.'));
    problems.require(
        !is_static || spec.replicas <= 1,
        "spec.template.cloudInitConfig.ipConfig.ip would give every member the same address; use dhcp, or spec.addressRange",
    );
    let replicas = spec.replicas.clamp(0, MOST_REPLICAS) as usize;
    let max_unavailable = max_unavailable(spec.max_unavailable.as_ref(), replicas);
    problems.require(
        max_unavailable.is_some(),
        "spec.maxUnavailable must be a number from 1, or a share from 1% to 100%",
    );
    let nodes = spec.nodes.clone().unwrap_or_default();
    problems.require(
        given(&spec.node_name).is_some() == nodes.is_empty(),
        "Set exactly one of spec.nodeName and spec.nodes",
    );
    let addresses = spec.address_range.as_ref().map(|range| addresses(range, replicas, &mut problems));
    problems.require(
        addresses.is_none() || cloud_init.and_then(|it| given(&it.ip_config.as_ref()?.ip)).is_none(),
        "spec.addressRange excludes spec.template.cloudInitConfig.ipConfig.ip; remove one",
    );
    problems.or(())?;
    let address = |index: usize| addresses.as_ref().and_then(|addresses| addresses.get(index).cloned());
    let members = (0..replicas).map(|index| member(set, index, address(index))).collect();
    Ok(Wanted { members, max_unavailable: max_unavailable.unwrap_or(1), nodes })
}

pub fn on_node(mut wanted: VirtualMachine, node: &str) -> VirtualMachine {
    wanted.spec.node_name = node.to_owned();
    with_revision(wanted)
}

/// The node that a member of a set with `nodes` stays on. One that has no guest leaves a node that is no longer listed.
pub fn node_of<'a>(live: &'a VirtualMachine, nodes: &'a [String], index: usize) -> &'a str {
    let may_stay = guest_state(live).is_some() || nodes.contains(&live.spec.node_name);
    if may_stay { &live.spec.node_name } else { &nodes[index % nodes.len()] }
}

/// Whether the member has the spec that the set asks for. Fields that users have added to it do not count.
pub fn is_updated(live: &VirtualMachine, wanted: &VirtualMachine) -> bool {
    let live_spec = guest_spec(live);
    let wanted_spec = guest_spec(wanted);
    live_spec == wanted_spec || (has_revision_of(live, wanted) && contains(&live_spec, &wanted_spec))
}

/// What a member that exists should be for now.
///
/// After a restore, members cannot tell that their guests are running until they are reconnected, which happens to
/// all at once. So such a member may not reboot until its guest has been seen, and gets that leave in its turn.
pub fn wanted_for_now(live: &VirtualMachine, mut wanted: VirtualMachine) -> VirtualMachine {
    let is_seen = matches!(guest_state(live), Some("running" | "stopped"));
    let may_differ_from_guest = !is_updated(live, &wanted)
        || condition(live, "Ready").is_some_and(|ready| ready.reason == "GuestNotOwned");
    if !is_seen && may_differ_from_guest {
        wanted.spec.options.reboot_policy = Some(RebootPolicy::Manual);
        return with_revision(wanted);
    }
    wanted
}

pub fn has_revision_of(live: &VirtualMachine, wanted: &VirtualMachine) -> bool {
    live.annotations().get(REVISION) == wanted.annotations().get(REVISION)
}

/// One for each member, with its prefix length.
fn addresses(range: &AddressRange, replicas: usize, problems: &mut Problems) -> Vec<String> {
    let (Ok(start), Ok(end)) = (range.start.trim().parse::<Ipv4Addr>(), range.end.trim().parse::<Ipv4Addr>())
    else {
        problems.require(
            false,
            "spec.addressRange.start and end must be IPv4 addresses, without a prefix length",
        );
        return Vec::new();
    };
    let length = range.prefix_length.clamp(1, 32);
    let network = |address: Ipv4Addr| address.to_bits() >> (32 - length);
    problems.require(
        length == range.prefix_length && network(start) == network(end),
        "spec.addressRange.start and end must be in one network of that prefixLength",
    );
    let addresses: Vec<_> =
        (start..=end).take(replicas).map(|address| format!("{address}/{length}")).collect();
    problems.require(
        addresses.len() == replicas,
        format!("spec.addressRange has {} addresses for {replicas} replicas; raise its end", addresses.len()),
    );
    addresses
}

fn max_unavailable(field: Option<&IntOrString>, replicas: usize) -> Option<usize> {
    match field {
        None => Some(1),
        Some(IntOrString::Int(count)) => usize::try_from(*count).ok().filter(|count| *count > 0),
        Some(IntOrString::String(text)) => match text.trim().strip_suffix('%') {
            Some(share) => {
                let share = share.trim().parse::<usize>().ok().filter(|share| (1..=100).contains(share))?;
                Some((replicas * share / 100).max(1))
            }
            None => text.trim().parse().ok().filter(|count| *count > 0),
        },
    }
}

fn member(set: &VirtualMachineSet, index: usize, address: Option<String>) -> VirtualMachine {
    let spec = &set.spec;
    let name = format!("{}-{index}", set.name_any());
    let mut template = spec.template.clone().unwrap_or_default();
    if let Some(pool) = &spec.pci_devices {
        let devices = match pool.mode {
            PciMode::Shared => pool.devices.clone(),
            PciMode::Dedicated => Vec::from_iter(pool.devices.get(index).cloned()),
        };
        template.hardware.pci_devices = Some(devices).filter(|devices| !devices.is_empty());
    }
    if let Some(address) = address {
        let cloud_init = template.hardware.cloud_init_config.get_or_insert_default();
        cloud_init.ip_config.get_or_insert_default().ip = Some(address);
    }
    let may_move = spec.options.allow_migration == Some(true) || spec.options.high_availability.is_some();
    let spec = VirtualMachineSpec {
        name: name.clone(),
        node_name: spec.node_name.clone().unwrap_or_default(),
        connection_ref: spec.connection_ref.clone(),
        deletion_protection: false,
        enable_auto_start: spec.enable_auto_start,
        template: Some(template),
        vm_spec: None,
        additional_config: spec.additional_config.clone(),
        vmid: None,
        nodes: spec.nodes.clone().filter(|_| may_move),
        rollback: None,
        options: spec.options.clone(),
    };
    let mut member = VirtualMachine::new(&name, spec);
    member.labels_mut().insert(LABEL.to_owned(), set.name_any());
    with_revision(member)
}

fn with_revision(mut member: VirtualMachine) -> VirtualMachine {
    let revision = digest(guest_spec(&member).to_string());
    member.annotations_mut().insert(REVISION.to_owned(), revision);
    member
}

/// The part of the spec whose change can disturb the guest.
fn guest_spec(member: &VirtualMachine) -> Value {
    let spec = VirtualMachineSpec { deletion_protection: false, ..member.spec.clone() };
    serde_json::to_value(spec).unwrap_or_default()
}

fn contains(whole: &Value, part: &Value) -> bool {
    match part {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(name, field)| contains(&whole[name], field)),
        _ => whole == part,
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    /// The set `s` of three, with this merge patch on it.
    pub fn set(patch: Value) -> VirtualMachineSet {
        let spec = json!({"replicas": 3, "nodeName": "n", "template": {"name": "t"}});
        let mut set = json!({"metadata": {"name": "s"}, "spec": spec});
        json_patch::merge(&mut set, &patch);
        serde_json::from_value(set).unwrap()
    }

    #[test]
    fn devices_are_shared_or_dealt_out() {
        for (mode, expected) in [("shared", ["ab", "ab", "ab"]), ("dedicated", ["a", "b", ""])] {
            let devices = ["a", "b"].map(|id| json!({"type": "mapped", "deviceID": id}));
            let set = set(json!({"spec": {"pciDevices": {"mode": mode, "devices": devices}}}));
            let members = validate(&set).unwrap().members;
            let ids = |member: &VirtualMachine| -> String {
                let devices = &member.spec.template.as_ref().unwrap().hardware.pci_devices;
                devices.iter().flatten().filter_map(|it| it.device_id.clone()).collect()
            };
            assert_eq!(members.iter().map(ids).collect::<Vec<_>>(), expected);
            assert_eq!((members[2].name_any().as_str(), members[2].spec.name.as_str()), ("s-2", "s-2"));
        }
    }

    #[test]
    fn each_member_gets_its_own_address_from_the_range() {
        for (start, end, prefix_length, expected) in [
            ("10.0.0.255", "10.0.1.9", 16, Ok("10.0.0.255/16 10.0.1.0/16 10.0.1.1/16")),
            ("10.0.0.1", "10.0.0.3", 24, Ok("10.0.0.1/24 10.0.0.2/24 10.0.0.3/24")),
            ("10.0.0.1", "10.0.0.2", 24, Err("has 2 addresses for 3")),
            ("10.0.0.9", "10.0.0.1", 24, Err("has 0 addresses")),
            ("10.0.0.255", "10.0.1.9", 24, Err("one network")),
            ("10.0.0.1", "10.0.0.9", 0, Err("one network")),
            ("10.0.0.1/24", "10.0.0.9", 24, Err("without a prefix length")),
        ] {
            let range = json!({"start": start, "end": end, "prefixLength": prefix_length});
            let address =
                |member: VirtualMachine| member.spec.template?.hardware.cloud_init_config?.ip_config?.ip;
            match (validate(&set(json!({"spec": {"addressRange": range}}))), expected) {
                (Ok(wanted), Ok(expected)) => {
                    assert_eq!(
                        Vec::from_iter(wanted.members.into_iter().filter_map(address)).join(" "),
                        expected
                    );
                }
                (Err(problem), Err(words)) => assert!(problem.to_string().contains(words), "{problem}"),
                (result, _) => panic!("{range}: {:?}", result.err()),
            }
        }
    }

    #[test]
    fn max_unavailable_is_a_count_or_a_share_and_never_nothing() {
        for (typed, expected) in [
            (json!(null), Some(1)),
            (json!(4), Some(4)),
            (json!("4"), Some(4)),
            (json!("25%"), Some(2)),
            (json!("1%"), Some(1)),
            (json!("100%"), Some(10)),
            (json!(0), None),
            (json!(-1), None),
            (json!("0%"), None),
            (json!("101%"), None),
            (json!("all"), None),
        ] {
            let wanted = validate(&set(json!({"spec": {"replicas": 10, "maxUnavailable": typed}})));
            assert_eq!(wanted.ok().map(|it| it.max_unavailable), expected, "{typed}");
        }
    }

    #[test]
    fn a_member_whose_guest_is_out_of_sight_gets_an_edit_without_leave_to_reboot() {
        let not_owned =
            json!({"conditions": [{"type": "Ready", "status": "False", "reason": "GuestNotOwned"}]});
        let edited = json!({"spec": {"template": {"cores": 2}}});
        for (status, edit, may_reboot) in [
            (json!({}), json!({}), true),
            (json!({}), edited.clone(), false),
            (json!({"status": {"state": "unknown"}}), edited.clone(), false),
            (json!({"status": {"state": "running"}}), edited, true),
            (not_owned, json!({}), false),
        ] {
            let mut live = validate(&set(json!({}))).unwrap().members.remove(0);
            live.status = serde_json::from_value(status.clone()).unwrap();
            let wanted = validate(&set(edit)).unwrap().members.remove(0);
            let for_now = wanted_for_now(&live, wanted.clone());
            assert_eq!(for_now.spec.options.reboot_policy.is_none(), may_reboot, "{status}");
            // It stays so while the member has yet to report on that spec.
            assert!(is_updated(&for_now, &wanted_for_now(&for_now, wanted)), "{status}");
        }
    }

    #[test]
    fn a_member_is_outdated_by_the_sets_edits_and_by_changes_to_the_sets_fields() {
        let first = |spec: Value| validate(&set(json!({"spec": spec}))).unwrap().members.remove(0);
        let wanted = first(json!({"additionalConfig": {"cpu": "host"}}));
        for (patch, updated) in [
            (json!({}), true),
            (json!({"spec": {"deletionProtection": true}}), true),
            (json!({"spec": {"powerState": "Stopped", "additionalConfig": {"numa": "1"}}}), true),
            (json!({"metadata": {"annotations": null}}), true),
            (json!({"spec": {"additionalConfig": {"cpu": "kvm64"}}}), false),
            (json!({"spec": {"additionalConfig": null}}), false),
        ] {
            let mut live = serde_json::to_value(&wanted).unwrap();
            json_patch::merge(&mut live, &patch);
            assert_eq!(is_updated(&serde_json::from_value(live).unwrap(), &wanted), updated, "{patch}");
        }
        assert!(!is_updated(&wanted, &first(json!({}))), "a key has left the set's spec");
    }
}
