//! A runtime for Kubernetes operators.
//!
//! An operator implements [`Reconciler`] for each of its kinds and hands a [`Controller`] for each to
//! [`Operator`]. A reconciler gets one [`Pass`] over one object and answers with an [`Outcome`]. The runtime
//! alone turns that answer into conditions, events, metrics and the next run.
//!
//! # Guarantees
//!
//! - **Finalizers** are stored before a reconciler first runs, and removed only when
//!   [`Reconciler::cleanup`] says that it is done. No other finalizer is ever dropped.
//! - **Conditions** `Ready`, `Reconciling` and `Stalled`, and `observedGeneration`, are recomputed on every
//!   pass, the way kstatus reads them. Those of other controllers are kept.
//! - **Writes** to the object hold only what the pass changed, are sent however the pass ended, and never
//!   land on a recreated namesake.
//! - **Children** are written only when they differ, and never when another owner controls them. One that lost
//!   its owner in an orphan deletion or a restore is taken back.
//! - **[Operations](operation)** in an outside system are followed across passes and restarts.
//! - **Secrets** of another namespace are [read](Pass::secret) only if they allow it.
//! - **Triggers** need no declaring: an object wakes when anything that its last pass used changes. Only the
//!   reconciled kinds are cached, so a read is live unless its controller [shares](Controller::share_reads) it.
//! - **Scheduling** is bounded, with per-object backoff. A panic, a hung server or an object that cannot be
//!   decoded harms only what depends on it.
//!
//! # Example
//!
//! A whole operator, with flags, probes, metrics, traces and leader election:
//!
//! ```no_run
#![doc = include_str!("../examples/greeting.rs")]
//! ```

#![deny(missing_docs)]

mod allow;
mod backoff;
mod backpressure;
mod conditions;
mod controller;
mod crd;
mod digest;
mod duration;
mod fence;
mod gauges;
mod hash;
pub mod http;
mod kubernetes;
mod listener;
mod metrics;
mod mode;
mod object;
pub mod operation;
mod outcome;
mod pass;
mod pods;
mod process;
mod queue;
mod reach;
mod readiness;
mod reconciler;
mod selector;
mod settings;
mod spans;
mod triggers;
pub mod webhook;

pub use async_trait::async_trait;

pub use crate::allow::{ALLOW_ANNOTATION, check_allowed};
pub use crate::controller::Controller;
pub use crate::crd::{crd, embedded_schema};
pub use crate::digest::digest;
pub use crate::duration::parse_duration;
pub use crate::gauges::Gauges;
pub use crate::kubernetes::discovery::NotInstalled;
pub use crate::kubernetes::list::list_paged;
pub use crate::mode::Mode;
pub use crate::object::Object;
pub use crate::outcome::Outcome;
pub use crate::pass::{Pass, SecretData, SecretRef, Unreadable};
pub use crate::pods::{pod_refusal, pod_trouble};
pub use crate::process::Operator;
pub use crate::reach::Reach;
pub use crate::readiness::{Readiness, ReportedCondition, ReportedStatus};
pub use crate::reconciler::Reconciler;
pub use crate::selector::selector;

/// Locks a mutex whose data stays valid if a holder panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
