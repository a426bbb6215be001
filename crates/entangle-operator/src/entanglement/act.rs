//! Makes the children as a plan says.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass};
use serde_json::json;

use super::connection::ObserverState;
use super::observer;
use super::plan::{Plan, Wanted, has_running_pod};
use super::tunnel::Tunnel;
use crate::api::Entanglement;

/// The workloads as they are stored afterwards.
pub struct Applied {
    pub deployment: Deployment,
    pub observer: ObserverState,
}

pub async fn apply(pass: &mut Pass<Entanglement>, tunnel: &Tunnel, plan: Plan) -> Result<Applied> {
    let mut peer_ids = Vec::new();
    if let Some(secret) = plan.identity_secret {
        // A dry run gets back what is stored, or else a Secret that has no version.
        let stored = pass.apply(secret.clone()).await?;
        if stored.resource_version().is_some() && stored.data == secret.data {
            peer_ids = plan.peer_ids;
        }
    }
    pass.object_mut().status.get_or_insert_default().peer_ids = peer_ids;

    // Only the Deployment's replicas show that there is a budget, so that goes before they do and comes after them.
    if matches!(plan.budget, Wanted::Absent) {
        pass.prune::<PodDisruptionBudget>(&tunnel.name).await?;
    }
    if let Some(live) = &plan.rolling {
        end_rolling_updates(pass, live).await?;
    }
    let deployment = pass.apply(plan.deployment).await?;
    settle(pass, &tunnel.name, plan.service).await?;
    if let Wanted::Present(budget) = plan.budget {
        pass.apply(budget).await?;
    }

    let unobserved = match plan.observer {
        Wanted::Absent => ObserverState::SwitchedOff,
        _ if has_running_pod(&deployment) => ObserverState::Due,
        _ => ObserverState::NotNeeded,
    };
    let observer = match settle(pass, &observer::name(tunnel), plan.observer).await {
        Ok(Some(observer)) => ObserverState::Applied(Box::new(observer)),
        Ok(None) => unobserved,
        // The tunnel works without it, so a taken name is no reason to stall.
        Err(error) => ObserverState::Refused(error.downcast::<Outcome>()?.to_string()),
    };
    Ok(Applied { deployment, observer })
}

async fn settle<T: Object<Scope: 'static>>(
    pass: &mut Pass<Entanglement>,
    name: &str,
    wanted: Wanted<T>,
) -> Result<Option<T>> {
    match wanted {
        Wanted::Present(child) => pass.apply(child).await.map(Some),
        Wanted::Absent => pass.prune::<T>(name).await.map(|()| None),
        Wanted::AsItIs => Ok(None),
    }
}

/// The server refuses `Recreate` beside rolling-update settings, and an apply cannot remove ones that it does not own.
async fn end_rolling_updates(pass: &mut Pass<Entanglement>, live: &Deployment) -> Result<()> {
    if !pass.reclaim(live).await? {
        return Ok(());
    }
    let patch = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}});
    pass.amend(live, format!("set the strategy of Deployment {} to Recreate", live.name_any()), patch)
        .await?;
    Ok(())
}
