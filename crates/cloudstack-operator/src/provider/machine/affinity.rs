//! Decides which CloudStackAffinityGroup a machine belongs in.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use super::validate::Affinity;
use crate::api::{AffinityGroupSpec, CloudStackAffinityGroup, CloudStackMachine};
use crate::capi::CLUSTER_LABEL;
use crate::provider::failure_domain::object_name;

pub struct Placement<'a> {
    pub affinity: Affinity,
    pub cluster: &'a str,
    pub cluster_uid: &'a str,
    pub domain: &'a str,
    /// The MachineSet or control plane whose machines share the group.
    pub siblings: &'a OwnerReference,
}

impl Placement<'_> {
    /// The group that the machine refers to, or else its siblings'. A move changes the UIDs that names are made from.
    pub fn find<'g>(
        &self,
        object: &CloudStackMachine,
        groups: &'g [CloudStackAffinityGroup],
    ) -> Option<&'g CloudStackAffinityGroup> {
        let desired = self.desired();
        let is_siblings = |group: &&CloudStackAffinityGroup| {
            let mut owners = group.owner_references().iter();
            let has_owner =
                owners.any(|owner| owner.kind == self.siblings.kind && owner.name == self.siblings.name);
            has_owner && group.spec.failure_domain_name == self.domain && group.spec.kind == desired.spec.kind
        };
        let named = |name: &str| groups.iter().find(|group| group.name_any() == name);
        object
            .affinity_group()
            .and_then(named)
            .or_else(|| groups.iter().find(is_siblings))
            .or_else(|| named(&desired.name_any()))
    }

    /// The group with the name that CAPC would give it, and no owners yet.
    pub fn desired(&self) -> CloudStackAffinityGroup {
        let (word, kind) = match self.affinity {
            Affinity::Together => ("Pro", "host affinity"),
            Affinity::Apart => ("Anti", "host anti-affinity"),
        };
        let siblings = match self.siblings.kind.as_str() {
            kind @ ("KubeadmControlPlane" | "EtcdadmCluster") => kind.to_owned(),
            _ => format!("{}-{}", self.siblings.name, self.siblings.uid),
        };
        let name = format!("{}-{}-{word}Affinity-{siblings}-{}", self.cluster, self.cluster_uid, self.domain);
        let spec = AffinityGroupSpec {
            name,
            id: String::new(),
            kind: kind.to_owned(),
            failure_domain_name: self.domain.to_owned(),
        };
        let mut group = CloudStackAffinityGroup::new(&object_name(&spec.name), spec);
        group.labels_mut().insert(CLUSTER_LABEL.to_owned(), self.cluster.to_owned());
        group
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_move_a_new_machine_joins_its_siblings_group() {
        let set = |uid: &str| OwnerReference {
            kind: "MachineSet".into(),
            name: "md".into(),
            uid: uid.into(),
            ..Default::default()
        };
        let sets = [set("1"), set("2")];
        let placement = |cluster_uid, domain, siblings| Placement {
            affinity: Affinity::Apart,
            cluster: "c",
            cluster_uid,
            domain,
            siblings,
        };
        let mut group = placement("old", "a", &sets[0]).desired();
        assert_eq!(group.spec.name, "c-old-AntiAffinity-md-1-a");
        group.owner_references_mut().push(set("2"));

        let groups = [group];
        let machine = CloudStackMachine::new("new", Default::default());
        assert!(placement("new", "a", &sets[1]).find(&machine, &groups).is_some());
        assert!(placement("new", "b", &sets[1]).find(&machine, &groups).is_none());
    }
}
