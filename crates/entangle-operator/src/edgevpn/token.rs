//! A network's token: base64 of a YAML document. Whoever has it is a full member of the network.

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::engine::GeneralPurpose;
use base64::engine::general_purpose::{PAD, STANDARD};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

pub const VARIABLE: &str = "EDGEVPNTOKEN";

const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
const KEY_LENGTH: usize = 43;
/// A one-time key is cut from the base64 of a SHA-256.
const LONGEST_KEY: i64 = 44;
/// Decodes what Go decodes.
const LENIENT: GeneralPurpose =
    GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));

/// A token like those of `edgevpn -g -b`.
pub fn generate() -> Result<String> {
    let otp = || anyhow::Ok(json!({"interval": 360, "key": random_key()?, "length": KEY_LENGTH}));
    let network = json!({
        "otp": {"dht": otp()?, "crypto": otp()?},
        "room": random_key()?,
        "rendezvous": random_key()?,
        "mdns": random_key()?,
        "max_message_size": 20 << 20,
    });
    Ok(STANDARD.encode(serde_saphyr::to_string(&network)?))
}

/// The token as edgevpn reads it: Go's base64 decoder skips line breaks.
pub fn without_line_breaks(token: &[u8]) -> Vec<u8> {
    token.iter().copied().filter(|byte| !b"\r\n".contains(byte)).collect()
}

/// Why edgevpn cannot use a token, in words that complete "the token ...". Being constants, they cannot quote it.
pub fn defect(token: &[u8]) -> Option<&'static str> {
    let Ok(document) = LENIENT.decode(without_line_breaks(token)) else { return Some("is not base64") };
    let Ok(Network { otp, mdns }) = serde_saphyr::from_slice(&document) else {
        return Some("does not decode to an edgevpn network with otp.dht and otp.crypto");
    };
    let keys = [otp.dht, otp.crypto];
    if keys.iter().any(|key| key.interval <= 0) {
        Some("has an otp interval that is not positive")
    } else if keys.iter().any(|key| !(0..=LONGEST_KEY).contains(&key.length)) {
        Some("has an otp length outside 0 to 44")
    } else {
        mdns.is_some_and(|label| label.len() > 63).then_some("has an mdns name of over 63 characters")
    }
}

#[derive(Deserialize)]
struct Network {
    otp: Otp,
    mdns: Option<String>,
}

#[derive(Deserialize)]
struct Otp {
    dht: RotatingKey,
    crypto: RotatingKey,
}

#[derive(Deserialize)]
struct RotatingKey {
    interval: i64,
    #[serde(default)]
    length: i64,
    #[serde(rename = "key")]
    _key: IgnoredAny,
}

fn random_key() -> Result<String> {
    let mut key = String::new();
    while key.len() < KEY_LENGTH {
        let mut byte = [0];
        aws_lc_rs::rand::fill(&mut byte).map_err(|_| anyhow!("The system gave no random numbers"))?;
        // Drawing again when six bits miss the alphabet keeps every character equally likely.
        key.extend(ALPHABET.get(usize::from(byte[0] % 64)).copied().map(char::from));
    }
    Ok(key)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::Value;

    use super::*;

    #[test]
    fn new_tokens_are_sound_and_share_no_key() {
        let mut keys = BTreeSet::new();
        for token in [generate().unwrap(), generate().unwrap()] {
            assert_eq!(defect(token.as_bytes()), None);
            let network: Value = serde_saphyr::from_slice(&STANDARD.decode(token).unwrap()).unwrap();
            for field in ["/otp/dht/key", "/otp/crypto/key", "/room", "/rendezvous", "/mdns"] {
                let key = network.pointer(field).and_then(Value::as_str).unwrap();
                assert!(key.len() == 43 && keys.insert(key.to_owned()), "{field}");
            }
        }
    }

    #[test]
    fn each_defect_is_named() {
        let token = |interval: i64, length: i64, mdns: &str| {
            let key = format!("{{interval: {interval}, key: k, length: {length}}}");
            STANDARD.encode(format!("otp: {{dht: {key}, crypto: {key}}}\nmdns: {mdns}\nlater_field: 1"))
        };
        let old = token(9000, 32, "m");
        for sound in [&old, &format!("{old}\n"), &format!("{}\r\n{}", &old[..9], &old[9..])] {
            assert_eq!(defect(sound.as_bytes()), None, "{sound}");
        }
        for (token, complaint) in [
            ("replace-me".to_owned(), "base64"),
            (format!(" {old}"), "base64"),
            (STANDARD.encode(&old), "otp.dht"),
            (STANDARD.encode([0xff, 0]), "otp.dht"),
            (STANDARD.encode("otp: {}"), "otp.dht"),
            (token(0, 32, "m"), "interval"),
            (token(1, 45, "m"), "length"),
            (token(1, 44, &"m".repeat(64)), "mdns"),
        ] {
            assert!(defect(token.as_bytes()).expect(&token).contains(complaint), "{token}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_token_may_be_wrapped_anywhere_and_noise_is_no_token(at: usize, noise: Vec<u8>) {
            let mut token = generate().unwrap();
            token.insert_str(at % token.len(), "\r\n");
            assert_eq!(defect(token.as_bytes()), None);
            assert!(defect(&noise).is_some() && defect(STANDARD.encode(&noise).as_bytes()).is_some());
        }
    }
}
