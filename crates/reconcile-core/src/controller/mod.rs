//! One kind's loop: a watch fills the cache, changes fill the queue, and workers run passes.

mod cache;
mod context;
mod counts;
mod drive;
mod events;
mod history;
mod packed;
mod parents;
mod report;
mod run;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use kube::api::ApiResource;

use self::context::{ControllerContext, Options};
use self::drive::AnyReconciler;
use self::parents::Parents;
pub(crate) use self::run::Running;
use crate::conditions::Layout;
use crate::kubernetes::ApiServer;
use crate::metrics::METRICS;
use crate::pass::{PassContext, PassOptions};
use crate::queue::Queue;
use crate::reconciler::Reconciler;
use crate::settings::Settings;
use crate::triggers::{Dispatcher, Readers, WatchId, Watches};

/// A [`Reconciler`] and the choices that its kind makes.
#[must_use]
pub struct Controller {
    reconciler: Box<dyn AnyReconciler>,
    resource: ApiResource,
    options: Options,
    pass_options: PassOptions,
}

impl Controller {
    /// A controller with no finalizer, the conditions of kstatus, and a resync every ten minutes.
    ///
    /// Whether the kind is namespaced is asked of the server, so one type can serve CRDs of either scope.
    pub fn new<R: Reconciler>(reconciler: R) -> Self {
        Self {
            reconciler: Box::new(reconciler),
            resource: ApiResource::erase::<R::Object>(&()),
            options: Options {
                layout: Some(Layout::default()),
                optional: false,
                resync: Duration::from_secs(600),
                poll: None,
                concurrency: None,
            },
            pass_options: PassOptions {
                watches_by_namespace: false,
                finalizers: Vec::new(),
                former_finalizers: Vec::new(),
                deadline: drive::DEADLINE,
                waking_fields: Vec::new(),
                shared_kinds: &[],
            },
        }
    }

    /// Holds a deleted object with this finalizer until [`Reconciler::cleanup`] is done. A kind may have several, and
    /// [release](crate::Pass::release_finalizer) them one by one.
    pub fn finalizer(mut self, name: &'static str) -> Self {
        self.pass_options.finalizers.push(name);
        self
    }

    /// Another name that a [`finalizer`](Self::finalizer) has had. It is never added, and is removed with the last.
    pub fn former_finalizer(mut self, name: &'static str) -> Self {
        self.pass_options.former_finalizers.push(name);
        self
    }

    /// Names the types that the reconciler [sets](crate::Pass::set_condition). A pass that does not come to set one
    /// leaves it `Unknown`, or removes it if the pass is ready. A type that is not named belongs to another controller,
    /// and is kept.
    pub fn conditions(self, kinds: &[&'static str]) -> Self {
        self.layout(|layout| layout.lasting.extend(kinds))
    }

    /// Like [`conditions`](Self::conditions), for types that every pass removes unless it sets them: those that are
    /// present only while they apply, and those that only the program being replaced wrote.
    pub fn transient_conditions(self, kinds: &[&'static str]) -> Self {
        self.layout(|layout| layout.transient.extend(kinds))
    }

    /// Adds a condition that always says what `Ready` says.
    pub fn mirror_ready(self, kind: &'static str) -> Self {
        self.layout(|layout| layout.mirrors.push(kind))
    }

    /// Lists these conditions first, in this order. Otherwise `Ready` is first. They count as
    /// [transient](Self::transient_conditions), unless they are named otherwise.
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

    /// The most passes at once for this kind, in place of `--concurrency`. It is at least one.
    pub fn concurrency(mut self, passes: usize) -> Self {
        self.options.concurrency = Some(passes.max(1));
        self
    }

    /// Watches what a namespaced object reads in that namespace alone, as for a cluster-scoped one. A chart can then
    /// grant a kind such as Secret in single namespaces, at the price of a watch for each.
    pub fn watch_by_namespace(mut self) -> Self {
        self.pass_options.watches_by_namespace = true;
        self
    }

    /// The time after which a pass is cut short and counts as failed, in place of two minutes.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.pass_options.deadline = deadline;
        self
    }

    /// Says that of other objects of `kind` the reconciler uses only these fields, given as JSON pointers such as
    /// `/spec/paused`. A change elsewhere then wakes nobody. Deletion, owners, and this operator's own labels and
    /// annotations always count, and so does every change of a child.
    pub fn wake_on(mut self, kind: &'static str, fields: &'static [&'static str]) -> Self {
        self.pass_options.waking_fields.push((kind, fields));
        self
    }

    /// Lets passes that wait in a backlog share their reads by name of these kinds, which many objects refer to.
    ///
    /// A pass still sees all that happened before it was asked for. A later change is missed only until the kind's watch
    /// tells of it, and for a second at most, so do not name a kind that the reconciler writes. These objects come without
    /// `managedFields`. A clean-up shares nothing, and neither does a pass once it has [confirmed](crate::Pass::confirm).
    pub fn share_reads(mut self, kinds: &'static [&'static str]) -> Self {
        self.pass_options.shared_kinds = kinds;
        self
    }

    fn name(&self) -> String {
        self.resource.kind.to_lowercase()
    }

    fn layout(mut self, edit: impl FnOnce(&mut Layout)) -> Self {
        self.options.layout.as_mut().map(edit);
        self
    }
}

/// Starts filling the caches of all controllers, which share their watches.
pub(crate) fn start(controllers: Vec<Controller>, server: &ApiServer, settings: &Settings) -> Vec<Running> {
    let new_readers = |it: &Controller| Arc::new(Readers::new(Queue::new(&it.name())));
    let readers: Vec<_> = controllers.iter().map(new_readers).collect();
    let dispatcher =
        Dispatcher::new(readers.clone(), controllers.iter().map(|it| it.resource.group.as_str()));
    let seen_whole = controllers.iter().filter(|_| settings.selector.is_none());
    let seen_whole = seen_whole.map(|it| WatchId::new(&it.resource, None)).collect();
    let watches = Arc::new(Watches::new(dispatcher, server.clone(), settings.namespace.clone(), seen_whole));

    let parents =
        Arc::new(Parents(controllers.iter().map(|it| (it.resource.clone(), Arc::default())).collect()));

    let start = |(index, controller): (usize, Controller)| {
        let context = Arc::new(ControllerContext {
            name: controller.name(),
            reconciler: controller.reconciler,
            options: controller.options,
            passes: Arc::new(PassContext {
                server: server.clone(),
                settings: settings.clone(),
                resource: controller.resource,
                options: controller.pass_options,
                readers: readers[index].clone(),
                watches: watches.clone(),
                discovery: Default::default(),
            }),
            cache: parents.0[index].1.clone(),
            parents: parents.clone(),
            histories: Default::default(),
            has_started: Default::default(),
            is_current: Default::default(),
            health: Default::default(),
        });
        METRICS.max_workers.with_label_values(&[&context.name]).set(context.concurrency() as i64);
        counts::publish_zeros(&context);
        tokio::spawn(watch::fill_cache(context.clone()));
        Running(context)
    };
    controllers.into_iter().enumerate().map(start).collect()
}
