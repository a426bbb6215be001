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
//!   pass, the way kstatus reads them.
//! - **Writes** to the object hold only what the pass changed, are sent however the pass ended, and never
//!   land on a recreated namesake.
//! - **Children** are written only when they differ, and never when another owner controls them. One that lost
//!   its owner in an orphan deletion or a restore is taken back.
//! - **[Operations](operation)** in an outside system are followed across passes and restarts.
//! - **Secrets** of another namespace are [read](Pass::secret) only if they allow it.
//! - **Triggers** need no declaring: an object wakes when anything that its last pass read changes. Only the
//!   reconciled kinds are cached, so every read is live.
//! - **Scheduling** is bounded, with per-object backoff. A panic, a hung call or an object that cannot be
//!   decoded harms that object alone.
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
mod conditions;
mod controller;
mod crd;
mod digest;
mod gauges;
pub mod http;
mod kubernetes;
mod metrics;
mod mode;
pub mod operation;
mod outcome;
mod pass;
mod pods;
mod process;
mod reconciler;
mod selector;
pub mod webhook;

pub use async_trait::async_trait;

pub use crate::allow::{ALLOW_ANNOTATION, check_allowed};
pub use crate::controller::Controller;
pub use crate::crd::{crd, embedded_schema};
pub use crate::digest::digest;
pub use crate::gauges::Gauges;
pub use crate::mode::Mode;
pub use crate::outcome::Outcome;
pub use crate::pass::{Pass, SecretData, SecretRef};
pub use crate::pods::{pod_refusal, pod_trouble};
pub use crate::process::{Operator, parse_duration};
pub use crate::reconciler::{Object, Reconciler};
pub use crate::selector::selector;

/// Locks a mutex whose data stays valid if a holder panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
