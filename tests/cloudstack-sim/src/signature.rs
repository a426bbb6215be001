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
