//! Mirrors Cluster API clusters into the CloudStack Kubernetes Service (CKS).
//!
//! It runs beside the Cluster API provider for CloudStack (CAPC), which owns the CRDs and the VMs. A
//! cluster's record in CKS is called its *entry*.

mod access;
mod api;
mod capi;
mod cks;
mod cloudstack;
mod holds;
mod outcomes;
mod settings;

use std::process::ExitCode;
use std::sync::Arc;

use reconcile_core::Operator;

use crate::access::Access;
use crate::settings::Settings;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")).run(|settings| {
        let access = Arc::new(Access::new(&settings));
        Ok(vec![cks::cluster::controller(access.clone()), cks::machine::controller(access)])
    })
}
