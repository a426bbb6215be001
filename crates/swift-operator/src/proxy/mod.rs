//! Reconciles a SwiftProxy: validate, gather the inputs, apply the children, report on the pods.

mod auth;
mod config;
mod deployment;
mod encryption;
mod in_use;
mod report;
mod services;
mod tls;
mod validate;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::auth::Auth;
pub use self::deployment::shared_labels;
use self::encryption::Encryption;
use self::in_use::InUse;
use self::validate::Proxy;
use crate::api::SwiftProxy;
use crate::inputs::{self, Cache, Rings, SwiftConf};
use crate::settings::Images;
use crate::{kept, pod};

const FINALIZER: &str = "openstack.org/swiftproxy";
/// Until mid-2024 the Go operator named each finalizer after its kind.
const FORMER_FINALIZER: &str = "SwiftProxy";

pub fn controller(images: Images) -> Controller {
    Controller::new(Proxies { images })
        .finalizer(FINALIZER)
        .former_finalizer(FORMER_FINALIZER)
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
        let in_use = InUse::read(pass, &proxy).await?;
        report::count_pods(pass, in_use.workload.as_ref());
        report::ignored_fields(pass, &proxy);
        if proxy.spec.ceilometer_enabled && in_use.is_inherited() {
            let message = "spec.ceilometerEnabled is not supported, so the Go operator's pods are left as they are; \
                           set it to false to hand them over";
            return Ok(Outcome::stalled("Unsupported", message));
        }

        let selector = deployment::selector(&proxy, &in_use);
        let needs = Needs::read(pass, &proxy, &in_use).await?;
        // The Services have fixed names, so a second proxy stops here.
        let has_ipv6 = services::apply(pass, &proxy, &selector).await?;
        let files = config::files(&proxy, &needs, has_ipv6);
        let hash = config::hash(&files, &needs.certificates);
        pass.apply(config::secret(&proxy, files)).await?;
        pass.apply(pod::disruption_budget(&proxy.name, &selector)).await?;
        let workload = pass.apply(deployment::new(&proxy, &needs, &in_use, selector, &hash)).await?;

        report::applied(pass, &proxy, &needs, hash);
        report::count_pods(pass, Some(&workload));
        report::outcome(pass, &proxy, &needs, &workload).await
    }

    /// The children go with their owner. The users stay, as the data does.
    async fn cleanup(&self, pass: &mut Pass<SwiftProxy>) -> Result<Outcome> {
        let SwiftProxy { spec, status, .. } = pass.object().clone();
        for kind in ["KeystoneEndpoint", "KeystoneService"] {
            for finalizer in [FINALIZER, FORMER_FINALIZER] {
                kept::release_foreign(pass, ("keystone.openstack.org", kind), "swift", finalizer).await?;
            }
        }
        let (status, consumer) = (status.unwrap_or_default(), format!("{FINALIZER}-ac-consumer"));
        for name in [
            status.application_credential_secret,
            spec.auth.unwrap_or_default().application_credential_secret,
        ] {
            if let Some(secret) =
                pass.get::<Secret>(&name).await?.filter(|it| it.finalizers().contains(&consumer))
            {
                kept::release(pass, &secret, &consumer).await?;
            }
        }
        kept::release_topologies(pass, [spec.topology_ref, status.last_applied_topology]).await?;
        Ok(Outcome::ready("Deleted", "The users are kept"))
    }
}

/// The inputs of the pods. Nothing is applied while one is missing, so a mistake never replaces pods that work.
struct Needs {
    rings: Rings,
    swift_conf: String,
    cache: Cache,
    auth: Auth,
    encryption: Option<Encryption>,
    /// Digests of what a process reads only when it starts.
    certificates: Vec<String>,
}

impl Needs {
    async fn read(pass: &mut Pass<SwiftProxy>, proxy: &Proxy, in_use: &InUse) -> Result<Self> {
        let swift_conf = SwiftConf::read(pass, &proxy.spec.swift_conf_secret, in_use.pod()).await?;
        let rings = Rings::read(pass, &proxy.spec.ring_config_maps).await?;
        if let Some(missing) = swift_conf.missing.or(rings.missing.clone()) {
            bail!(missing);
        }
        let cache = Cache::shared(pass, &proxy.spec.memcached_instance).await?;
        let mut certificates = inputs::certificates(pass, proxy.ca_bundle(), &cache).await?;
        certificates.extend(tls::certificates(pass, proxy).await?);
        certificates.extend(swift_conf.digest);
        let auth = Auth::read(pass, proxy, in_use).await?;
        let encryption = Encryption::read(pass, proxy, in_use, &auth).await?;
        Ok(Self { rings, swift_conf: swift_conf.name, cache, auth, encryption, certificates })
    }
}
