//! Finds out who asked for an object's deletion, before anything is destroyed on its account.

use anyhow::{Context, Result};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Api;
use kube::api::{ApiResource, ObjectMeta};
use serde::Deserialize;

use super::state::PassState;
use crate::kubernetes::discovery::Discovery;

impl PassState {
    /// The kind whose CRD was deleted and took this object along: its own kind, or an owner's.
    ///
    /// Whoever deletes a CRD is uninstalling an operator, and has not asked for what it made to be destroyed.
    pub async fn removed_kind(&self) -> Result<Option<String>> {
        let own = &self.context.resource;
        if self.is_being_removed(own).await? {
            return Ok(Some(own.kind.clone()));
        }
        // What was served a minute ago proves nothing here.
        let discovery = Discovery::default();
        for owner in self.metadata()?.owner_references.unwrap_or_default() {
            // The group of a CRD always has a dot.
            let group = group_of(&owner);
            if !group.contains('.') {
                continue;
            }
            let removed = match discovery.preferred(&self.context.server.client, group, &owner.kind).await? {
                Some(resource) => self.is_being_removed(&resource).await?,
                None => true,
            };
            if removed {
                return Ok(Some(owner.kind));
            }
        }
        Ok(None)
    }

    /// A CRD that is younger than this object's deletion was deleted and installed again meanwhile.
    async fn is_being_removed(&self, resource: &ApiResource) -> Result<bool> {
        if !resource.group.contains('.') {
            return Ok(false);
        }
        let name = format!("{}.{}", resource.plural, resource.group);
        let crds = Api::<CustomResourceDefinition>::all(self.context.server.client.clone());
        let crd = crds.get_metadata_opt(&name).await.with_context(|| format!("Reading the CRD {name}"))?;
        let deleted_at = self.metadata()?.deletion_timestamp;
        Ok(match crd {
            Some(crd) => {
                crd.metadata.deletion_timestamp.is_some() || crd.metadata.creation_timestamp > deleted_at
            }
            // Built-in and aggregated kinds have no CRD. Any other has lost it since discovery listed it.
            None => {
                let client = &self.context.server.client;
                Discovery::default().preferred(client, &resource.group, &resource.kind).await?.is_none()
            }
        })
    }

    pub(super) fn metadata(&self) -> Result<ObjectMeta> {
        Ok(ObjectMeta::deserialize(&self.writer.stored()["metadata"])?)
    }
}

pub(super) fn group_of(owner: &OwnerReference) -> &str {
    owner.api_version.split_once('/').map_or("", |(group, _)| group)
}
