//! All of a pass that does not depend on the kind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use kube::api::ObjectMeta;
use serde_json::Value;

use super::context::PassContext;
use super::read_log::ReadLog;
use super::repairs::Repairs;
use crate::conditions::Condition;
use crate::fence;
use crate::kubernetes::events::Event;
use crate::kubernetes::writer::{Superseded, Writer};
use crate::kubernetes::{is_deleting, meta};
use crate::outcome::Outcome;
use crate::queue::{Key, Turn};
use crate::triggers::Topic;

/// An object that a list left out; see [`Pass::unreadable`](crate::Pass::unreadable).
#[derive(Clone, Debug)]
pub struct Unreadable {
    /// Its metadata.
    pub metadata: ObjectMeta,
    /// The first field that does not fit, and what was expected there. It never quotes the value.
    pub problem: String,
}

pub(crate) struct PassState {
    pub context: Arc<PassContext>,
    pub key: Key,
    pub asked_for: Instant,
    pub writer: Writer,
    /// Whether the object was being deleted when the pass began.
    pub deleting: bool,
    /// Whether no pass has reported on the object yet.
    pub is_first: bool,
    pub existed_at_start: bool,
    pub dry_run: bool,
    /// Whether it is a dry run only because the parent's mode says so.
    pub inherits_dry_run: bool,

    pub reads: ReadLog,
    /// By kind and UID.
    pub unreadable: BTreeMap<(String, Option<String>), Unreadable>,
    pub needs_exact_reads: bool,
    /// Whether something changed before its trigger was set.
    pub has_missed_a_change: bool,

    pub last_action: Option<String>,
    pub has_created_a_child: bool,
    pub repairs: Repairs,
    /// Says that another program keeps changing a child.
    pub contest: Option<Outcome>,

    /// What a dry run left out.
    pub planned: Vec<String>,
    /// What a dry run says besides.
    pub notes: Vec<String>,
    pub conditions: Vec<Condition>,
    pub cleared_conditions: Vec<&'static str>,
    pub events: Vec<Event>,
    /// Merge patches that are still to be written.
    pub object_changes: Option<Value>,
    pub status_changes: Option<Value>,
    /// They go with the next write of metadata and spec.
    pub pending_finalizers: Vec<&'static str>,
}

impl PassState {
    pub fn new(context: Arc<PassContext>, turn: Turn, writer: Writer, repairs: Repairs) -> Self {
        let deleting = is_deleting(writer.stored());
        Self {
            context,
            key: turn.key,
            asked_for: turn.asked_for,
            deleting,
            is_first: writer.stored()["status"]["observedGeneration"] == -1,
            writer,
            existed_at_start: false,
            dry_run: false,
            inherits_dry_run: false,
            reads: ReadLog::default(),
            unreadable: BTreeMap::new(),
            needs_exact_reads: deleting,
            has_missed_a_change: false,
            last_action: None,
            has_created_a_child: false,
            repairs,
            contest: None,
            planned: Vec::new(),
            notes: Vec::new(),
            conditions: Vec::new(),
            cleared_conditions: Vec::new(),
            events: Vec::new(),
            object_changes: None,
            status_changes: None,
            pending_finalizers: Vec::new(),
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
    pub(super) fn approve(&mut self, action: String) -> bool {
        if self.dry_run {
            self.planned.push(action);
            return false;
        }
        // A plan's action is approved a second time when it starts an operation.
        if self.last_action.as_ref() != Some(&action) {
            tracing::info!("About to {action}");
        }
        self.last_action = Some(action);
        true
    }

    /// Writes the changes to metadata and spec, and the pending finalizers.
    pub async fn save_object(&mut self) -> Result<()> {
        let Some(changes) = &self.object_changes else { return self.save_finalizers().await };
        if !self.dry_run {
            self.writer.write_object(changes, &self.pending_finalizers).await?;
            self.pending_finalizers.clear();
        } else if let Some(spec) = changes["spec"].as_object() {
            self.planned.extend(spec.keys().map(|field| format!("set spec.{field}")));
        }
        self.object_changes = None;
        Ok(())
    }

    pub(super) async fn save_finalizers(&mut self) -> Result<()> {
        let names = std::mem::take(&mut self.pending_finalizers);
        if names.is_empty() {
            return Ok(());
        }
        self.writer.add_finalizers(&names).await
    }

    /// Writes the changes to status.
    pub async fn save_status(&mut self) -> Result<()> {
        if let Some(changes) = &self.status_changes {
            self.writer.write_status(changes).await?;
            self.status_changes = None;
        }
        Ok(())
    }

    /// The controller's finalizers that the object has, under their present names or their former ones.
    pub fn held_finalizers(&self) -> Vec<&'static str> {
        let options = &self.context.options;
        let names = options.finalizers.iter().chain(&options.former_finalizers).copied();
        names.filter(|name| self.writer.has_finalizer(name)).collect()
    }

    pub async fn release_finalizer(&mut self, name: &str) -> Result<()> {
        if self.writer.has_finalizer(name) && self.begin(format!("remove the finalizer {name}"))? {
            // Another finalizer may keep the object for long, and its status must not go stale meanwhile.
            self.save_status().await?;
            self.writer.remove_finalizer(name).await?;
        }
        Ok(())
    }

    pub(super) fn selected_labels(&self) -> BTreeMap<String, String> {
        let selector = self.context.settings.selector.as_deref().unwrap_or_default();
        let words = selector.split(|c: char| c.is_whitespace() || ",=!()".contains(c));
        let labels = &self.writer.stored()["metadata"]["labels"];
        words.filter_map(|word| Some((word.to_owned(), labels[word].as_str()?.to_owned()))).collect()
    }

    pub(super) fn ensure_current(&self) -> Result<()> {
        if self.writer.is_superseded() {
            bail!(Superseded);
        }
        Ok(())
    }

    /// The object's own namespace, where its children and most of its references live.
    pub(super) fn namespace(&self) -> Result<String> {
        let namespace = meta(self.writer.stored(), "namespace");
        ensure!(!namespace.is_empty(), "A cluster-scoped object has no namespace of its own to look in");
        Ok(namespace.to_owned())
    }

    /// The namespace in which to look for objects of a kind.
    pub(super) fn home(&self, namespaced: bool) -> Result<Option<String>> {
        namespaced.then(|| self.namespace()).transpose()
    }

    /// Sets a trigger. That comes before the read, so that no change can fall between the two.
    pub(super) fn follow(&mut self, topic: Topic) {
        self.context.readers.follow(&self.key, topic);
        self.reads.follow(topic);
    }
}
