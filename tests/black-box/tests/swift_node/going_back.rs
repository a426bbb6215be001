//! The step of the migration page without which a Go operator would lose the rings.

use std::process::Command;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use harness::{Program, workspace};
use serde_json::json;

use crate::store::{Store, finish};

const MAP: &str = "swift-ring-files";
const ARCHIVE: &str = "swiftrings.tar.gz";
const COMPARE: &str = include_str!("compare_builders.py");

/// Only a store that has the Go operator's archive gets its rings written there too.
pub async fn add_empty_archive(store: &Store) -> Result<()> {
    let archive = harness::run(Command::new("sh").args(["-c", "tar cz -T /dev/null | base64 -w0"]))?;
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": MAP}, "binaryData": {ARCHIVE: archive}});
    store.ns.apply_object(map).await.map(drop)
}

/// Runs the command as the page has it.
pub async fn give_the_rings_their_builders(store: &Store) -> Result<()> {
    let page = std::fs::read_to_string(workspace::root().join("docs/migration.md"))?;
    let documented =
        page.split("\n\n").find(|it| it.contains("write_builder")).context("the step is gone")?;
    let (ns, dir) = (&store.ns, tempfile::tempdir()?);
    let mut shell = store.node()?.command("sh");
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
