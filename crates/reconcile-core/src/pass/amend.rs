//! Edits of objects other than the reconciled one.

use anyhow::{Context, Result};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use kube::api::{ApiResource, DeleteParams, Preconditions};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Pass;
use super::reads::typed;
use super::state::PassState;
use crate::kubernetes::Address;
use crate::object::Object;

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
        if !self.state.begin(action.into())? {
            return Ok(live.clone());
        }
        let resource = ApiResource::erase::<T>(&());
        let name = live.name_any();
        self.state.note_stale(&resource, live.namespace().as_deref(), &name);
        let address = Address::new(&resource, live.namespace().as_deref(), &name);
        patch["metadata"]["uid"] = json!(live.uid());
        let written = self.state.context.server.merge(&address, None, &patch).await;
        typed(&resource, &written.with_context(|| format!("Writing {} {name}", resource.kind))?)
    }

    /// Makes this object one more owner of `live`, but not its controller. The garbage collector then deletes `live`
    /// only when all of its owners are gone. This is an effect, unless it already is an owner.
    pub async fn add_owner<T: Object + Clone>(&mut self, live: &T) -> Result<T> {
        let own = self.object.owner_ref(&()).context("The object has no UID")?;
        let mut owners = live.owner_references().to_vec();
        if owners.iter().any(|owner| owner.uid == own.uid) {
            return Ok(live.clone());
        }
        owners.push(own);
        self.set_owners(live, "become an owner of", owners).await
    }

    /// Takes this object off the owners of `live`, and leaves the others. This is an effect, unless it is no owner.
    pub async fn remove_owner<T: Object + Clone>(&mut self, live: &T) -> Result<T> {
        let mut owners = live.owner_references().to_vec();
        owners.retain(|owner| Some(&owner.uid) != self.object.meta().uid.as_ref());
        if owners.len() == live.owner_references().len() {
            return Ok(live.clone());
        }
        self.set_owners(live, "cease to own", owners).await
    }

    /// The patch replaces the whole list, so it names the version that the list was read from.
    async fn set_owners<T: Object + Clone>(
        &mut self,
        live: &T,
        verb: &str,
        owners: Vec<OwnerReference>,
    ) -> Result<T> {
        let patch =
            json!({"metadata": {"resourceVersion": live.resource_version(), "ownerReferences": owners}});
        self.amend(live, format!("{verb} {} {}", T::kind(&()), live.name_any()), patch).await
    }

    /// Deletes an object that was read, never a namesake of it. It need not be a child. This is an effect.
    pub async fn delete<T: Object>(&mut self, live: &T) -> Result<()> {
        let resource = ApiResource::erase::<T>(&());
        let uid = live.uid().context("Only an object that was read can be deleted")?;
        self.state.delete(&resource, live.namespace().as_deref(), &live.name_any(), &uid).await
    }
}

impl PassState {
    fn note_stale(&mut self, resource: &ApiResource, namespace: Option<&str>, name: &str) {
        self.reads.note_stale(self.topic(resource, namespace, name));
    }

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
        self.note_stale(resource, namespace, name);
        let same_object = Preconditions { uid: Some(uid.to_owned()), resource_version: None };
        let params = DeleteParams::background().preconditions(same_object);
        let request = Address::new(resource, namespace, name).collection.delete(name, &params);
        match self.context.server.send::<IgnoredAny>(request).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
            result => result.map(drop).with_context(|| format!("Deleting {title}")),
        }
    }
}
