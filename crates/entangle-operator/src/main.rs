//! Runs edgevpn tunnels between clusters.

mod api;
mod entanglement;
mod settings;

use std::process::ExitCode;

use reconcile_core::{Operator, crd};

use crate::api::Entanglement;
use crate::settings::Settings;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .lease("680ae91e.kairos.io")
        .crds(|_| Ok(vec![crd::<Entanglement>()?]))
        .run(|settings| Ok(vec![entanglement::controller(settings)]))
}
