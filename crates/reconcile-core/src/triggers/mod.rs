//! Wakes an object when something that its last pass used changes.

mod dispatch;
mod readers;
mod shared_reads;
mod topic;
mod usage;
mod watches;

pub(crate) use self::dispatch::{Dispatcher, Metadata};
pub(crate) use self::readers::Readers;
pub(crate) use self::topic::{Topic, WatchId};
pub(crate) use self::usage::{Usage, View};
pub(crate) use self::watches::{Target, Watches};
