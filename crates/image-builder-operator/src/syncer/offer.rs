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

/// Whether the Go operator could list the source's versions. It matched no package without an architecture, and could
/// not unpack an index.
pub fn was_readable_before(source: &Value) -> bool {
    let spec = &source["spec"];
    let status = &source["status"];
    let path = spec["url"].as_str().and_then(|url| url.split(['?', '#']).next()).unwrap_or_default();
    let has_architecture = spec["architecture"].as_str().is_some_and(|it| !it.is_empty());
    let is_plain = !path.ends_with(".gz") && !path.ends_with(".xz");
    // Our lists come with package versions. Under the Go operator's CRD they do not, and have no generation either.
    let is_listed_by_another = status["versions"].is_array()
        && status["packageVersions"].is_null()
        && !status["observedGeneration"].is_null();
    source["kind"] != "DebianRepositorySource" || (has_architecture && is_plain) || is_listed_by_another
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_go_operator_needed_an_architecture_and_a_plain_index() {
        let ours = json!({"versions": ["v1.0.0"], "packageVersions": {"v1.0.0": "1.0.0-1"}, "observedGeneration": 1});
        for (url, architecture, status, readable) in [
            ("Packages", "amd64", &ours, true),
            ("Packages", "", &Value::Null, false),
            ("Packages", "", &ours, false),
            ("Packages", "", &json!({"versions": ["v1.0.0"]}), false),
            ("Packages.gz?key=a", "amd64", &ours, false),
            ("Packages.gz", "amd64", &json!({"versions": ["v1.0.0"], "observedGeneration": -1}), true),
        ] {
            let spec = json!({"url": url, "architecture": architecture});
            let source = json!({"kind": "DebianRepositorySource", "spec": spec, "status": status});
            assert_eq!(was_readable_before(&source), readable, "{source}");
        }
    }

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
