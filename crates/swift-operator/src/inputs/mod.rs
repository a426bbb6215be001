//! What Swift's pods need and others provide: rings, hash values, memcached and certificates.

mod cache;
mod hashes;
mod rings;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use reconcile_core::{Object, Outcome, Pass, digest};

pub use self::cache::{CACHE_CLIENT_DIR, Cache, MEMCACHED_PORT, MEMCACHED_RESOURCE};
pub use self::hashes::{SWIFT_CONF, SWIFT_CONF_KEY, SwiftConf};
pub use self::rings::{RingFiles, Rings};

pub const CA_BUNDLE_KEY: &str = "tls-ca-bundle.pem";

/// Digests of the CA bundle and of memcached's client certificate, which a process reads only when it starts.
pub async fn certificates<K: Object>(
    pass: &mut Pass<K>,
    ca_bundle: Option<&str>,
    cache: &Cache,
) -> Result<Vec<String>> {
    let mut digests = Vec::new();
    for (name, key) in [(ca_bundle, CA_BUNDLE_KEY), (cache.client_secret.as_deref(), "tls.crt")] {
        if let Some(name) = name {
            digests.push(digest(secret_value(pass, name, key).await??));
        }
    }
    Ok(digests)
}

/// The outer error is a failed request, and the inner one a Secret or key that is not there.
pub async fn secret_value<K: Object>(
    pass: &mut Pass<K>,
    name: &str,
    key: &str,
) -> Result<Result<Vec<u8>, Outcome>> {
    let Some(secret) = pass.get::<Secret>(name).await? else {
        let message = format!("Secret {name} does not exist; create it with the key {key}");
        return Ok(Err(Outcome::waiting("SecretNotFound", message)));
    };
    let value = secret.data.unwrap_or_default().remove(key).map(|value| value.0).filter(|it| !it.is_empty());
    let message = format!("Secret {name} has no value for the key {key}; add it");
    Ok(value.ok_or(Outcome::waiting("SecretKeyMissing", message)))
}

/// A value for a config file. The line break that `echo` and editors add is not part of it.
pub async fn secret_line<K: Object>(pass: &mut Pass<K>, name: &str, key: &str) -> Result<String> {
    let value = secret_value(pass, name, key).await??;
    let message =
        format!("The key {key} of Secret {name} must be one line of text with no space at its ends");
    Ok(line(&value).ok_or(Outcome::stalled("InvalidSecret", message))?.to_owned())
}

pub fn line(value: &[u8]) -> Option<&str> {
    let text = str::from_utf8(value).ok()?.trim_end_matches(['\r', '\n']);
    Some(text).filter(|text| !text.is_empty() && crate::ini::is_line(text))
}
