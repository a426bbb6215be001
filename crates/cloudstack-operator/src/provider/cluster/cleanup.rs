//! Decides what a CloudStackCluster that is being deleted has to wait for.

use kube::ResourceExt;
use reconcile_core::{Object, Outcome};

use crate::api::{CloudStackCluster, CloudStackFailureDomain};
use crate::capi;

/// The failure domains that go with the cluster, or `None` if it leaves them and its machines behind.
pub fn own_domains<'a>(
    object: &CloudStackCluster,
    domains: &'a [CloudStackFailureDomain],
) -> Option<Vec<&'a CloudStackFailureDomain>> {
    let own: Vec<_> = domains.iter().filter(|domain| capi::is_owner(object, *domain)).collect();
    // With `--cascade=orphan`, the garbage collector detaches them and then removes this finalizer.
    let is_orphaning = object.has_finalizer("orphan") || (own.is_empty() && !domains.is_empty());
    (!is_orphaning).then_some(own)
}

pub fn waiting_for_machines(count: usize, cluster: &str) -> Outcome {
    let message = format!(
        "{count} machines still use the cluster's networks, which stay until Cluster {cluster} is deleted"
    );
    Outcome::waiting("WaitingForMachines", message)
}

pub fn waiting_for(domain: &CloudStackFailureDomain) -> Outcome {
    let message = format!(
        "Waiting for failure domain {} to be deleted; CloudStackFailureDomain {} says more",
        domain.spec.name,
        domain.name_any()
    );
    Outcome::waiting("Deleting", message)
}

/// A network or group can outlast a failure domain that was deleted by mistake. Its clean-up then finds the credentials
/// through the cluster. The garbage collector deletes one that still has an owner.
pub fn waiting_for_leftover<K: Object>(objects: &[K]) -> Option<Outcome> {
    let is_going = |object: &&K| {
        capi::is_deleting(*object)
            || object.owner_references().iter().any(|it| it.kind == "CloudStackFailureDomain")
    };
    let name = objects.iter().find(is_going)?.name_any();
    Some(Outcome::waiting("Deleting", format!("Waiting for {} {name} to be deleted", K::kind(&()))))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::api::CloudStackIsolatedNetwork;

    #[test]
    fn a_network_without_its_failure_domain_is_waited_for_unless_it_was_orphaned() {
        let owner = json!({"apiVersion": "v1", "kind": "CloudStackFailureDomain", "name": "a", "uid": "1"});
        for (metadata, waits) in [
            (json!({"deletionTimestamp": "2030-01-01T12:00:00Z"}), true),
            (json!({"ownerReferences": [owner]}), true),
            (json!({}), false),
        ] {
            let network: CloudStackIsolatedNetwork =
                from_value(json!({"metadata": metadata, "spec": {}})).unwrap();
            assert_eq!(waiting_for_leftover(&[network]).is_some(), waits, "{metadata}");
        }
    }

    #[test]
    fn an_orphan_deletion_takes_no_failure_domain_along() {
        let domain = |uid: &&str| {
            let owner = json!({"apiVersion": "v1", "kind": "CloudStackCluster", "name": "c", "uid": uid});
            from_value(json!({"metadata": {"ownerReferences": [owner]}, "spec": {}})).unwrap()
        };
        for (finalizer, owners, expected) in [
            ("other", &["own", "earlier"][..], Some(1)),
            ("other", &[], Some(0)),
            ("other", &["earlier"], None),
            ("orphan", &["own"], None),
        ] {
            let object = json!({"metadata": {"uid": "own", "finalizers": [finalizer]}, "spec": {}});
            let domains: Vec<_> = owners.iter().map(domain).collect();
            let own = own_domains(&from_value(object).unwrap(), &domains);
            assert_eq!(own.map(|own| own.len()), expected, "{finalizer} {owners:?}");
        }
    }
}
