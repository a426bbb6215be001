//! Decides which CloudStackAffinityGroup a machine belongs in.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use super::validate::Affinity;
use crate::api::{AffinityGroupSpec, CloudStackAffinityGroup, CloudStackMachine};
use crate::capi::CLUSTER_LABEL;
use crate::cloudstack::is_uuid;
use crate::provider::failure_domain::object_name;

pub struct Placement<'a> {
    pub affinity: Affinity,
    pub cluster: &'a str,
    pub cluster_uid: &'a str,
    pub domain: &'a str,
    /// The MachineSet or control plane whose machines share the group.
    pub siblings: OwnerReference,
}

impl Placement<'_> {
    /// The group that the machine refers to, or else its siblings'. A move or a restore changes the UIDs in names.
    pub fn find<'g>(
        &self,
        object: &CloudStackMachine,
        groups: &'g [CloudStackAffinityGroup],
    ) -> Option<&'g CloudStackAffinityGroup> {
        let desired = self.desired();
        let in_domain = || groups.iter().filter(|group| group.spec.failure_domain_name == self.domain);
        let referred = in_domain().find(|group| object.affinity_group() == group.metadata.name.as_deref());
        referred.or_else(|| {
            in_domain().find(|group| without_uids(&group.spec.name) == without_uids(&desired.spec.name))
        })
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

fn without_uids(name: &str) -> String {
    let parts: Vec<_> = name.split('-').collect();
    let is_in_uid = |index: usize| {
        let mut starts = index.saturating_sub(4)..=index;
        starts.any(|start| parts.get(start..start + 5).is_some_and(|five| is_uuid(&five.join("-"))))
    };
    (0..parts.len())
        .filter(|index| !is_in_uid(*index))
        .map(|index| parts[index])
        .collect::<Vec<_>>()
        .join("-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_move_or_a_restore_a_new_machine_joins_its_siblings_group() {
        let old = "00000000-0000-4000-8000-000000000001";
        let new = "00000000-0000-4000-8000-000000000002";
        let placement = |uid: &'static str, set: &str, domain| Placement {
            affinity: Affinity::Apart,
            cluster: "c",
            cluster_uid: uid,
            domain,
            siblings: OwnerReference {
                kind: "MachineSet".into(),
                name: set.into(),
                uid: uid.into(),
                ..Default::default()
            },
        };
        let groups = [placement(old, "md", "a").desired()];
        assert_eq!(groups[0].spec.name, format!("c-{old}-AntiAffinity-md-{old}-a"));

        let machine = CloudStackMachine::new("new", Default::default());
        for (set, domain, joins) in [("md", "a", true), ("md", "b", false), ("other", "a", false)] {
            assert_eq!(
                placement(new, set, domain).find(&machine, &groups).is_some(),
                joins,
                "{set} {domain}"
            );
        }
    }
}
