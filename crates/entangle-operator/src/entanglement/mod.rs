//! Reconciles an Entanglement: validate, observe, plan the children, apply them, report on the tunnel.

mod act;
mod children;
mod connection;
mod identity;
mod observe;
mod observer;
mod plan;
mod readiness;
mod tunnel;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::tunnel::Tunnel;
use crate::api::Entanglement;
use crate::settings::Settings;
use crate::workload::pod::Defaults;
use crate::workload::secret;

pub fn controller(settings: &Settings) -> Controller {
    Controller::new(Entanglements { defaults: settings.tunnel_defaults(), observers: !settings.no_observers })
        .conditions(&["Connected", "TokenValid"])
        .transient_conditions(&["ServiceReachable"])
}

struct Entanglements {
    defaults: Defaults,
    /// The default of `spec.observer`.
    observers: bool,
}

#[async_trait]
impl Reconciler for Entanglements {
    type Object = Entanglement;

    async fn reconcile(&self, pass: &mut Pass<Entanglement>) -> Result<Outcome> {
        let mut tunnel = Tunnel::validate(pass.object())?;
        tunnel.observer.get_or_insert(self.observers);
        for unused in tunnel::unused_fields(&pass.object().spec) {
            pass.warn("FieldIgnored", unused);
        }
        tunnel.rights_note().into_iter().for_each(|note| pass.note(note));

        let token = secret::read(pass, &tunnel.secret).await?;
        token.validity.report(pass, "TokenValid");
        let observed = observe::observe(pass, &tunnel, token).await?;
        let plan = plan::plan(&tunnel, &observed, &self.defaults)?;
        let applied = act::apply(pass, &tunnel, plan).await?;
        let pods = observe::pods(pass, &tunnel, &applied).await?;

        if let Some(reachable) = readiness::service_reachable(&tunnel) {
            reachable.report(pass, "ServiceReachable");
        }
        let connected = connection::judge(&tunnel, &applied.observer, &pods.of_observer, Timestamp::now());
        pass.set_condition("Connected", connected.status, connected.reason, &connected.message);
        Ok(readiness::pod_shortfall(&tunnel, &applied.deployment, &pods.of_tunnel)
            .or_else(|| readiness::known_fault(&tunnel, &observed))
            .unwrap_or_else(|| connection::outcome(&connected)))
    }
}
