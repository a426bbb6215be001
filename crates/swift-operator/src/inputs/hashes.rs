//! The Secret with the hash values, without which no stored object can be found.

use anyhow::{Result, bail};
use reconcile_core::{Object, Outcome, Pass, SecretRef, digest};

use crate::checks::given;
use crate::ini;

pub const SWIFT_CONF: &str = "swift-conf";
pub const SWIFT_CONF_KEY: &str = "swift.conf";

pub struct SwiftConf {
    pub name: String,
    pub missing: Option<Outcome>,
    /// A digest of the two values.
    pub digest: Option<String>,
}

impl SwiftConf {
    /// Pods never leave their Secret because a CRD pruned the field, nor for one whose values differ.
    pub async fn read<K: Object>(pass: &mut Pass<K>, asked: &str, in_use: Option<&str>) -> Result<Self> {
        let name = given(asked).or(in_use).unwrap_or(SWIFT_CONF);
        let value = file(pass, name).await?;
        if let Some(in_use) = in_use.filter(|in_use| *in_use != name)
            && let Ok(old) = file(pass, in_use).await?
            && hash_values(&old) != hash_values(value.as_ref().map_err(Outcome::clone)?)
        {
            let message = format!(
                "Secret {name} has other hash values than {in_use}, so no stored object could be found; copy them, \
                 or set spec.swiftConfSecret back"
            );
            bail!(Outcome::stalled("HashValuesDiffer", message));
        }
        let digest = value.as_ref().ok().map(|file| digest(hash_values(file).join(&b'\n')));
        Ok(Self { name: name.to_owned(), digest, missing: value.err() })
    }
}

/// The outer error is a failed request, and the inner one a Secret or key that is not there.
async fn file<K: Object>(pass: &mut Pass<K>, name: &str) -> Result<Result<Vec<u8>, Outcome>> {
    let secret = pass.secret(SecretRef { namespace: None, name, field: "spec.swiftConfSecret" }).await?;
    Ok(secret.and_then(|secret| secret.bytes(SWIFT_CONF_KEY).map(<[u8]>::to_vec)))
}

fn hash_values(swift_conf: &[u8]) -> [&[u8]; 2] {
    ["swift_hash_path_prefix", "swift_hash_path_suffix"]
        .map(|option| ini::find(swift_conf, "swift-hash", option).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::hash_values;

    #[test]
    fn hash_values_are_equal_only_if_swift_would_find_them_so() {
        let in_use = hash_values(b"[swift-hash]\nswift_hash_path_suffix = a\xe9\n");
        let cases: [(&[u8], bool); 8] = [
            (b"[swift-hash]\r\nSWIFT_HASH_PATH_SUFFIX:a\xe9\r\nswift_hash_path_prefix =\r\n", true),
            (b"[DEFAULT]\nswift_hash_path_suffix = a\xe9\n[swift-hash]\n", true),
            (b"[swift-hash]\nswift_hash_path_suffix = a\xe9\n# swift_hash_path_prefix = b\n", true),
            (b"[swift-hash]\nswift_hash_path_suffix = a\xe9\nSwift_Hash_Path_Prefix = b\n", false),
            (b"[swift-hash]\nswift_hash_path_suffix = b\n[old]\nswift_hash_path_suffix = a\xe9\n", false),
            (b"[swift_hash]\nswift_hash_path_suffix = a\xe9\n", false),
            (b"[swift-hash]\nswift_hash_path_suffix = a\xe8\n", false),
            (b"[swift-hash]\nswift_hash_path_prefix = a\xe9\n", false),
        ];
        for (text, expected) in cases {
            assert_eq!(hash_values(text) == in_use, expected, "{}", text.escape_ascii());
        }
    }

    proptest::proptest! {
        #[test]
        fn a_hash_value_is_found_whatever_comes_before(noise: Vec<u8>, value in "[!-~]{1,20}", sign in " ?[=:] ?") {
            let section = format!("\n[swift-hash]\nswift_hash_path_suffix{sign}{value}\r\n");
            assert_eq!(hash_values(&[&noise, section.as_bytes()].concat())[1], value.as_bytes());
        }
    }
}
