//! Kubernetes versions, and ranges of them.

mod range;

use semver::BuildMetadata;
pub use semver::Version;

pub use self::range::Range;

/// Strict Semantic Versioning with an optional `v`. Build metadata is dropped, since it has no order.
pub fn parse(text: &str) -> Option<Version> {
    let version = Version::parse(text.strip_prefix('v').unwrap_or(text)).ok()?;
    Some(Version { build: BuildMetadata::EMPTY, ..version })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_strict_semver_with_an_optional_v() {
        for good in ["v1.34.3", "1.34.3", "v1.35.0-rc.1", "v1.34.3+k3s1"] {
            assert!(parse(good).is_some(), "{good}");
        }
        for bad in ["", "v1.34", "latest", "vv1.34.3", "V1.34.3", " v1.34.3", "v1.034.3", "v1.34.3-01"] {
            assert!(parse(bad).is_none(), "{bad}");
        }
        assert_eq!(parse("v1.34.3+a"), parse("1.34.3+b"));
    }
}
