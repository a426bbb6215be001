//! Changes the pods without costing a quorum or the only good copy of something.
//!
//! A StatefulSet replaces its pods from the last to the first and waits for each to be ready. It looks neither at the
//! pods that come later in that order nor at the data. So its `partition` lets it take one working pod at a time.

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::ResourceExt;
use reconcile_core::{Outcome, digest};
use serde_json::json;

use super::disks::last_return;
use super::observe::{Instance, Observed, ready_pods};
use super::plan::Plan;
use super::validate::{FORCE_ROLLOUT, Storage};
use super::{children, config, template};
use crate::reporter::POLL;

/// On the StatefulSet and its pods: a digest of the template as it was sent, before the server added its defaults.
pub const TEMPLATE: &str = "swift.openstack.org/template";

#[derive(Default)]
pub struct Rollout {
    /// Without it, the StatefulSet keeps its template and only follows the number of pods.
    pub children: Option<Children>,
    /// Why the next pod is not replaced yet.
    pub held: Option<Outcome>,
}

pub struct Children {
    pub config: ConfigMap,
    pub workload: StatefulSet,
}

impl Rollout {
    pub fn new(storage: &Storage, seen: &Observed, plan: &Plan, service: &Service) -> Self {
        if plan.keeps_pods || would_stop_pods(seen) {
            return Self::default();
        }
        let inputs = &seen.inputs;
        let bind_ip = config::bind_ip(service, seen.config.as_ref());
        let files = config::files(&storage.spec.default_config_overwrite, &inputs.cache, bind_ip);
        let hash = config::hash(&files, &inputs.certificates, inputs.swift_conf.digest.as_deref());
        let mut template = template::new(storage, seen, &hash);
        let version = digest(json!(template).to_string());
        let annotations = template.metadata.get_or_insert_default().annotations.get_or_insert_default();
        annotations.insert(TEMPLATE.to_owned(), version.clone());

        let step = if storage.forces_rollout { Step::All } else { next_step(seen, plan, &version) };
        let held = |why: &str| {
            let message = format!(
                "The pods need a restart, which waits until {why}; if the change is the cure, annotate this object \
                 with {FORCE_ROLLOUT}=true"
            );
            Some(Outcome::waiting("RolloutHeld", message).recheck_after(POLL))
        };
        let has_begun =
            seen.workload.as_ref().is_none_or(|live| live.annotations().get(TEMPLATE) == Some(&version));
        let (partition, held) = match step {
            Step::All => (0, None),
            Step::Replace(ordinal) => (ordinal, None),
            Step::AwaitLater(ordinal) => (ordinal + 1, None),
            // A container that restarts meanwhile would find the new config files.
            Step::Hold(_, why) if !has_begun => return Self { children: None, held: held(&why) },
            Step::Hold(ordinal, why) => (ordinal + 1, held(&why)),
        };
        let mut workload = children::stateful_set(&seen.shape, plan.pods, template, partition);
        workload.annotations_mut().insert(TEMPLATE.to_owned(), version);
        Self {
            children: Some(Children { config: children::config_map(storage, seen, files), workload }),
            held,
        }
    }
}

/// Each ordinal is that of the last working pod that has the old template.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// There is no such pod.
    All,
    Replace(i32),
    /// A pod after it is down, and is replaced first.
    AwaitLater(i32),
    /// The text completes "waits until ...".
    Hold(i32, String),
}

pub fn next_step(seen: &Observed, plan: &Plan, version: &str) -> Step {
    let running = plan.instances.iter().filter(|it| it.ordinal < plan.pods && !it.is_retired());
    let is_old = |it: &&Instance| {
        it.pod.as_ref().is_some_and(|pod| pod.annotations().get(TEMPLATE).is_none_or(|it| it != version))
    };
    let Some(next) = running.clone().filter(|it| it.is_ready()).rfind(is_old).map(|it| it.ordinal) else {
        return Step::All;
    };
    if let Some(down) = running.clone().find(|it| !it.is_ready()) {
        if down.ordinal > next {
            return Step::AwaitLater(next);
        }
        let why = format!("pod {} is ready, so that two are never down at once", seen.pod_name(down));
        return Step::Hold(next, why);
    }
    // What was written while a pod was away has fewer copies until every other has replicated since its return.
    let all_up_for = seen.now - last_return(running.clone().filter_map(|it| it.pod.as_ref()));
    let lags = |it: &&Instance| {
        let pass = it.report.as_ref().ok().and_then(|report| report.clean_pass);
        seen.is_in_rings(it) && pass.is_some_and(|pass| pass.after_rings.is_none() || pass.age > all_up_for)
    };
    match running.clone().find(lags).filter(|_| plan.pods > 1) {
        Some(lagging) => {
            Step::Hold(next, format!("pod {} has replicated without a failure", seen.pod_name(lagging)))
        }
        None => Step::Replace(next),
    }
}

/// New pods could not start, so a mistyped reference must not replace working ones.
fn would_stop_pods(seen: &Observed) -> bool {
    seen.workload.as_ref().is_some_and(|live| {
        seen.inputs.would_lose_rings || (seen.inputs.missing().is_some() && ready_pods(live) > 0)
    })
}
