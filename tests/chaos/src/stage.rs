//! The clusters that runs take place in.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use fault_proxy::Upstream;
use harness::{Cluster, Namespace, Program, print_crds, workspace};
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

/// The clusters of the scenarios that have one chart value, or none.
pub struct Stages {
    /// The one that nearly all of their runs share.
    pub shared: Stage,
    /// For the runs that delete CRDs. It starts with the first of them.
    private: OnceCell<Stage>,
    installation: Installation,
    /// One operator's runs take turns there. Other operators have other CRDs.
    turns: BTreeMap<&'static str, Mutex<()>>,
}

/// What a stage has before its first run.
struct Installation {
    operators: BTreeSet<&'static str>,
    chart_value: Option<&'static str>,
    foreign_crds: BTreeSet<String>,
}

impl Installation {
    /// A chart's CRDs may have the names of stand-ins that the other clusters have.
    async fn private_cluster(&self) -> Result<Cluster> {
        match self.chart_value {
            Some(_) => Cluster::private().await,
            None => Cluster::private_with_crds().await,
        }
    }
}

impl Stages {
    pub async fn start(scenarios: &[Scenario], patience: Duration) -> Result<Self> {
        let installation = Installation {
            operators: scenarios.iter().map(|it| it.operator).collect(),
            chart_value: scenarios.iter().find_map(|it| it.chart_value),
            foreign_crds: scenarios.iter().map(|it| it.foreign_crds.clone()).collect(),
        };
        let cluster = match installation.chart_value {
            Some(_) => installation.private_cluster().await?,
            None => Cluster::shared().await?,
        };
        let shared = Stage::start(cluster, &installation, patience).await?;
        let turns = installation.operators.iter().map(|operator| (*operator, Mutex::new(()))).collect();
        Ok(Self { shared, private: OnceCell::new(), installation, turns })
    }

    /// A stage on which nothing else uses the operator's CRDs for as long as the guard lives.
    pub async fn reserve(&self, operator: &str) -> Result<(&Stage, MutexGuard<'_, ()>)> {
        let start = async || {
            Stage::start(self.installation.private_cluster().await?, &self.installation, self.shared.patience)
                .await
        };
        let stage = self.private.get_or_try_init(start).await?;
        Ok((stage, self.turns[operator].lock().await))
    }
}

impl Stage {
    async fn start(cluster: Cluster, installation: &Installation, patience: Duration) -> Result<Self> {
        let home = cluster.namespace().await?;
        for yaml in &installation.foreign_crds {
            cluster.install_crds(yaml).await?;
        }
        for operator in &installation.operators {
            match installation.chart_value {
                Some(value) => install_from_chart(&home, operator, value).await?,
                None => cluster.install_crds(&print_crds(&workspace::binary(operator)?, &[])?).await?,
            }
        }
        let (url, authority) = cluster.api_server()?;
        let api_server = Upstream::new(&url, Some(&authority))?;
        Ok(Self { cluster, api_server, home, patience })
    }
}

async fn install_from_chart(home: &Namespace, operator: &str, value: &str) -> Result<()> {
    let args = ["template", operator, &workspace::chart(operator), "--set", value];
    let kinds = ["CustomResourceDefinition", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"];
    for object in workspace::parse_yaml(&home.cluster().run(Program::HELM, &args).await?)? {
        if kinds.iter().any(|kind| object["kind"] == *kind) {
            home.apply_object(object).await?;
        }
    }
    Ok(())
}
