//! This operator's own flags.

use std::num::NonZeroUsize;

/// Builds machine images for new Kubernetes releases, and upgrades Cluster API clusters to them.
#[derive(clap::Args)]
pub struct Settings {
    /// The builds of Syncers and schedules wait while this many builds run in their namespace.
    #[arg(long, default_value = "3", value_name = "COUNT")]
    pub builds_per_namespace: NonZeroUsize,
}
