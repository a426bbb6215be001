//! Starting an operator's real binary.

mod access;
mod identity;
mod metrics;
mod running;
mod usage;

use std::{path::Path, process::Command};

use anyhow::{Context, Result};

pub use self::metrics::sum as sum_metric;
pub use self::running::RunningOperator;
pub use self::usage::Usage;
use crate::{namespace::Namespace, programs::run, workspace};

/// How to run an operator. By default it installs its CRDs and watches only the test's namespace.
///
/// It may do what its Helm chart allows and no more, under the chart's admission policies. So a verb that the
/// chart lacks fails a test, and so does a policy that refuses the operator's own writes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Operator {
    name: String,
    origin: Origin,
    args: Vec<String>,
    env: Vec<(String, String)>,
    all_namespaces: bool,
    proxy: Option<String>,
    chart_values: Vec<String>,
    policies: bool,
    /// The arguments after `crds`, or nothing when no CRD is to be installed.
    crds_args: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
enum Origin {
    Binary,
    Example,
    Peer,
}

impl Operator {
    /// A binary of this workspace, such as `entangle-operator`.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            origin: Origin::Binary,
            args: Vec::new(),
            env: Vec::new(),
            all_namespaces: false,
            proxy: None,
            chart_values: Vec::new(),
            policies: true,
            crds_args: Some(Vec::new()),
        }
    }

    /// An example program of this workspace, as `cargo build --example` names it.
    pub fn example(name: &str) -> Self {
        Self { origin: Origin::Example, ..Self::new(name) }
    }

    /// Another project's operator, as a shell command. It may do anything, and is given only `KUBECONFIG`.
    ///
    /// Its probes are unknown, so use [`spawn`](Self::spawn). Run it only in a network that has no way out.
    pub fn peer(command: &str) -> Self {
        let args = vec!["-c".to_owned(), format!("exec {command}")];
        Self { origin: Origin::Peer, args, crds_args: None, ..Self::new("peer") }
    }

    /// Adds an argument. `--log-format=…` and `--namespace=…` replace the harness's own.
    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Sets a variable in the operator's environment, which is otherwise empty.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Leaves out `--namespace`. On a shared cluster, keep other tests' objects away with a label selector.
    pub fn all_namespaces(mut self) -> Self {
        self.all_namespaces = true;
        self
    }

    /// Reaches the API server through a proxy at this `http://` URL.
    ///
    /// Such processes of one operator share a ServiceAccount, since thousands of bindings would slow the server
    /// down. Only the proxy can tell their writes apart.
    pub fn through(mut self, proxy: &str) -> Self {
        self.proxy = Some(proxy.to_owned());
        self
    }

    /// Adds an argument to the `crds` command whose output is installed.
    pub fn crds_arg(mut self, arg: impl Into<String>) -> Self {
        self.crds_args.get_or_insert_default().push(arg.into());
        self
    }

    /// Installs no CRD.
    pub fn without_crds(mut self) -> Self {
        self.crds_args = None;
        self
    }

    /// Sets a value, as `helm --set` takes it, of the chart from which the operator gets its rights.
    pub fn chart_value(mut self, value: impl Into<String>) -> Self {
        self.chart_values.push(value.into());
        self
    }

    /// Installs no admission policy. On a shared cluster, other tests install them all the same.
    pub fn without_policies(mut self) -> Self {
        self.policies = false;
        self
    }

    /// Starts the operator under an identity of its own, and waits until it is ready.
    pub async fn start(self, namespace: &Namespace) -> Result<RunningOperator> {
        let operator = self.spawn(namespace).await?;
        operator.wait_ready().await?;
        Ok(operator)
    }

    /// Like [`start`](Self::start) without the wait, for an operator that is not expected to become ready.
    pub async fn spawn(self, namespace: &Namespace) -> Result<RunningOperator> {
        let find: fn(&str) -> Result<_> = match self.origin {
            Origin::Binary => workspace::binary,
            Origin::Example => workspace::example,
            Origin::Peer => |_| Ok("/bin/sh".into()),
        };
        let name = self.name.clone();
        let binary = tokio::task::spawn_blocking(move || find(&name)).await??;
        if let Some(args) = &self.crds_args {
            let crds = print_crds(&binary, args)?;
            let installed = namespace.cluster().install_crds(&crds).await;
            installed.with_context(|| format!("cannot install the CRDs of {}", self.name))?;
        }
        // Measurements compare with programs that have no policies.
        if self.policies && self.origin == Origin::Binary && !namespace.cluster().is_bare() {
            namespace.cluster().install_policies(&self.name).await?;
        }
        RunningOperator::spawn(self, &binary, namespace).await
    }

    /// The test's arguments, after the default flags that they do not set themselves.
    fn args_with(&self, defaults: &[(&str, String)]) -> Vec<String> {
        let is_set = |flag: &str| self.args.iter().any(|arg| arg.split('=').next() == Some(flag));
        let defaults = defaults.iter().filter(|(flag, _)| !is_set(flag));
        defaults.map(|(flag, value)| format!("{flag}={value}")).chain(self.args.iter().cloned()).collect()
    }
}

/// What an operator's binary prints for `crds`.
pub fn print_crds(binary: &Path, args: &[String]) -> Result<String> {
    run(Command::new(binary).arg("crds").args(args).env_clear())
}
