//! Reads an automation's Cluster, Plan, images and Machines.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, ListParams};
use kube::{Client, ResourceExt};
use reconcile_core::{Object, Outcome, Pass, list_paged};

use super::cluster_api;
use super::decide::{self, Seen};
use super::machines::CLUSTER_LABEL;
use super::rollout::Rollout;
use super::topology::Topology;
use crate::api::{InClusterUpgradeAutomationSpec, InClusterUpgradeAutomationStatus, Plan};
use crate::machine_image::catalog;
use crate::plan::{self, Criteria};
use crate::{reference, version};

/// Nothing wakes an object when Cluster API is installed.
const CLUSTER_POLL: Duration = Duration::from_secs(60);

/// `None` while the Plan has no image.
pub async fn all<K: Object>(
    pass: &mut Pass<K>,
    spec: &InClusterUpgradeAutomationSpec,
    stored: &InClusterUpgradeAutomationStatus,
) -> Result<Option<Seen>> {
    let plan_name = reference::local_name(pass.object(), "spec.planRef", &spec.plan_ref)?;
    let cluster = cluster(pass, &spec.cluster_name).await?;
    let found = pass.get::<Plan>(&plan_name).await?;
    let Some(plan) = found.filter(|plan| plan.metadata.deletion_timestamp.is_none()) else {
        bail!(Outcome::failed(
            "GetPlanFailed",
            format!("There is no Plan {plan_name}; create it, or correct spec.planRef")
        ));
    };
    let Some(offered) = plan.status.as_ref().and_then(|status| status.machine_image_details.clone()) else {
        return Ok(None);
    };
    let topology = Topology::of(&cluster, spec)?;

    let images = catalog::list(pass).await?;
    let mut ranked = Criteria::of(&plan).map(|criteria| criteria.rank(&images)).unwrap_or_default();
    let is_offer_current =
        catalog::first_built(pass, &ranked).await?.is_some_and(|best| plan::details(best) == offered);
    ranked.retain(|image| version::parse(&image.spec.version).as_ref() == Some(&topology.version));
    let id_for_version = catalog::first_built(pass, &ranked).await?.map(|image| image.spec.id.clone());
    let now = Timestamp::now();
    let rollout = Rollout::of(&cluster, now);
    let is_in_doubt =
        rollout.unfinished.is_some() && (rollout.may_be_blocked || decide::is_stuck(spec, stored, now));
    let machines = if is_in_doubt { machines(pass.client(), &cluster).await? } else { Vec::new() };
    Ok(Some(Seen {
        cluster,
        topology,
        rollout,
        machines,
        offered,
        is_offer_current,
        id_for_version,
        images,
        now,
    }))
}

/// They need no watch, since the Cluster's status sums them up.
async fn machines(client: Client, cluster: &DynamicObject) -> Result<Vec<DynamicObject>> {
    let of_cluster = ListParams::default().labels(&format!("{CLUSTER_LABEL}={}", cluster.name_any()));
    list_paged(&cluster_api::api(client, cluster, "Machine")?, of_cluster).await.context("Listing Machines")
}

async fn cluster<K: Object>(pass: &mut Pass<K>, name: &str) -> Result<DynamicObject> {
    let Some(cluster) = pass.get_any_version("cluster.x-k8s.io", "Cluster", name).await? else {
        let message = format!(
            "There is no Cluster {name:?}; check spec.clusterName, and that Cluster API is installed"
        );
        pass.warn("GetClusterFailed", &message);
        bail!(Outcome::waiting("GetClusterFailed", message).recheck_after(CLUSTER_POLL));
    };
    Ok(cluster)
}
