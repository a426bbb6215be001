//! Reconciles an InClusterUpgradeAutomation: compare the Plan with the Cluster, check everything, and patch once.

mod upgrade;
mod window;

use std::borrow::BorrowMut;
use std::marker::PhantomData;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use reconcile_core::{Controller, Object, Outcome, Pass, Reconciler, async_trait};

use self::upgrade::{Decision, Upgrade};
use self::window::Window;
use crate::api::{InClusterUpgradeAutomation, MachineImageDetails, Plan};
use crate::machine_image::catalog;
use crate::plan::{self, Criteria};
use crate::reference;

/// Nothing wakes an object when Cluster API is installed.
const CLUSTER_POLL: Duration = Duration::from_secs(60);

/// The kind under either of its names.
pub trait Automation: Object + BorrowMut<InClusterUpgradeAutomation> {}

impl<K: Object + BorrowMut<InClusterUpgradeAutomation>> Automation for K {}

/// It is optional because an installation of the Go operator has a CRD for only one of the names.
pub fn controller<K: Automation>() -> Controller {
    Controller::new(Automations::<K>(PhantomData)).optional()
}

struct Automations<K>(PhantomData<K>);

#[async_trait]
impl<K: Automation> Reconciler for Automations<K> {
    type Object = K;

    async fn reconcile(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        let spec = automation(pass).spec.clone();
        if spec.paused == Some(true) {
            return Ok(Outcome::waiting("Paused", "No upgrade starts while spec.paused is true"));
        }
        let plan_name = reference::local_name(pass.object(), "spec.planRef", &spec.plan_ref)?;
        let window = spec.maintenance_window.as_ref().map(Window::parse).transpose()?;
        let cluster = cluster(pass, &spec.cluster_name).await?;
        let (plan, image) = chosen_image(pass, &plan_name).await?;

        let version = match upgrade::decide(&cluster, &image, &spec.topology_variable)? {
            Decision::Ahead(version) => {
                let message =
                    format!("The Cluster has {version}, which is above the Plan's {}", image.version);
                return Ok(Outcome::ready("ClusterAhead", message));
            }
            Decision::Current(version) => version,
            Decision::Upgrade(upgrade) => {
                confirm_image(pass, &plan, &image).await?;
                // The cached object may have been paused or deleted a moment ago.
                pass.confirm().await?;
                window.map_or(Ok(()), |window| window.admit(Timestamp::now(), &upgrade.action))?;
                let client = pass.client();
                if pass.act(&upgrade.action, send(client, &cluster, &upgrade)).await?.is_none() {
                    return Ok(Outcome::waiting("DryRun", "The Cluster is left as it is"));
                }
                pass.event("SettingClusterVersion", format!("Asked Cluster API to {}", upgrade.action));
                upgrade.version
            }
        };
        let message = format!("The Cluster's topology has {version}");
        automation(pass).status.get_or_insert_default().latest_set_version = Some(version);
        Ok(Outcome::ready("ClusterUsingLatestVersion", message))
    }
}

async fn cluster<K: Automation>(pass: &mut Pass<K>, name: &str) -> Result<DynamicObject> {
    let Some(cluster) = pass.get_any_version("cluster.x-k8s.io", "Cluster", name).await? else {
        let message = format!(
            "There is no Cluster {name:?}; check spec.clusterName, and that Cluster API is installed"
        );
        pass.warn("GetClusterFailed", &message);
        bail!(Outcome::waiting("GetClusterFailed", message).recheck_after(CLUSTER_POLL));
    };
    Ok(cluster)
}

async fn chosen_image<K: Automation>(pass: &mut Pass<K>, name: &str) -> Result<(Plan, MachineImageDetails)> {
    let found = pass.get::<Plan>(name).await?;
    let Some(plan) = found.filter(|plan| plan.metadata.deletion_timestamp.is_none()) else {
        let message = format!("There is no Plan {name}; create it, or correct spec.planRef");
        bail!(Outcome::failed("GetPlanFailed", message));
    };
    let Some(image) = plan.status.as_ref().and_then(|status| status.machine_image_details.clone()) else {
        bail!(Outcome::waiting("MachineImageDetailsVersionNotSet", format!("Plan {name} has no image yet")));
    };
    Ok((plan, image))
}

/// A Plan's status can be behind: after an edit, while the Plan is disabled, or as the Go operator left it.
async fn confirm_image<K: Automation>(
    pass: &mut Pass<K>,
    plan: &Plan,
    chosen: &MachineImageDetails,
) -> Result<()> {
    let images = catalog::list(pass).await?;
    for image in Criteria::of(plan).map(|criteria| criteria.rank(&images)).unwrap_or_default() {
        // Only the best one will do. Any other would be followed by a second upgrade, or leave the wrong id behind.
        if catalog::is_built(pass, image).await? {
            if plan::details(image) == *chosen {
                return Ok(());
            }
            break;
        }
    }
    let message = format!(
        "Plan {} names an image of {} that is gone, not built, superseded, or no longer fits the Plan",
        plan.name_any(),
        chosen.version
    );
    bail!(Outcome::waiting("PlanOutdated", message))
}

/// Writes in the API version that the Cluster was read in.
async fn send(client: Client, cluster: &DynamicObject, upgrade: &Upgrade) -> Result<()> {
    let kind = GroupVersionKind::try_from(cluster.types.as_ref().context("The Cluster has no apiVersion")?)?;
    let namespace = cluster.namespace().unwrap_or_default();
    let api = Api::<DynamicObject>::namespaced_with(client, &namespace, &ApiResource::from_gvk(&kind));
    let params = PatchParams { field_manager: Some(env!("CARGO_PKG_NAME").to_owned()), ..Default::default() };
    let patch = Patch::<()>::Json(serde_json::from_value(upgrade.patch.clone())?);
    match api.patch(&cluster.name_any(), &params, &patch).await {
        Err(kube::Error::Api(status)) => {
            let message = format!("Could not {}: {}", upgrade.action, status.message);
            bail!(Outcome::failed("ErrorUpdatingVersion", message))
        }
        result => result.map(drop).context("Patching the Cluster"),
    }
}

fn automation<K: Automation>(pass: &mut Pass<K>) -> &mut InClusterUpgradeAutomation {
    <K as BorrowMut<InClusterUpgradeAutomation>>::borrow_mut(pass.object_mut())
}
