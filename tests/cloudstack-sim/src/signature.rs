//! The server's side of request signing.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// What Java's `URLEncoder` escapes. Unlike most encoders it leaves `*` and escapes `~`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'*');

/// The signature of parameters, whose names are as they were sent: sorting comes before lower-casing.
pub(crate) fn compute(sent: &BTreeMap<String, String>, secret_key: &str) -> String {
    let pairs: Vec<String> = sent
        .iter()
        .filter(|(name, _)| !name.eq_ignore_ascii_case("signature"))
        .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)))
        .collect();
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret_key.as_bytes());
    BASE64_STANDARD.encode(hmac::sign(&key, pairs.join("&").to_lowercase().as_bytes()))
}

/// Reads a time that ends in `Z`, `+0200` or `+02:00`.
pub(crate) fn parse_expiry(text: &str) -> Option<SystemTime> {
    if text.ends_with('Z') {
        return humantime::parse_rfc3339(text).ok();
    }
    let (local, zone) = text.split_at(text.rfind(['+', '-'])?);
    let local = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    let digits = zone[1..].replacen(':', "", 1);
    let hhmm: u64 = digits.parse().ok().filter(|_| digits.len() == 4)?;
    let offset = Duration::from_mins(hhmm / 100 * 60 + hhmm % 100);
    if zone.starts_with('+') { local.checked_sub(offset) } else { local.checked_add(offset) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V3: [(&str, &str); 2] = [("signatureVersion", "3"), ("expires", "2030-01-02T03:04:05+0000")];

    fn sign(expiry: &[(&str, &str)], own: &[(&str, &str)]) -> String {
        let common = [("apiKey", "example-API-key_01"), ("response", "json"), ("signature", "not signed")];
        let sent =
            [&common, expiry, own].concat().into_iter().map(|(name, value)| (name.into(), value.into()));
        compute(&sent.collect(), "example-Secret-KEY_02")
    }

    /// The expected values come from Java's `URLEncoder`, and all but the last also from the `cs` client.
    #[test]
    fn signatures_match_independent_ones() {
        assert_eq!(sign(&[], &[("command", "listZones")]), "CdyyYlQ+Gwg09heq6z4fctGJiPg=");

        let punctuation = [
            ("command", "createKubernetesCluster"),
            ("clustertype", "ExternalManaged"),
            ("name", "Demo - demo - 00000000-0000-4000-8000-000000000001"),
            ("description", "a*b+c/d&e=f é"),
            ("zoneid", "00000000-0000-4000-8000-000000000002"),
        ];
        assert_eq!(sign(&V3, &punctuation), "b9WFDxn0P5fEN/ojDJPhrygdw2M=");

        let maps = [
            ("command", "deployVirtualMachine"),
            ("details[0].cpuNumber", "2"),
            ("iptonetworklist[0].ip", "10.0.0.5"),
            ("tags[10].key", "K"),
            ("tags[2].key", ""),
            ("userdata", "I2Nsb3Vk+/8="),
        ];
        assert_eq!(sign(&V3, &maps), "poJH8K1ySSxxiIJdxMcniVw1DrE=");

        let tilde = [("command", "listNetworks"), ("keyword", "a~b")];
        assert_eq!(sign(&[], &tilde), "z7+pxAIPIEllnGm3pNGz4XqmIq4=");
    }

    #[test]
    fn an_expiry_needs_a_zone_and_honours_it() {
        let noon = humantime::parse_rfc3339("2030-01-02T12:00:00Z").ok();
        for time in ["12:00:00Z", "12:00:00+0000", "14:30:00+0230", "07:00:00-05:00", "12:00:00.000+0000"] {
            assert_eq!(parse_expiry(&format!("2030-01-02T{time}")), noon, "{time}");
        }
        for text in ["", "-", "soon", "2030-01-02", "2030-01-02T12:00:00", "2030-01-02T12:00:00+2", "é+é"] {
            assert_eq!(parse_expiry(text), None, "{text}");
        }
    }
}
