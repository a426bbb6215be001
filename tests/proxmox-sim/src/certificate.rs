//! The certificates of the nodes, and as much of X.509 as it takes to describe one.

use std::collections::BTreeMap;
use std::time::SystemTime;

use aws_lc_rs::digest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

const EXPLICIT_VERSION: u8 = 0xA0;

/// A certificate chain, described by its first member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    /// The chain as it was uploaded.
    pub pem: String,
    /// SHA-256, in upper-case hexadecimal with colons.
    pub fingerprint: String,
    /// The start of its validity, in seconds since 1970.
    pub not_before: u64,
    /// The end of its validity, in seconds since 1970.
    pub not_after: u64,
}

#[derive(Default)]
pub struct Certificates {
    /// The cluster's own, by file name.
    pub built_in: Vec<(&'static str, String)>,
    /// What was uploaded to each node, with its key.
    pub custom: BTreeMap<String, (Certificate, String)>,
    /// The node of each restart of a proxy.
    pub restarts: Vec<String>,
}

impl Certificate {
    pub(crate) fn parse(pem: &str) -> Option<Self> {
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
        let (_, certificate) = elements(&der).next()?;
        let (_, signed_part) = elements(certificate).next()?;
        // The serial number, the signature algorithm and the issuer come first.
        let (_, validity) = elements(signed_part).filter(|(tag, _)| *tag != EXPLICIT_VERSION).nth(3)?;
        let mut times = elements(validity).map(|(_, time)| unix_time(time));
        let hash = digest::digest(&digest::SHA256, &der);
        let pairs: Vec<_> = hash.as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
        Some(Self {
            pem: pem.to_owned(),
            fingerprint: pairs.join(":"),
            not_before: times.next()??,
            not_after: times.next()??,
        })
    }

    pub(crate) fn matches(&self, key: &str) -> bool {
        let pair = CertificateDer::from_pem_slice(self.pem.as_bytes())
            .and_then(|der| Ok((der, PrivateKeyDer::from_pem_slice(key.as_bytes())?)));
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        pair.is_ok_and(|(der, key)| CertifiedKey::from_der(vec![der], key, &provider).is_ok())
    }
}

/// The tags and contents of the DER elements that follow each other in `bytes`.
fn elements(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[tag, short], rest) = bytes.split_first_chunk()?;
        let (long, rest) = rest.split_at_checked(short.saturating_sub(0x80).into())?;
        let length = match long {
            [] => short.into(),
            _ => long.iter().fold(0, |length: usize, byte| length << 8 | usize::from(*byte)),
        };
        let (content, rest) = rest.split_at_checked(length)?;
        bytes = rest;
        Some((tag, content))
    })
}

/// Reads `YYYYMMDDhhmmssZ`, whose century is left out for the years from 1950 to 2049.
fn unix_time(time: &[u8]) -> Option<u64> {
    let text = str::from_utf8(time).ok()?;
    let century = match text.len() {
        13 if text < "50" => "20",
        13 => "19",
        _ => "",
    };
    let full = format!("{century}{text}");
    let [month, day, hour, minute, second] = [4, 6, 8, 10, 12].map(|start| full.get(start..start + 2));
    let stamp = format!("{}-{}-{}T{}:{}:{}Z", full.get(..4)?, month?, day?, hour?, minute?, second?);
    Some(humantime::parse_rfc3339(&stamp).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs())
}
