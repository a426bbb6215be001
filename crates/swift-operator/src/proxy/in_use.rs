//! The proxies as they run now. Their way of logging in and their encryption key outlast a spec that is silent.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{PodSpec, PodTemplateSpec, Secret};
use reconcile_core::Pass;

use super::config::{self, KEYMASTER, MAIN, USERS};
use super::validate::Proxy;
use crate::api::SwiftProxy;
use crate::pod;

#[derive(Default)]
pub struct InUse {
    pub workload: Option<Deployment>,
    /// The config files, in the order in which Swift reads them. It is empty if there are none.
    pub config: String,
    pub keymaster: String,
}

impl InUse {
    pub async fn read(pass: &mut Pass<SwiftProxy>, proxy: &Proxy) -> Result<Self> {
        let workload = pass.get::<Deployment>(&proxy.name).await?.filter(|live| pass.controls(live));
        for name in [proxy.config_name(), format!("{}-config-data", proxy.name)] {
            let Some(secret) = pass.get::<Secret>(&name).await?.filter(|it| pass.controls(it)) else {
                continue;
            };
            let files = secret.data.unwrap_or_default();
            let text = |key| files.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned());
            let config =
                ["proxy-server.conf", MAIN, USERS].map(|key| text(key).unwrap_or_default()).join("\n");
            return Ok(Self { workload, config, keymaster: text(KEYMASTER).unwrap_or_default() });
        }
        Ok(Self { workload, ..Self::default() })
    }

    /// Whether the pods are the Go operator's.
    pub fn is_inherited(&self) -> bool {
        self.template().is_some_and(|template| !template.metadata.as_ref().is_some_and(pod::is_own))
    }

    pub fn has_filter(&self, name: &str) -> bool {
        config::has_filter(&self.config, name)
    }

    pub fn template(&self) -> Option<&PodTemplateSpec> {
        Some(&self.workload.as_ref()?.spec.as_ref()?.template)
    }

    pub fn pod(&self) -> Option<&PodSpec> {
        self.template()?.spec.as_ref()
    }
}
