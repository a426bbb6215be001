//! What a reconciler can do during one pass.

mod amend;
mod child_writes;
mod children;
mod context;
mod deletion;
mod lists;
mod ownership;
mod parent;
mod read_log;
mod reads;
mod repairs;
mod scopes;
mod secrets;
mod state;

use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Result, ensure};
use kube::{Client, ResourceExt};
use serde_json::{Map, Value};

pub(crate) use self::context::{PassContext, PassOptions};
pub(crate) use self::repairs::Repairs;
pub use self::secrets::{SecretData, SecretRef};
pub(crate) use self::state::PassState;
pub use self::state::Unreadable;
use crate::conditions::Condition;
use crate::kubernetes::diff::{append, diff};
use crate::kubernetes::events::Event;
use crate::kubernetes::writer::Superseded;
use crate::mode::{self, Mode};
use crate::object::Object;
use crate::triggers::Topic;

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
    state: PassState,
}

impl<K: Object> Pass<K> {
    pub(crate) fn new(object: K, unreadable: Vec<String>, state: PassState) -> Self {
        Self { saved: serde_json::to_value(&object).unwrap_or_default(), object, unreadable, state }
    }

    pub(crate) fn finish(mut self) -> PassState {
        self.collect_changes();
        self.state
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

    /// Whether this very object was there when the process first listed its kind, and so may have been served by
    /// another program before.
    pub fn existed_at_start(&self) -> bool {
        self.state.existed_at_start
    }

    /// The mode of another of this operator's objects, by its annotation or by `--mode`. An unknown one disables it.
    pub fn mode_of(&self, other: &impl ResourceExt) -> Mode {
        let annotation = other.annotations().get(mode::ANNOTATION).map(String::as_str);
        Mode::select(annotation, self.state.context.settings.mode).unwrap_or(Mode::Disable)
    }

    /// The API client, for what the methods here do not cover. Its reads set no trigger, and its writes belong
    /// inside [`act`](Self::act).
    pub fn client(&self) -> Client {
        self.state.context.server.client.clone()
    }

    /// This object's labels that `--watch-label-selector` looks at. An object that this operator makes and must
    /// then reconcile needs them too. A child of the same API group gets them by itself.
    pub fn selected_labels(&self) -> BTreeMap<String, String> {
        self.state.selected_labels()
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
        self.state.approve(action.to_string())
    }

    /// Adds a sentence to the preview of a dry run, about something that is not an action. Otherwise it does nothing.
    pub fn note(&mut self, sentence: impl Into<String>) {
        self.state.notes.push(sentence.into());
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
        if self.state.begin(action.into())? { effect.await.map(Some) } else { Ok(None) }
    }

    /// Stores the edits so far, so that an intent is on record before it is acted on.
    ///
    /// # Errors
    ///
    /// The write failed, or someone else changed the object. Pass the error on: in the second case the runtime
    /// reports nothing and starts again from the new object.
    pub async fn checkpoint(&mut self) -> Result<()> {
        self.collect_changes();
        self.state.save_object().await?;
        self.state.save_status().await?;
        self.state.ensure_current()
    }

    /// Checks that the pass is working from the live object. Call it just before anything irreversible. Later reads
    /// are not [shared](crate::Controller::share_reads).
    ///
    /// # Errors
    ///
    /// As for [`checkpoint`](Self::checkpoint).
    pub async fn confirm(&mut self) -> Result<()> {
        self.state.needs_exact_reads = true;
        self.state.writer.refresh().await?;
        self.state.ensure_current()
    }

    /// Like [`confirm`](Self::confirm) and then [`checkpoint`](Self::checkpoint), with the write standing in for the read.
    /// `false` means that the pass is superseded, and nothing was written.
    pub(crate) async fn checkpoint_if_current(&mut self) -> Result<bool> {
        if self.state.writer.is_superseded() {
            return Ok(false);
        }
        self.state.needs_exact_reads = true;
        self.state.writer.is_strict = true;
        let stored = self.checkpoint().await;
        let was_written = !std::mem::take(&mut self.state.writer.is_strict);
        match stored {
            Err(error) if !was_written && error.is::<Superseded>() => Ok(false),
            Ok(()) if !was_written => self.confirm().await.map(|()| true),
            stored => stored.map(|()| true),
        }
    }

    /// Stores the controller's finalizers that are missing.
    ///
    /// # Errors
    ///
    /// As for [`checkpoint`](Self::checkpoint), or the controller has no finalizer.
    pub async fn add_finalizer(&mut self) -> Result<()> {
        self.add_finalizer_lazily()?;
        self.state.save_finalizers().await?;
        self.state.ensure_current()
    }

    /// Like [`add_finalizer`](Self::add_finalizer), but saves a write. They are stored with the next checkpoint, or at
    /// the end of the pass. That is early enough only if the first effect that the clean-up undoes is a
    /// [`Step::once`](crate::operation::Step::once).
    ///
    /// # Errors
    ///
    /// The controller has no finalizer, or this process no longer leads.
    pub fn add_finalizer_lazily(&mut self) -> Result<()> {
        let context = self.state.context.clone();
        ensure!(!context.options.finalizers.is_empty(), "The controller has no finalizer");
        for &name in &context.options.finalizers {
            let action = format!("add the finalizer {name}");
            let is_planned =
                self.state.pending_finalizers.contains(&name) || self.state.planned.contains(&action);
            if !self.state.writer.has_finalizer(name) && !is_planned && self.state.begin(action)? {
                self.state.pending_finalizers.push(name);
            }
        }
        Ok(())
    }

    /// Removes one of several finalizers, once the part of the clean-up that it guards is done. A clean-up that
    /// answers [`ready`](crate::Outcome::ready) releases all that are left.
    ///
    /// # Errors
    ///
    /// As for [`checkpoint`](Self::checkpoint), or this is no clean-up, or the finalizer is not the controller's.
    pub async fn release_finalizer(&mut self, name: &'static str) -> Result<()> {
        ensure!(self.state.deleting, "Only a clean-up can release the finalizer {name}");
        ensure!(
            self.state.context.options.finalizers.contains(&name),
            "The controller has no finalizer {name}"
        );
        self.checkpoint().await?;
        self.state.release_finalizer(name).await
    }

    /// Removes a condition that no longer applies, which would otherwise turn `Unknown` unless the pass is ready.
    pub fn clear_condition(&mut self, kind: &'static str) {
        self.state.cleared_conditions.push(kind);
    }

    /// Reports a condition beside those of the outcome; a `status` of `None` is `Unknown`. It holds for this pass
    /// only, so it can never be stale. Name its type in [`Controller::conditions`](crate::Controller::conditions).
    pub fn set_condition(
        &mut self,
        kind: &'static str,
        status: impl Into<Option<bool>>,
        reason: &'static str,
        message: impl Into<String>,
    ) {
        self.state.conditions.push(Condition {
            kind,
            status: status.into(),
            reason,
            message: message.into(),
        });
    }

    /// Records a Normal event about something that happened. It is dropped if the previous pass said the same,
    /// and in a dry run.
    pub fn event(&mut self, reason: &'static str, message: impl Into<String>) {
        if !self.state.dry_run {
            self.state.events.push(Event { warning: false, reason, message: message.into() });
        }
    }

    /// Records a Warning event. It is dropped if the previous pass said the same.
    pub fn warn(&mut self, reason: &'static str, message: impl Into<String>) {
        self.state.events.push(Event { warning: true, reason, message: message.into() });
    }

    /// Asks for another pass when [`Reconciler::poll`](crate::Reconciler::poll) reports `topic`.
    pub fn subscribe(&mut self, topic: &str) {
        self.state.follow(Topic::polled(topic));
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
            &mut self.state.object_changes,
            fields(vec![("metadata", metadata), ("spec", changed("/spec"))]),
        );
        append(&mut self.state.status_changes, changed("/status"));
        self.saved = current;
    }
}
