//! What Swift's pods need and others provide: rings, hash values, memcached and certificates.

mod cache;
mod hashes;
mod rings;

use anyhow::{Result, bail};
use reconcile_core::{Object, Outcome, Pass, SecretData, SecretRef, digest};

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
    if let Some(name) = ca_bundle {
        digests.push(digest(secret(pass, "spec.tls.caBundleSecretName", name).await??.bytes(CA_BUNDLE_KEY)?));
    }
    if let Some(name) = &cache.client_secret {
        digests.push(digest(secret(pass, "spec.memcachedInstance", name).await??.bytes("tls.crt")?));
    }
    Ok(digests)
}

/// A Secret of the object's own namespace, which `field` names. The inner error says that it is missing.
pub async fn secret<K: Object>(
    pass: &mut Pass<K>,
    field: &str,
    name: &str,
) -> Result<Result<SecretData, Outcome>> {
    pass.secret(SecretRef { namespace: None, name, field }).await
}

/// A value for a config file.
pub async fn secret_line<K: Object>(
    pass: &mut Pass<K>,
    field: &str,
    name: &str,
    key: &str,
) -> Result<String> {
    let secret = secret(pass, field, name).await??;
    let line = secret.line(key)?;
    if !crate::ini::is_line(line) {
        bail!(secret.invalid(format!("must have text with no space at its ends under the key {key}")));
    }
    Ok(line.to_owned())
}
