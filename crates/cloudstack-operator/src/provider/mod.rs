//! The Cluster API infrastructure provider: a folder or file for each kind, and what they share.

mod affinity_group;
mod capc;
mod cks_condition;
mod claims;
mod cluster;
mod domains;
mod driver;
mod failure_domain;
mod machine;
mod machine_template;
mod network;
mod operations;

use std::sync::Arc;

use reconcile_core::Controller;

use self::capc::Capc;
use crate::access::Access;
use crate::settings::Settings;

pub fn controllers(settings: &Settings) -> Vec<Controller> {
    let capc = Arc::new(Capc::new());
    let access = Arc::new(Access::new(settings));
    let limits = &settings.concurrency;
    let controllers = [
        (cluster::controller(&capc, access.clone()), limits.cloudstackcluster_concurrency),
        (failure_domain::controller(&capc, access.clone()), limits.cloudstackfailuredomain_concurrency),
        (network::controller(&capc, access.clone()), None),
        (affinity_group::controller(&capc, access.clone()), limits.cloudstackaffinitygroup_concurrency),
        (
            machine::controller(&capc, access.clone(), settings.poll_period),
            limits.cloudstackmachine_concurrency,
        ),
        (machine_template::controller(&capc, access), None),
    ];
    let limited = |(controller, limit): (Controller, Option<u16>)| match limit {
        Some(limit) => controller.concurrency(limit.into()),
        None => controller,
    };
    controllers.into_iter().map(limited).collect()
}
