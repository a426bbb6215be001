//! Reconciles an Entanglement: validate, read what it refers to, apply the children, report on the pod.

mod children;
mod readiness;
mod tunnel;

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};
use serde_json::json;

use self::tunnel::{Direction, Tunnel};
use crate::api::Entanglement;
use crate::settings::Settings;
use crate::workload::pod;
use crate::workload::secret::{self, Marks};

pub fn controller(settings: Settings) -> Controller {
    Controller::new(Entanglements { settings })
}

struct Entanglements {
    settings: Settings,
}

#[async_trait]
impl Reconciler for Entanglements {
    type Object = Entanglement;

    async fn reconcile(&self, pass: &mut Pass<Entanglement>) -> Result<Outcome> {
        let tunnel = Tunnel::validate(pass.object())?;
        for unused in tunnel::unused_fields(&pass.object().spec) {
            pass.warn("FieldIgnored", unused);
        }
        if !matches!(tunnel.direction, Direction::Consume(_)) {
            pass.prune::<Service>(&tunnel.name).await?;
        }

        // A missing reference ends the pass here, so that a typo cannot take a working tunnel down.
        let live = pass.get::<Deployment>(&tunnel.name).await?.filter(|live| pass.controls(live));
        let running = live.as_ref().and_then(|live| live.status.as_ref()?.available_replicas) > Some(0);
        let token = secret::fingerprint(pass, &tunnel.secret, running).await?;
        if let Direction::PublishService(name) = &tunnel.direction
            && pass.get::<Service>(name).await?.is_none()
        {
            let message = format!("Service {name} does not exist; create it or correct spec.serviceRef");
            return Ok(Outcome::waiting("ServiceNotFound", message));
        }

        if let Some(live) = &live {
            end_rolling_updates(pass, live).await?;
        }
        let live = live.as_ref().and_then(|live| Some((&live.metadata, &live.spec.as_ref()?.template)));
        let marks = Marks::next(token, live);
        let deployment = pass.apply(children::deployment(&tunnel, &self.settings, marks)).await?;
        if let Direction::Consume(spec) = &tunnel.direction {
            pass.apply(children::service(&tunnel, spec)).await?;
            match readiness::service_problem(&tunnel, spec) {
                None => pass.set_condition(
                    "ServiceReachable",
                    true,
                    "Listening",
                    "The Service leads to the listener",
                ),
                Some((reason, message)) => {
                    pass.set_condition("ServiceReachable", false, reason, &message);
                    pass.warn(reason, message);
                }
            }
        }

        if readiness::is_running(&deployment) {
            return Ok(Outcome::ready(
                "PodRunning",
                "edgevpn is running; whether it has found its peer is not known",
            ));
        }
        let pods = pass.list::<Pod>(pod::TUNNEL_LABEL, &tunnel.name).await?;
        Ok(readiness::why_not_running(&deployment, &pods))
    }
}

/// The server refuses `Recreate` beside rolling-update settings, and an apply cannot remove ones that it does not own.
async fn end_rolling_updates(pass: &mut Pass<Entanglement>, live: &Deployment) -> Result<()> {
    if live.spec.as_ref().and_then(|spec| spec.strategy.as_ref()?.rolling_update.as_ref()).is_none() {
        return Ok(());
    }
    let patch = json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}});
    pass.amend(live, format!("set the strategy of Deployment {} to Recreate", live.name_any()), patch)
        .await?;
    Ok(())
}
