//! The operator of docs/writing-an-operator.md. It keeps a volume on an imaginary storage array for each `Volume`.

mod api;
mod array;
mod driver;
mod jobs;
mod plan;

use std::process::ExitCode;

use anyhow::Context;
use reconcile_core::{Controller, Operator, crd};
use reqwest::Url;

use crate::api::Volume;
use crate::array::Array;
use crate::driver::Volumes;

#[derive(clap::Args)]
struct Settings {
    /// The address of the storage array's API.
    #[arg(long)]
    array: Option<Url>,
}

fn main() -> ExitCode {
    let operator = Operator::<Settings>::new("volume-operator", "1.0.0");
    operator.crds(|_| Ok(vec![crd::<Volume>()?])).run(|settings| {
        let array = Array::new(settings.array.context("--array is missing")?)?;
        Ok(vec![Controller::new(Volumes { array }).finalizer("example.com/volume")])
    })
}
