//! Asks storage pods and disks outside the cluster how they are.

mod policy;
mod recon;
mod report;

pub use self::policy::PolicyProbe;
pub use self::recon::Recon;
pub use self::report::{CONTAINER, CleanPass, PORT, Report, Reporters, runs_in};

use std::time::Duration;

/// The pause between looks at the disks while data moves.
pub const POLL: Duration = Duration::from_secs(5);
pub const ASKED_AT_ONCE: usize = 16;
