//! The files from which clusterctl installs cloudstack-operator as a provider.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::programs::{Program, run};
use crate::workspace;

const OPERATOR: &str = "cloudstack-operator";
/// CAPC's, so that `clusterctl` finds one provider where the other was.
const NAMESPACE: &str = "capc-system";

/// A release of the provider.
pub struct Release {
    /// The operator's image, without a tag. clusterctl refuses one that names no registry.
    pub image: String,
    /// Such as `0.1.0`. It is also the image's tag.
    pub version: String,
}

impl Release {
    /// Writes the release into a local repository, and returns the path of its components.
    pub async fn write(&self, repository: &Path) -> Result<PathBuf> {
        let dir = repository.join(format!("infrastructure-cloudstack/v{}", self.version));
        fs::create_dir_all(&dir).with_context(|| format!("cannot create {}", dir.display()))?;
        for file in workspace::yaml_files(&workspace::root().join("deploy/clusterctl"))? {
            fs::copy(&file, dir.join(file.file_name().context("a file has no name")?))?;
        }
        let components = dir.join("infrastructure-components.yaml");
        fs::write(&components, to_yaml(&self.components().await?)?)?;
        Ok(components)
    }

    /// The chart's objects, with the names and labels that clusterctl expects.
    async fn components(&self) -> Result<Vec<Value>> {
        let mut helm = Command::new(Program::HELM.path().await?);
        helm.args(["template", OPERATOR, &workspace::chart(OPERATOR), "--namespace", NAMESPACE]);
        helm.args(["--set=provider.enabled=true", &format!("--set-string=image.repository={}", self.image)]);
        helm.arg(format!("--set-string=image.tag={}", self.version));
        let mut objects =
            vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})];
        objects.extend(workspace::parse_yaml(&run(&mut helm)?)?);
        for object in &mut objects {
            object["metadata"]["labels"]["cluster.x-k8s.io/provider"] = json!("infrastructure-cloudstack");
            object["metadata"]["labels"]["app.kubernetes.io/managed-by"] = json!("clusterctl");
            if object["kind"] == "Deployment" {
                object["spec"]["template"]["spec"]["containers"][0]["name"] = json!("manager");
            }
        }
        Ok(objects)
    }
}

pub(super) fn to_yaml(objects: &[Value]) -> Result<String> {
    let documents = objects.iter().map(serde_json::to_string_pretty).collect::<Result<Vec<_>, _>>()?;
    Ok(documents.iter().map(|document| format!("---\n{document}\n")).collect())
}
