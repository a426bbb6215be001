//! What cargo and git know about the source of an image.

use std::{collections::BTreeMap, path::PathBuf, process::Command};

use anyhow::{Context, Result};
use harness::{images::swift, workspace};
use serde_json::Value;

pub struct Project {
    pub target_dir: PathBuf,
    packages: Vec<Value>,
    revision: Option<String>,
}

impl Project {
    pub fn read() -> Result<Self> {
        let metadata =
            harness::run(workspace::cargo().args(["metadata", "--no-deps", "--format-version=1"]))?;
        let mut metadata: Value = serde_json::from_str(&metadata)?;
        let mut describe = Command::new("git");
        describe.args(["describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]);
        Ok(Self {
            target_dir: serde_json::from_value(metadata["target_directory"].take())?,
            packages: serde_json::from_value(metadata["packages"].take())?,
            // Source that came as an archive has no revision.
            revision: harness::run(describe.current_dir(workspace::root())).ok(),
        })
    }

    /// The standard labels that are known.
    pub fn labels(&self, operator: &str, source: Option<&str>) -> Result<BTreeMap<String, String>> {
        let package = self.packages.iter().find(|package| package["name"] == operator);
        let package = package.with_context(|| format!("the workspace has no package {operator}"))?;
        let labels = [
            ("title", Some(operator)),
            ("description", package["description"].as_str()),
            ("version", package["version"].as_str()),
            ("licenses", package["license"].as_str()),
        ];
        Ok(self.with_origin(&labels, source))
    }

    /// The same for Swift's own image, whose packages have many versions and licences.
    pub fn swift_labels(&self, source: Option<&str>) -> BTreeMap<String, String> {
        let description = "OpenStack Swift, from Debian's packages";
        self.with_origin(&[("title", Some(swift::NAME)), ("description", Some(description))], source)
    }

    fn with_origin(&self, labels: &[(&str, Option<&str>)], source: Option<&str>) -> BTreeMap<String, String> {
        let origin = [("revision", self.revision.as_deref().map(str::trim)), ("source", source)];
        labels
            .iter()
            .copied()
            .chain(origin)
            .filter_map(|(key, value)| Some((format!("org.opencontainers.image.{key}"), value?.to_owned())))
            .collect()
    }
}
