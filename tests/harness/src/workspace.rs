//! The files and binaries of this workspace.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Mutex,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{env, sandbox::lock};

/// The folder that holds the workspace's `Cargo.toml`.
pub fn root() -> &'static Path {
    let harness = Path::new(env!("CARGO_MANIFEST_DIR"));
    harness.ancestors().nth(2).unwrap_or(harness)
}

/// The folder of an operator's Helm chart, as an argument for `helm`.
pub fn chart(operator: &str) -> String {
    format!("{}/deploy/charts/{operator}", root().display())
}

/// A `cargo` command in the workspace's root.
pub fn cargo() -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Cargo describes the running package to us. Build scripts that watch those variables would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it)) {
            command.env_remove(name);
        }
    }
    command.current_dir(root());
    command
}

/// Runs `cargo build --workspace` with more arguments, and returns the executables by name.
///
/// Naming the whole workspace keeps the features of dependencies the same, so none is built twice.
pub fn build(args: &[&str]) -> Result<BTreeMap<String, PathBuf>> {
    let mut command = cargo();
    command.args(["build", "--workspace", "--message-format=json-render-diagnostics"]).args(args);
    let output = command.stderr(Stdio::inherit()).output().context("cannot run cargo")?;
    ensure!(output.status.success(), "`cargo build --workspace {}` failed", args.join(" "));
    let executable = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        // A binary's unit tests go by the same name.
        (message["profile"]["test"] == false).then_some(())?;
        Some((message["target"]["name"].as_str()?.to_owned(), message["executable"].as_str()?.into()))
    };
    Ok(String::from_utf8_lossy(&output.stdout).lines().filter_map(executable).collect())
}

/// The path of a binary: in [`env::BIN_DIR`] if that is set, and otherwise built once per process.
pub fn binary(name: &str) -> Result<PathBuf> {
    let Some(dir) = env::path(env::BIN_DIR) else { return build_once("--bin", name) };
    let path = root().join(dir).join(name);
    ensure!(path.is_file(), "{} is set, but {} does not exist", env::BIN_DIR, path.display());
    Ok(path)
}

/// The path of an example program. A folder of installed binaries has none, so then it is built.
pub fn example(name: &str) -> Result<PathBuf> {
    let ready = env::path(env::BIN_DIR).map(|dir| root().join(dir).join("examples").join(name));
    ready.filter(|path| path.is_file()).map_or_else(|| build_once("--example", name), Ok)
}

fn build_once(flag: &str, name: &str) -> Result<PathBuf> {
    static BUILT: Mutex<BTreeMap<String, Result<PathBuf, String>>> = Mutex::new(BTreeMap::new());
    let build = || build(&["--quiet", flag, name])?.remove(name).context("cargo built no such executable");
    let mut built = lock(&BUILT);
    let result =
        built.entry(format!("{flag} {name}")).or_insert_with(|| build().map_err(|it| format!("{it:#}")));
    result.clone().map_err(anyhow::Error::msg)
}

/// The YAML files directly in a folder, in the order of their names. A missing folder has none.
pub fn yaml_files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = entries(dir)?;
    files.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    Ok(files)
}

/// What a folder holds, in the order of the names. A missing folder holds nothing.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    if !dir.is_dir() {
        return Ok(Vec::new());
    }
    let entries = fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))?;
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// The objects in a YAML text of any number of documents.
pub fn parse_yaml(yaml: &str) -> Result<Vec<Value>> {
    let mut documents: Vec<Value> = serde_saphyr::from_str_multiple(yaml).context("the YAML is not valid")?;
    documents.retain(|document| !document.is_null());
    Ok(documents)
}

/// The files of the generated CRDs, and of those that only the examples need.
pub(crate) fn crd_files() -> Result<Vec<PathBuf>> {
    let mut dirs = entries(&root().join("deploy/crds"))?;
    // The provider's CRDs would clash with the stand-ins for CAPC's, so its tests use clusters of their own.
    dirs.retain(|dir| !dir.ends_with("cloudstack-operator"));
    dirs.extend(entries(&root().join("deploy/examples"))?.iter().map(|dir| dir.join("crds")));
    Ok(dirs.iter().map(|dir| yaml_files(dir)).collect::<Result<Vec<_>>>()?.concat())
}
