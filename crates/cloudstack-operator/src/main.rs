//! A Cluster API provider for CloudStack, and the list of its clusters in the CloudStack Kubernetes Service (CKS).
//!
//! Without `--provider` it keeps only that list, beside CAPC, which then owns the CRDs and the VMs.

mod access;
mod api;
mod capi;
mod check;
mod cks;
mod cloudstack;
mod holds;
mod jobs;
mod outcomes;
mod provider;
mod recent;
mod settings;

use std::process::ExitCode;
use std::sync::Arc;

use reconcile_core::Operator;

use crate::access::Access;
use crate::settings::Settings;

/// glibc's allocator takes a fifth of the provider's processor time. This one is quicker, and needs a little more memory.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        // Beside CAPC, ours must never replace its CRDs.
        .crds(|settings| if settings.provider { api::crds::all() } else { Ok(Vec::new()) })
        .command("check", check::run)
        .run(|settings| {
            if settings.provider {
                return Ok(provider::controllers(&settings));
            }
            let access = Arc::new(Access::new(&settings));
            Ok(vec![cks::cluster::controller(access.clone()), cks::machine::controller(access)])
        })
}
