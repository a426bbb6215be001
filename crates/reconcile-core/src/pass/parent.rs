//! Reads the object's controller, whose mode covers the object too.

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ApiResource, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::deletion::group_of;
use super::state::PassState;
use crate::kubernetes::{discovery, meta};
use crate::triggers::{Target, View};

/// A parent's status changes with each of its children, and must not wake them all.
const ONLY_METADATA: View = View { fields: Some(&[]), listed: false };

impl PassState {
    /// The reference to the object's controller, if that is in the same API group.
    pub fn parent_reference(&self) -> Result<Option<OwnerReference>> {
        let mut owners = self.metadata()?.owner_references.unwrap_or_default().into_iter();
        Ok(owners
            .find(|owner| owner.controller == Some(true) && group_of(owner) == self.context.resource.group))
    }

    /// The parent's metadata, if it still exists.
    pub async fn read_parent(&mut self, owner: &OwnerReference) -> Result<Option<ObjectMeta>> {
        let client = &self.context.server.client;
        let Some(served) = discovery::find(client, &owner.api_version, &owner.kind).await? else {
            return Ok(None);
        };
        let namespace = self.home(served.namespaced)?;
        self.read_parent_in(&served.resource, namespace.as_deref(), owner).await
    }

    /// Like [`read_parent`](Self::read_parent), where a cache of this process has the parent.
    pub async fn use_cached_parent(
        &mut self,
        resource: &ApiResource,
        cached: &Value,
        owner: &OwnerReference,
    ) -> Result<Option<ObjectMeta>> {
        let namespace = cached["metadata"]["namespace"].as_str();
        // With a selector the trigger has a watch of its own, which could wake this object before the cache changes.
        if self.context.settings.selector.is_some() {
            return self.read_parent_in(resource, namespace, owner).await;
        }
        let topic = self.watch(resource, namespace, &owner.name).await;
        self.reads.note_read(topic, self.describe(cached, ONLY_METADATA));
        Ok(Some(ObjectMeta::deserialize(&cached["metadata"])?))
    }

    async fn read_parent_in(
        &mut self,
        resource: &ApiResource,
        namespace: Option<&str>,
        owner: &OwnerReference,
    ) -> Result<Option<ObjectMeta>> {
        let context = self.context.clone();
        let target = Target { resource, namespace: self.watched_namespace(&context, namespace) };
        let parent = self.read_watching(&target, namespace, &owner.name, ONLY_METADATA).await?;
        let parent = parent.filter(|parent| meta(parent, "uid") == owner.uid);
        Ok(parent.map(|parent| ObjectMeta::deserialize(&parent["metadata"])).transpose()?)
    }
}
