//! Nothing that the harness starts outlives its process, even when no destructor runs.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use harness::{Cluster, Node, Signal, eventually, skip};
use nix::{sys::signal::killpg, unistd::Pid};

/// Set in the copy of a test that plays the process to be killed.
const VICTIM: &str = "HARNESS_TEST_VICTIM";

#[tokio::test]
async fn a_control_plane_ends_with_ctrl_c() -> Result<()> {
    if std::env::var_os(VICTIM).is_some() {
        return linger(&Cluster::private().await?);
    }
    leaves_nothing("a_control_plane_ends_with_ctrl_c", Signal::SIGINT).await
}

#[tokio::test]
async fn a_node_and_its_pods_end_with_sigkill() -> Result<()> {
    const TEST: &str = "a_node_and_its_pods_end_with_sigkill";
    if std::env::var_os(VICTIM).is_some() {
        let cluster = Cluster::with_node().await?.context("there is no node")?;
        let ns = cluster.namespace().await?;
        let container = "{name: idle, image: 'busybox:1.37', command: [sleep, inf]}";
        ns.apply(&format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: idle}}, spec: {{containers: [{container}]}}}}"
        ))
        .await?;
        ns.wait_ready("Pod", "idle").await?;
        return linger(&cluster);
    }
    if let Some(obstacle) = Node::obstacle().await {
        skip(TEST, &obstacle);
        return Ok(());
    }
    leaves_nothing(TEST, Signal::SIGKILL).await
}

/// Tells the parent where the state folder is, and waits to be killed.
fn linger(cluster: &Cluster) -> Result<()> {
    println!("\nstate: {}", cluster.kubeconfig().parent().context("no folder")?.display());
    std::io::stdin().read_line(&mut String::new())?;
    Ok(())
}

async fn leaves_nothing(test: &str, signal: Signal) -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([test, "--exact", "--nocapture"]).env(VICTIM, "1").env_remove(harness::env::KUBECONFIG);
    let mut victim = command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(victim.stdout.take().context("no output")?).lines().map_while(Result::ok);
    let dir = lines.find_map(|line| line.strip_prefix("state: ").map(PathBuf::from)).context("no cluster")?;

    let cgroups = fs::read_to_string(dir.join("cgroups")).unwrap_or_default();
    let processes = descendants(victim.id())?;
    assert!(processes.len() >= 5, "{processes:?}");
    killpg(Pid::from_raw(victim.id().cast_signed()), signal)?;
    victim.wait()?;

    eventually("everything to be gone", async || {
        let left: Vec<_> = process_table()?.into_iter().filter(|(pid, _)| processes.contains(pid)).collect();
        ensure!(left.is_empty(), "these processes live: {left:?}");
        ensure!(!dir.exists(), "{} exists", dir.display());
        ensure!(cgroups.lines().all(|group| !Path::new(group).exists()), "a cgroup exists among {cgroups}");
        Ok(())
    })
    .await
}

fn descendants(ancestor: u32) -> Result<Vec<u32>> {
    let table = process_table()?;
    let mut found = vec![ancestor];
    while let Some((child, _)) =
        table.iter().find(|(pid, parent)| found.contains(parent) && !found.contains(pid))
    {
        found.push(*child);
    }
    Ok(found)
}

/// Each living process and its parent.
fn process_table() -> Result<Vec<(u32, u32)>> {
    let table = harness::run(Command::new("ps").args(["-A", "-o", "pid=,ppid=,stat="]))?;
    let parse = |line: &str| {
        let mut fields = line.split_whitespace();
        let ids = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        (!fields.next()?.starts_with('Z')).then_some(ids)
    };
    Ok(table.lines().filter_map(parse).collect())
}
