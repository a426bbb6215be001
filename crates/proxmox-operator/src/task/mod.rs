//! Proxmox tasks as the core's [durable operations](reconcile_core::operation).

mod explain;
mod guest_record;
mod record;
mod tracker;
mod work;

pub use self::explain::{SOON, explain};
pub use self::guest_record::{Detached, Growth, Original, PreviousRoot, Root, Setback, Stage, Upgrade};
#[cfg(test)]
pub use self::record::ANNOTATION;
pub use self::record::Record;
pub use self::tracker::Tracker;
pub use self::work::Work;
