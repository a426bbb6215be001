//! A spec that has been checked.

use reconcile_core::Outcome;

use crate::api::{Container, ContainerSpec, Image};
use crate::guest::Policy;

const MOST_NETWORK_DEVICES: usize = 32;
/// Far above any real disk, and small enough to count in bytes.
const LARGEST_DISK_GIB: i64 = 1 << 30;

/// What is `None` is left as it is.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub name: String,
    pub node: String,
    pub source: Source,
    pub cores: Option<u64>,
    pub memory: Option<u64>,
    pub storage: Option<String>,
    pub size_gib: Option<u64>,
    pub has_further_disks: bool,
    /// From `net0` on.
    pub bridges: Vec<Option<String>>,
    pub auto_start: bool,
    pub protected: bool,
    pub policy: Policy,
}

#[derive(Clone, Debug)]
pub enum Source {
    Template(String),
    Image(Image),
}

impl Wanted {
    /// Reports every problem at once. The earliest CRD admits anything, and writes 0 and `""` for "not set".
    pub fn validate(container: &Container) -> Result<Self, Outcome> {
        let ContainerSpec { name, node_name, .. } = &container.spec;
        let template = container.spec.template.clone().unwrap_or_default();
        let text = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let number = |number: Option<i64>| number.filter(|number| *number != 0);
        let disks = template.disk.as_deref().unwrap_or_default();
        let (storage, size) =
            disks.first().map_or((None, None), |disk| (text(&disk.storage), number(disk.size)));
        let bridges: Vec<_> = template.network.iter().flatten().map(|device| text(&device.bridge)).collect();
        let (cores, memory, image) =
            (number(template.cores), number(template.memory), template.image.as_ref());
        let source = match (text(&template.name), image) {
            (Some(name), None) => Some(Source::Template(name)),
            (None, Some(image)) => Some(Source::Image(image.clone())),
            _ => None,
        };

        let rules = [
            (!is_dns_name(name), "spec.name must be a host name: letters, digits, '-' and '.'"),
            (!is_dns_name(node_name), "spec.nodeName must be the name of a Proxmox node"),
            (source.is_none(), "spec.template needs exactly one of name and image"),
            (
                cores.is_some_and(|cores| !(1..=8192).contains(&cores)),
                "spec.template.cores must be from 1 to 8192",
            ),
            (memory.is_some_and(|memory| memory < 16), "spec.template.memory must be at least 16 (MiB)"),
            (
                size.is_some_and(|size| !(1..=LARGEST_DISK_GIB).contains(&size)),
                "spec.template.disk[0].size must be a number of GiB, at least 1",
            ),
            (
                storage.as_deref().is_some_and(|id| !is_id(id)),
                "spec.template.disk[0].storage must be a storage's id",
            ),
            (
                image.is_some() && (storage.is_none() || size.is_none()),
                "spec.template.disk[0] needs a storage and a size, since it is the image's root disk",
            ),
            (
                image.is_some_and(|image| !is_id(&image.storage)),
                "spec.template.image.storage must be a storage's id",
            ),
            (
                bridges.iter().flatten().any(|id| !is_id(id)),
                "spec.template.network[].bridge must be a bridge's name",
            ),
            (bridges.len() > MOST_NETWORK_DEVICES, "spec.template.network can have at most 32 entries"),
        ];
        let problems: Vec<_> =
            rules.iter().filter(|(broken, _)| *broken).map(|(_, problem)| *problem).collect();
        let (Some(source), true) = (source, problems.is_empty()) else {
            return Err(Outcome::stalled("InvalidSpec", problems.join(". ")));
        };
        Ok(Self {
            name: name.clone(),
            node: node_name.clone(),
            source,
            cores: cores.map(i64::unsigned_abs),
            memory: memory.map(i64::unsigned_abs),
            storage,
            size_gib: size.map(i64::unsigned_abs),
            has_further_disks: disks.len() > 1,
            bridges,
            auto_start: container.spec.enable_auto_start,
            protected: container.spec.deletion_protection,
            policy: Policy::of(container).map_err(|unknown| Outcome::stalled("UnknownMode", unknown))?,
        })
    }

    pub fn template(&self) -> Option<&String> {
        if let Source::Template(name) = &self.source { Some(name) } else { None }
    }
}

fn is_dns_name(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    text.len() <= 255 && text.split('.').all(is_label)
}

/// An id goes into a property string, where a comma or an equals sign would set other options.
fn is_id(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A valid Container, with this merge patch applied to its spec.
    pub fn validate(patch: Value) -> Result<Wanted, Outcome> {
        let mut spec = json!({"name": "web", "nodeName": "n1", "template": {"name": "debian"}});
        json_patch::merge(&mut spec, &patch);
        Wanted::validate(&serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap())
    }

    #[test]
    fn zero_and_empty_mean_not_set() {
        let template = json!({"cores": 0, "memory": 0, "disk": [{"size": 0, "storage": ""}], "network": [{"bridge": ""}]});
        let wanted = validate(json!({"template": template})).unwrap();
        assert_eq!((wanted.cores, wanted.memory, wanted.size_gib, wanted.storage), (None, None, None, None));
        assert_eq!((wanted.bridges, wanted.auto_start), (vec![None], true));
    }

    #[test]
    fn each_problem_names_its_field() {
        let image = json!({"reference": "a:1", "storage": "local"});
        for (patch, field) in [
            (json!({"name": "my_web"}), "spec.name"),
            (json!({"name": null}), "spec.name"),
            (json!({"nodeName": ".."}), "spec.nodeName"),
            (json!({"template": null}), "spec.template "),
            (json!({"template": {"cores": -1}}), "spec.template.cores"),
            (json!({"template": {"memory": 2}}), "spec.template.memory"),
            (json!({"template": {"disk": [{"size": i64::MAX}]}}), "spec.template.disk[0].size"),
            (json!({"template": {"disk": [{"storage": "a:1,ro=1"}]}}), "spec.template.disk[0].storage"),
            (json!({"template": {"name": null, "image": image}}), "spec.template.disk[0] "),
            (json!({"template": {"network": [{"bridge": "vmbr0,tag=5"}]}}), "spec.template.network"),
        ] {
            let problem = validate(patch).unwrap_err().to_string();
            assert!(problem.starts_with(field) && !problem.contains(". spec"), "{problem}");
        }
    }
}
