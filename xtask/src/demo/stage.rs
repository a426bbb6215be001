//! The cluster of the demo, and the operators that run in it.

use std::path::Path;

use anyhow::{Context, Result};
use black_box::{chart, tunnels};
use harness::{Cluster, Namespace, Node, Operator, RunningOperator, workspace};
use serde_json::Value;

use crate::{
    operators::{self, CLOUDSTACK, ENTANGLE, PROXMOX},
    setup::{install_cluster, install_control_plane, step},
};

pub struct Stage {
    /// Where the examples are.
    pub ns: Namespace,
    /// Whether the cluster is the user's own, and so outlives the demo.
    pub is_named: bool,
    /// Why the cluster has no node that the demo can load images into.
    pub obstacle: Option<String>,
    processes: Vec<RunningOperator>,
    releases: Vec<&'static str>,
}

impl Stage {
    /// Builds and starts only what these operators need.
    pub async fn start(names: &[&str], kubeconfig: Option<&Path>) -> Result<Self> {
        let obstacle = if kubeconfig.is_some() {
            Some("the demo cannot load images into a named cluster".to_owned())
        } else if names.iter().all(|name| [PROXMOX, CLOUDSTACK].contains(name)) {
            install_control_plane().await?;
            Some("no pod is needed".to_owned())
        } else {
            install_cluster().await?
        };
        step("Building the operators");
        operators::build(names)?;
        if obstacle.is_none() && names.contains(&ENTANGLE) && tunnels::real_edgevpn().is_none() {
            step("Building the stand-in for edgevpn");
            workspace::example(tunnels::STAND_IN)?;
        }
        let ns = open_namespace(kubeconfig, obstacle.is_none()).await?;
        Ok(Self { ns, is_named: kubeconfig.is_some(), obstacle, processes: Vec::new(), releases: Vec::new() })
    }

    pub fn node(&self) -> Result<&Node> {
        self.ns.cluster().node().context("there is no node")
    }

    /// Runs an operator as a process of this machine, for the demo's namespace.
    pub async fn run(&mut self, operator: Operator) -> Result<()> {
        // The cluster already has the CRDs in deploy/crds, and those of a named cluster are not ours to replace.
        self.processes.push(operator.without_crds().arg("--log-format=text").start(&self.ns).await?);
        Ok(())
    }

    /// Runs an operator as a pod, from its chart, in a namespace of its own name.
    pub async fn install(&mut self, operator: &'static str, values: Value) -> Result<()> {
        let values = chart::with_one_pod(values);
        chart::install(&self.ns.cluster().namespace_named(operator).await?, operator, &values).await?;
        self.releases.push(operator);
        Ok(())
    }

    pub fn ensure_alive(&self) -> Result<()> {
        self.processes.iter().try_for_each(RunningOperator::ensure_alive)
    }

    /// For each operator, the command that shows its log.
    pub fn logs(&self) -> Vec<String> {
        let files = self.processes.iter().map(|it| format!("cat '{}'", it.log_file().display()));
        let pods = self.releases.iter().map(|name| format!("kubectl -n {name} logs deployment/{name}"));
        files.chain(pods).collect()
    }

    /// A command for the user to run in the demo's namespace.
    pub fn kubectl(&self, args: &str) -> String {
        format!("kubectl -n {} {args}", self.ns.name())
    }
}

async fn open_namespace(kubeconfig: Option<&Path>, with_node: bool) -> Result<Namespace> {
    if let Some(kubeconfig) = kubeconfig {
        step("Connecting to the cluster");
        let name = format!("demo-{:04x}", fastrand::u16(..));
        return Cluster::named(kubeconfig).await?.namespace_named(&name).await;
    }
    let cluster = if with_node {
        step("Starting a cluster with a node");
        Cluster::with_node().await?.context("the node did not start")?
    } else {
        step("Starting a cluster without a node");
        Cluster::shared().await?
    };
    cluster.namespace_named("demo").await
}
