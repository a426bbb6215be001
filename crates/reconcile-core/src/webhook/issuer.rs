//! Keeps certificates in a Secret, and a MutatingWebhookConfiguration trusting them.
//!
//! Every replica does this, with no leader. Each write names the version that it read, so of two replicas one
//! wins and the other adopts its certificate.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration as Configuration;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use rustls::ServerConfig;
use serde_json::json;

use super::certificate::{self, Certificate};
use crate::kubernetes::ApiServer;

const KEY: &str = "certificates.json";

pub(super) struct Issuer {
    pub server: ApiServer,
    /// The name of the configuration, and of the Secret.
    pub name: String,
    pub namespace: String,
    pub validity: Duration,
}

impl Issuer {
    /// Renews what is due, and returns a certificate that the configuration trusts.
    pub async fn refresh(&self) -> Result<Arc<ServerConfig>> {
        // Read before the Secret, so that a bundle from an outdated Secret meets a conflict.
        let configuration = Api::<Configuration>::all(self.server.client.clone()).get(&self.name).await?;
        let hosts = hosts(&configuration);
        ensure!(!hosts.is_empty(), "MutatingWebhookConfiguration {} has no webhook", self.name);

        let secret = self.secrets().get_opt(&self.name).await?;
        let mut stored = secret.as_ref().and_then(read).unwrap_or_default();
        let now = UNIX_EPOCH.elapsed()?.as_secs();
        if let Some(renewed) = certificate::renewed(&stored, &hosts, now, self.validity)? {
            self.store(secret, &renewed, &configuration).await?;
            tracing::info!(?hosts, "Issued a webhook certificate");
            stored = renewed;
        }
        self.trust(&configuration, &stored).await?;
        certificate::to_serve(&stored, &hosts, now).context("no certificate is valid")?.tls()
    }

    async fn store(
        &self,
        old: Option<Secret>,
        certificates: &[Certificate],
        owner: &Configuration,
    ) -> Result<()> {
        let params = PostParams { field_manager: Some(self.server.manager.to_owned()), dry_run: false };
        let exists = old.is_some();
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            owner_references: owner.owner_ref(&()).map(|owner| vec![owner]),
            ..Default::default()
        };
        let mut secret = old.unwrap_or(Secret { metadata, ..Default::default() });
        secret.data.get_or_insert_default().insert(KEY.into(), ByteString(serde_json::to_vec(certificates)?));
        if exists {
            self.secrets().replace(&self.name, &params, &secret).await?;
        } else {
            self.secrets().create(&params, &secret).await?;
        }
        Ok(())
    }

    async fn trust(&self, configuration: &Configuration, certificates: &[Certificate]) -> Result<()> {
        let bundle =
            ByteString(certificates.iter().flat_map(|certificate| certificate.pem.bytes()).collect());
        let webhooks = configuration.webhooks.iter().flatten();
        let outdated: Vec<_> = webhooks
            .filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&bundle))
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
            .collect();
        if !outdated.is_empty() {
            let patch = json!({"metadata": {"resourceVersion": configuration.resource_version()}, "webhooks": outdated});
            let params =
                PatchParams { field_manager: Some(self.server.manager.to_owned()), ..Default::default() };
            let api = Api::<Configuration>::all(self.server.client.clone());
            api.patch(&self.name, &params, &Patch::Strategic(patch)).await?;
        }
        Ok(())
    }

    fn secrets(&self) -> Api<Secret> {
        Api::namespaced(self.server.client.clone(), &self.namespace)
    }
}

/// Whatever cannot be served counts as absent, and so is replaced.
fn read(secret: &Secret) -> Option<Vec<Certificate>> {
    let stored: Vec<Certificate> = serde_json::from_slice(&secret.data.as_ref()?.get(KEY)?.0).ok()?;
    stored.iter().all(|certificate| certificate.tls().is_ok()).then_some(stored)
}

/// The names under which API servers call the webhooks.
fn hosts(configuration: &Configuration) -> Vec<String> {
    let targets = configuration.webhooks.iter().flatten().map(|webhook| &webhook.client_config);
    let mut hosts: Vec<_> = targets
        .filter_map(|target| match &target.service {
            Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
            None => {
                Some(target.url.as_ref()?.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).into())
            }
        })
        .collect();
    hosts.sort();
    hosts.dedup();
    hosts
}
