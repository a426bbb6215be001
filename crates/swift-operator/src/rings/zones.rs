//! Turns the topology labels of Nodes into the numbers that rings have.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use reconcile_core::{Pass, digest};
use swift_ring::Device;

use crate::api::SwiftRing;
use crate::pod::{Labels, ZONE_LABEL};
use crate::storage::Disk;

const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// A region and a zone.
pub type Zone = (u32, u32);
type Names = [Option<String>; 2];

/// A zone for each disk. Nodes are read only while a disk is about to join, since a device never changes its zone.
pub async fn choose(pass: &mut Pass<SwiftRing>, disks: &[Disk], known: &[Device]) -> Result<Vec<Zone>> {
    let given = |disk: &Disk| known.iter().find(|it| it.host == disk.host).map(|it| (it.region, it.zone));
    let is_joining =
        |disk: &Disk| given(disk).is_none() && disk.node().is_some() && !disk.is_leaving && !disk.is_retired;
    let (any_joins, mut places) = (disks.iter().any(is_joining), Vec::new());
    for disk in disks {
        let labels = if any_joins { node_labels(pass, disk).await? } else { None };
        let names = labels.map(|labels| [REGION_LABEL, ZONE_LABEL].map(|key| labels.get(key).cloned()));
        places.push((names, given(disk)));
    }
    Ok(places
        .iter()
        .map(|(names, _)| names.as_ref().map_or((1, 1), |names| number(names, &places)))
        .collect())
}

async fn node_labels(pass: &mut Pass<SwiftRing>, disk: &Disk) -> Result<Option<Labels>> {
    let Some(name) = disk.node() else { return Ok(None) };
    // Newer clusters copy the labels to the pod, where an operator that is kept to a namespace can read them too.
    let copied = disk.pod.as_ref().map(|pod| pod.labels().clone()).unwrap_or_default();
    if copied.contains_key(ZONE_LABEL) {
        return Ok(Some(copied));
    }
    match Api::<Node>::all(pass.client()).get_metadata_opt(name).await {
        Err(kube::Error::Api(status)) if status.code == 403 => {
            pass.warn("ZonesUnknown", "New disks go into zone 1, since the operator may not get Nodes");
            Ok(Some(copied))
        }
        node => Ok(node.with_context(|| format!("Reading Node {name}"))?.map(|node| node.labels().clone())),
    }
}

/// A disk joins those in the same place. Only a new place gets a new number, which follows from its name.
fn number(names: &Names, places: &[(Option<Names>, Option<Zone>)]) -> Zone {
    let neighbour = |depth: usize| {
        let is_near = |other: &Names| other[..depth] == names[..depth];
        places.iter().find_map(|(other, zone)| zone.filter(|_| other.as_ref().is_some_and(is_near)))
    };
    let of_name = |name: &Option<String>| {
        name.as_ref().map_or(1, |name| 2 + u32::from_str_radix(&digest(name)[..6], 16).unwrap_or_default())
    };
    neighbour(2)
        .unwrap_or((neighbour(1).map_or(of_name(&names[0]), |(region, _)| region), of_name(&names[1])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_joins_its_neighbours_or_founds_a_zone() {
        let place = |region: &str, zone: &str| [Some(region.to_owned()), Some(zone.to_owned())];
        let places =
            [(None, Some((9, 9))), (Some(place("eu", "a")), Some((1, 7))), (Some(place("eu", "b")), None)];
        assert_eq!(number(&[None, None], &places), (1, 1));
        assert_eq!(number(&place("eu", "a"), &places), (1, 7));
        let [b, c, far] = [("eu", "b"), ("eu", "c"), ("us", "a")].map(|(r, z)| number(&place(r, z), &places));
        assert!(b.0 == 1 && c.0 == 1 && far.0 > 1 && b.1 > 1 && b.1 != c.1, "{b:?} {c:?} {far:?}");
    }
}
