//! Runs edgevpn tunnels between clusters.

mod api;
mod edgevpn;
mod entanglement;
mod new_token;
mod settings;
mod sidecar;
mod vpn;
mod workload;

use std::process::ExitCode;

use reconcile_core::{Operator, crd};

use crate::api::{Entanglement, Vpn};
use crate::settings::Settings;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .lease("680ae91e.kairos.io")
        .crds(|_| Ok(vec![crd::<Entanglement>()?, crd::<Vpn>()?]))
        .command("token", new_token::print)
        .webhook(sidecar::PATH, sidecar::Injector::new)
        .run(|settings| Ok(vec![vpn::controller(&settings), entanglement::controller(&settings)]))
}
