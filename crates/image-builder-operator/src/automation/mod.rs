//! Reconciles an InClusterUpgradeAutomation: compare the Plan with the Cluster, patch once, and follow the rollout.

mod act;
mod decide;
mod observe;
mod ownership;
mod rollout;
mod topology;
mod variables;
mod window;

use std::borrow::BorrowMut;
use std::marker::PhantomData;

use anyhow::Result;
use kube::api::DynamicObject;
use reconcile_core::{Controller, Object, Outcome, Pass, Reconciler, async_trait};

use self::decide::Change;
use self::window::Window;
use crate::api::{InClusterUpgradeAutomation, InClusterUpgradeAutomationStatus};
use crate::takeover;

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
        let stored = status(pass).clone();
        // The Go operator's webhook fills in the namespace.
        let is_inherited = spec.plan_ref.namespace.is_some() || stored.latest_set_version.is_some();
        let hold = takeover::initial_hold(pass, stored.held_since_takeover, &stored.reported);
        status(pass).held_since_takeover = hold.filter(|_| is_inherited);
        let window = spec.maintenance_window.as_ref().map(Window::parse).transpose()?;

        let Some(seen) = observe::all(pass, &spec).await? else {
            return Ok(Outcome::waiting("MachineImageDetailsVersionNotSet", "The Plan has no image yet"));
        };
        decide::refresh(status(pass), &seen);
        let Some(change) = decide::wanted_change(&spec, status(pass), &seen)? else {
            if seen.is_offer_current {
                status(pass).held_since_takeover = None;
            }
            return Ok(decide::state(&spec, status(pass), &seen));
        };
        if status(pass).held_since_takeover.is_some() {
            return Ok(takeover::hold(pass, change));
        }
        match decide::obstacle(&spec, status(pass), &seen, window.as_ref(), &change) {
            Some(obstacle) => Ok(obstacle),
            None => make(pass, &seen.cluster, change).await,
        }
    }
}

async fn make<K: Automation>(pass: &mut Pass<K>, cluster: &DynamicObject, change: Change) -> Result<Outcome> {
    // The cached object may have been paused or deleted a moment ago.
    pass.confirm().await?;
    if !pass.approve_one(&change) {
        let refusal = act::rehearse(pass.client(), cluster, &change).await?;
        refusal.iter().for_each(|refusal| pass.note(refusal.to_string()));
        return Ok(refusal.unwrap_or_else(|| Outcome::waiting("DryRun", "The Cluster is left as it is")));
    }
    if let Some(refusal) = act::write(pass.client(), cluster, &change).await? {
        return Ok(refusal);
    }
    let message = format!("Asked Cluster API to {change}");
    pass.event("SettingClusterVersion", &message);
    if change.version.is_some() {
        status(pass).latest_set_version = change.version;
    }
    Ok(decide::rolling_out(message))
}

fn automation<K: Automation>(pass: &mut Pass<K>) -> &mut InClusterUpgradeAutomation {
    <K as BorrowMut<InClusterUpgradeAutomation>>::borrow_mut(pass.object_mut())
}

fn status<K: Automation>(pass: &mut Pass<K>) -> &mut InClusterUpgradeAutomationStatus {
    automation(pass).status.get_or_insert_default()
}
