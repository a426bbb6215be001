//! What the pods start with. None is replaced while an input is missing, so a mistake never stops pods that work.

use anyhow::{Result, bail};
use reconcile_core::Pass;

use super::auth::Keystone;
use super::encryption::KeySources;
use super::live::Live;
use super::tls;
use super::validate::Proxy;
use crate::api::{AuthMethod, SwiftProxy};
use crate::inputs::{self, Cache, Rings, SwiftConf};
use crate::pod;

pub struct Inputs {
    pub rings: Rings,
    pub swift_conf: String,
    pub cache: Cache,
    /// `None` with TempAuth.
    pub keystone: Option<Keystone>,
    pub keys: KeySources,
    /// Digests of what a process reads only when it starts: the hash values and the certificates.
    pub digests: Vec<String>,
}

impl Inputs {
    pub async fn observe(
        pass: &mut Pass<SwiftProxy>,
        proxy: &Proxy,
        live: &Live,
        method: AuthMethod,
    ) -> Result<Self> {
        let swift_conf =
            SwiftConf::read(pass, &proxy.spec.swift_conf_secret, live.pod().and_then(pod::swift_conf))
                .await?;
        let rings = Rings::read(pass, &proxy.spec.ring_config_maps).await?;
        if let Some(missing) = swift_conf.missing.or(rings.missing.clone()) {
            bail!(missing);
        }
        let cache = Cache::shared(pass, &proxy.spec.memcached_instance).await?;
        let mut digests = Vec::from_iter(swift_conf.digest);
        digests.extend(inputs::certificates(pass, proxy.ca_bundle(), &cache).await?);
        digests.extend(tls::certificates(pass, proxy).await?);
        let keystone = match method {
            AuthMethod::TempAuth => None,
            AuthMethod::Keystone => Some(Keystone::observe(pass, proxy, live).await?),
        };
        let keys = KeySources::observe(pass, proxy, keystone.as_ref()).await?;
        Ok(Self { rings, swift_conf: swift_conf.name, cache, keystone, keys, digests })
    }
}
