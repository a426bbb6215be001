//! One test's namespace, simulator, provider and cluster.

use anyhow::{Context, Result};
use cloudstack_sim::{Keys, Simulator, Vm, VmState, seed};
use harness::{Cluster, Namespace, Operator, Program, RunningOperator, condition, eventually, workspace};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub const API_VERSION: &str = "infrastructure.cluster.x-k8s.io/v1beta3";
pub const CLUSTER: &str = "CloudStackCluster";
pub const DOMAIN: &str = "CloudStackFailureDomain";
pub const NETWORK: &str = "CloudStackIsolatedNetwork";
pub const MACHINE: &str = "CloudStackMachine";
pub const INFRA: &str = "demo-infra";
pub const BOOTSTRAP: &str = "#cloud-config\nhostname: {{ ds.meta_data.hostname }}\n";

const OPERATOR: &str = "cloudstack-operator";
const MACHINE_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machines.cluster.x-k8s.io}
spec:
  group: cluster.x-k8s.io
  scope: Namespaced
  names: {kind: Machine, plural: machines}
  versions:
    - {name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

pub struct World {
    pub ns: Namespace,
    pub cloud: Simulator,
    /// The simulator's inventory before anything was made.
    pub before: Vec<String>,
}

pub fn provider() -> Operator {
    Operator::new(OPERATOR)
        .arg("--provider")
        .arg("--poll-period=1s")
        .chart_value("provider.enabled=true")
        .without_crds()
}

/// A failure domain with the cluster's credentials and the simulator's zone.
pub fn domain(name: &str, network: Value) -> Value {
    json!({"name": name, "acsEndpoint": {"name": "credentials"}, "zone": {"name": seed::ZONE_NAME, "network": network}})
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

/// Puts the chart's CRDs in place of the stand-ins for CAPC's, and has its policies judge all writes.
async fn install(cluster: &Cluster) -> Result<()> {
    let chart = workspace::chart(OPERATOR);
    let yaml =
        cluster.run(Program::HELM, &["template", "provider", &chart, "--set=provider.enabled=true"]).await?;
    let objects = workspace::parse_yaml(&yaml)?;
    let of_kind = |start: &'static str| {
        objects.iter().filter(move |it| it["kind"].as_str().is_some_and(|kind| kind.starts_with(start)))
    };
    let crds: Vec<_> =
        of_kind("CustomResourceDefinition").map(Value::to_string).chain([MACHINE_CRD.to_owned()]).collect();
    cluster.install_crds(&crds.join("\n---\n")).await?;
    let ns = cluster.namespace().await?;
    for policy in of_kind("ValidatingAdmissionPolicy") {
        ns.apply_object(policy.clone()).await?;
    }
    let spec = json!({"template": {"spec": {}}});
    let invalid = json!({"apiVersion": API_VERSION, "kind": "CloudStackMachineTemplate", "metadata": {"generateName": "x"}, "spec": spec});
    eventually("the policies", async || {
        let refusal = ns.create_as("test", invalid.clone()).await.err();
        Ok(refusal.is_some_and(|error| format!("{error:#}").contains("offering needs")))
    })
    .await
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
        let bootstrap = json!({"value": BOOTSTRAP});
        world.ns.apply_object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bootstrap"}, "stringData": bootstrap})).await?;
        let spec = json!({"infrastructureRef": {"kind": CLUSTER, "name": INFRA}});
        world.ns.apply_object(json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": "demo"}, "spec": spec})).await?;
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
        let data =
            json!({"api-url": self.cloud.url(), "api-key": keys.api_key, "secret-key": keys.secret_key});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "credentials"}, "stringData": data});
        self.ns.apply_object(secret).await.map(drop)
    }

    pub fn object(kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": "demo"}});
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
    }

    pub async fn apply(&self, kind: &str, name: &str, spec: Value) -> Result<Value> {
        self.ns.apply_object(Self::object(kind, name, spec)).await
    }

    /// A Machine and its CloudStackMachine. A name that starts with `control` is the control plane's.
    pub async fn add_machine(&self, name: &str, change: Value) -> Result<Value> {
        let spec = json!({"bootstrap": {"dataSecretName": "bootstrap"}});
        let metadata = json!({"name": name, "finalizers": ["example.com/cluster-api"]});
        let machine = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": metadata, "spec": spec});
        let uid = self.ns.apply_object(machine).await?["metadata"]["uid"].take();

        let mut spec = json!({"offering": {"name": "small"}, "template": {"name": "ubuntu"}});
        json_patch::merge(&mut spec, &change);
        let mut object = Self::object(MACHINE, name, spec);
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": name, "uid": uid}]);
        if name.starts_with("control") {
            object["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = json!("");
        }
        self.ns.apply_object(object).await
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
