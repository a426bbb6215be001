//! Reconciles a SwiftBucket. All that it needs to know is in the bucket's own metadata, so nothing is lost with status.

mod client;
mod plan;

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::client::Bucket;
use self::plan::Wanted;
use crate::api::{DeletionPolicy, SwiftBucket, SwiftUser};
use crate::tenancy::{self, Agents, Store};

const FINALIZER: &str = "openstack.org/swiftbucket";

pub fn controller(agents: Agents) -> Controller {
    Controller::new(Buckets { agents }).optional().finalizer(FINALIZER).condition_severity()
}

struct Buckets {
    agents: Agents,
}

#[async_trait]
impl Reconciler for Buckets {
    type Object = SwiftBucket;

    async fn reconcile(&self, pass: &mut Pass<SwiftBucket>) -> Result<Outcome> {
        let wanted = Wanted::validate(pass.object())?;
        let store = observe_store(pass).await??;
        let bucket = self.open(pass.object(), &store)?;
        let live = bucket.read().await?;
        let missing_users = missing_users(pass, &wanted).await?;

        let change = plan::converge(&wanted, live.as_ref())?;
        let mut exists = live.is_some();
        for change in pass.approve(change) {
            if !exists {
                // Nothing would remove a bucket that is made for an object that has just gone.
                pass.confirm().await?;
            }
            bucket.write(&change).await?;
            exists = true;
        }
        Ok(report(pass, &store, exists, &missing_users))
    }

    /// The grants go in any case. The data goes only on request, and only from a bucket that has our mark.
    async fn cleanup(&self, pass: &mut Pass<SwiftBucket>) -> Result<Outcome> {
        let deletes_data = pass.object().spec.deletion_policy == DeletionPolicy::Delete;
        let store = match observe_store(pass).await? {
            Ok(store) => store,
            Err(refusal) => {
                pass.warn("BucketKept", format!("The bucket, if there is one, stays as it is. {refusal}"));
                return Ok(Outcome::ready("Deleted", "No store serves this namespace"));
            }
        };
        let bucket = self.open(pass.object(), &store)?;
        let Some(live) = bucket.read().await?.filter(plan::is_marked) else {
            return Ok(Outcome::ready("Deleted", "No bucket belongs to this object"));
        };

        for change in pass.approve(plan::release(&live)) {
            pass.confirm().await?;
            bucket.write(&change).await?;
        }
        if deletes_data && pass.approve_one("delete the bucket with all its objects") {
            pass.confirm().await?;
            if !bucket.delete_some().await? {
                let waiting = Outcome::waiting("Emptying", "The bucket's objects are being deleted");
                return Ok(waiting.recheck_after(Duration::from_secs(1)));
            }
        }
        Ok(Outcome::ready("Deleted", if deletes_data { "The bucket is gone" } else { "The bucket is kept" }))
    }
}

impl Buckets {
    fn open(&self, object: &SwiftBucket, store: &Store) -> Result<Bucket, Outcome> {
        let namespace = object.namespace().unwrap_or_default();
        let token = store.signing_key.operator_token(&namespace, Timestamp::now());
        // One pod that the operator cannot reach must not hold up every retry.
        let pods = store.ready_pods()?;
        let session = self.agents.session(&pods[fastrand::usize(..pods.len())], &namespace, token)?;
        Ok(Bucket { session, name: object.name_any() })
    }
}

async fn observe_store(pass: &mut Pass<SwiftBucket>) -> Result<Result<Store, Outcome>> {
    let namespace = tenancy::store_namespace(pass.object(), &pass.object().spec.store_namespace);
    Store::observe(pass, &namespace).await
}

async fn missing_users(pass: &mut Pass<SwiftBucket>, wanted: &Wanted) -> Result<Vec<String>> {
    let store = tenancy::store_namespace(pass.object(), &pass.object().spec.store_namespace);
    let mut missing = Vec::new();
    for name in wanted.grants.keys() {
        let user = pass.get::<SwiftUser>(name).await?;
        if user.is_none_or(|user| tenancy::store_namespace(&user, &user.spec.store_namespace) != store) {
            missing.push(name.clone());
        }
    }
    Ok(missing)
}

fn report(pass: &mut Pass<SwiftBucket>, store: &Store, exists: bool, missing_users: &[String]) -> Outcome {
    if exists {
        let account = tenancy::account(&pass.object().namespace().unwrap_or_default());
        let url = format!("{}/v1/AUTH_{account}/{}", store.endpoint, pass.object().name_any());
        pass.object_mut().status.get_or_insert_default().url = url;
    }
    if missing_users.is_empty() {
        return Outcome::ready("Ready", "The bucket is as the spec says");
    }
    let message = format!(
        "No SwiftUser of this store is named {}; create it, or correct spec.owner or spec.grants",
        missing_users.join(" or ")
    );
    Outcome::waiting("UserNotFound", message)
}
