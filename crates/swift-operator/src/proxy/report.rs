//! What a pass says about a SwiftProxy.

use k8s_openapi::api::apps::v1::Deployment;
use reconcile_core::{Outcome, Pass};

use super::deployment::{SERVER, Workload};
use super::encryption::Encryption;
use super::live::Live;
use super::services;
use super::validate::{MAIN, Proxy, is_file};
use crate::api::SwiftProxy;
use crate::{checks, pod};

/// What holds however far the pass gets.
pub fn observed(pass: &mut Pass<SwiftProxy>, proxy: &Proxy, live: &Live) {
    count_pods(pass, live.workload.as_ref());
    let mut ignored = checks::unknown_files(&proxy.spec.default_config_overwrite, is_file);
    ignored.extend(proxy.placement().ignored());
    if proxy.spec.ceilometer_enabled {
        ignored.push(
            "spec.ceilometerEnabled is not supported, so this operator's pods send no notifications".into(),
        );
    }
    let needs_our_file = !proxy.spec.tenants.is_empty() || !proxy.spec.bucket_domains.is_empty();
    if needs_our_file && proxy.spec.default_config_overwrite.contains_key(MAIN) {
        ignored.push(format!("spec.tenants and spec.bucketDomains have no effect while {MAIN} is replaced"));
    }
    checks::report_ignored(pass, ignored);
}

/// `waiting` is what the pods lack.
pub fn conclude(
    pass: &mut Pass<SwiftProxy>,
    workload: &Workload,
    stored: &Deployment,
    hash: &str,
    waiting: Option<Outcome>,
) -> Outcome {
    let Workload { proxy, inputs, encryption, .. } = *workload;
    count_pods(pass, Some(stored));
    match &inputs.keystone {
        Some(keystone) => {
            let message =
                format!("Tokens are checked at {}; its catalog is not kept up to date", keystone.url);
            pass.set_condition("AuthReady", true, "Keystone", message);
        }
        None => {
            let message = format!("The users are in Secret {}", proxy.users_name());
            pass.set_condition("AuthReady", true, "TempAuth", message);
        }
    }
    if let Some(encryption) = encryption {
        describe_encryption(pass, encryption);
    }
    if stored_hash(stored) == Some(hash) {
        let status = pass.object_mut().status.get_or_insert_default();
        status.hash.insert("input".to_owned(), hash.to_owned());
        status.endpoints = services::urls(proxy);
        status.users_secret = if inputs.keystone.is_some() { String::new() } else { proxy.users_name() };
    }

    if inputs.cache.is_absent {
        let message = format!(
            "No Memcached or Service is named {}; create it or correct spec.memcachedInstance",
            proxy.spec.memcached_instance
        );
        return Outcome::waiting("MemcachedNotFound", message);
    }
    let distributing = encryption.filter(|it| it.is_distributing).map(|_| {
        Outcome::waiting("DistributingKey", "The new key will be used once the pods that lack it are gone")
    });
    waiting.or(distributing).unwrap_or(Outcome::ready("Ready", "Setup complete"))
}

fn count_pods(pass: &mut Pass<SwiftProxy>, workload: Option<&Deployment>) {
    let ready = workload.and_then(|workload| workload.status.as_ref()?.ready_replicas);
    pass.object_mut().status.get_or_insert_default().ready_count = Some(ready.unwrap_or_default());
}

fn describe_encryption(pass: &mut Pass<SwiftProxy>, encryption: &Encryption) {
    if encryption.is_enabled {
        let message = format!("New objects are encrypted with {}", encryption.keymaster.active_key());
        pass.set_condition("Encrypting", true, "Enabled", message);
    } else if encryption.is_distributing {
        let message = "New objects will be encrypted once every pod can decrypt them";
        pass.set_condition("Encrypting", false, "DistributingKey", message);
    } else {
        let message =
            "New objects are not encrypted, since spec.encryptionEnabled is false; old ones can be read";
        pass.set_condition("Encrypting", false, "DecryptingOnly", message);
    }
}

/// `None` for a Deployment that a dry run has only planned.
fn stored_hash(stored: &Deployment) -> Option<&str> {
    stored.metadata.uid.as_ref()?;
    let server = pod::container(stored.spec.as_ref()?.template.spec.as_ref()?, SERVER)?;
    server.env.iter().flatten().find(|it| it.name == pod::CONFIG_HASH)?.value.as_deref()
}
