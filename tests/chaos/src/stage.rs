//! The clusters that runs take place in.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use fault_proxy::Upstream;
use harness::{Cluster, Namespace, print_crds, workspace};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::scenario::Scenario;

/// A cluster with the scenarios' CRDs.
pub struct Stage {
    pub cluster: Cluster,
    pub api_server: Upstream,
    /// Holds the operators' ServiceAccounts, which must outlive any run's namespace.
    pub home: Namespace,
    /// How long a wait lasts.
    pub patience: Duration,
}

pub struct Stages {
    /// The one that nearly all runs share.
    pub shared: Stage,
    /// For the runs that delete CRDs. It starts with the first of them.
    private: OnceCell<Stage>,
    crds: Vec<String>,
    /// One operator's runs take turns there. Other operators have other CRDs.
    turns: BTreeMap<&'static str, Mutex<()>>,
}

impl Stages {
    pub async fn start(scenarios: &[Scenario], patience: Duration) -> Result<Self> {
        let turns: BTreeMap<_, _> = scenarios.iter().map(|it| (it.operator, Mutex::new(()))).collect();
        let mut crds: Vec<_> = scenarios.iter().map(|it| it.foreign_crds.to_owned()).collect();
        for operator in turns.keys() {
            crds.push(print_crds(&workspace::binary(operator)?, &[])?);
        }
        let shared = Stage::start(Cluster::shared().await?, &crds, patience).await?;
        Ok(Self { shared, private: OnceCell::new(), crds, turns })
    }

    /// A stage on which nothing else uses the operator's CRDs for as long as the guard lives.
    pub async fn reserve(&self, operator: &str) -> Result<(&Stage, MutexGuard<'_, ()>)> {
        let start = async || {
            Stage::start(Cluster::private_with_crds().await?, &self.crds, self.shared.patience).await
        };
        let stage = self.private.get_or_try_init(start).await?;
        Ok((stage, self.turns[operator].lock().await))
    }
}

impl Stage {
    async fn start(cluster: Cluster, crds: &[String], patience: Duration) -> Result<Self> {
        for yaml in crds {
            cluster.install_crds(yaml).await?;
        }
        let (url, authority) = cluster.api_server()?;
        let api_server = Upstream::new(&url, Some(&authority))?;
        let home = cluster.namespace().await?;
        Ok(Self { cluster, api_server, home, patience })
    }
}
