//! This operator's own flags.

use std::time::Duration;

/// Runs Proxmox VE guests from Kubernetes.
#[derive(clap::Args, Clone)]
pub struct Settings {
    /// The scope that `crds` gives guests, sets, templates, downloads and certificates. A running operator uses
    /// whichever is installed.
    #[arg(long, global = true, default_value = "Cluster", value_parser = ["Cluster", "Namespaced"])]
    pub scope: String,
    /// Like --scope, for the Container CRD alone.
    #[arg(long, global = true, value_name = "SCOPE", value_parser = ["Cluster", "Namespaced"])]
    pub container_scope: Option<String>,
    /// Names this Kubernetes cluster in the marks on guests. Default: the UID of the namespace kube-system.
    #[arg(long, value_name = "ID", value_parser = cluster_id)]
    pub cluster_id: Option<String>,
    /// How often each Proxmox cluster's list of guests is checked for changes made by hand.
    #[arg(long, default_value = "20s", value_name = "DURATION", value_parser = reconcile_core::parse_duration)]
    pub poll_interval: Duration,
    /// The shortest time that the schedule of a snapshot or backup policy may leave between its times.
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = reconcile_core::parse_duration)]
    pub min_snapshot_interval: Duration,
    /// How long to wait for a restore from a backup before a guest that was destroyed in Proxmox is created anew.
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = reconcile_core::parse_duration)]
    pub recreate_after: Duration,
    /// Copy the log of each finished Proxmox task to the operator's log.
    #[arg(long, env = "ENABLE_PROXMOX_TASK_LOG")]
    pub enable_task_logs: bool,
    /// The Proxmox tag that a new virtual machine gets; empty for none.
    #[arg(long, env = "VIRTUAL_MACHINE_TAG", default_value = "kubemox", value_name = "TAG", value_parser = tag)]
    pub virtual_machine_tag: String,
    /// The Proxmox tag that a new template gets; empty for none.
    #[arg(long, env = "VIRTUAL_MACHINE_TEMPLATE_TAG", default_value = "kubemox-template")]
    #[arg(value_name = "TAG", value_parser = tag)]
    pub virtual_machine_template_tag: String,
}

fn cluster_id(text: &str) -> Result<String, &'static str> {
    let valid =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    valid.then(|| text.to_owned()).ok_or("use only letters, digits, '-', '.' and '_'")
}

fn tag(text: &str) -> Result<String, &'static str> {
    let valid = text.is_empty() || crate::problems::is_tag(text);
    valid.then(|| text.to_lowercase()).ok_or("use only letters, digits, '_', '-', '+' and '.'")
}
