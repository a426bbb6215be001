//! Decides whether the next machine of a removed failure domain can be replaced without harm.

use serde_json::Value;

use crate::api::{CloudStackCluster, CloudStackIsolatedNetwork};
use crate::capi::{self, FailureDomain};

/// What the decision rests on. The values are objects of Cluster API.
pub struct Situation<'a> {
    pub domain: &'a str,
    /// Whether the endpoint's load balancer is on a network that no remaining failure domain has.
    pub strands_endpoint: bool,
    pub cluster: &'a Value,
    /// The MachineSet or control plane that would replace the machine.
    pub owner: Option<&'a Value>,
}

/// Why the machine has to stay for now.
pub fn obstacle(Situation { domain, strands_endpoint, cluster, owner }: &Situation<'_>) -> Option<String> {
    if *strands_endpoint {
        return Some(
            "the cluster's endpoint is on this network; list a failure domain that has it".to_owned(),
        );
    }
    if capi::offers_domain(cluster, domain) {
        return Some("Cluster API has yet to notice that the failure domain was removed".to_owned());
    }
    let condition =
        |kind: &str| cluster["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind);
    // Cluster API had no `Available` before 1.11.
    if condition("Available").or(condition("Ready")).is_none_or(|it| it["status"] != "True") {
        return Some("the Cluster is not available".to_owned());
    }
    let Some(owner) = owner else {
        return Some("nothing would replace it; delete its Machine yourself".to_owned());
    };
    if capi::insists_on_domain(owner, domain) {
        return Some(
            "its replacement would come here too; change failureDomain in its MachineDeployment".to_owned(),
        );
    }
    let desired = owner["spec"]["replicas"].as_u64().unwrap_or_default();
    if desired < 2 {
        return Some(
            "it is its owner's only replica; raise the replicas to 2 or more, or delete its Machine yourself"
                .to_owned(),
        );
    }
    let is_whole = ["replicas", "readyReplicas"].iter().all(|count| owner["status"][count] == desired);
    (!is_whole).then(|| "not all of its owner's replicas are ready".to_owned())
}

/// Whether the endpoint's load balancer is on this network, and no failure domain that stays has it.
pub fn strands_endpoint(
    network_id: &str,
    infrastructure: &CloudStackCluster,
    domains: &[FailureDomain],
    networks: &[CloudStackIsolatedNetwork],
) -> bool {
    let serves_endpoint = networks.iter().any(|it| it.spec.id == network_id && !it.rule_ids().is_empty());
    let mut remaining = domains.iter().filter(|domain| infrastructure.listed(&domain.spec.name).is_some());
    serves_endpoint && remaining.all(|domain| domain.spec.zone.network.id != network_id)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_endpoint_is_stranded_unless_a_listed_failure_domain_has_its_network() {
        let cluster =
            from_value(json!({"metadata": {}, "spec": {"failureDomains": [{"name": "new"}]}})).unwrap();
        let domain = |name, id| FailureDomain {
            spec: from_value(json!({"name": name, "zone": {"network": {"id": id}}})).unwrap(),
            ready: true,
        };
        for (rules, network_of_new, expected) in
            [(json!(["rule"]), "2", true), (json!(["rule"]), "1", false), (json!([]), "2", false)]
        {
            let network =
                json!({"metadata": {}, "spec": {"id": "1"}, "status": {"loadBalancerRuleIDs": rules}});
            let domains = [domain("old", "1"), domain("new", network_of_new)];
            assert_eq!(strands_endpoint("1", &cluster, &domains, &[from_value(network).unwrap()]), expected);
        }
    }

    #[test]
    fn the_network_of_the_endpoint_is_never_left_empty() {
        let cluster = json!({"status": {"conditions": [{"type": "Available", "status": "True"}]}});
        let owner = json!({"spec": {"replicas": 3}, "status": {"replicas": 3, "readyReplicas": 3}});
        let situation =
            Situation { domain: "old", strands_endpoint: true, cluster: &cluster, owner: Some(&owner) };
        assert!(obstacle(&situation).unwrap().contains("endpoint"));
    }

    #[test]
    fn a_machine_goes_only_from_a_whole_group_in_an_available_cluster() {
        let cluster = |kind, status, domains| json!({"status": {"conditions": [{"type": kind, "status": status}], "failureDomains": domains}});
        let owner = |desired, current, ready| {
            Some(
                json!({"spec": {"replicas": desired}, "status": {"replicas": current, "readyReplicas": ready}}),
            )
        };
        let insistent = json!({"spec": {"template": {"spec": {"failureDomain": "old"}}}});
        let available = cluster("Available", "True", json!([{"name": "other"}]));
        for (cluster, owner, expected) in [
            (available.clone(), owner(3, 3, 3), None),
            (cluster("Ready", "True", json!({"other": {}})), owner(2, 2, 2), None),
            (cluster("Available", "True", json!([{"name": "old"}])), owner(3, 3, 3), Some("yet to notice")),
            (cluster("Ready", "True", json!({"old": {}})), owner(3, 3, 3), Some("yet to notice")),
            (cluster("Available", "False", json!([])), owner(3, 3, 3), Some("not available")),
            (available.clone(), None, Some("nothing would replace")),
            (available.clone(), Some(insistent), Some("would come here too")),
            (available.clone(), owner(1, 1, 1), Some("only replica")),
            (available.clone(), owner(3, 3, 2), Some("not all")),
            (available, owner(3, 4, 3), Some("not all")),
        ] {
            let obstacle = obstacle(&Situation {
                domain: "old",
                strands_endpoint: false,
                cluster: &cluster,
                owner: owner.as_ref(),
            });
            assert_eq!(obstacle.is_some(), expected.is_some(), "{cluster} {owner:?}");
            assert!(obstacle.unwrap_or_default().contains(expected.unwrap_or_default()));
        }
    }
}
