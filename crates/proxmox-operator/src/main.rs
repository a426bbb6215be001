//! Runs Proxmox VE guests from Kubernetes.

mod api;
mod connection;
mod container;
mod guest;
mod pve;
mod settings;

use std::process::ExitCode;
use std::sync::Arc;

use reconcile_core::{Operator, crd};

use crate::api::ProxmoxConnection;
use crate::connection::Sessions;
use crate::settings::Settings;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .lease("ecb2f1ff.alperen.cloud")
        .crds(|settings| {
            Ok(vec![api::container_crd(&settings.container_scope)?, crd::<ProxmoxConnection>()?])
        })
        .run(|settings| {
            let sessions = Arc::new(Sessions::default());
            Ok(vec![connection::controller(sessions.clone()), container::controller(sessions, &settings)])
        })
}
