//! The step of the migration page without which a Go operator would lose the rings.

use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use black_box::finish;
use harness::{Program, workspace};
use serde_json::json;

use crate::store::Store;

const MAP: &str = "swift-ring-files";
const ARCHIVE: &str = "swiftrings.tar.gz";
const COMPARE: &str = include_str!("compare_builders.py");

/// Leaves the archive as it is in a store that was taken over and rebalanced: with rings, and without builders.
pub async fn archive_the_rings(store: &Store) -> Result<()> {
    let (map, dir) = (store.ns.get("ConfigMap", MAP).await?, tempfile::tempdir()?);
    for (name, ring) in map["binaryData"].as_object().context("there are no rings")? {
        std::fs::write(dir.path().join(name), BASE64_STANDARD.decode(ring.as_str().unwrap_or_default())?)?;
    }
    let archive =
        harness::run(Command::new("sh").args(["-c", "tar cz *.ring.gz | base64 -w0"]).current_dir(&dir))?;
    store.ns.patch("ConfigMap", MAP, json!({"binaryData": {ARCHIVE: archive}})).await.map(drop)
}

/// Runs the command as the page has it.
pub async fn give_the_rings_their_builders(store: &Store) -> Result<()> {
    let page = std::fs::read_to_string(workspace::root().join("docs/migration.md"))?;
    let documented =
        page.split("\n\n").find(|it| it.contains("write_builder")).context("the step is gone")?;
    let (ns, dir) = (&store.ns, tempfile::tempdir()?);
    let mut shell = Command::new("sh");
    shell
        .arg("-ec")
        .arg(format!("cd \"$DIR\"; kubectl() {{ \"$KUBECTL\" -n \"$NS\" \"$@\"; }}\n{documented}"));
    shell.env("KUBECTL", Program::KUBECTL.path().await?).env("KUBECONFIG", ns.cluster().kubeconfig());
    shell.env("NS", ns.name()).env("DIR", dir.path()).env("HOME", dir.path());
    finish(shell).await?;

    let map = ns.get("ConfigMap", MAP).await?;
    let stored = map["binaryData"][ARCHIVE].as_str().context("there is no archive")?;
    let archive = dir.path().join("stored.tgz");
    std::fs::write(&archive, BASE64_STANDARD.decode(stored)?)?;
    let mut python = store.python()?;
    python.args(["-c", COMPARE]).arg(archive);
    assert_eq!(
        finish(python).await?.split_whitespace().collect::<Vec<_>>(),
        ["account", "container", "object"]
    );
    Ok(())
}
