//! One test's namespace, simulator, provider and cluster.

use anyhow::{Context, Result};
use black_box::provider::{self, install};
pub use black_box::provider::{CLUSTER, INFRA, MACHINE, domain, provider};
use cloudstack_sim::{Keys, Simulator, Vm, VmState, seed};
use harness::{Cluster, Namespace, RunningOperator, condition, eventually};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub const DOMAIN: &str = "CloudStackFailureDomain";
pub const NETWORK: &str = "CloudStackIsolatedNetwork";

pub struct World {
    pub ns: Namespace,
    pub cloud: Simulator,
    /// The simulator's inventory before anything was made.
    pub before: Vec<String>,
}

pub fn on_shared_network() -> Value {
    let endpoint = json!({"host": "192.0.2.10", "port": 6443});
    json!({"controlPlaneEndpoint": endpoint, "failureDomains": [domain("a", json!({"name": seed::NETWORK_NAME}))]})
}

pub fn on_network(network: Value) -> Value {
    json!({"failureDomains": [domain("a", network)]})
}

pub fn message(object: &Value) -> &str {
    condition(object, "Ready").and_then(|it| it["message"].as_str()).unwrap_or_default()
}

impl World {
    pub async fn new() -> Result<Self> {
        static INSTALLED: OnceCell<()> = OnceCell::const_new();
        let cluster = Cluster::shared().await?;
        INSTALLED.get_or_try_init(|| install(&cluster)).await?;
        Self::in_cluster(&cluster).await
    }

    /// On a cluster of the test's own.
    pub async fn on(cluster: &Cluster) -> Result<Self> {
        install(cluster).await?;
        Self::in_cluster(cluster).await
    }

    async fn in_cluster(cluster: &Cluster) -> Result<Self> {
        let cloud = Simulator::start()?;
        let world = Self { ns: cluster.namespace().await?, before: cloud.inventory(), cloud };
        world.use_keys(&Keys { api_key: seed::API_KEY.into(), secret_key: seed::SECRET_KEY.into() }).await?;
        provider::add_cluster(&world.ns).await?;
        Ok(world)
    }

    /// A running provider, and a ready cluster with this spec.
    pub async fn provisioned(spec: Value) -> Result<(Self, RunningOperator)> {
        let world = Self::new().await?;
        let operator = world.provision(spec).await?;
        Ok((world, operator))
    }

    pub async fn provision(&self, spec: Value) -> Result<RunningOperator> {
        let operator = provider().start(&self.ns).await?;
        self.apply(CLUSTER, INFRA, spec).await?;
        self.ns.wait_ready(CLUSTER, INFRA).await?;
        Ok(operator)
    }

    pub async fn use_keys(&self, keys: &Keys) -> Result<()> {
        self.ns.apply_object(provider::credentials(self.cloud.url(), keys)).await.map(drop)
    }

    pub fn object(kind: &str, name: &str, spec: Value) -> Value {
        provider::object(kind, name, spec)
    }

    pub async fn apply(&self, kind: &str, name: &str, spec: Value) -> Result<Value> {
        self.ns.apply_object(Self::object(kind, name, spec)).await
    }

    pub async fn add_machine(&self, name: &str, change: Value) -> Result<Value> {
        provider::add_machine(&self.ns, name, change).await
    }

    pub async fn run_machine(&self, name: &str, change: Value) -> Result<Vm> {
        self.add_machine(name, change).await?;
        self.ns.wait_ready(MACHINE, name).await?;
        self.vm(name)
    }

    pub fn vm(&self, name: &str) -> Result<Vm> {
        let is_it = |vm: &Vm| vm.name == name && vm.state != VmState::Expunged;
        self.cloud.vms().into_iter().find(is_it).with_context(|| format!("there is no VM {name}"))
    }

    /// Waits for `Ready=False` with this reason, and returns its message.
    pub async fn not_ready(&self, kind: &str, name: &str, reason: &str) -> Result<String> {
        Ok(message(&self.ns.wait_condition(kind, name, "Ready", "False", reason).await?).to_owned())
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.ns.delete(kind, name).await?;
        self.ns.wait_gone(kind, name).await
    }

    /// What the simulator has that it did not have at first.
    pub fn made(&self) -> Vec<String> {
        self.cloud.inventory().into_iter().filter(|line| !self.before.contains(line)).collect()
    }

    pub async fn wait_made(&self, expected: &[&str]) -> Result<()> {
        let waited = eventually("the simulator's inventory", async || Ok(self.made() == expected)).await;
        waited.with_context(|| format!("it has {:#?}", self.made()))
    }

    pub fn count(&self, command: &str) -> usize {
        self.cloud.requests_for(command).len()
    }

    /// Deletes the machines and the cluster, as Cluster API would.
    pub async fn delete_all(&self) -> Result<()> {
        let machines = self.ns.list(MACHINE, "").await?;
        let names: Vec<_> = machines.iter().filter_map(|it| it["metadata"]["name"].as_str()).collect();
        futures::future::try_join_all(names.iter().map(|name| self.delete(MACHINE, name))).await?;
        self.delete(CLUSTER, INFRA).await?;
        self.cloud.assert_requests_conform();
        Ok(())
    }

    /// The same, after which the simulator must be as it began.
    pub async fn finish(&self) -> Result<()> {
        self.delete_all().await?;
        assert_eq!(self.cloud.inventory(), self.before);
        Ok(())
    }

    /// Makes an isolated network as its user would, and returns its ID.
    pub fn add_network(&self, name: &str) -> Result<String> {
        let offering = self.cloud.run_by_hand("listNetworkOfferings", &[("name", "WithSourceNatService")])?;
        let offering = offering["networkoffering"][0]["id"].as_str().context("no offering")?;
        let made = self.cloud.run_by_hand(
            "createNetwork",
            &[("name", name), ("zoneid", seed::ZONE_ID), ("networkofferingid", offering)],
        )?;
        Ok(made["network"]["id"].as_str().context("no network")?.to_owned())
    }

    /// Runs a command that makes something as its user would, and returns its ID.
    pub fn add(&self, command: &str, params: &[(&str, &str)]) -> Result<String> {
        Ok(self.cloud.run_by_hand(command, params)?["id"].as_str().context("no ID")?.to_owned())
    }
}
