//! Adds a tunnel to pods that ask for one: read their keys, check the Secret, patch.

mod keys;
mod patch;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, Secret};
use reconcile_core::async_trait;
use reconcile_core::webhook::{Admission, Request, Webhook};

use self::keys::{Keys, PREFIX};
use crate::api::PodSettings;
use crate::settings::Settings;
use crate::workload::secret;

/// The Go operator's, so that its webhook configuration can stay.
pub const PATH: &str = "/mutate-entangle-kairos-x-io-v1alpha1-entanglement";

pub struct Injector {
    defaults: PodSettings,
    log_level: String,
}

impl Injector {
    pub fn new(settings: &Settings) -> Self {
        Self { defaults: settings.tunnel_pod(), log_level: settings.service_log_level.clone() }
    }
}

#[async_trait]
impl Webhook for Injector {
    async fn admit(&self, request: &Request) -> Result<Admission> {
        let (mut admission, pod) = (Admission::default(), request.object());
        // A live pod cannot gain a container, and refusing an update could keep a finalizer from being removed.
        if !request.creates::<Pod>() || patch::has_sidecar(pod) {
            return Ok(admission);
        }
        let keys = Keys::of(pod);
        keys.warnings().into_iter().for_each(|warning| admission.warn(warning));
        let Some(sidecar) = keys.sidecar()? else { return Ok(admission) };

        let name = &sidecar.secret;
        let found = request.get::<Secret>(name).await?;
        let found = found
            .with_context(|| format!("Secret {name} does not exist; create it or correct {PREFIX}name"))?;
        if let Some(problem) =
            secret::token_in(&found).map_or_else(Some, |token| secret::malformed(name, token))
        {
            admission.warn(problem);
        }

        if sidecar.host_network.is_none() && pod["spec"]["hostNetwork"] != true {
            admission.warn(format!(
                "The tunnel moves this pod to its node's network; set {PREFIX}nethost to \"false\" to prevent that"
            ));
        }
        for (pointer, value) in patch::additions(pod, &sidecar, &self.defaults, &self.log_level) {
            admission.add(pointer, value);
        }
        Ok(admission)
    }
}
