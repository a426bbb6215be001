//! What a controller's tasks share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::sync::watch;

use super::cache::Cache;
use super::drive::AnyReconciler;
use super::history::Histories;
use super::parents::Parents;
use crate::conditions::Layout;
use crate::kubernetes::watch::Health;
use crate::pass::PassContext;
use crate::queue::Queue;

pub(super) struct ControllerContext {
    /// The lower-case kind, which names the controller in logs and metrics.
    pub name: String,
    pub reconciler: Box<dyn AnyReconciler>,
    pub options: Options,
    pub passes: Arc<PassContext>,
    pub cache: Arc<Cache>,
    pub parents: Arc<Parents>,
    pub histories: Histories,
    /// Whether the kind has been listed once, or is optional and missing.
    pub has_started: AtomicBool,
    /// Whether the cache can be trusted. No pass begins while it cannot.
    pub is_current: watch::Sender<bool>,
    pub health: Health,
}

/// The choices of a kind that concern scheduling and reporting.
pub(super) struct Options {
    /// `None` for a kind that has no conditions.
    pub layout: Option<Layout>,
    pub optional: bool,
    pub resync: Duration,
    pub poll: Option<Duration>,
    pub concurrency: Option<usize>,
}

impl ControllerContext {
    pub fn queue(&self) -> &Queue {
        &self.passes.readers.queue
    }

    pub fn concurrency(&self) -> usize {
        self.options.concurrency.unwrap_or(self.passes.settings.concurrency)
    }
}
