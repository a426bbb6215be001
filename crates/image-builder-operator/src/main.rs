//! Builds machine images for new Kubernetes releases, and upgrades Cluster API clusters to them.
//!
//! DebianRepositorySource -> MachineImageSyncer -> MachineImage -> Plan -> InClusterUpgradeAutomation -> Cluster

mod api;
mod automation;
mod debian;
mod machine_image;
mod names;
mod packer;
mod patch;
mod plan;
mod reference;
mod schedule;
mod settings;
mod source;
mod syncer;
mod takeover;
mod version;

use std::process::ExitCode;

use reconcile_core::Operator;

use crate::api::{ClusterClassClusterUpgrader, InClusterUpgradeAutomation};
use crate::settings::Settings;

fn main() -> ExitCode {
    Operator::<Settings>::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"))
        .lease("91e8760d.dimitrikoshkin.com")
        .crds(|_| api::crds())
        .run(|settings| {
            Ok(vec![
                source::controller(),
                syncer::controller(),
                machine_image::controller(settings.builds_per_namespace),
                plan::controller(),
                automation::controller::<InClusterUpgradeAutomation>(),
                automation::controller::<ClusterClassClusterUpgrader>(),
            ])
        })
}
