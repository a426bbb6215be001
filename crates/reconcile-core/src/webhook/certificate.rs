//! Self-signed certificates, and when one takes over from another.
//!
//! A successor is issued when half of a certificate's life is over, and served once a sixth is left. In between,
//! API servers come to trust both, so it does not matter that the replicas switch at different moments.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};

/// How far an API server's clock may be behind ours, in seconds.
const CLOCK_SKEW: u64 = 3600;

/// Times are seconds since 1970. It has no `Debug`, since it holds a key.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Certificate {
    hosts: Vec<String>,
    issued: u64,
    expires: u64,
    pub pem: String,
    key: String,
}

impl Certificate {
    fn issue(hosts: &[String], now: u64, validity: Duration) -> Result<Self> {
        let expires = now + validity.as_secs();
        let at = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, format!("webhook {now}"));
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.not_before = at(now.saturating_sub(CLOCK_SKEW));
        params.not_after = at(expires);
        let key = KeyPair::generate()?;
        let pem = params.self_signed(&key)?.pem();
        Ok(Self { hosts: hosts.to_vec(), issued: now, expires, pem, key: key.serialize_pem() })
    }

    pub fn tls(&self) -> Result<Arc<ServerConfig>> {
        tls(self.pem.as_bytes(), self.key.as_bytes())
    }

    /// Whether it is for these hosts, and has more than this many sixths of its life left.
    fn lasts(&self, hosts: &[String], now: u64, sixths: u64) -> bool {
        let life = self.expires.saturating_sub(self.issued);
        self.hosts == hosts && self.expires.saturating_sub(now) > life / 6 * sixths
    }
}

/// What to store in place of `stored`, oldest first, if a new certificate is due.
pub(super) fn renewed(
    stored: &[Certificate],
    hosts: &[String],
    now: u64,
    validity: Duration,
) -> Result<Option<Vec<Certificate>>> {
    if stored.last().is_some_and(|newest| newest.lasts(hosts, now, 3)) {
        return Ok(None);
    }
    let unexpired = stored.iter().filter(|certificate| certificate.expires > now).cloned();
    Ok(Some(unexpired.chain([Certificate::issue(hosts, now, validity)?]).collect()))
}

/// The certificate that has been trusted longest, of those that are not about to expire.
pub(super) fn to_serve<'a>(stored: &'a [Certificate], hosts: &[String], now: u64) -> Option<&'a Certificate> {
    stored.iter().find(|certificate| certificate.lasts(hosts, now, 1))
}

pub(super) fn tls(chain: &[u8], key: &[u8]) -> Result<Arc<ServerConfig>> {
    // The parser's errors can quote the text, which may be a key.
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>().ok();
    let key = PrivateKeyDer::from_pem_slice(key).ok().context("the key is not PEM")?;
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain.context("the certificate is not PEM")?, key)?;
    Ok(config.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 24 * 3600;
    const VALIDITY: Duration = Duration::from_secs(60 * DAY);

    #[test]
    fn a_successor_is_trusted_long_before_it_is_served() {
        let hosts = ["a.b.svc".to_owned()];
        let mut stored = Vec::new();
        for now in (0..400).map(|day| day * DAY) {
            stored = renewed(&stored, &hosts, now, VALIDITY).unwrap().unwrap_or(stored);
            let served = to_serve(&stored, &hosts, now).unwrap();
            assert!(served.issued == 0 || now - served.issued >= 20 * DAY, "day {}", now / DAY);
            assert!(served.expires - now > 10 * DAY && stored.len() <= 2, "day {}", now / DAY);
        }
    }

    #[test]
    fn a_certificate_that_cannot_work_is_replaced_at_once() {
        let old = ["old".to_owned()];
        let new = ["127.0.0.1".to_owned()];
        let stored = renewed(&[], &old, 0, VALIDITY).unwrap().unwrap();
        for (hosts, now) in [(&new, DAY), (&old, 100 * DAY)] {
            let stored = renewed(&stored, hosts, now, VALIDITY).unwrap().unwrap();
            assert_eq!(to_serve(&stored, hosts, now).unwrap().issued, now);
        }
    }

    #[test]
    fn a_pair_that_does_not_match_is_refused() {
        let [one, other] = [0, 1].map(|now| Certificate::issue(&["a".to_owned()], now, VALIDITY).unwrap());
        assert!(one.tls().is_ok());
        for (chain, key) in [(&*one.pem, &*other.key), ("", &one.key), (&one.pem, ""), (&one.key, &one.pem)] {
            assert!(tls(chain.as_bytes(), key.as_bytes()).is_err());
        }
    }
}
