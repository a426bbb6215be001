//! Live reads of other objects. Each one makes the reconciled object wake when what it read changes.

use anyhow::{Context, Result};
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Pass, Record, is_namespaced};
use crate::Object;
use crate::controller::discovery;
use crate::controller::triggers::Source;
use crate::kubernetes::{Address, collection, is_plain};

impl<K: Object> Pass<K> {
    /// Reads an object in this object's namespace. This object wakes when that one appears, changes or goes.
    ///
    /// The trigger is a watch on the kind's metadata, which needs the verbs `list` and `watch` and stores nothing.
    ///
    /// # Errors
    ///
    /// The server refused, or does not serve the kind. `None` always means that it said "no such object".
    pub async fn get<T: Object<Scope = NamespaceResourceScope>>(&mut self, name: &str) -> Result<Option<T>> {
        let namespace = self.record.namespace()?;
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
        let found = self.record.read(&resource, Some(namespace), name).await?;
        found.map(|value| typed(&resource, value)).transpose()
    }

    /// Like [`get`](Self::get), for a cluster-scoped kind.
    pub async fn get_cluster_scoped<T: Object<Scope = ClusterResourceScope>>(
        &mut self,
        name: &str,
    ) -> Result<Option<T>> {
        let resource = ApiResource::erase::<T>(&());
        let found = self.record.read(&resource, None, name).await?;
        found.map(|value| typed(&resource, value)).transpose()
    }

    /// Like [`get`](Self::get), for another project's kind, in the version that the server prefers. `None` also
    /// if the kind is not installed.
    pub async fn get_any_version(
        &mut self,
        group: &str,
        kind: &str,
        name: &str,
    ) -> Result<Option<DynamicObject>> {
        let context = self.record.context.clone();
        let Some(resource) = context.discovery.preferred(&context.server.client, group, kind).await? else {
            return Ok(None);
        };
        let namespace = self.record.namespace()?;
        let found = self.record.read(&resource, Some(&namespace), name).await?;
        found.map(|value| typed(&resource, value)).transpose()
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
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), &served.plural);
        let namespace = self.record.home(served.namespaced)?;
        let found = self.record.read(&resource, namespace.as_deref(), name).await?;
        found.map(|value| typed(&resource, value)).transpose()
    }

    /// Lists all objects of a kind in this object's namespace. This object wakes when any of them changes.
    pub async fn list_all<T: Object<Scope = NamespaceResourceScope>>(&mut self) -> Result<Vec<T>> {
        let (resource, namespace) = (ApiResource::erase::<T>(&()), self.record.namespace()?);
        let source = Source { resource: resource.clone(), namespaced: true, label: None, only_in: None };
        self.record.watch(source, &namespace, Source::EVERY_ITEM).await;
        let items = self.record.items(&resource, Some(&namespace), &ListParams::default()).await?;
        items.into_iter().map(|item| typed(&resource, item)).collect()
    }

    /// Lists the objects whose `label` is `value`, in this object's namespace if their kind has namespaces. This
    /// object wakes when the list changes.
    pub async fn list<T: Object<Scope: 'static>>(
        &mut self,
        label: &'static str,
        value: &str,
    ) -> Result<Vec<T>> {
        let resource = ApiResource::erase::<T>(&());
        let items = self.record.read_labelled(&resource, is_namespaced::<T>(), label, value).await?;
        items.into_iter().map(|item| typed(&resource, item)).collect()
    }
}

impl Record {
    pub(super) async fn read(
        &mut self,
        resource: &ApiResource,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<Value>> {
        if !is_plain(name) || !namespace.is_none_or(is_plain) {
            return Ok(None);
        }
        let is_cluster_scoped = self.namespace().is_err();
        let only_in = namespace.filter(|_| is_cluster_scoped).map(str::to_owned);
        let source =
            Source { resource: resource.clone(), namespaced: namespace.is_some(), label: None, only_in };
        self.watch(source, namespace.unwrap_or_default(), name).await;
        let found = self.context.server.get(&Address::new(resource, namespace, name)).await;
        found.with_context(|| format!("Reading {} {name}", resource.kind))
    }

    async fn read_labelled(
        &mut self,
        resource: &ApiResource,
        namespaced: bool,
        label: &'static str,
        value: &str,
    ) -> Result<Vec<Value>> {
        if !is_plain(value) || value.len() > 63 || value.contains(':') {
            return Ok(Vec::new());
        }
        let namespace = self.home(namespaced)?;
        let source = Source { resource: resource.clone(), namespaced, label: Some(label), only_in: None };
        self.watch(source, namespace.as_deref().unwrap_or_default(), value).await;
        let selector = ListParams::default().labels(&format!("{label}={value}"));
        self.items(resource, namespace.as_deref(), &selector).await
    }

    async fn items(
        &self,
        resource: &ApiResource,
        namespace: Option<&str>,
        params: &ListParams,
    ) -> Result<Vec<Value>> {
        let list = self.context.server.send(collection(resource, namespace).list(params)).await;
        match list.with_context(|| format!("Listing {}", resource.plural))?["items"].take() {
            Value::Array(items) => Ok(items),
            _ => Ok(Vec::new()),
        }
    }

    /// The trigger is set before the read, so that no change can fall between the two.
    async fn watch(&mut self, source: Source, namespace: &str, item: &str) {
        self.follow(source.topic(namespace, item));
        source.ensure_watched(&self.context).await;
    }
}

pub(super) fn typed<T: DeserializeOwned>(resource: &ApiResource, value: Value) -> Result<T> {
    crate::kubernetes::decode::strictly(&value).with_context(|| {
        format!("{} {} cannot be read", resource.kind, crate::kubernetes::meta(&value, "name"))
    })
}
