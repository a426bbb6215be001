//! Picks a version from the status of a source, which may be of any kind.

use reconcile_core::Outcome;
use serde_json::Value;

use crate::version::{self, Range};

#[derive(Debug, PartialEq)]
pub struct Release {
    /// As the source spells it.
    pub version: String,
    /// Empty if the source does not say.
    pub package_version: String,
}

pub fn highest(status: &Value, range: &Range) -> Result<Release, Outcome> {
    let listed = status["versions"].as_array().map_or(&[][..], Vec::as_slice);
    let versions =
        listed.iter().filter_map(Value::as_str).filter_map(|text| Some((version::parse(text)?, text)));
    let Some((_, version)) = versions.filter(|(version, _)| range.contains(version)).max() else {
        let message = match listed.len() {
            0 => "The source has no status.versions yet".to_owned(),
            count => format!("None of the source's {count} versions is in spec.versionRange"),
        };
        return Err(Outcome::waiting("NoLatestVersionFromSource", message));
    };
    let package_version = status["packageVersions"][version].as_str().unwrap_or_default().to_owned();
    Ok(Release { version: version.to_owned(), package_version })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_highest_valid_version_in_range_keeps_its_spelling() {
        let range = Range::parse("1.34.x").unwrap();
        let versions = json!(["v1.34.9", "1.34.10", "v1.34.11-rc.1", "v1.34.12.1", 7, "v1.35.0"]);
        let status = json!({"versions": versions, "packageVersions": {"1.34.10": "1.34.10-2.1"}});
        let expected = Release { version: "1.34.10".into(), package_version: "1.34.10-2.1".into() };
        assert_eq!(highest(&status, &range), Ok(expected));
        for status in [Value::Null, json!("text"), json!({"versions": {}}), json!({"versions": ["v1.35.0"]})]
        {
            assert!(highest(&status, &range).is_err(), "{status}");
        }
    }
}
