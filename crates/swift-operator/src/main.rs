//! Runs OpenStack Swift.
//!
//! ```text
//! Swift (store) ─┬─ SwiftStorage (storage)   pods with a disk each, and a reporter that describes it
//!                ├─ SwiftRing (rings)        claims and reports in, ring files out
//!                └─ SwiftProxy (proxy)       the API
//! ```
//!
//! The controllers meet only in the cluster. A pod to be removed is first taken out of the rings by its SwiftRing,
//! and its SwiftStorage lets it go when it sees that.

mod api;
mod checks;
mod ini;
mod inputs;
mod kept;
mod pod;
mod programs;
mod proxy;
mod quantity;
mod reporter;
mod rings;
mod settings;
mod storage;
mod store;

use std::process::ExitCode;

use reconcile_core::Operator;

use crate::reporter::{Recon, Reporters};
use crate::settings::Settings;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .lease("83821f12.openstack.org")
        .crds(|_| api::crds())
        .run(|settings| {
            let (images, reporters) = (settings.images(), Reporters::new()?);
            Ok(vec![
                store::controller(images.clone()),
                storage::controller(images.clone(), reporters.clone()),
                rings::controller(reporters, Recon::new()?),
                proxy::controller(images),
            ])
        })
}
