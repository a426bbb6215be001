//! Runs Proxmox VE guests from Kubernetes.

mod api;
mod api_error;
mod backup_policy;
mod certificate;
mod check;
mod connection;
mod container;
mod deletion;
mod download;
mod guest;
mod import;
mod metrics;
mod policy;
mod problems;
mod pve;
mod reconnect;
mod schedule;
mod scope;
mod secrets;
mod set;
mod settings;
mod snapshot;
mod snapshot_policy;
mod target;
mod task;
mod template;
mod virtual_machine;

use std::process::ExitCode;
use std::sync::Arc;

use reconcile_core::Operator;

use crate::connection::Proxmox;
use crate::settings::Settings;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .lease("ecb2f1ff.alperen.cloud")
        .crds(|settings| {
            api::crds(settings.container_scope.as_ref().unwrap_or(&settings.scope), &settings.scope)
        })
        .command("check", check::run)
        .command("import", import::run)
        .command("reconnect", reconnect::run)
        .run(|settings| {
            let proxmox = Arc::new(Proxmox::new(settings));
            // Older installations lack the CRDs of the other kinds, and need not install them.
            Ok(vec![
                container::controller(&proxmox),
                connection::controller(&proxmox).optional(),
                virtual_machine::controller(&proxmox).watch_by_namespace().optional(),
                template::controller(&proxmox).watch_by_namespace().optional(),
                download::controller(&proxmox).optional(),
                snapshot::controller(&proxmox).optional(),
                certificate::controller(&proxmox).watch_by_namespace().optional(),
                set::controller(&proxmox).optional(),
                snapshot_policy::controller(&proxmox.settings).optional(),
                backup_policy::controller(&proxmox).optional(),
            ])
        })
}
