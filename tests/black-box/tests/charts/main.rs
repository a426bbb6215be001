//! The Helm charts: what they render, what they do to CRDs, and their life on a real node.

mod crds;
mod examples;
mod flags;
mod monitoring;
mod node;
mod policies;
mod rendering;
mod roles;

use std::path::Path;

use anyhow::{Context, Result};
use harness::{Cluster, Program, workspace};
use serde_json::Value;

const CLOUDSTACK: &str = "cloudstack-operator";
const ENTANGLE: &str = "entangle-operator";
const IMAGE_BUILDER: &str = "image-builder-operator";
const PROXMOX: &str = "proxmox-operator";
const SWIFT: &str = "swift-operator";
const OPERATORS: [&str; 5] = [CLOUDSTACK, ENTANGLE, IMAGE_BUILDER, PROXMOX, SWIFT];

/// The objects of a release named `test` in the namespace `system`, with values given as for `--set`.
async fn render(chart: &str, values: &str) -> Result<Vec<Value>> {
    let args = ["template", "test", chart, "--namespace=system", "--set", values];
    workspace::parse_yaml(&Cluster::shared().await?.run(Program::HELM, &args).await?)
}

/// Packages an operator's chart into a folder, and returns the archive's path.
async fn package(cluster: &Cluster, operator: &str, dir: &Path) -> Result<String> {
    let dir = dir.display().to_string();
    cluster.run(Program::HELM, &["package", &workspace::chart(operator), "--destination", &dir]).await?;
    Ok(format!("{dir}/{operator}-{}.tgz", env!("CARGO_PKG_VERSION")))
}

/// What installing over CRDs from elsewhere takes. Helm 3 has no conflicts to force.
async fn takeover_flags(cluster: &Cluster) -> Result<&'static [&'static str]> {
    let is_helm_3 = cluster.run(Program::HELM, &["version", "--short"]).await?.starts_with("v3.");
    Ok(if is_helm_3 { &["--take-ownership"] } else { &["--take-ownership", "--force-conflicts"] })
}

/// The CRDs in `deploy/crds` that an operator's chart installs by default.
fn generated_crds(operator: &str) -> Result<Vec<Value>> {
    if operator == CLOUDSTACK {
        return Ok(Vec::new());
    }
    let mut crds = workspace::parse_yaml(&read_folder(&format!("deploy/crds/{operator}"))?)?;
    crds.iter_mut().for_each(drop_zero_fractions);
    Ok(crds)
}

/// Helm and the API server write a bound of `1.0` as `1`.
fn drop_zero_fractions(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_zero_fractions),
        Value::Object(fields) => fields.values_mut().for_each(drop_zero_fractions),
        _ => {
            if let Some(whole) = value.as_f64().filter(|number| number.fract() == 0.0) {
                *value = (whole as i64).into();
            }
        }
    }
}

/// The YAML files in a folder of the workspace, as one text.
fn read_folder(dir: &str) -> Result<String> {
    let files = workspace::yaml_files(&workspace::root().join(dir))?;
    Ok(files.iter().map(std::fs::read_to_string).collect::<Result<Vec<_>, _>>()?.join("---\n"))
}

fn of_kind<'a>(objects: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn first<'a>(objects: &'a [Value], kind: &'a str) -> Result<&'a Value> {
    of_kind(objects, kind).next().with_context(|| format!("there is no {kind}"))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}
