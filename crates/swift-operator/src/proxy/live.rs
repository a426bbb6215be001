//! The proxies as they run now. Their way of logging in and their encryption keys outlast a spec that is silent.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, PodSpec, PodTemplateSpec, Secret};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use super::validate::{KEYMASTER, MAIN, OVERRIDES, Proxy};
use crate::api::SwiftProxy;
use crate::tenancy::{self, AccessFile, PROXY_LABEL};
use crate::{ini, pod};

/// On a pod: the options of its `keymaster.conf` that hold keys.
pub const KEYS_ANNOTATION: &str = "swift.openstack.org/encryption-keys";

#[derive(Default)]
pub struct Live {
    pub workload: Option<Deployment>,
    pub pods: Vec<Pod>,
    pub access: Option<AccessFile>,
    /// The config files, in the order in which Swift reads them. It is empty if there are none.
    pub config: String,
    pub keymaster: String,
}

impl Live {
    pub async fn observe(pass: &mut Pass<SwiftProxy>, proxy: &Proxy) -> Result<Self> {
        let mut live = Self::default();
        if let Some(workload) = pass.get::<Deployment>(&proxy.name).await?
            && pass.reclaim(&workload).await?
        {
            let selector = workload.spec.as_ref().and_then(|spec| spec.selector.match_labels.as_ref());
            let is_selected = |pod: &Pod| {
                selector.into_iter().flatten().all(|(key, value)| pod.labels().get(key) == Some(value))
            };
            live.pods =
                pass.list(PROXY_LABEL.0, PROXY_LABEL.1).await?.into_iter().filter(is_selected).collect();
            live.workload = Some(workload);
        }
        if let Some(secret) = pass.get::<Secret>(&tenancy::access_secret_name(&proxy.name)).await?
            && pass.reclaim(&secret).await?
        {
            live.access = AccessFile::in_secret(&secret);
        }
        if let Some(secret) = config_secret(pass, proxy).await? {
            let files = secret.data.unwrap_or_default();
            let text = |key| files.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned());
            live.config =
                ["proxy-server.conf", MAIN, OVERRIDES].map(|key| text(key).unwrap_or_default()).join("\n");
            live.keymaster = text(KEYMASTER).unwrap_or_default();
        }
        Ok(live)
    }

    pub fn check_takeover(&self, proxy: &Proxy) -> Result<(), Outcome> {
        if proxy.spec.ceilometer_enabled && self.is_inherited() {
            let message = "spec.ceilometerEnabled is not supported, so the Go operator's pods are left as they are; \
                           set it to false to hand them over";
            return Err(Outcome::stalled("Unsupported", message));
        }
        Ok(())
    }

    /// Whether the pods are the Go operator's.
    pub fn is_inherited(&self) -> bool {
        self.template().is_some_and(|template| !template.metadata.as_ref().is_some_and(pod::is_own))
    }

    pub fn has_filter(&self, name: &str) -> bool {
        has_filter(&self.config, name)
    }

    /// Whether no pod runs, or can still start, without the key of this option.
    pub fn all_pods_have_key(&self, option: &str) -> bool {
        let Some(workload) = &self.workload else { return true };
        let has_key = |annotations: Option<&pod::Labels>| {
            let listed = annotations.and_then(|all| all.get(KEYS_ANNOTATION));
            listed.is_some_and(|listed| listed.split(' ').any(|it| it == option))
        };
        // An evicted pod can stay for days.
        let has_ended = |pod: &Pod| {
            matches!(
                pod.status.as_ref().and_then(|status| status.phase.as_deref()),
                Some("Failed" | "Succeeded")
            )
        };
        pod::is_rolled_out(workload)
            && has_key(self.template().and_then(|template| template.metadata.as_ref()?.annotations.as_ref()))
            && self.pods.iter().all(|pod| has_ended(pod) || has_key(pod.metadata.annotations.as_ref()))
    }

    pub fn template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.workload.as_ref()?.spec.as_ref()?.template)
    }

    pub fn pod(&self) -> Option<&PodSpec> {
        self.template()?.spec.as_ref()
    }
}

pub fn has_filter(config: &str, name: &str) -> bool {
    let pipeline = ini::text(config, "pipeline:main", "pipeline").unwrap_or_default();
    pipeline.split_whitespace().any(|filter| filter == name)
}

/// Ours, or else the Go operator's, which after a restore has no owner and is still the only copy of its key's id.
async fn config_secret(pass: &mut Pass<SwiftProxy>, proxy: &Proxy) -> Result<Option<Secret>> {
    if let Some(ours) = pass.get::<Secret>(&proxy.config_name()).await?
        && pass.reclaim(&ours).await?
    {
        return Ok(Some(ours));
    }
    let inherited = pass.get::<Secret>(&format!("{}-config-data", proxy.name)).await?;
    Ok(inherited.filter(|secret| pass.controls(secret) || secret.owner_references().is_empty()))
}
