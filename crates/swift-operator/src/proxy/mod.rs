//! Reconciles a SwiftProxy. Who may log in is published first and restarts nothing; then come the pods.

mod access;
mod auth;
mod config;
mod deployment;
mod encryption;
mod inputs;
mod keymaster;
mod live;
mod report;
mod services;
mod tls;
mod validate;

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::deployment::Workload;
use self::encryption::Encryption;
use self::inputs::Inputs;
use self::live::Live;
use self::validate::Proxy;
pub use self::validate::shared_labels;
use crate::api::SwiftProxy;
use crate::settings::Images;
use crate::tenancy::PROXY_LABEL;
use crate::{kept, pod};

const FINALIZER: &str = "openstack.org/swiftproxy";
/// Until mid-2024 the Go operator named each finalizer after its kind.
const FORMER_FINALIZER: &str = "SwiftProxy";
/// What only the Go operator wrote, and would otherwise stay for good.
const GO_CONDITIONS: &[&str] = &[
    "CreateServiceReady",
    "InputReady",
    "KeystoneEndpointReady",
    "KeystoneServiceReady",
    "MemcachedReady",
    "NetworkAttachmentsReady",
    "ServiceConfigReady",
    "TLSInputReady",
    "TopologyReady",
];

pub fn controller(images: Images) -> Controller {
    Controller::new(Proxies { images })
        .finalizer(FINALIZER)
        .former_finalizer(FORMER_FINALIZER)
        .conditions(&["AuthReady"])
        .transient_conditions(&["Encrypting", "FieldsIgnored"])
        .transient_conditions(GO_CONDITIONS)
        .mirror_ready("SwiftProxyReady")
        .condition_severity()
}

struct Proxies {
    images: Images,
}

#[async_trait]
impl Reconciler for Proxies {
    type Object = SwiftProxy;

    async fn reconcile(&self, pass: &mut Pass<SwiftProxy>) -> Result<Outcome> {
        let proxy = Proxy::validate(pass.object(), &self.images)?;
        let live = Live::observe(pass, &proxy).await?;
        report::observed(pass, &proxy, &live);
        live.check_takeover(&proxy)?;
        let method = auth::observe_method(pass, &proxy, &live).await?;
        let inputs = Inputs::observe(pass, &proxy, &live, method).await;

        // A user who is removed must lose access even while an input is missing.
        if inputs.is_ok() || live.access.is_some() {
            let sources = access::Sources::observe(pass, &proxy, method).await?;
            let plan = access::plan(&proxy, live.access.as_ref(), sources);
            access::publish(pass, &live, &plan).await?;
            plan.users_problem.map_or(Ok(()), Err)?;
        }

        let inputs = inputs?;
        let encryption = Encryption::plan(&proxy, &live, &inputs.keys)?;
        let workload =
            Workload { proxy: &proxy, live: &live, inputs: &inputs, encryption: encryption.as_ref() };
        let (stored, hash) = apply(pass, &workload).await?;

        let waiting = pod::awaited(pass, &stored, PROXY_LABEL).await?;
        Ok(report::conclude(pass, &workload, &stored, &hash, waiting))
    }

    /// The children go with their owner. The users and the keys stay, as the data does.
    async fn cleanup(&self, pass: &mut Pass<SwiftProxy>) -> Result<Outcome> {
        release_foreign_objects(pass).await?;
        Ok(Outcome::ready("Deleted", "The users and the keys are kept"))
    }

    async fn abandon(&self, pass: &mut Pass<SwiftProxy>) -> Result<Outcome> {
        self.cleanup(pass).await
    }
}

/// Returns the Deployment as it is stored, and the digest of the config that was asked for.
async fn apply(pass: &mut Pass<SwiftProxy>, workload: &Workload<'_>) -> Result<(Deployment, String)> {
    let Workload { proxy, inputs, encryption, .. } = *workload;
    let selector = workload.selector();
    // The Services have fixed names, so a second proxy stops here.
    let mut has_ipv6 = false;
    for service in services::new(proxy, &selector)? {
        has_ipv6 |= pod::has_ipv6(&pass.apply(service).await?);
    }
    // A key is on record before any pod can use it.
    if let Some(encryption) = encryption {
        encryption::record(pass, proxy, &inputs.keys, encryption).await?;
    }
    let files = config::files(proxy, inputs, encryption, has_ipv6);
    let hash = config::hash(&files, inputs);
    pass.apply(config::secret(proxy, files)).await?;
    pass.apply(pod::disruption_budget(&proxy.name, &selector)).await?;
    Ok((pass.apply(workload.deployment(&hash)).await?, hash))
}

/// The Go operator put finalizers on other operators' objects, which nobody else would remove.
async fn release_foreign_objects(pass: &mut Pass<SwiftProxy>) -> Result<()> {
    let SwiftProxy { spec, status, .. } = pass.object().clone();
    let status = status.unwrap_or_default();
    for kind in ["KeystoneEndpoint", "KeystoneService"] {
        for finalizer in [FINALIZER, FORMER_FINALIZER] {
            kept::release_foreign(pass, ("keystone.openstack.org", kind), "swift", finalizer).await?;
        }
    }
    let consumer = format!("{FINALIZER}-ac-consumer");
    let asked = spec.auth.unwrap_or_default().application_credential_secret;
    for name in [status.application_credential_secret, asked] {
        if let Some(secret) =
            pass.get::<Secret>(&name).await?.filter(|it| it.finalizers().contains(&consumer))
        {
            kept::release(pass, &secret, &consumer).await?;
        }
    }
    kept::release_topologies(pass, [spec.topology_ref, status.last_applied_topology]).await
}
