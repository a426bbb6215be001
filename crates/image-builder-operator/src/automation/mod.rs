//! Reconciles an InClusterUpgradeAutomation: compare the Plan with the Cluster, patch once, and follow the rollout.

mod act;
mod cluster_api;
mod decide;
mod machines;
mod observe;
mod ownership;
mod rollout;
mod topology;
mod variables;
mod window;

use std::marker::PhantomData;

use anyhow::Result;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::decide::Step;
use self::window::Window;
use crate::api::Automation;
use crate::takeover;

/// It is optional because an installation of the Go operator has a CRD for only one of the names.
pub fn controller<K: Automation>() -> Controller {
    Controller::new(Automations::<K>(PhantomData)).optional()
}

struct Automations<K>(PhantomData<K>);

#[async_trait]
impl<K: Automation> Reconciler for Automations<K> {
    type Object = K;

    async fn reconcile(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        let spec = pass.object().spec().clone();
        let stored = pass.object_mut().status_mut().clone();
        let is_held = takeover::is_held(pass, stored.held_since_takeover, &stored.reported);
        pass.object_mut().status_mut().held_since_takeover =
            Some(is_held && decide::is_inherited(&spec, &stored));
        if spec.paused == Some(true) {
            return Ok(Outcome::waiting("Paused", "No upgrade starts while spec.paused is true"));
        }
        let window = spec.maintenance_window.as_ref().map(Window::parse).transpose()?;

        let Some(seen) = observe::all(pass, &spec, &stored).await? else {
            return Ok(Outcome::waiting("MachineImageDetailsVersionNotSet", "The Plan has no image yet"));
        };
        let status = pass.object_mut().status_mut();
        decide::refresh(status, &seen);
        match decide::next_step(&spec, status, &seen, window.as_ref())? {
            Step::Rest(outcome) => {
                if seen.is_offer_current {
                    status.held_since_takeover = Some(false);
                }
                Ok(outcome)
            }
            Step::Wait(outcome) => Ok(outcome),
            Step::Hold(action) => {
                let held = takeover::held(pass.object(), action);
                pass.note(held.to_string());
                Ok(held)
            }
            Step::Change(change) => act::change_cluster(pass, &seen.cluster, change).await,
            Step::Mark(machine) => act::mark_machine(pass, &seen.cluster, machine).await,
        }
    }
}
