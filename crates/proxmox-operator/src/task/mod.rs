//! Proxmox tasks as the core's [durable operations](reconcile_core::operation).

mod explain;
mod guest_record;
mod record;
mod tracker;
mod work;

pub use self::explain::{SOON, explain};
pub use self::guest_record::{
    Detached, FormerRoot, Growth, LastRollback, Migration, Original, Placement, PreviousRoot, Replacement,
    RollbackState, Root, Setback, Stage, StoredFile, Swap, Upgrade,
};
#[cfg(test)]
pub use self::record::ANNOTATION;
pub use self::record::Record;
pub use self::tracker::Tracker;
pub use self::work::Work;
