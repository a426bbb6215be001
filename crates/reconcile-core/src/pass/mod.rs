//! What a reconciler can do during one pass.

mod amend;
mod children;
mod deletion;
mod ownership;
mod reads;
mod secrets;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail, ensure};
use k8s_openapi::ClusterResourceScope;
use kube::{Client, ResourceExt};
use serde_json::{Map, Value};

pub use self::secrets::{SecretData, SecretRef};
use crate::conditions::Condition;
use crate::controller::triggers::Topic;
use crate::controller::{Context, Key};
use crate::kubernetes::diff::diff;
use crate::kubernetes::events::Event;
use crate::kubernetes::writer::{Superseded, Writer};
use crate::process::fence;
use crate::{Mode, Object, mode};

/// One look at one object.
///
/// Edit the object through [`object_mut`](Self::object_mut); the runtime writes what changed, however the pass
/// ends. Read other objects with [`get`](Self::get) and its siblings, write children with
/// [`apply`](Self::apply), and pass every other effect through [`approve`](Self::approve) or [`act`](Self::act), so
/// that a dry run can leave it out.
pub struct Pass<K> {
    object: K,
    /// The object at the last save, as its type sees it.
    saved: Value,
    unreadable: Vec<String>,
    record: Record,
}

/// All of a pass that does not depend on the kind.
pub(crate) struct Record {
    pub context: Arc<Context>,
    pub key: Key,
    pub writer: Writer,
    /// Whether the object was being deleted when the pass began.
    pub deleting: bool,
    pub dry_run: bool,
    /// What a dry run left out.
    pub planned: Vec<String>,
    /// What a dry run says besides.
    pub notes: Vec<String>,
    pub conditions: Vec<Condition>,
    pub events: Vec<Event>,
    pub topics: Vec<Topic>,
    /// Merge patches that are still to be written.
    pub object_changes: Option<Value>,
    pub status_changes: Option<Value>,
}

impl<K: Object> Pass<K> {
    pub(crate) fn new(object: K, unreadable: Vec<String>, record: Record) -> Self {
        Self { saved: serde_json::to_value(&object).unwrap_or_default(), object, unreadable, record }
    }

    pub(crate) fn finish(mut self) -> Record {
        self.collect_changes();
        self.record
    }

    /// The object, with this pass's edits.
    pub fn object(&self) -> &K {
        &self.object
    }

    /// The object, for editing its status, annotations, labels, owners or spec. A dry run writes only the status.
    pub fn object_mut(&mut self) -> &mut K {
        &mut self.object
    }

    /// Paths such as `spec.disks[0].size` that could not be decoded and are missing from the object. Only a
    /// clean-up runs with any. It should stop if one of them could have forbidden what it is about to do.
    pub fn unreadable_fields(&self) -> &[String] {
        &self.unreadable
    }

    /// Whether effects are being left out.
    pub fn is_dry_run(&self) -> bool {
        self.record.dry_run
    }

    /// The mode of another of this operator's objects, by its annotation or by `--mode`. An unknown one disables it.
    pub fn mode_of(&self, other: &impl ResourceExt) -> Mode {
        let annotation = other.annotations().get(mode::ANNOTATION).map(String::as_str);
        Mode::select(annotation, self.record.context.settings.mode).unwrap_or(Mode::Disable)
    }

    /// The API client, for what the methods here do not cover. Its reads set no trigger, and its writes belong
    /// inside [`act`](Self::act).
    pub fn client(&self) -> Client {
        self.record.context.server.client.clone()
    }

    /// This object's labels that `--watch-label-selector` looks at. An object that this operator makes and must
    /// then reconcile needs them too. A child of the same API group gets them by itself.
    pub fn selected_labels(&self) -> BTreeMap<String, String> {
        self.record.selected_labels()
    }

    /// Returns the actions of a plan that are to be taken: all of them, or in a dry run none, which lists them
    /// instead. Each is shown so that it completes "Would ...", as in `start container 101`.
    #[must_use]
    pub fn approve<A: Display>(&mut self, actions: impl IntoIterator<Item = A>) -> Vec<A> {
        actions.into_iter().filter(|action| self.approve_one(action)).collect()
    }

    /// Like [`approve`](Self::approve) for one action. Returns whether to take it.
    #[must_use]
    pub fn approve_one(&mut self, action: impl Display) -> bool {
        self.record.approve(action.to_string())
    }

    /// Adds a sentence to the preview of a dry run, about something that is not an action. Otherwise it does nothing.
    pub fn note(&mut self, sentence: impl Into<String>) {
        self.record.notes.push(sentence.into());
    }

    /// Runs one effect. A dry run reports `action` instead, and gets `None`.
    ///
    /// `action` completes "Would ...", as in `start container 101`.
    ///
    /// # Errors
    ///
    /// The effect failed, or this process no longer leads.
    pub async fn act<T>(
        &mut self,
        action: impl Into<String>,
        effect: impl Future<Output = Result<T>>,
    ) -> Result<Option<T>> {
        if self.record.begin(action.into())? { effect.await.map(Some) } else { Ok(None) }
    }

    /// Stores the edits so far, so that an intent is on record before it is acted on.
    ///
    /// # Errors
    ///
    /// The write failed, or someone else changed the object. Pass the error on: in the second case the runtime
    /// reports nothing and starts again from the new object.
    pub async fn checkpoint(&mut self) -> Result<()> {
        self.collect_changes();
        self.record.save_object().await?;
        if let Some(changes) = &self.record.status_changes {
            self.record.writer.write_status(changes).await?;
            self.record.status_changes = None;
        }
        self.record.ensure_current()
    }

    /// Checks that the pass is working from the live object. Call it just before anything irreversible.
    ///
    /// # Errors
    ///
    /// As for [`checkpoint`](Self::checkpoint).
    pub async fn confirm(&mut self) -> Result<()> {
        self.record.writer.refresh().await?;
        self.record.ensure_current()
    }

    /// Stores the controller's finalizer if it is missing.
    ///
    /// # Errors
    ///
    /// As for [`checkpoint`](Self::checkpoint), or the controller has no finalizer.
    pub async fn add_finalizer(&mut self) -> Result<()> {
        let name = self.record.context.options.finalizer.context("The controller has no finalizer")?;
        if !self.record.writer.has_finalizer(name)
            && self.record.begin(format!("add the finalizer {name}"))?
        {
            self.record.writer.add_finalizer(name).await?;
        }
        self.record.ensure_current()
    }

    /// Reports a condition beside those of the outcome; a `status` of `None` is `Unknown`. It lasts for this
    /// pass only, so it can never be stale.
    pub fn set_condition(
        &mut self,
        kind: &'static str,
        status: impl Into<Option<bool>>,
        reason: &'static str,
        message: impl Into<String>,
    ) {
        self.record.conditions.push(Condition {
            kind,
            status: status.into(),
            reason,
            message: message.into(),
        });
    }

    /// Records a Normal event about something that happened. It is dropped if the previous pass said the same,
    /// and in a dry run.
    pub fn event(&mut self, reason: &'static str, message: impl Into<String>) {
        if !self.record.dry_run {
            self.record.events.push(Event { warning: false, reason, message: message.into() });
        }
    }

    /// Records a Warning event. It is dropped if the previous pass said the same.
    pub fn warn(&mut self, reason: &'static str, message: impl Into<String>) {
        self.record.events.push(Event { warning: true, reason, message: message.into() });
    }

    /// Asks for another pass when [`Reconciler::poll`](crate::Reconciler::poll) reports `topic`.
    pub fn subscribe(&mut self, topic: &str) {
        self.record.follow(Topic::outside(topic));
    }

    fn collect_changes(&mut self) {
        let Ok(current) = serde_json::to_value(&self.object) else { return };
        let changed = |pointer: &str| {
            diff(
                self.saved.pointer(pointer).unwrap_or(&Value::Null),
                current.pointer(pointer).unwrap_or(&Value::Null),
            )
        };
        let fields = |pairs: Vec<(&str, Option<Value>)>| {
            let map: Map<_, _> =
                pairs.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
            (!map.is_empty()).then_some(Value::Object(map))
        };
        let metadata = ["annotations", "labels", "ownerReferences"];
        let metadata = fields(metadata.map(|key| (key, changed(&format!("/metadata/{key}")))).into());
        append(
            &mut self.record.object_changes,
            fields(vec![("metadata", metadata), ("spec", changed("/spec"))]),
        );
        append(&mut self.record.status_changes, changed("/status"));
        self.saved = current;
    }
}

impl Record {
    pub fn new(context: Arc<Context>, key: Key, writer: Writer) -> Self {
        Self {
            context,
            key,
            deleting: crate::kubernetes::is_deleting(writer.stored()),
            writer,
            dry_run: false,
            planned: Vec::new(),
            notes: Vec::new(),
            conditions: Vec::new(),
            events: Vec::new(),
            topics: Vec::new(),
            object_changes: None,
            status_changes: None,
        }
    }

    /// Whether to go ahead with an effect. A dry run notes it instead.
    pub fn begin(&mut self, action: String) -> Result<bool> {
        if !self.dry_run {
            fence::check()?;
        }
        Ok(self.approve(action))
    }

    /// The clients of Kubernetes and of backends check the Lease themselves, at each request.
    fn approve(&mut self, action: String) -> bool {
        if self.dry_run {
            self.planned.push(action);
            return false;
        }
        tracing::info!("About to {action}");
        true
    }

    /// Writes the changes to metadata and spec.
    pub async fn save_object(&mut self) -> Result<()> {
        let Some(changes) = &self.object_changes else { return Ok(()) };
        if !self.dry_run {
            self.writer.write_object(changes).await?;
        } else if let Some(spec) = changes["spec"].as_object() {
            self.planned.extend(spec.keys().map(|field| format!("set spec.{field}")));
        }
        self.object_changes = None;
        Ok(())
    }

    fn selected_labels(&self) -> BTreeMap<String, String> {
        let selector = self.context.settings.selector.as_deref().unwrap_or_default();
        let words = selector.split(|c: char| c.is_whitespace() || ",=!()".contains(c));
        let labels = &self.writer.stored()["metadata"]["labels"];
        words.filter_map(|word| Some((word.to_owned(), labels[word].as_str()?.to_owned()))).collect()
    }

    fn ensure_current(&self) -> Result<()> {
        if self.writer.is_superseded() {
            bail!(Superseded);
        }
        Ok(())
    }

    /// The object's own namespace, where its children and most of its references live.
    fn namespace(&self) -> Result<String> {
        let namespace = crate::kubernetes::meta(self.writer.stored(), "namespace");
        ensure!(!namespace.is_empty(), "A cluster-scoped object has no namespace of its own to look in");
        Ok(namespace.to_owned())
    }

    /// The namespace in which to look for objects of a kind.
    fn home(&self, namespaced: bool) -> Result<Option<String>> {
        namespaced.then(|| self.namespace()).transpose()
    }

    fn follow(&mut self, topic: Topic) {
        self.context.triggers.add(&self.key, topic);
        self.topics.push(topic);
    }
}

fn is_namespaced<T: Object<Scope: 'static>>() -> bool {
    TypeId::of::<T::Scope>() != TypeId::of::<ClusterResourceScope>()
}

/// Adds a later merge patch to an earlier one. Unlike applying it, this keeps its nulls.
pub(crate) fn append(earlier: &mut Option<Value>, later: Option<Value>) {
    fn overlay(earlier: &mut Value, later: Value) {
        match (earlier, later) {
            (Value::Object(earlier), Value::Object(later)) => {
                later
                    .into_iter()
                    .for_each(|(key, value)| overlay(earlier.entry(key).or_insert(Value::Null), value));
            }
            (earlier, later) => *earlier = later,
        }
    }
    if let Some(later) = later {
        overlay(earlier.get_or_insert_default(), later);
    }
}
