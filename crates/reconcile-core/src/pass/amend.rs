//! Edits of objects other than the reconciled one.

use anyhow::{Context, Result};
use kube::ResourceExt;
use kube::api::{ApiResource, DeleteParams, Preconditions};
use serde_json::{Value, json};

use super::reads::typed;
use super::{Pass, Record};
use crate::Object;
use crate::kubernetes::Address;

impl<K: Object> Pass<K> {
    /// Sends a merge patch to an object that was read, never to a namesake of it, and returns the result.
    ///
    /// This is an effect, and `action` is as for [`act`](Self::act). A dry run gets `live` back. A patch that holds
    /// `metadata.resourceVersion` lands only on that version.
    pub async fn amend<T: Object + Clone>(
        &mut self,
        live: &T,
        action: impl Into<String>,
        mut patch: Value,
    ) -> Result<T> {
        if !self.record.begin(action.into())? {
            return Ok(live.clone());
        }
        let (resource, name) = (ApiResource::erase::<T>(&()), live.name_any());
        let address = Address::new(&resource, live.namespace().as_deref(), &name);
        patch["metadata"]["uid"] = json!(live.uid());
        let written = self.record.context.server.merge(&address, None, &patch).await;
        typed(&resource, written.with_context(|| format!("Writing {} {name}", resource.kind))?)
    }

    /// Deletes an object that was read, never a namesake of it. It need not be a child. This is an effect.
    pub async fn delete<T: Object>(&mut self, live: &T) -> Result<()> {
        let resource = ApiResource::erase::<T>(&());
        let uid = live.uid().context("Only an object that was read can be deleted")?;
        self.record.delete(&resource, live.namespace().as_deref(), &live.name_any(), &uid).await
    }
}

impl Record {
    pub(super) async fn delete(
        &mut self,
        resource: &ApiResource,
        namespace: Option<&str>,
        name: &str,
        uid: &str,
    ) -> Result<()> {
        let title = format!("{} {name}", resource.kind);
        if !self.begin(format!("delete {title}"))? {
            return Ok(());
        }
        let same_object = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        let params = DeleteParams::background().preconditions(same_object);
        let request = Address::new(resource, namespace, name).collection.delete(name, &params);
        match self.context.server.send(request).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            result => result.map(drop).with_context(|| format!("Deleting {title}")),
        }
    }
}
