//! Reconciles a SwiftStorage: validate, find out what exists, apply the children, report on the pods.

mod children;
mod config;
mod devices;
mod inherited;
mod inputs;
mod observe;
mod pod;
mod report;
mod shape;
mod topology;
mod validate;

use anyhow::Result;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Service;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::observe::Observed;
use self::validate::Storage;
use crate::api::SwiftStorage;
use crate::settings::Settings;

pub fn controller(settings: Settings) -> Controller {
    Controller::new(Storages { settings })
        .finalizer("openstack.org/swiftstorage")
        .mirror_ready("SwiftStorageReady")
        .condition_severity()
}

struct Storages {
    settings: Settings,
}

#[async_trait]
impl Reconciler for Storages {
    type Object = SwiftStorage;

    async fn reconcile(&self, pass: &mut Pass<SwiftStorage>) -> Result<Outcome> {
        let storage = Storage::validate(pass.object(), &self.settings)?;
        let workload = observe::own_workload(pass, &storage.name).await?;
        // A missing input can end the pass, and the count must not go stale meanwhile.
        report::count_pods(pass, workload.as_ref());
        let seen = Observed::read(pass, &storage, workload).await?;
        report::remarks(pass, &storage, &seen);

        // The list's name is fixed. A second newcomer stops here, but pods that exist are still looked after.
        let listed = match pass.apply(devices::list(&seen.shape, &seen.claims)).await {
            Err(error) if seen.workload.is_none() => return Err(error),
            listed => listed,
        };

        let keeps_pods = inherited::still_serves(&storage, &seen);
        let service = pass.apply(children::service(&seen.shape, keeps_pods)).await?;
        pass.apply(children::network_policy(&storage, &seen)).await?;
        let workload = match &seen.workload {
            Some(live) if keeps_pods => inherited::keep(pass, &storage, &seen, live).await?,
            // New pods could not start, so a mistyped reference must not replace working ones.
            Some(live) if seen.inputs.would_stop(live) => live.clone(),
            _ => apply_pods(pass, &storage, &seen, &service).await?,
        };
        report::count_pods(pass, Some(&workload));

        listed?;
        report::outcome(pass, &storage, &seen, &workload).await
    }

    /// The children go with their owner, and the claims stay.
    async fn cleanup(&self, pass: &mut Pass<SwiftStorage>) -> Result<Outcome> {
        topology::release(pass).await?;
        Ok(Outcome::ready("Deleted", "The claims and their data are kept"))
    }
}

async fn apply_pods(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    seen: &Observed,
    service: &Service,
) -> Result<StatefulSet> {
    let bind_ip = config::bind_ip(service, seen.config.as_ref());
    let files = config::files(&storage.spec.default_config_overwrite, &seen.inputs.cache, bind_ip);
    let hash = config::hash(&files, &seen.inputs.certificates);
    pass.apply(children::config_map(storage, seen, files)).await?;
    let workload =
        pass.apply(children::stateful_set(&seen.shape, pod::template(storage, seen, &hash))).await?;
    if !pass.is_dry_run() {
        pass.object_mut().status.get_or_insert_default().hash.insert("input".to_owned(), hash);
    }
    Ok(workload)
}
