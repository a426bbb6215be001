//! Reads all that a pass decides on.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, PodSpec, PodTemplateSpec};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::ListParams;
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use reconcile_core::{Outcome, Pass};

use super::devices;
use super::needs::Needs;
use super::shape::Shape;
use super::validate::Storage;
use crate::api::SwiftStorage;
use crate::inputs::Rings;
use crate::pod;

pub struct Observed {
    pub workload: Option<StatefulSet>,
    pub config: Option<ConfigMap>,
    pub policy: Option<NetworkPolicy>,
    pub shape: Shape,
    /// One entry for each pod.
    pub claims: Vec<Option<PersistentVolumeClaim>>,
    pub needs: Needs,
    /// Whether a ConfigMap of scripts that the Go operator's pods mount is gone.
    pub lacks_scripts: bool,
}

impl Observed {
    pub async fn read(
        pass: &mut Pass<SwiftStorage>,
        storage: &Storage,
        workload: Option<StatefulSet>,
    ) -> Result<Self> {
        let live = workload.as_ref().and_then(|workload| workload.spec.as_ref());
        let live_pod = live.and_then(|live| live.template.spec.as_ref());

        let rings = Rings::read(pass, &storage.spec.ring_config_maps).await?;
        let list = pass.get::<ConfigMap>(devices::CONFIG_MAP).await?.filter(|list| pass.controls(list));
        let listed = list.as_ref().map(devices::listed).unwrap_or_default();
        let known = rings.devices.as_ref().unwrap_or(&listed);
        let mut shape = match live {
            Some(live) => Shape::of_live(storage, live, known)?,
            None => Shape::of_new(storage, &retained_claims(pass, storage).await?, known)?,
        };
        // A disk that the rings use gets its pod back, whoever lowered the StatefulSet.
        for ordinal in shape.known_ordinals().filter(|_| rings.devices.is_some()).collect::<Vec<_>>() {
            if ordinal >= shape.replicas
                && pass.get::<PersistentVolumeClaim>(&shape.claim_name(ordinal)).await?.is_some()
            {
                shape.replicas = ordinal + 1;
            }
        }
        let mut claims = Vec::new();
        for ordinal in 0..shape.replicas {
            claims.push(pass.get(&shape.claim_name(ordinal)).await?);
        }
        Ok(Self {
            needs: Needs::read(pass, storage, &shape, live_pod, rings).await?,
            lacks_scripts: lacks_scripts(pass, live_pod).await?,
            config: pass.get(&storage.config_name()).await?,
            policy: pass.get(&storage.policy_name()).await?,
            workload,
            shape,
            claims,
        })
    }

    pub fn template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.workload.as_ref()?.spec.as_ref()?.template)
    }

    pub fn pod(&self) -> Option<&PodSpec> {
        self.template()?.spec.as_ref()
    }
}

/// The shape depends on the StatefulSet, so nothing is written while another's is in the way.
pub async fn own_workload(pass: &mut Pass<SwiftStorage>, name: &str) -> Result<Option<StatefulSet>> {
    let Some(live) = pass.get::<StatefulSet>(name).await? else { return Ok(None) };
    let is_leaving = live.metadata.deletion_timestamp.is_some();
    if pass.controls(&live) && !is_leaving {
        return Ok(Some(live));
    }
    if is_leaving || live.owner_references().iter().any(|it| it.kind == "SwiftStorage" && it.name == name) {
        bail!(Outcome::waiting(
            "ChildTerminating",
            format!("Waiting for the old StatefulSet {name} to go away")
        ));
    }
    let message = format!("StatefulSet {name} was not made for this object; delete it or use another name");
    bail!(Outcome::stalled("ChildConflict", message))
}

/// Claims are found by name, since those that come from a backup may have lost their labels.
async fn retained_claims(pass: &mut Pass<SwiftStorage>, storage: &Storage) -> Result<Vec<ObjectMeta>> {
    let api = Api::<PartialObjectMeta<PersistentVolumeClaim>>::namespaced(pass.client(), &storage.namespace);
    let list = api.list(&ListParams::default()).await.context("Listing claims")?;
    let mut claims = Vec::new();
    for name in list.iter().map(ResourceExt::name_any).filter(|name| name.contains(&storage.name)) {
        // Unlike the list, this read wakes the object when the claim goes.
        claims.extend(pass.get::<PersistentVolumeClaim>(&name).await?.map(|claim| claim.metadata));
    }
    Ok(claims)
}

async fn lacks_scripts(pass: &mut Pass<SwiftStorage>, live: Option<&PodSpec>) -> Result<bool> {
    let scripts = live.into_iter().flat_map(pod::config_maps).find(|name| name.contains("-script"));
    match scripts {
        Some(name) => Ok(pass.get::<ConfigMap>(name).await?.is_none()),
        None => Ok(false),
    }
}
