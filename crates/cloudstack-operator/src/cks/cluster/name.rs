//! The entry's name, which is all that marks it as this cluster's, and what else it is created with.

use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::CloudStackCluster;
use crate::capi::FailureDomain;
use crate::cloudstack::NewEntry;

/// The server's limit on a name and on a description.
const LONGEST: usize = 255;

/// `<Cluster> - <CloudStackCluster> - <UID>`. It is CAPC's form, so that entries pass between the two.
pub struct EntryName {
    stem: String,
    uid: String,
}

impl EntryName {
    pub fn new(cluster_name: &str, object: &CloudStackCluster) -> Self {
        let stem = format!("{cluster_name} - {} - ", object.name_any());
        Self { stem, uid: object.uid().unwrap_or_default() }
    }

    /// `None` if no entry can have so long a name.
    pub fn full(&self) -> Option<String> {
        Some(format!("{}{}", self.stem, self.uid)).filter(|name| name.len() <= LONGEST)
    }

    /// Whether an entry that was found by its recorded ID is this cluster's. A move changes the UID.
    pub fn claims(&self, name: &str) -> bool {
        name.starts_with(&self.stem)
    }
}

/// The entry that a cluster should have, once CAPC has found its zone, network and endpoint.
pub fn desired_entry(
    name: &EntryName,
    object: &CloudStackCluster,
    domains: &[FailureDomain],
) -> Result<NewEntry, Outcome> {
    let Some(name) = name.full() else {
        let message =
            format!("The entry's name would exceed {LONGEST} characters; use a shorter metadata.name");
        return Err(Outcome::stalled("InvalidSpec", message));
    };
    let Some(home) = domains.first().filter(|_| !object.spec.failure_domains.is_empty()) else {
        return Err(Outcome::stalled("InvalidSpec", "spec.failureDomains is empty; add a failure domain"));
    };
    if !home.ready || home.spec.zone.id.is_empty() {
        let message = format!("CAPC has not made failure domain {} ready", home.spec.name);
        return Err(Outcome::waiting("WaitingForFailureDomain", message));
    }
    if !object.is_ready() {
        return Err(Outcome::waiting("WaitingForInfrastructure", "CAPC has not set status.ready"));
    }
    Ok(NewEntry {
        description: format!("{name} managed by CAPC").chars().take(LONGEST).collect(),
        name,
        zone_id: home.spec.zone.id.clone(),
        network_id: home.spec.zone.network.id.clone(),
        // The server refuses a host name.
        load_balancer: object.spec.control_plane_endpoint.host.parse().ok(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn desired(name: &str, host: &str, [domain_ready, ready]: [bool; 2]) -> Result<NewEntry, Outcome> {
        let domain = json!({"name": "fd", "zone": {"id": "zone", "network": {"id": "net"}}});
        let spec = json!({"controlPlaneEndpoint": {"host": host}, "failureDomains": [domain]});
        let object =
            json!({"metadata": {"name": name, "uid": "uid"}, "spec": spec, "status": {"ready": ready}});
        let object = from_value(object).unwrap();
        let domains = [FailureDomain { spec: from_value(domain).unwrap(), ready: domain_ready }];
        desired_entry(&EntryName::new("capi", &object), &object, &domains)
    }

    #[test]
    fn only_an_address_is_sent_as_the_load_balancer() {
        for (host, sent) in
            [("192.0.2.1", true), ("2001:db8::1", true), ("api.example.com", false), ("", false)]
        {
            assert_eq!(desired("infra", host, [true; 2]).unwrap().load_balancer.is_some(), sent, "{host}");
        }
    }

    #[test]
    fn nothing_is_desired_before_capc_is_done() {
        assert_eq!(desired("a", "", [false, true]).unwrap_err().reason(), "WaitingForFailureDomain");
        assert_eq!(desired("a", "", [true, false]).unwrap_err().reason(), "WaitingForInfrastructure");
    }

    #[test]
    fn a_description_is_cut_to_fit_but_a_name_never_is() {
        let longest = desired(&"a".repeat(242), "", [true; 2]).unwrap();
        assert_eq!((longest.name.len(), longest.description.len()), (LONGEST, LONGEST));
        assert_eq!(desired(&"a".repeat(243), "", [true; 2]).unwrap_err().reason(), "InvalidSpec");
    }

    #[test]
    fn a_claim_needs_both_names_in_full() {
        let name = EntryName::new("capi", &CloudStackCluster::new("infra", Default::default()));
        assert!(name.claims("capi - infra - earlier-uid"));
        for other in ["capi - infra-2 - uid", "my-capi - infra - uid", "infra - capi - uid", ""] {
            assert!(!name.claims(other), "{other}");
        }
    }
}
