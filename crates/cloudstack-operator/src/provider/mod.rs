//! The Cluster API infrastructure provider: a folder or file for each kind, and what they share.

mod affinity_group;
mod capc;
mod claims;
mod cluster;
mod context;
mod failure_domain;
mod inventory;
mod machine;
mod machine_template;
mod network;
mod operations;

use std::sync::Arc;

use reconcile_core::Controller;

use self::context::Provider;
use crate::settings::Settings;

pub fn controllers(settings: &Settings) -> Vec<Controller> {
    let provider = Arc::new(Provider::new(settings));
    let limits = &settings.concurrency;
    let controllers = [
        (cluster::controller(provider.clone()), limits.cloudstackcluster_concurrency),
        (failure_domain::controller(provider.clone()), limits.cloudstackfailuredomain_concurrency),
        (network::controller(provider.clone()), None),
        (affinity_group::controller(provider.clone()), limits.cloudstackaffinitygroup_concurrency),
        (machine::controller(provider.clone(), settings.poll_period), limits.cloudstackmachine_concurrency),
        (machine_template::controller(provider), None),
    ];
    let limited = |(controller, limit): (Controller, Option<u16>)| match limit {
        Some(limit) => controller.concurrency(limit.into()),
        None => controller,
    };
    controllers.into_iter().map(limited).collect()
}
