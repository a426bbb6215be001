//! Adds a tunnel to pods that ask for one: read their keys, check the Secret, patch.
//!
//! A warning about a pod reaches only the controller that makes it. So the keys in the pod template of a Deployment
//! or a similar workload are checked too, and whoever writes that is warned.

mod container;
mod keys;
mod patch;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, Secret};
use reconcile_core::async_trait;
use reconcile_core::webhook::{Admission, Request, Webhook};
use serde_json::Value;

use self::keys::{Keys, PREFIX};
use crate::settings::Settings;
use crate::workload::pod::Defaults;
use crate::workload::secret;

/// The Go operator's, so that its webhook configuration can stay.
pub const PATH: &str = "/mutate-entangle-kairos-x-io-v1alpha1-entanglement";

pub struct Injector {
    defaults: Defaults,
    /// What a pod without the key `nethost` asks for. `None` leaves its network alone.
    host_network: Option<bool>,
}

impl Injector {
    pub fn new(settings: &Settings) -> Self {
        Self {
            defaults: settings.tunnel_defaults(),
            host_network: settings.sidecar_host_network.then_some(true),
        }
    }
}

#[async_trait]
impl Webhook for Injector {
    async fn admit(&self, request: &Request) -> Result<Admission> {
        let object = request.object();
        if let Some(template) = pod_template(object) {
            return Ok(review_template(template));
        }
        let mut admission = Admission::default();
        // A live pod cannot gain a container, and refusing an update could keep a finalizer from being removed.
        if !request.creates::<Pod>() || patch::has_sidecar(object) {
            return Ok(admission);
        }
        let keys = Keys::of(object);
        keys.warnings().into_iter().for_each(|warning| admission.warn(warning));
        let Some(mut sidecar) = keys.sidecar()? else { return Ok(admission) };
        sidecar.host_network = sidecar.host_network.or(self.host_network);
        if sidecar.host_network.is_none() && object["spec"]["hostNetwork"] != true {
            admission.note(format!(
                "This pod would keep its own network; for its node's, set {PREFIX}nethost to \"true\""
            ));
        }

        let name = &sidecar.secret;
        let found = request.get::<Secret>(name).await?;
        let found = found
            .with_context(|| format!("Secret {name} does not exist; create it or correct {PREFIX}name"))?;
        let token = found.data.unwrap_or_default().remove(secret::KEY).unwrap_or_default();
        if let Some(problem) = secret::problem(name, &token.0) {
            admission.warn(problem);
        }

        for (pointer, value) in patch::additions(object, &sidecar, &self.defaults) {
            admission.add(&pointer, value);
        }
        Ok(admission)
    }
}

fn pod_template(workload: &Value) -> Option<&Value> {
    workload.pointer("/spec/template").or_else(|| workload.pointer("/spec/jobTemplate/spec/template"))
}

/// It never denies, since that would also keep a running workload from being scaled.
fn review_template(template: &Value) -> Admission {
    let mut admission = Admission::default();
    if patch::has_sidecar(template) {
        return admission;
    }
    let keys = Keys::of(template);
    keys.warnings().into_iter().for_each(|warning| admission.warn(warning));
    if let Err(problems) = keys.sidecar() {
        admission.warn(format!("New pods will be denied: {problems}"));
    }
    admission
}
