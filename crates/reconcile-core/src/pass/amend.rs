//! Edits of objects other than the reconciled one.

use anyhow::{Context, Result};
use kube::ResourceExt;
use kube::api::ApiResource;
use serde_json::{Value, json};

use super::Pass;
use super::reads::typed;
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
}
