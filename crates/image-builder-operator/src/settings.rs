//! This operator's own flags. It needs none beside the common ones.

/// Builds machine images with Jobs.
#[derive(clap::Args)]
pub struct Settings {}
