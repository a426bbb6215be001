//! Reads of other objects. Each one makes the reconciled object wake when what it read changes.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::api::{ApiResource, DynamicObject};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Pass;
use super::context::PassContext;
use super::ownership::APPLIED;
use super::read_log::Read;
use super::state::PassState;
use crate::kubernetes::discovery::NotInstalled;
use crate::kubernetes::{Address, decode, discovery, is_plain, meta, refusal_code};
use crate::object::Object;
use crate::queue::Revision;
use crate::triggers::{Target, Topic, View};

impl<K: Object> Pass<K> {
    /// Reads an object in this object's namespace. This object wakes when that one appears, changes or goes.
    ///
    /// The trigger is a watch on the kind's metadata, which needs the verbs `list` and `watch` and stores nothing.
    /// Unless the object is a child, its labels and annotations wake this one only if they are under `reconcile-core/`
    /// or the domain of this operator's API group. [`Controller::wake_on`](crate::Controller::wake_on) narrows that.
    ///
    /// # Errors
    ///
    /// The server refused, or does not serve the kind. `None` always means that it said "no such object".
    pub async fn get<T: Object<Scope = NamespaceResourceScope>>(&mut self, name: &str) -> Result<Option<T>> {
        let namespace = self.state.namespace()?;
        self.get_in(&namespace, name).await
    }

    /// Like [`get`](Self::get), in any namespace. For a cluster-scoped object only that namespace is watched. For
    /// any other, objects outside `--namespace` wake nothing.
    pub async fn get_in<T: Object<Scope = NamespaceResourceScope>>(
        &mut self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<T>> {
        let resource = ApiResource::erase::<T>(&());
        let found = self.state.read(&resource, Some(namespace), name).await?;
        found.map(|value| typed(&resource, &value)).transpose()
    }

    /// Like [`get`](Self::get), for a cluster-scoped kind.
    pub async fn get_cluster_scoped<T: Object<Scope = ClusterResourceScope>>(
        &mut self,
        name: &str,
    ) -> Result<Option<T>> {
        let resource = ApiResource::erase::<T>(&());
        let found = self.state.read(&resource, None, name).await?;
        found.map(|value| typed(&resource, &value)).transpose()
    }

    /// Like [`get`](Self::get), for another project's kind, in the version that the server prefers. `None` also
    /// if the kind is not installed.
    pub async fn get_any_version(
        &mut self,
        group: &str,
        kind: &str,
        name: &str,
    ) -> Result<Option<DynamicObject>> {
        let context = self.state.context.clone();
        let Some(resource) = context.discovery.preferred(&context.server.client, group, kind).await? else {
            return Ok(None);
        };
        let namespace = self.state.namespace()?;
        let found = match self.state.read(&resource, Some(&namespace), name).await {
            Err(error) if error.is::<NotInstalled>() => {
                context.discovery.forget(&resource);
                // Another version may have taken this one's place.
                let successor = context.discovery.preferred(&context.server.client, group, kind).await?;
                return successor.map_or(Ok(None), |_| Err(error));
            }
            found => found?,
        };
        found.map(|value| typed(&resource, &value)).transpose()
    }

    /// Like [`get`](Self::get), for a kind of either scope that a user names. `None` also if it is not served.
    pub async fn get_by_kind(
        &mut self,
        api_version: &str,
        kind: &str,
        name: &str,
    ) -> Result<Option<DynamicObject>> {
        if !api_version.splitn(2, '/').all(is_plain) {
            return Ok(None);
        }
        let Some(served) = discovery::find(&self.client(), api_version, kind).await? else { return Ok(None) };
        let resource = served.resource;
        let namespace = self.state.home(served.namespaced)?;
        let found = self.state.read(&resource, namespace.as_deref(), name).await?;
        found.map(|value| typed(&resource, &value)).transpose()
    }
}

impl PassState {
    pub(super) async fn read(
        &mut self,
        resource: &ApiResource,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Arc<Value>>> {
        let context = self.context.clone();
        let target = Target { resource, namespace: self.watched_namespace(&context, namespace) };
        self.read_watching(&target, namespace, name, self.view_of(resource)).await
    }

    pub(super) async fn read_watching(
        &mut self,
        target: &Target<'_>,
        namespace: Option<&str>,
        name: &str,
        view: View,
    ) -> Result<Option<Arc<Value>>> {
        if !is_plain(name) || !namespace.is_none_or(is_plain) {
            return Ok(None);
        }
        let resource = target.resource;
        let topic = self.context.watches.id(target).object(namespace.unwrap_or_default(), name);
        self.follow(topic);
        self.context.watches.ensure_running(target).await;
        let is_shared =
            !self.needs_exact_reads && self.context.options.shared_kinds.contains(&&*resource.kind);
        let address = Address::new(resource, namespace, name);
        let found = match is_shared {
            true => self.get_shared(topic, &address).await,
            false => self.context.server.get(&address).await.map(|found| found.map(Arc::new)),
        };
        let found = match found.with_context(|| format!("Reading {} {name}", resource.kind)) {
            Ok(found) => found,
            Err(error) => return Err(self.explain(resource, error).await),
        };
        let mut read = match &found {
            Some(object) => self.describe(object, view),
            None => Read { revision: None, usage: None, child: None },
        };
        // Applying a child takes its `managedFields`.
        read.child.take_if(|_| is_shared);
        self.reads.note_read(topic, read);
        Ok(found)
    }

    async fn get_shared(&self, topic: Topic, address: &Address) -> kube::Result<Option<Arc<Value>>> {
        let shared = &self.context.watches.dispatcher.shared_reads;
        let now = Instant::now();
        if let Some(object) = shared.get(topic, self.asked_for, now) {
            return Ok(Some(object));
        }
        let is_in_demand = shared.expect(topic, now);
        let found = self.context.server.get_lean(address).await?.map(Arc::new);
        if is_in_demand {
            shared.put(topic, now, found.as_ref());
        }
        Ok(found)
    }

    /// Makes this object wake when another changes.
    pub(super) async fn watch(
        &mut self,
        resource: &ApiResource,
        namespace: Option<&str>,
        name: &str,
    ) -> Topic {
        let context = self.context.clone();
        let topic = self.topic(resource, namespace, name);
        self.follow(topic);
        let target = Target { resource, namespace: self.watched_namespace(&context, namespace) };
        context.watches.ensure_running(&target).await;
        topic
    }

    pub(super) fn topic(&self, resource: &ApiResource, namespace: Option<&str>, name: &str) -> Topic {
        let target = Target { resource, namespace: self.watched_namespace(&self.context, namespace) };
        self.context.watches.id(&target).object(namespace.unwrap_or_default(), name)
    }

    /// Where to watch for what is read in `namespace`. For a cluster-scoped reader it is that namespace alone, so that
    /// a chart need not grant a kind such as Secret everywhere.
    pub(super) fn watched_namespace<'a>(
        &self,
        context: &'a PassContext,
        namespace: Option<&'a str>,
    ) -> Option<&'a str> {
        let is_cluster_scoped = meta(self.writer.stored(), "namespace").is_empty();
        if is_cluster_scoped || context.options.watches_by_namespace {
            return namespace;
        }
        namespace.and(context.settings.namespace.as_deref())
    }

    /// Marks the failure of a read as [`NotInstalled`] if that is its cause. A 404 alone could have come from a proxy.
    pub(super) async fn explain(&self, resource: &ApiResource, error: anyhow::Error) -> anyhow::Error {
        if refusal_code(&error) != Some(404) {
            return error;
        }
        match discovery::find(&self.context.server.client, &resource.api_version, &resource.kind).await {
            Ok(None) => error.context(NotInstalled::of(resource)),
            Ok(Some(_)) | Err(_) => error,
        }
    }

    pub(super) fn describe(&self, object: &Value, view: View) -> Read {
        let revision = Some(Revision::new(meta(object, "uid"), meta(object, "resourceVersion")));
        let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        if owners.any(|owner| owner["uid"] == meta(self.writer.stored(), "uid")) {
            let was_applied = object["metadata"]["annotations"][APPLIED].is_string();
            return Read { revision, usage: None, child: was_applied.then(|| object.to_string().into()) };
        }
        Read { revision, usage: Some(self.context.watches.dispatcher.usage(object, view)), child: None }
    }

    /// What counts of an object of this kind that is read by name.
    pub(super) fn view_of(&self, resource: &ApiResource) -> View {
        let mut kinds = self.context.options.waking_fields.iter();
        View {
            fields: kinds.find(|(kind, _)| *kind == resource.kind).map(|(_, fields)| *fields),
            listed: false,
        }
    }
}

pub(super) fn typed<T: DeserializeOwned>(resource: &ApiResource, value: &Value) -> Result<T> {
    decode::strictly(value)
        .with_context(|| format!("{} {} cannot be read", resource.kind, meta(value, "name")))
}
