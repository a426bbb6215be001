//! This operator's own flags.

use std::time::Duration;

use reconcile_core::parse_duration;

/// A Cluster API provider for CloudStack, which also lists clusters in the CloudStack Kubernetes Service.
#[derive(clap::Args, Clone)]
pub struct Settings {
    /// Make and destroy VMs and networks, in place of CAPC. Without it, only the list in CKS is kept, beside CAPC.
    #[arg(long, global = true)]
    pub provider: bool,
    /// Refuse a failure domain whose credentials are in another namespace, even if they allow it.
    #[arg(long)]
    pub same_namespace_secrets: bool,
    /// How long the keys of an account and the ID of a project are remembered.
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = parse_duration)]
    pub client_cache_ttl: Duration,
    /// How often the provider lists each tenant's VMs, to notice one that has stopped.
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = parse_duration)]
    pub poll_period: Duration,
    #[command(flatten)]
    pub concurrency: Concurrency,
    /// CAPC's switch. Here `spec.syncWithACS` alone decides.
    #[arg(long, hide = true)]
    enable_cloudstack_cks_sync: bool,
}

/// CAPC's flags, each of which overrides `--concurrency` for one of the provider's kinds.
#[derive(clap::Args, Clone)]
pub struct Concurrency {
    /// How many CloudStackClusters the provider works on at once.
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    pub cloudstackcluster_concurrency: Option<u16>,
    /// How many CloudStackMachines the provider works on at once.
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    pub cloudstackmachine_concurrency: Option<u16>,
    /// How many CloudStackAffinityGroups the provider works on at once.
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    pub cloudstackaffinitygroup_concurrency: Option<u16>,
    /// How many CloudStackFailureDomains the provider works on at once.
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    pub cloudstackfailuredomain_concurrency: Option<u16>,
}
