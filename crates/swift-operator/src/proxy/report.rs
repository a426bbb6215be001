//! What a pass says about a SwiftProxy.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use reconcile_core::{Outcome, Pass};

use super::auth::Auth;
use super::validate::Proxy;
use super::{Needs, config, services};
use crate::api::SwiftProxy;
use crate::{checks, pod};

pub fn count_pods(pass: &mut Pass<SwiftProxy>, workload: Option<&Deployment>) {
    let ready = workload.and_then(|workload| workload.status.as_ref()?.ready_replicas);
    pass.object_mut().status.get_or_insert_default().ready_count = Some(ready.unwrap_or_default());
}

pub fn ignored_fields(pass: &mut Pass<SwiftProxy>, proxy: &Proxy) {
    let mut ignored = checks::unknown_files(&proxy.spec.default_config_overwrite, config::is_file);
    ignored.extend(proxy.placement().ignored());
    if proxy.spec.ceilometer_enabled {
        ignored.push(
            "spec.ceilometerEnabled is not supported, so this operator's pods send no notifications".into(),
        );
    }
    checks::report_ignored(pass, ignored);
}

pub fn applied(pass: &mut Pass<SwiftProxy>, proxy: &Proxy, needs: &Needs, hash: String) {
    let users_secret = match &needs.auth {
        Auth::TempAuth { secret, .. } => {
            pass.set_condition("AuthReady", true, "TempAuth", format!("The users are in Secret {secret}"));
            secret.clone()
        }
        Auth::Keystone(keystone) => {
            let message =
                format!("Tokens are checked at {}; its catalog is not kept up to date", keystone.url);
            pass.set_condition("AuthReady", true, "Keystone", message);
            String::new()
        }
    };
    match needs.encryption.as_ref().map(|encryption| encryption.is_enabled) {
        Some(true) => pass.set_condition("Encrypting", true, "Enabled", "New objects are encrypted"),
        Some(false) => {
            let message =
                "New objects are not encrypted, since spec.encryptionEnabled is false; old ones can be read";
            pass.set_condition("Encrypting", false, "DecryptingOnly", message);
        }
        None => {}
    }
    if !pass.is_dry_run() {
        let status = pass.object_mut().status.get_or_insert_default();
        status.hash.insert("input".to_owned(), hash);
        (status.endpoints, status.users_secret) = (services::urls(proxy), users_secret);
    }
}

pub async fn outcome(
    pass: &mut Pass<SwiftProxy>,
    proxy: &Proxy,
    needs: &Needs,
    workload: &Deployment,
) -> Result<Outcome> {
    if needs.cache.is_absent {
        let message = format!(
            "No Memcached or Service is named {}, and logins need one; create it or correct spec.memcachedInstance",
            proxy.spec.memcached_instance
        );
        return Ok(Outcome::waiting("MemcachedNotFound", message));
    }
    let waiting = pod::awaited(pass, workload, ("component", "swift-proxy")).await?;
    Ok(waiting.unwrap_or(Outcome::ready("Ready", "Setup complete")))
}
