//! Decides what to do about an existing guest.

use std::collections::BTreeMap;

use super::wanted::{Source, Wanted};
use crate::api::Image;
use crate::guest::{Guest, Record};
use crate::pve::{GIB, Params, Properties, param};

#[derive(Debug, PartialEq)]
pub enum Action {
    Configure(Params),
    /// Grows the root disk to this many GiB.
    Grow(u64),
    Start,
    /// Destroys the guest, so that it is created anew from this image.
    Replace(Image),
}

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    /// What the spec asks for and will not get, each with its reason.
    pub differences: Vec<(&'static str, String)>,
}

/// `applied` is the image that the guest is known to be made from.
pub fn plan(wanted: &Wanted, guest: &Guest, record: &Record, applied: Option<&Image>) -> Plan {
    let mut plan = Plan::default();
    plan.source(wanted, record, applied);
    if plan.actions.is_empty() {
        plan.options(wanted, guest, record);
        plan.disk(wanted, guest, record);
        if !guest.power.is_running() && (record.new || wanted.auto_start) {
            plan.actions.push(Action::Start);
        }
    }
    if guest.at.node != wanted.node {
        let node = &guest.at.node;
        plan.differ(
            "OnAnotherNode",
            format!("The guest is on node {node} and is not moved; migrate it or set spec.nodeName"),
        );
    }
    // Without management, the only work is to finish a guest that was just created.
    let finishing = record.new && !plan.actions.iter().any(|action| matches!(action, Action::Replace(_)));
    if !wanted.policy.manages() && !finishing && !std::mem::take(&mut plan.actions).is_empty() {
        plan.differ(
            "NotManaged",
            format!("The guest differs from the spec, and mode {:?} changes nothing", wanted.policy),
        );
    }
    plan
}

/// What an adopted guest lacks of the fields that kubemox ignored. Applying them would make the takeover an event.
pub fn tolerated(wanted: &Wanted, guest: &Guest) -> BTreeMap<String, String> {
    let bridges = miswired(wanted, guest).map(|(index, bridge)| (format!("net{index}"), bridge.to_owned()));
    let size = wanted.size_gib.filter(|gib| root_size(guest).is_some_and(|size| size < gib * GIB));
    bridges.chain(size.map(|gib| param("rootfs", gib))).collect()
}

/// The image that a guest is made from, as far as status and its tags tell.
pub fn applied_image(
    wanted: &Wanted,
    guest: &Guest,
    reported: Option<Image>,
    adopting: bool,
) -> Option<Image> {
    let Source::Image(image) = &wanted.source else { return reported };
    let tagged = |image: &Image| guest.config.tags().any(|tag| tag == image.tag());
    let is_wanted = match &reported {
        // kubemox writes status only after the fact, so the tag may be ahead of it.
        Some(reported) => tagged(image) && !tagged(reported),
        None => tagged(image) || (adopting && guest.config.tags().next().is_none()),
    };
    if is_wanted { Some(image.clone()) } else { reported }
}

/// A new network device.
pub fn device(index: usize, bridge: &str) -> Properties {
    Properties::parse(&format!("name=eth{index},ip=dhcp")).with("bridge", bridge)
}

impl Plan {
    fn source(&mut self, wanted: &Wanted, record: &Record, applied: Option<&Image>) {
        let image = match &wanted.source {
            Source::Image(image) => image,
            Source::Template(name) if record.template.as_ref() == Some(name) => return,
            Source::Template(_) => {
                return self.differ(
                    "TemplateChanged",
                    "spec.template.name counts only when a guest is created".into(),
                );
            }
        };
        let refusal = match applied {
            Some(applied) if applied == image => return,
            Some(_) if !wanted.protected => return self.actions.push(Action::Replace(image.clone())),
            Some(_) => "replacing it would destroy its disk, which spec.deletionProtection forbids",
            None => {
                "what it is made from is unknown, so it is not replaced; destroy it in Proxmox to have a new one"
            }
        };
        self.differ("ImageNotApplied", format!("The guest does not run {}: {refusal}", image.reference));
    }

    fn options(&mut self, wanted: &Wanted, guest: &Guest, record: &Record) {
        let config = &guest.config;
        let mut options = Params::new();
        options.extend((guest.name() != Some(&wanted.name)).then(|| param("hostname", &wanted.name)));
        options.extend(
            wanted
                .cores
                .filter(|cores| config.number("cores") != Some(*cores))
                .map(|cores| param("cores", cores)),
        );
        options.extend(
            wanted.memory.filter(|memory| config.memory() != *memory).map(|memory| param("memory", memory)),
        );
        for (index, bridge) in miswired(wanted, guest) {
            let option = format!("net{index}");
            if record.tolerated.get(&option).is_some_and(|tolerated| tolerated == bridge) {
                self.differ(
                    "AdoptedAsIs",
                    format!("{option} was not on {bridge} when the guest was adopted, and is not rewired"),
                );
                continue;
            }
            let rewired = config
                .properties(&option)
                .map_or_else(|| device(index, bridge), |old| old.with("bridge", bridge));
            options.push(param(option, rewired));
        }
        if !options.is_empty() {
            self.actions.push(Action::Configure(options));
        }
    }

    fn disk(&mut self, wanted: &Wanted, guest: &Guest, record: &Record) {
        let root = guest.config.properties("rootfs");
        if let (Some(wanted), Some(actual)) = (&wanted.storage, root.as_ref().and_then(Properties::storage))
            && wanted != actual
        {
            self.differ(
                "DiskNotMoved",
                format!("The root disk is on {actual} and is not moved to {wanted}; move it in Proxmox"),
            );
        }
        if let (Some(gib), Some(size)) = (wanted.size_gib, root_size(guest)) {
            let actual = size.div_ceil(GIB);
            if size > gib * GIB {
                let cure = format!("set spec.template.disk[0].size to {actual} or more");
                self.differ("DiskCannotShrink", format!("The root disk cannot shrink to {gib} GiB; {cure}"));
            } else if size < gib * GIB && record.tolerated.get("rootfs") == Some(&gib.to_string()) {
                self.differ("AdoptedAsIs", format!("The root disk had {actual} GiB when the guest was adopted; change its size to grow it"));
            } else if size < gib * GIB {
                self.actions.push(Action::Grow(gib));
            }
        }
        if wanted.has_further_disks {
            self.differ("Unsupported", "Only the first entry of spec.template.disk is supported".into());
        }
    }

    fn differ(&mut self, reason: &'static str, message: String) {
        self.differences.push((reason, message));
    }
}

/// A size of 0 is a directory without a quota, which has no size to change.
fn root_size(guest: &Guest) -> Option<u64> {
    guest.config.properties("rootfs")?.size().filter(|size| *size > 0)
}

fn miswired<'a>(wanted: &'a Wanted, guest: &'a Guest) -> impl Iterator<Item = (usize, &'a str)> {
    let bridges =
        wanted.bridges.iter().enumerate().filter_map(|(index, bridge)| Some((index, bridge.as_deref()?)));
    bridges.filter(|(index, bridge)| {
        guest
            .config
            .properties(&format!("net{index}"))
            .is_none_or(|device| device.get("bridge") != Some(bridge))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::wanted::tests::validate;
    use super::Action::*;
    use super::*;
    use crate::guest::Policy;
    use crate::pve::{GuestKind, Location};

    fn guest(status: &str, tags: &str) -> Guest {
        let config = json!({
            "hostname": "web", "cores": "2", "tags": tags, "rootfs": "lvm:vm-100-disk-0,size=8G",
            "net0": "name=eth0,bridge=vmbr0,hwaddr=02:00:00:00:00:01,tag=7",
        });
        Guest {
            at: Location { kind: GuestKind::Container, node: "n1".into(), vmid: 100 },
            config: serde_json::from_value(config).unwrap(),
            power: serde_json::from_value(json!({"status": status})).unwrap(),
        }
    }

    fn record() -> Record {
        Record { template: Some("debian".into()), ..Record::default() }
    }

    fn summary(plan: Plan) -> (Vec<Action>, Vec<&'static str>) {
        (plan.actions, plan.differences.iter().map(|(reason, _)| *reason).collect())
    }

    fn with_image(reference: &str, protected: bool) -> Wanted {
        let template =
            json!({"name": null, "image": image(reference), "disk": [{"storage": "lvm", "size": 8}]});
        validate(json!({"deletionProtection": protected, "template": template})).unwrap()
    }

    fn image(reference: &str) -> Image {
        Image { reference: reference.into(), storage: "local".into() }
    }

    #[test]
    fn only_what_differs_is_changed() {
        let set = |options: &[(&str, &str)]| {
            vec![Configure(options.iter().map(|(key, value)| param(*key, value)).collect())]
        };
        let rewired = set(&[
            ("net0", "name=eth0,hwaddr=02:00:00:00:00:01,tag=7,bridge=a"),
            ("net1", "name=eth1,ip=dhcp,bridge=b"),
        ]);
        let template = |template: Value| json!({"template": template});
        for (patch, actions, differences) in [
            (json!({}), vec![], vec![]),
            (
                template(
                    json!({"cores": 2, "memory": 512, "disk": [{"size": 8}], "network": [{"bridge": "vmbr0"}]}),
                ),
                vec![],
                vec![],
            ),
            (
                json!({"name": "db", "template": {"memory": 64}}),
                set(&[("hostname", "db"), ("memory", "64")]),
                vec![],
            ),
            (template(json!({"network": [{"bridge": "a"}, {"bridge": "b"}]})), rewired, vec![]),
            (template(json!({"disk": [{"size": 9}]})), vec![Grow(9)], vec![]),
            (
                template(json!({"disk": [{"size": 7, "storage": "zfs"}, {}]})),
                vec![],
                vec!["DiskNotMoved", "DiskCannotShrink", "Unsupported"],
            ),
            (
                json!({"nodeName": "n2", "template": {"name": "alpine"}}),
                vec![],
                vec!["TemplateChanged", "OnAnotherNode"],
            ),
        ] {
            let plan = plan(&validate(patch.clone()).unwrap(), &guest("running", ""), &record(), None);
            assert_eq!(summary(plan), (actions, differences), "{patch}");
        }
    }

    #[test]
    fn a_new_guest_is_configured_and_then_started_once() {
        let wanted = validate(json!({"enableAutoStart": false, "template": {"cores": 4}})).unwrap();
        let actions = |wanted: &Wanted, new| {
            plan(wanted, &guest("stopped", ""), &Record { new, ..record() }, None).actions
        };
        let configure = || Configure(vec![param("cores", 4)]);
        assert_eq!(actions(&wanted, true), [configure(), Start]);
        assert_eq!(actions(&wanted, false), [configure()]);
        let unmanaged = Wanted { policy: Policy::EnsureExists, auto_start: true, ..wanted };
        assert_eq!(actions(&unmanaged, true), [configure(), Start]);
        assert_eq!(actions(&unmanaged, false), []);
    }

    #[test]
    fn an_adopted_guest_keeps_its_disk_and_bridge_until_the_spec_changes() {
        let wanted = |size, bridge| {
            validate(json!({"template": {"disk": [{"size": size}], "network": [{"bridge": bridge}]}}))
                .unwrap()
        };
        let guest = guest("running", "");
        let record = Record { tolerated: tolerated(&wanted(50, "a"), &guest), ..record() };
        assert_eq!(summary(plan(&wanted(50, "a"), &guest, &record, None)), (vec![], vec!["AdoptedAsIs"; 2]));
        assert!(matches!(
            plan(&wanted(51, "b"), &guest, &record, None).actions[..],
            [Configure(_), Grow(51)]
        ));
    }

    #[test]
    fn only_an_unprotected_guest_of_a_known_image_is_replaced() {
        let (guest, old) = (guest("running", ""), image("app:1"));
        let decide = |wanted: Wanted, applied| {
            summary(plan(&wanted, &guest, &Record { new: true, ..record() }, applied))
        };
        assert_eq!(decide(with_image("app:1", false), Some(&old)), (vec![], vec![]));
        assert_eq!(decide(with_image("app:2", false), Some(&old)), (vec![Replace(image("app:2"))], vec![]));
        assert_eq!(decide(with_image("app:2", true), Some(&old)), (vec![], vec!["ImageNotApplied"]));
        assert_eq!(decide(with_image("app:2", false), None), (vec![], vec!["ImageNotApplied"]));
        let unmanaged = Wanted { policy: Policy::EnsureExists, ..with_image("app:2", false) };
        assert_eq!(decide(unmanaged, Some(&old)), (vec![], vec!["NotManaged"]));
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
            let applied = applied_image(
                &with_image("app:2", false),
                &guest("running", tags),
                reported.map(image),
                adopting,
            );
            assert_eq!(applied, expected.map(image), "{tags} {reported:?}");
        }
    }
}
