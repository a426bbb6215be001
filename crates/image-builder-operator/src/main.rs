//! Builds machine images with Jobs.

mod api;
mod machine_image;
mod packer;
mod settings;

use std::process::ExitCode;

use reconcile_core::Operator;

use crate::settings::Settings;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .lease("91e8760d.dimitrikoshkin.com")
        .crds(|_| api::crds())
        .run(|_| Ok(vec![machine_image::controller()]))
}
