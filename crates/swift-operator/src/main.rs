//! Runs OpenStack Swift.
//!
//! ```text
//! Swift (store) ─┬─ SwiftStorage (storage)   pods with a disk each, and a reporter that describes it
//!                ├─ SwiftRing (rings)        claims and reports in, ring files out
//!                └─ SwiftProxy (proxy)       the API
//! SwiftUser (user), SwiftBucket (bucket)     a key and a bucket in a store, for any namespace that it allows
//! ```
//!
//! The controllers meet only in the cluster. A pod to be removed is first taken out of the rings by its SwiftRing,
//! and its SwiftStorage lets it go when it sees that.

mod api;
mod bucket;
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
mod tenancy;
mod user;

use std::process::ExitCode;

use reconcile_core::Operator;

use crate::reporter::{Recon, Reporters};
use crate::settings::Settings;
use crate::tenancy::Agents;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .lease("83821f12.openstack.org")
        .crds(|_| api::crds())
        .run(|settings| {
            let images = settings.images();
            let reporters = Reporters::new()?;
            let agents = Agents::new()?;
            Ok(vec![
                store::controller(images.clone()),
                storage::controller(images.clone(), reporters.clone()),
                rings::controller(reporters, Recon::new()?),
                proxy::controller(images),
                user::controller(agents.clone()),
                bucket::controller(agents),
            ])
        })
}
