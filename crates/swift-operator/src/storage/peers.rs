//! What the pods are told about the other disks. It is a ConfigMap of its own, so that a change restarts nothing.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, PodSpec};
use serde::Serialize;
use serde_json::json;

use super::observe::{Instance, Observed};
use super::refusal::REJOIN;
use crate::{checks, pod};

/// `programs/pod.py` reads it there.
pub const DIR: &str = "/etc/swift-peers";
pub const VOLUME: &str = "peers";

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Peers {
    /// The rings' hosts that are not these pods. They have no login for rsync, and cannot be asked when they ran.
    pub outside: BTreeSet<String>,
    /// All of these pods' hosts, for as long as one may lack the login.
    pub without_login: Vec<String>,
    /// The pods that may start although they have been away too long.
    pub may_rejoin: Vec<String>,
    pub starts_in_order: bool,
}

impl Peers {
    pub fn new(seen: &Observed) -> Self {
        let mut outside = BTreeSet::new();
        for device in seen.inputs.rings.devices.iter().flatten().filter(|it| !seen.shape.has_host(&it.host)) {
            outside.insert(device.host.clone());
            outside.extend(device.other.get("replication_ip").and_then(|it| it.as_str()).map(str::to_owned));
        }
        let hosts = seen.instances.iter().map(|instance| seen.shape.host(instance.ordinal));
        let may_rejoin =
            |it: &&Instance| it.claim.as_ref().is_some_and(|claim| checks::is_set(claim, REJOIN));
        Self {
            outside,
            without_login: if all_log_in(seen) { Vec::new() } else { hosts.collect() },
            may_rejoin: seen.instances.iter().filter(may_rejoin).map(|it| seen.pod_name(it)).collect(),
            starts_in_order: seen.shape.starts_in_order(),
        }
    }

    pub fn config_map(&self, seen: &Observed) -> ConfigMap {
        ConfigMap {
            metadata: pod::named(&name(seen), seen.shape.labels()),
            data: Some([("peers.json".to_owned(), json!(self).to_string())].into()),
            ..Default::default()
        }
    }
}

pub fn name(seen: &Observed) -> String {
    format!("{}-peers", seen.shape.name)
}

/// Whether every pod, and the template of new ones, asks for rsync's login and gives it.
pub fn all_log_in(seen: &Observed) -> bool {
    let logs_in = |pod: &PodSpec| pod.volumes.iter().flatten().any(|volume| volume.name == VOLUME);
    let pods = seen.instances.iter().filter_map(|instance| instance.pod.as_ref()?.spec.as_ref());
    pods.chain(seen.pod()).all(logs_in)
}
