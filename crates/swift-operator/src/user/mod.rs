//! Reconciles a SwiftUser. A key goes into status, from there to the proxies, and into the Secret once they all take it.
//!
//! There is no finalizer: the proxies' file lists only the users that exist.

mod keys;
mod secret;

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use crate::api::{SwiftUser, UserKey};
use crate::checks::Problems;
use crate::kept;
use crate::tenancy::{self, Agents, KEY_ID_DIGITS, Login, MOST_KEYS, MOST_KEYS_PER_NAMESPACE, Store};

/// The kubelet takes a moment to give a pod the new file.
const POLL: Duration = Duration::from_secs(2);

pub fn controller(agents: Agents) -> Controller {
    Controller::new(Users { agents }).optional().condition_severity()
}

struct Users {
    agents: Agents,
}

#[async_trait]
impl Reconciler for Users {
    type Object = SwiftUser;

    async fn reconcile(&self, pass: &mut Pass<SwiftUser>) -> Result<Outcome> {
        let user = pass.object().clone();
        validate(&user)?;
        let store =
            Store::observe(pass, &tenancy::store_namespace(&user, &user.spec.store_namespace)).await??;
        let known = observe_keys(pass).await?;
        let now = Timestamp::now();

        let keys = keys::wanted(known, &user.spec, &kept::random_text()?[..KEY_ID_DIGITS], now);
        record(pass, &keys);
        let newest = keys.last().cloned().unwrap_or_default();
        let (name, login) = store.signing_key.login(&user, user.spec.role, &newest);
        if let Some(waiting) = self.await_proxies(pass, &store, &name, &login).await? {
            return Ok(waiting);
        }

        let keys = keys::with_overlap_begun(keys, &user.spec, now);
        let secret = pass.apply(secret::new(&user, &store, &name, &login, &keys)).await?;
        record(pass, &keys);
        Ok(report(pass, &secret, &keys, now))
    }
}

impl Users {
    /// `None` once every proxy pod takes the login.
    async fn await_proxies(
        &self,
        pass: &mut Pass<SwiftUser>,
        store: &Store,
        name: &str,
        login: &Login,
    ) -> Result<Option<Outcome>> {
        let namespace = pass.object().namespace().unwrap_or_default();
        let token = store.signing_key.token(name, login, Timestamp::now());
        for pod in store.ready_pods()? {
            let session = self.agents.session(pod, &namespace, token.clone())?;
            if session.is_accepted().await? {
                continue;
            }
            if store.access_file(pass).await?.users.get(name) == Some(login) {
                let message = format!("Waiting for proxy pod {} to take the key", session.pod);
                return Ok(Some(Outcome::waiting("WaitingForProxies", message).recheck_after(POLL)));
            }
            let message = format!(
                "Waiting for the store to list the key; it takes {MOST_KEYS_PER_NAMESPACE} of a namespace and \
                 {MOST_KEYS} in all"
            );
            return Ok(Some(Outcome::waiting("WaitingForProxies", message)));
        }
        Ok(None)
    }
}

fn validate(user: &SwiftUser) -> Result<(), Outcome> {
    let mut problems = Problems::default();
    problems.own_name(&user.name_any(), 63);
    problems.reference("storeNamespace", &user.spec.store_namespace);
    problems.within("overlapMinutes", user.spec.overlap_minutes, 0..=525_600);
    problems.finish()
}

/// A restore and an orphan deletion lose the status, and leave the Secret.
async fn observe_keys(pass: &mut Pass<SwiftUser>) -> Result<Vec<UserKey>> {
    let in_status = pass.object().status.clone().unwrap_or_default().keys;
    if !in_status.is_empty() {
        return Ok(in_status);
    }
    match pass.get::<Secret>(&secret::name(pass.object())).await? {
        Some(live) if pass.reclaim(&live).await? => Ok(secret::keys_of(&live)),
        _ => Ok(Vec::new()),
    }
}

/// The store acts on this part of the status, so a dry run leaves it alone.
fn record(pass: &mut Pass<SwiftUser>, keys: &[UserKey]) {
    let role = pass.object().spec.role;
    let is_current = pass.object().status.as_ref().is_some_and(|it| it.keys == keys && it.role == Some(role));
    if !is_current && pass.approve_one(format!("give the store this user's keys with the role {role:?}")) {
        let status = pass.object_mut().status.get_or_insert_default();
        status.keys = keys.to_vec();
        status.role = Some(role);
    }
}

fn report(pass: &mut Pass<SwiftUser>, secret: &Secret, keys: &[UserKey], now: Timestamp) -> Outcome {
    if secret.uid().is_some() {
        pass.object_mut().status.get_or_insert_default().secret_name = secret.name_any();
    }
    let message = format!("The key is in Secret {}", secret.name_any());
    match keys.iter().filter_map(keys::expiry).min() {
        Some(end) => Outcome::ready("Ready", format!("{message}; an earlier one works until {end}"))
            .recheck_after(end.duration_since(now).unsigned_abs().min(Duration::from_secs(600))),
        None => Outcome::ready("Ready", message),
    }
}
