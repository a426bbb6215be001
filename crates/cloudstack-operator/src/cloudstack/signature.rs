//! Signs a request the way the server checks it.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// What Java's `URLEncoder` escapes. Unlike most encoders it leaves `*` alone and escapes `~`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'*');

/// The names are sorted as they are sent, and only then lower-cased.
pub(super) fn sign(params: &BTreeMap<&str, &str>, secret_key: &str) -> String {
    let pairs: Vec<_> = params
        .iter()
        .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED)))
        .collect();
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret_key.as_bytes());
    BASE64_STANDARD.encode(hmac::sign(&key, pairs.join("&").to_lowercase().as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(params: &[(&str, &str)], expected: &str) {
        let always = [("apiKey", "example-API-key_01"), ("response", "json")];
        let params = always.iter().chain(params).copied().collect();
        assert_eq!(sign(&params, "example-Secret-KEY_02"), expected);
    }

    /// The expected values come from Java's `URLEncoder`, and all but the last also from the Python client
    /// `cs`.
    #[test]
    fn signatures_agree_with_other_implementations() {
        let expiry = [("signatureVersion", "3"), ("expires", "2030-01-02T03:04:05+0000")];
        let odd_text = [
            ("command", "createKubernetesCluster"),
            ("clustertype", "ExternalManaged"),
            ("name", "Demo - demo - 00000000-0000-4000-8000-000000000001"),
            ("description", "a*b+c/d&e=f \u{e9}"),
            ("zoneid", "00000000-0000-4000-8000-000000000002"),
        ];
        let odd_names = [
            ("command", "deployVirtualMachine"),
            ("details[0].cpuNumber", "2"),
            ("iptonetworklist[0].ip", "10.0.0.5"),
            ("tags[10].key", "K"),
            ("tags[2].key", ""),
            ("userdata", "I2Nsb3Vk+/8="),
        ];
        check(&[("command", "listZones")], "CdyyYlQ+Gwg09heq6z4fctGJiPg=");
        check(&[&expiry[..], &odd_text].concat(), "b9WFDxn0P5fEN/ojDJPhrygdw2M=");
        check(&[&expiry[..], &odd_names].concat(), "poJH8K1ySSxxiIJdxMcniVw1DrE=");
        check(&[("command", "listNetworks"), ("keyword", "a~b")], "z7+pxAIPIEllnGm3pNGz4XqmIq4=");
    }
}
