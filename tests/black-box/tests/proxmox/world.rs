//! One test's simulator, connection and operator.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use harness::{Cluster, Namespace, Operator, RunningOperator, condition, eventually};
use proxmox_sim::{Guest, Options, Simulator, TEMPLATE_NAME, TOKEN_ID, TOKEN_SECRET};
use serde_json::{Value, json};

pub const KIND: &str = "Container";
pub const API_VERSION: &str = "proxmox.alperen.cloud/v1alpha1";
pub const FINALIZER: &str = "container.proxmox.alperen.cloud/finalizer";
pub const ADOPT: &str = "proxmox.alperen.cloud/adopt";

/// The kinds are cluster-scoped, so tests keep apart by a label and by a prefix on objects' names. A test speaks
/// of an object by the rest of its name, which is also its guest's.
pub struct World {
    pub ns: Namespace,
    pub pve: Simulator,
}

impl World {
    pub async fn start() -> Result<(Self, RunningOperator)> {
        let world = Self::new(Options::default()).await?;
        let operator = world.operator().start(&world.ns).await?;
        Ok((world, operator))
    }

    /// With a working connection.
    pub async fn new(options: Options) -> Result<Self> {
        let world = Self::on(&Cluster::shared().await?, options).await?;
        world.connect(json!({})).await?;
        Ok(world)
    }

    pub async fn on(cluster: &Cluster, options: Options) -> Result<Self> {
        let (task_duration, statistics_interval) = (Duration::from_millis(50), Duration::from_millis(300));
        let pve = Simulator::start(Options { task_duration, statistics_interval, ..options })?;
        Ok(Self { ns: cluster.namespace().await?, pve })
    }

    /// With the default resync, only a trigger or the poll can explain a prompt reaction.
    pub fn operator(&self) -> Operator {
        let selector = format!("--watch-label-selector=test={}", self.ns.name());
        Operator::new("proxmox-operator").without_crds().arg(selector).arg("--poll-interval=300ms")
    }

    pub fn id(&self, name: &str) -> String {
        format!("{}-{name}", self.ns.name())
    }

    /// Applies the connection `pve`, with this merge patch on its spec.
    pub async fn connect(&self, patch: Value) -> Result<Value> {
        let spec = json!({"endpoint": self.pve.url(), "caBundle": self.pve.ca_pem(), "tokenID": TOKEN_ID, "secret": TOKEN_SECRET});
        self.ns.apply_object(self.object("ProxmoxConnection", "pve", spec, patch)).await
    }

    /// A clone of the seeded template, with this merge patch on its spec.
    pub fn container(&self, name: &str, patch: Value) -> Value {
        let connection = json!({"name": self.id("pve")});
        let spec = json!({"name": name, "nodeName": "pve1", "connectionRef": connection, "template": {"name": TEMPLATE_NAME}});
        self.object(KIND, name, spec, patch)
    }

    pub async fn create(&self, name: &str, patch: Value) -> Result<Value> {
        self.ns.apply_object(self.container(name, patch)).await
    }

    /// Creates a Container and returns its running guest.
    pub async fn run(&self, name: &str, patch: Value) -> Result<Guest> {
        self.create(name, patch).await?;
        self.running(name).await
    }

    /// The guest that status names, once the present spec is reported as running.
    pub async fn running(&self, name: &str) -> Result<Guest> {
        let object = self.ns.wait_condition(KIND, &self.id(name), "Ready", "True", "Running").await?;
        let vmid = object["status"]["status"]["id"].as_u64().context("no id in status")?;
        self.pve.guest(vmid.try_into()?).context("status names a guest that does not exist")
    }

    pub async fn edit(&self, name: &str, spec: Value) -> Result<Value> {
        self.ns.patch(KIND, &self.id(name), json!({"spec": spec})).await
    }

    pub async fn annotate(&self, name: &str, annotation: &str, value: Value) -> Result<Value> {
        self.ns.patch(KIND, &self.id(name), json!({"metadata": {"annotations": {annotation: value}}})).await
    }

    /// Waits for `Ready=False` with this reason, and returns its message.
    pub async fn not_ready(&self, name: &str, reason: &str) -> Result<String> {
        self.falsehood(name, "Ready", reason).await
    }

    pub async fn falsehood(&self, name: &str, kind: &str, reason: &str) -> Result<String> {
        Ok(message(&self.ns.wait_condition(KIND, &self.id(name), kind, "False", reason).await?, kind))
    }

    pub async fn wait_status(&self, name: &str, field: &str, value: Value) -> Result<Value> {
        self.ns.wait_for(KIND, &self.id(name), field, |it| it["status"]["status"][field] == value).await
    }

    pub async fn wait_guest(
        &self,
        vmid: u32,
        description: &str,
        holds: impl Fn(&Guest) -> bool,
    ) -> Result<Guest> {
        eventually(description, async || Ok(self.pve.guest(vmid).filter(&holds))).await
    }

    pub async fn begin_delete(&self, name: &str) -> Result<()> {
        self.ns.delete(KIND, &self.id(name)).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.begin_delete(name).await?;
        self.gone(name).await
    }

    pub async fn gone(&self, name: &str) -> Result<()> {
        self.ns.wait_gone(KIND, &self.id(name)).await
    }

    /// The writes that Proxmox was sent after the first `count`, as `METHOD last-segment`.
    pub fn writes_after(&self, count: usize) -> Vec<String> {
        let short =
            |it: &proxmox_sim::Request| format!("{} {}", it.method, it.path.rsplit('/').next().unwrap());
        self.pve.writes()[count..].iter().map(short).collect()
    }

    /// Needs a short `--resync-period`.
    pub async fn wait_at_rest(&self, operator: &RunningOperator) -> Result<()> {
        let before = self.pve.writes().len();
        operator.wait_at_rest("container").await?;
        let writes = self.writes_after(before);
        ensure!(writes.is_empty(), "Proxmox was written to at rest: {writes:?}");
        Ok(())
    }

    fn object(&self, kind: &str, name: &str, mut spec: Value, patch: Value) -> Value {
        json_patch::merge(&mut spec, &patch);
        let metadata = json!({"name": self.id(name), "labels": {"test": self.ns.name()}});
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.pve.assert_requests_conform();
        }
    }
}

pub fn message(object: &Value, kind: &str) -> String {
    condition(object, kind).and_then(|it| it["message"].as_str()).unwrap_or_default().to_owned()
}

/// A patch that makes a Container one from this image.
pub fn from_image(reference: &str) -> Value {
    let image = json!({"reference": reference, "storage": "local"});
    json!({"template": {"name": null, "image": image, "disk": [{"storage": "local-lvm", "size": 2}]}})
}

#[track_caller]
pub fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}
