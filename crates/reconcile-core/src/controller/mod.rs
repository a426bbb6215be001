//! One kind's loop: a watch fills the cache, changes fill the queue, and workers run passes.

mod cache;
pub(crate) mod discovery;
mod memo;
mod packed;
mod queue;
mod report;
mod run;
mod step;
pub(crate) mod triggers;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use kube::api::ApiResource;

use self::step::Driver;
use crate::conditions::Layout;
use crate::kubernetes::Server;
use crate::kubernetes::writer::Writer;
use crate::{Mode, Reconciler};

pub(crate) use self::run::Running;

/// `namespace/name`, or the name alone for a cluster-scoped object.
pub(crate) type Key = Arc<str>;

/// A [`Reconciler`] and the choices that its kind makes.
#[must_use]
pub struct Controller {
    driver: Box<dyn Driver>,
    resource: ApiResource,
    options: Options,
}

pub(crate) struct Options {
    pub finalizer: Option<&'static str>,
    former_finalizer: Option<&'static str>,
    /// `None` for a kind that has no conditions.
    layout: Option<Layout>,
    optional: bool,
    resync: Duration,
    poll: Option<Duration>,
}

impl Options {
    /// The names of the controller's finalizer that the object has.
    fn held_finalizers(&self, writer: &Writer) -> Vec<&'static str> {
        self.finalizer
            .into_iter()
            .chain(self.former_finalizer)
            .filter(|name| writer.has_finalizer(name))
            .collect()
    }
}

/// The flags that concern every controller.
#[derive(Clone)]
pub(crate) struct Settings {
    pub namespace: Option<String>,
    pub selector: Option<String>,
    pub concurrency: usize,
    pub resync: Option<Duration>,
    pub mode: Mode,
}

/// What a controller's tasks share.
pub(crate) struct Context {
    pub server: Server,
    pub options: Options,
    pub triggers: triggers::Triggers,
    pub discovery: discovery::Discovery,
    pub settings: Settings,
    driver: Box<dyn Driver>,
    resource: ApiResource,
    /// The lower-case kind, which names the controller in logs and metrics.
    name: String,
    cache: cache::Cache,
    memos: memo::Memos,
    queue: queue::Queue,
}

impl Context {
    /// The reconciled kind.
    pub fn resource(&self) -> &ApiResource {
        &self.resource
    }
}

impl Controller {
    /// A controller with no finalizer, the conditions of kstatus, and a resync every ten minutes.
    ///
    /// Whether the kind is namespaced is asked of the server, so one type can serve CRDs of either scope.
    pub fn new<R: Reconciler>(reconciler: R) -> Self {
        let resync = Duration::from_secs(600);
        let options = Options {
            finalizer: None,
            former_finalizer: None,
            layout: Some(Layout::default()),
            optional: false,
            resync,
            poll: None,
        };
        Self { driver: Box::new(reconciler), resource: ApiResource::erase::<R::Object>(&()), options }
    }

    /// Holds a deleted object with this finalizer until [`Reconciler::cleanup`] is done.
    pub fn finalizer(mut self, name: &'static str) -> Self {
        self.options.finalizer = Some(name);
        self
    }

    /// Another name that the [`finalizer`](Self::finalizer) has had. It is never added, and is removed with that one.
    pub fn former_finalizer(mut self, name: &'static str) -> Self {
        self.options.former_finalizer = Some(name);
        self
    }

    /// Adds a condition that always says what `Ready` says.
    pub fn mirror_ready(self, kind: &'static str) -> Self {
        self.layout(|layout| layout.mirrors.push(kind))
    }

    /// Lists these conditions first, in this order. Otherwise `Ready` is first.
    pub fn condition_order(self, first: &'static [&'static str]) -> Self {
        self.layout(|layout| layout.first = first)
    }

    /// Gives false conditions a `severity`: `Error` when stalled, `Warning` when failed, otherwise `Info`. The
    /// CRD must have that field.
    pub fn condition_severity(self) -> Self {
        self.layout(|layout| layout.severity = true)
    }

    /// For a kind whose CRD is someone else's: reports through events and metrics alone.
    pub fn without_conditions(mut self) -> Self {
        self.options.layout = None;
        self
    }

    /// Lets the process be ready while this kind's CRD is missing. The controller starts once it is installed.
    pub fn optional(mut self) -> Self {
        self.options.optional = true;
        self
    }

    /// The longest time between passes over an object, unless `--resync-period` says otherwise.
    pub fn resync_every(mut self, period: Duration) -> Self {
        self.options.resync = period;
        self
    }

    /// Calls [`Reconciler::poll`] with this pause between calls, while the process leads.
    pub fn poll_every(mut self, pause: Duration) -> Self {
        self.options.poll = Some(pause);
        self
    }

    fn layout(mut self, edit: impl FnOnce(&mut Layout)) -> Self {
        self.options.layout.as_mut().map(edit);
        self
    }
}

/// The pause after `failures` failures in a row: it doubles from `first` up to `most`, less up to a fifth.
fn backoff(failures: u32, first: Duration, most: Duration) -> Duration {
    jittered(first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(most))
}

/// Spreads out objects that would otherwise all fall due together. It never lengthens the period.
fn jittered(period: Duration) -> Duration {
    period.mul_f64(1.0 - 0.2 * fastrand::f64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_limit() {
        for (failures, seconds) in [(1, 1.0), (2, 2.0), (5, 16.0), (7, 60.0), (u32::MAX, 60.0)] {
            let pause = backoff(failures, Duration::from_secs(1), Duration::from_secs(60)).as_secs_f64();
            assert!((seconds * 0.8..=seconds).contains(&pause), "{failures}: {pause}");
        }
    }
}
