//! Runs OpenStack Swift.

mod api;
mod quantity;
mod ring;
mod settings;
mod storage;

use std::process::ExitCode;

use reconcile_core::Operator;

use crate::settings::Settings;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .lease("83821f12.openstack.org")
        .crds(|_| api::crds())
        .run(|settings| Ok(vec![storage::controller(settings)]))
}
