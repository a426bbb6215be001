//! Turns the topology labels of Nodes into the numbers that rings have.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use reconcile_core::{Pass, digest};
use swift_ring::Device;

use super::disks::Place;
use crate::api::SwiftRing;
use crate::pod::{Labels, ZONE_LABEL};
use crate::storage::Disk;

const REGION_LABEL: &str = "topology.kubernetes.io/region";

/// Where a disk is.
struct Site {
    /// The labels of its Node, if they were read.
    names: Option<Names>,
    /// Its place in the rings, if it has one.
    given: Option<Place>,
}

#[derive(Default, PartialEq)]
struct Names {
    region: Option<String>,
    zone: Option<String>,
}

/// A place for each disk. Nodes are read only while a disk is about to join, since a device never changes its zone.
pub async fn choose(pass: &mut Pass<SwiftRing>, disks: &[Disk], known: &[Device]) -> Result<Vec<Place>> {
    let given = |disk: &Disk| {
        let device = known.iter().find(|device| device.host == disk.host)?;
        Some(Place { region: device.region, zone: device.zone })
    };
    let is_joining =
        |disk: &Disk| given(disk).is_none() && disk.node().is_some() && !disk.is_leaving && !disk.is_retired;
    let any_joins = disks.iter().any(is_joining);
    let mut sites = Vec::new();
    for disk in disks {
        let labels = if any_joins { node_labels(pass, disk).await? } else { None };
        let names =
            labels.map(|mut it| Names { region: it.remove(REGION_LABEL), zone: it.remove(ZONE_LABEL) });
        sites.push(Site { names, given: given(disk) });
    }
    Ok(sites
        .iter()
        .map(|site| site.names.as_ref().map_or(Place::DEFAULT, |names| place(names, &sites)))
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
fn place(names: &Names, sites: &[Site]) -> Place {
    let neighbour = |is_near: &dyn Fn(&Names) -> bool| {
        sites.iter().find_map(|site| site.given.filter(|_| site.names.as_ref().is_some_and(is_near)))
    };
    let number = |name: &Option<String>| {
        name.as_ref().map_or(1, |name| 2 + u32::from_str_radix(&digest(name)[..6], 16).unwrap_or_default())
    };
    let region =
        neighbour(&|other| other.region == names.region).map_or(number(&names.region), |it| it.region);
    neighbour(&|other| other == names).unwrap_or(Place { region, zone: number(&names.zone) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_joins_its_neighbours_or_founds_a_zone() {
        let names = |region: &str, zone: &str| Names { region: Some(region.into()), zone: Some(zone.into()) };
        let sites = [
            Site { names: None, given: Some(Place { region: 9, zone: 9 }) },
            Site { names: Some(names("eu", "a")), given: Some(Place { region: 1, zone: 7 }) },
            Site { names: Some(names("eu", "b")), given: None },
        ];
        assert_eq!(place(&Names::default(), &sites), Place::DEFAULT);
        assert_eq!(place(&names("eu", "a"), &sites), Place { region: 1, zone: 7 });
        let [b, c, far] = [names("eu", "b"), names("eu", "c"), names("us", "a")].map(|it| place(&it, &sites));
        assert!(b.region == 1 && c.region == 1 && far.region > 1, "{b:?} {c:?} {far:?}");
        assert!(b.zone > 1 && b.zone != c.zone, "{b:?} {c:?}");
    }
}
