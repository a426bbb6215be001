//! Reconciles a VPN: validate, read the token, apply the DaemonSet, report on its pods.

mod addresses;
mod daemon_set;

use anyhow::Result;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use crate::api::{PodSettings, Vpn};
use crate::settings::Settings;
use crate::workload::secret::{self, Marks};
use crate::workload::{self, env, pod};

/// Optional, so that tunnels work where only their own CRD is installed.
pub fn controller(settings: &Settings) -> Controller {
    Controller::new(Vpns { defaults: settings.vpn_pod() }).optional()
}

struct Vpns {
    defaults: PodSettings,
}

#[async_trait]
impl Reconciler for Vpns {
    type Object = Vpn;

    async fn reconcile(&self, pass: &mut Pass<Vpn>) -> Result<Outcome> {
        let (name, spec) = (pass.object().name_any(), pass.object().spec.clone());
        workload::validate(&name, &spec.secret_ref, spec.pod.as_ref(), &[])?;
        if let Some(unused) = env::unused(&spec.env) {
            pass.warn("FieldIgnored", unused);
        }
        let (distinct, reason, message) = addresses::judge(&spec.env);
        pass.set_condition("AddressesDistinct", distinct, reason, message);
        if distinct == Some(false) {
            pass.warn(reason, message);
        }

        let live = pass.get::<DaemonSet>(&name).await?.filter(|live| pass.controls(live));
        let running = live.as_ref().and_then(|live| live.status.as_ref()?.number_available) > Some(0);
        let token = secret::fingerprint(pass, &spec.secret_ref, running).await?;
        let live = live.as_ref().and_then(|live| Some((&live.metadata, &live.spec.as_ref()?.template)));
        let desired = daemon_set::build(&name, &spec, &self.defaults, Marks::next(token, live));

        match daemon_set::shortfall(&pass.apply(desired).await?) {
            None => Ok(Outcome::ready(
                "PodsRunning",
                "edgevpn is running on every node; whether it has found its peers is not known",
            )),
            Some(shortfall) => {
                Ok(workload::waiting_for(&pass.list::<Pod>(pod::VPN_LABEL, &name).await?, shortfall))
            }
        }
    }
}
