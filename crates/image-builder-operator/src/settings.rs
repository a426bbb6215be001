//! This operator's own flags. It needs none beside the common ones.

/// Builds machine images for new Kubernetes releases, and upgrades Cluster API clusters to them.
#[derive(clap::Args)]
pub struct Settings {}
