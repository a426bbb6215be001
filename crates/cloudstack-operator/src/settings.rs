//! This operator's own flags.

use std::time::Duration;

/// Mirrors Cluster API clusters into the CloudStack Kubernetes Service.
#[derive(clap::Args, Clone)]
pub struct Settings {
    /// Refuse a failure domain whose credentials are in another namespace, even if they allow it.
    #[arg(long)]
    pub same_namespace_secrets: bool,
    /// How long the keys of an account and the ID of a project are remembered.
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = reconcile_core::parse_duration)]
    pub client_cache_ttl: Duration,
}
