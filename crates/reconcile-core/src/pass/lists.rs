//! Lists of other objects. Each one makes the reconciled object wake when the list changes.

use std::collections::HashSet;

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use kube::api::{ApiResource, ListParams, ObjectMeta, VersionMatch};
use serde::Deserialize;
use serde_json::Value;

use super::Pass;
use super::read_log::Read;
use super::state::{PassState, Unreadable};
use crate::kubernetes::discovery::NotInstalled;
use crate::kubernetes::{collection, decode, meta, refusal_code};
use crate::object::{Object, is_namespaced};
use crate::triggers::{Target, Topic, View, WatchId};

impl<K: Object> Pass<K> {
    /// Lists the objects whose `label` is `value`, in this object's namespace if their kind has namespaces. This
    /// object wakes when the list changes.
    ///
    /// A list includes all that this operator has written, and every change that has woken an object. It may miss
    /// someone else's write of the last moment, except in a clean-up or after [`confirm`](Self::confirm).
    ///
    /// An item that cannot be decoded is left out; see [`unreadable`](Self::unreadable). No item has `managedFields`.
    pub async fn list<T: Object<Scope: 'static>>(
        &mut self,
        label: &'static str,
        value: &str,
    ) -> Result<Vec<T>> {
        let namespace = self.state.home(is_namespaced::<T>())?;
        self.list_at(namespace.as_deref(), label, value).await
    }

    /// Like [`list`](Self::list), for all objects of a kind in this object's namespace.
    pub async fn list_all<T: Object<Scope = NamespaceResourceScope>>(&mut self) -> Result<Vec<T>> {
        let namespace = self.state.namespace()?;
        self.state.list(Some(&namespace), None).await
    }

    /// Like [`list`](Self::list), for all objects of a kind that `--namespace` lets this operator see. It is empty if
    /// the kind is not installed.
    pub async fn list_everywhere<T: Object<Scope: 'static>>(&mut self) -> Result<Vec<T>> {
        let context = self.state.context.clone();
        let namespace = context.settings.namespace.as_deref().filter(|_| is_namespaced::<T>());
        match self.state.list(namespace, None).await {
            Err(error) if error.is::<NotInstalled>() => Ok(Vec::new()),
            result => result,
        }
    }

    /// The objects of a kind that this pass's lists left out, because they cannot be decoded.
    ///
    /// They exist all the same. Ask before removing or releasing anything on the ground that a list lacks its user.
    pub fn unreadable<T: Object>(&self) -> Vec<Unreadable> {
        let of_kind = self.state.unreadable.iter().filter(|((kind, _), _)| *kind == T::kind(&()));
        of_kind.map(|(_, unreadable)| unreadable.clone()).collect()
    }
}

/// Where a list looks, and the watch that covers it.
#[derive(Clone, Copy)]
struct Scope<'a> {
    watch: WatchId,
    namespace: Option<&'a str>,
}

struct Listing<T> {
    version: String,
    items: Vec<T>,
    unreadable: Vec<Unreadable>,
    reads: Vec<(Topic, Read)>,
}

impl PassState {
    pub(super) async fn list<T: Object>(
        &mut self,
        namespace: Option<&str>,
        label: Option<(&str, &str)>,
    ) -> Result<Vec<T>> {
        let context = self.context.clone();
        let resource = ApiResource::erase::<T>(&());
        let target = Target { resource: &resource, namespace: self.watched_namespace(&context, namespace) };
        let watch = context.watches.id(&target);
        self.follow(watch.list(namespace.unwrap_or_default(), label));
        context.watches.ensure_running(&target).await;

        let label_selector = label.map(|(label, value)| format!("{label}={value}"));
        let params = ListParams { label_selector, ..ListParams::default() };
        let listing = self.fetch::<T>(Scope { watch, namespace }, params).await;
        let listing = match listing.with_context(|| format!("Listing {}", resource.plural)) {
            Ok(listing) => listing,
            Err(error) => return Err(self.explain(&resource, error).await),
        };

        // Only by its name can an item that loses its label be traced back to this reader.
        let changed_meanwhile =
            HashSet::<_>::from_iter(context.watches.dispatcher.changed_after(&listing.version));
        for (topic, read) in listing.reads {
            self.follow(topic);
            self.reads.note_read(topic, read);
            self.has_missed_a_change |= changed_meanwhile.contains(&topic);
        }
        for item in listing.unreadable {
            self.unreadable.insert((resource.kind.clone(), item.metadata.uid.clone()), item);
        }
        Ok(listing.items)
    }

    async fn fetch<T: Object>(&self, scope: Scope<'_>, params: ListParams) -> Result<Listing<T>> {
        let resource = ApiResource::erase::<T>(&());
        let freshness = &self.context.server.freshness;
        if let Some(version) = freshness.sufficient_version(&resource).filter(|_| !self.needs_exact_reads) {
            let quick = params.clone().at(&version.to_string()).matching(VersionMatch::NotOlderThan);
            match self.fetch_pages(scope, quick).await {
                // The server has compacted that version, or has never reached it.
                Err(error) if matches!(refusal_code(&error), Some(410 | 504)) => freshness.forget(&resource),
                result => return result,
            }
        }
        let plain = freshness.begin_plain_list(&resource);
        let listing = self.fetch_pages(scope, params).await?;
        plain.finish(&listing.version);
        Ok(listing)
    }

    async fn fetch_pages<T: Object>(&self, scope: Scope<'_>, params: ListParams) -> Result<Listing<T>> {
        let resource = ApiResource::erase::<T>(&());
        let view = View { listed: true, ..self.view_of(&resource) };
        let mut items = Vec::new();
        let mut unreadable = Vec::new();
        let mut reads = Vec::new();
        let mut visit = |mut item: Value| {
            let topic = scope.watch.object(meta(&item, "namespace"), meta(&item, "name"));
            reads.push((topic, self.describe(&item, view)));
            item["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
            match decode::strictly(&item) {
                Ok(item) => items.push(item),
                Err(problem) => unreadable.push(Unreadable {
                    metadata: ObjectMeta::deserialize(&item["metadata"]).unwrap_or_default(),
                    problem: problem.to_string(),
                }),
            }
        };
        let version =
            self.context.server.list(&collection(&resource, scope.namespace), params, &mut visit).await?;
        Ok(Listing { version, items, unreadable, reads })
    }
}
