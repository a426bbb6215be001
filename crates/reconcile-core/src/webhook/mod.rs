//! Mutating admission webhooks, for [`Operator::webhook`](crate::Operator::webhook).
//!
//! They are served only with `--webhook-bind-address`, and then by every replica, whether it leads or not. The
//! certificate is either read from a folder or issued and renewed by the replicas themselves.

mod admission;
mod certificate;
mod issuer;
mod limits;
mod review;
pub(crate) mod server;

pub use self::admission::{Admission, Request, Webhook};
