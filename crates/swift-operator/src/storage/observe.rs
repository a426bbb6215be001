//! Reads all that a pass decides on.

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, PodSpec, PodTemplateSpec};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use super::inputs::Inputs;
use super::shape::Shape;
use super::validate::Storage;
use super::{devices, disks};
use crate::api::{SwiftRing, SwiftStorage};
use crate::inputs::Rings;
use crate::reporter::{ASKED_AT_ONCE, PolicyProbe, Report, Reporters};
use crate::{kept, pod};

/// The runtime's annotation by which a child that has lost its owner is known again.
pub const OWNER: &str = "reconcile-core/owner";

pub struct Observed {
    pub workload: Option<StatefulSet>,
    pub config: Option<ConfigMap>,
    pub policy: Option<NetworkPolicy>,
    pub shape: Shape,
    /// One for each of the shape's pods.
    pub instances: Vec<Instance>,
    pub inputs: Inputs,
    pub scripts: Scripts,
    /// They are read only while a pod is to go.
    pub swift_rings: Vec<SwiftRing>,
    /// Unix time.
    pub now: i64,
}

/// What belongs to one ordinal of the StatefulSet.
pub struct Instance {
    pub ordinal: i32,
    pub claim: Option<PersistentVolumeClaim>,
    pub pod: Option<Pod>,
    /// The error completes "Pod x ...".
    pub report: Result<Report, String>,
    /// Whether the operator could connect to a port that the NetworkPolicy closes to it.
    pub is_open: bool,
}

/// The ConfigMap of scripts that the Go operator's pods mount.
pub enum Scripts {
    NotMounted,
    Missing,
    Found(Box<ConfigMap>),
}

impl Observed {
    pub async fn read(
        pass: &mut Pass<SwiftStorage>,
        storage: &Storage,
        workload: Option<StatefulSet>,
        reporters: &Reporters,
        probe: &PolicyProbe,
    ) -> Result<Self> {
        let live_pod = workload.as_ref().and_then(|workload| workload.spec.as_ref()?.template.spec.as_ref());
        let rings = Rings::read(pass, &storage.spec.ring_config_maps).await?;
        let shape = shape(pass, storage, workload.as_ref(), &rings).await?;
        let is_shrinking = shape.replicas > storage.spec.replicas;
        Ok(Self {
            instances: instances(pass, &shape, reporters, probe).await?,
            inputs: Inputs::read(pass, storage, &shape, live_pod, rings).await?,
            scripts: scripts(pass, live_pod).await?,
            config: pass.get(&storage.config_name()).await?,
            policy: pass.get(&storage.policy_name()).await?,
            swift_rings: if is_shrinking { pass.list_all().await? } else { Vec::new() },
            now: Timestamp::now().as_second(),
            workload,
            shape,
        })
    }

    pub fn template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.workload.as_ref()?.spec.as_ref()?.template)
    }

    pub fn pod(&self) -> Option<&PodSpec> {
        self.template()?.spec.as_ref()
    }

    /// Whether the StatefulSet still has the Go operator's template.
    pub fn is_inherited(&self) -> bool {
        self.template().is_some_and(|template| !template.metadata.as_ref().is_some_and(pod::is_own))
    }

    pub fn is_in_rings(&self, instance: &Instance) -> bool {
        let host = self.shape.host(instance.ordinal);
        self.inputs.rings.devices.iter().flatten().any(|device| device.host == host)
    }

    pub fn pod_name(&self, instance: &Instance) -> String {
        self.shape.pod_name(instance.ordinal)
    }
}

impl Instance {
    pub fn is_ready(&self) -> bool {
        self.pod.as_ref().is_some_and(pod::is_ready)
    }

    pub fn is_retired(&self) -> bool {
        self.claim.as_ref().is_some_and(disks::is_retired)
    }
}

/// The shape depends on the StatefulSet, so nothing is written while another's is in the way.
pub async fn own_workload(pass: &mut Pass<SwiftStorage>, name: &str) -> Result<Option<StatefulSet>> {
    let Some(live) = pass.get::<StatefulSet>(name).await? else { return Ok(None) };
    let is_leaving = live.metadata.deletion_timestamp.is_some();
    if !is_leaving && pass.reclaim(&live).await? {
        return Ok(Some(live));
    }
    if is_leaving || live.owner_references().iter().any(|it| it.kind == "SwiftStorage" && it.name == name) {
        bail!(Outcome::waiting(
            "ChildTerminating",
            format!("Waiting for the old StatefulSet {name} to go away")
        ));
    }
    let message = format!(
        "StatefulSet {name} was not made for this object; use another name or, if it runs this store's pods, \
         annotate it with {OWNER}=SwiftStorage/{name}"
    );
    bail!(Outcome::stalled("ChildConflict", message))
}

pub fn ready_pods(workload: &StatefulSet) -> i32 {
    workload.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or_default()
}

async fn shape(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    workload: Option<&StatefulSet>,
    rings: &Rings,
) -> Result<Shape> {
    let list = pass.get::<ConfigMap>(devices::CONFIG_MAP).await?;
    let list = list.filter(|list| list.owner_references().is_empty() || pass.controls(list));
    let listed = list.as_ref().map(devices::listed).unwrap_or_default();
    let known = rings.devices.as_ref().unwrap_or(&listed);
    let live = workload.and_then(|workload| workload.spec.as_ref());
    let mut shape = match live {
        Some(live) => Shape::of_live(storage, live, known)?,
        None => Shape::of_new(storage, &retained_claims(pass, storage).await?, known)?,
    };
    // A disk that the rings use gets its pod back, whoever lowered the StatefulSet. Without readable rings, only the
    // device list remembers the disks of a store that was stopped.
    if rings.devices.is_some() || live.is_some_and(|live| live.replicas == Some(0)) {
        for ordinal in shape.known_ordinals().collect::<Vec<_>>() {
            if ordinal >= shape.replicas
                && pass.get::<PersistentVolumeClaim>(&shape.claim_name(ordinal)).await?.is_some()
            {
                shape.replicas = ordinal + 1;
            }
        }
    }
    Ok(shape)
}

async fn instances(
    pass: &mut Pass<SwiftStorage>,
    shape: &Shape,
    reporters: &Reporters,
    probe: &PolicyProbe,
) -> Result<Vec<Instance>> {
    let mut questions = Vec::new();
    for ordinal in 0..shape.replicas {
        let claim = pass.get(&shape.claim_name(ordinal)).await?;
        let pod = pass.get::<Pod>(&shape.pod_name(ordinal)).await?;
        questions.push(async move {
            let report = reporters.ask(pod.as_ref()).await;
            let is_open = probe.is_open(pod.as_ref()).await;
            Instance { ordinal, claim, pod, report, is_open }
        });
    }
    Ok(stream::iter(questions).buffered(ASKED_AT_ONCE).collect().await)
}

/// Claims are found by name, since those that come from a backup may have lost their labels.
async fn retained_claims(pass: &mut Pass<SwiftStorage>, storage: &Storage) -> Result<Vec<ObjectMeta>> {
    let list = kept::list_metadata::<_, PersistentVolumeClaim>(pass).await?;
    let mut claims = Vec::new();
    for name in list.iter().map(ResourceExt::name_any).filter(|name| name.contains(&storage.name)) {
        // Unlike the list, this read wakes the object when the claim goes.
        claims.extend(pass.get::<PersistentVolumeClaim>(&name).await?.map(|claim| claim.metadata));
    }
    Ok(claims)
}

async fn scripts(pass: &mut Pass<SwiftStorage>, live: Option<&PodSpec>) -> Result<Scripts> {
    let Some(name) = live.into_iter().flat_map(pod::config_maps).find(|name| name.contains("-script")) else {
        return Ok(Scripts::NotMounted);
    };
    Ok(pass.get(name).await?.map_or(Scripts::Missing, |map| Scripts::Found(Box::new(map))))
}
