//! One test's simulator, connection and operator.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use harness::{Cluster, Namespace, Operator, Rights, RunningOperator, condition, eventually};
use proxmox_sim::{
    Guest, Options, Simulator, StorageKind, TEMPLATE_NAME, TOKEN_ID, TOKEN_SECRET, VM_TEMPLATE_NAME, Version,
};
use serde_json::{Value, json};

pub const KIND: &str = "Container";
pub const VM: &str = "VirtualMachine";
pub const SET: &str = "VirtualMachineSet";
pub const TEMPLATE: &str = "VirtualMachineTemplate";
pub const DOWNLOAD: &str = "StorageDownloadURL";
pub const SNAPSHOT: &str = "VirtualMachineSnapshot";
pub const POLICY: &str = "VirtualMachineSnapshotPolicy";
pub const BACKUPS: &str = "GuestBackupPolicy";
pub const CERTIFICATE: &str = "CustomCertificate";
pub const CONNECTION: &str = "ProxmoxConnection";
pub const API_VERSION: &str = "proxmox.alperen.cloud/v1alpha1";
pub const FINALIZER: &str = "container.proxmox.alperen.cloud/finalizer";
pub const ADOPT: &str = "proxmox.alperen.cloud/adopt";
pub const IMAGE_URL: &str = "https://images.example/cloud.img";
pub const BOTH_RELEASES: [Version; 2] = [Version::V8_2, Version::V9_1];

/// The kinds are cluster-scoped, so tests keep apart by a label and by a prefix on objects' names. A test speaks
/// of an object by the rest of its name, which is also its guest's.
#[derive(Clone)]
pub struct World {
    pub ns: Namespace,
    pub pve: Arc<Checked>,
    /// The kind that the methods speak of.
    kind: &'static str,
    /// The name of the test's first namespace.
    prefix: String,
}

/// A simulator whose requests are checked against Proxmox's schema when the test ends.
pub struct Checked(Simulator);

impl World {
    pub async fn start() -> Result<(Self, RunningOperator)> {
        let world = Self::new(Options::default()).await?;
        let operator = world.operator().start(&world.ns).await?;
        Ok((world, operator))
    }

    /// Speaks of VirtualMachines, and has a template for them.
    pub async fn with_vms(version: Version) -> Result<Self> {
        Ok(Self::new(Options { version, vm_template: true, ..Options::default() }).await?.of(VM))
    }

    /// Like [`with_vms`](Self::with_vms), with a third node and the shared storage `nas`.
    pub async fn with_three_nodes(version: Version) -> Result<Self> {
        let world = Self::with_vms(version).await?;
        world.pve.add_node("pve3");
        world.pve.add_storage("nas", StorageKind::Nfs);
        world.pve.enable_content("nas", "backup");
        Ok(world)
    }

    /// The same world, speaking of another kind.
    pub fn of(&self, kind: &'static str) -> Self {
        Self { kind, ..self.clone() }
    }

    /// The same world, acting in another namespace.
    pub fn in_namespace(&self, ns: Namespace) -> Self {
        Self { ns, ..self.clone() }
    }

    /// The same world, as a user who has only these rights.
    pub async fn as_user(&self, rights: Rights) -> Result<Self> {
        Ok(Self { ns: self.ns.as_user(rights).await?, ..self.clone() })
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
        let ns = cluster.namespace().await?;
        Ok(Self { prefix: ns.name().to_owned(), ns, pve: Arc::new(Checked(pve)), kind: KIND })
    }

    /// With the default resync, only a trigger or the poll can explain a prompt reaction.
    pub fn operator(&self) -> Operator {
        let selector = format!("--watch-label-selector=test={}", self.ns.name());
        Operator::new("proxmox-operator").without_crds().arg(selector).arg("--poll-interval=300ms")
    }

    /// An operator whose own namespace is the test's.
    pub async fn start_operator(&self) -> Result<RunningOperator> {
        self.operator().env("POD_NAMESPACE", self.ns.name()).start(&self.ns).await
    }

    /// An operator that looks at every object often, so that a test can see it rest.
    pub async fn start_restless_operator(&self) -> Result<RunningOperator> {
        self.operator()
            .env("POD_NAMESPACE", self.ns.name())
            .arg("--resync-period=700ms")
            .start(&self.ns)
            .await
    }

    pub fn id(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    /// Applies the connection `pve`, with this merge patch on its spec.
    pub async fn connect(&self, patch: Value) -> Result<Value> {
        let spec = json!({"endpoint": self.pve.url(), "caBundle": self.pve.ca_pem(), "tokenID": TOKEN_ID, "secret": TOKEN_SECRET});
        self.ns.apply_object(self.object("ProxmoxConnection", "pve", spec, patch)).await
    }

    /// The plainest object of the kind that works, with this merge patch on its spec.
    pub fn manifest(&self, name: &str, patch: Value) -> Value {
        let file = |content, filename| {
            json!({
                "node": "pve1", "storage": "local", "url": IMAGE_URL, "content": content, "filename": filename,
            })
        };
        let mut spec = match self.kind {
            KIND => json!({"name": name, "nodeName": "pve1", "template": {"name": TEMPLATE_NAME}}),
            VM => json!({"name": name, "nodeName": "pve1", "template": {"name": VM_TEMPLATE_NAME}}),
            SET => json!({"replicas": 1, "nodeName": "pve1", "template": {"name": VM_TEMPLATE_NAME}}),
            TEMPLATE => {
                json!({"name": name, "node": "pve1", "imageConfig": file("import", format!("{name}.qcow2"))})
            }
            DOWNLOAD => file("iso", format!("{name}.iso")),
            SNAPSHOT => json!({"virtualMachineName": self.id("web"), "snapshotName": name}),
            POLICY => json!({"snapshotSchedule": "@every 2s", "labelSelector": {}}),
            BACKUPS => json!({"schedule": "@every 2s", "labelSelector": {}, "storage": "local"}),
            CERTIFICATE => {
                let request =
                    json!({"dnsNames": ["pve1.example"], "issuerRef": {"name": "ca"}, "secretName": name});
                json!({"nodeName": "pve1", "certManagerSpec": request, "proxmoxCertSpec": {}})
            }
            other => panic!("there is no manifest of a {other}"),
        };
        spec["connectionRef"] = json!({"name": self.id("pve")});
        self.object(self.kind, name, spec, patch)
    }

    pub async fn create(&self, name: &str, patch: Value) -> Result<Value> {
        self.ns.apply_object(self.manifest(name, patch)).await
    }

    /// Stores an object as kubemox leaves it: with its finalizer, this status and perhaps an owner.
    pub async fn inherit(&self, mut object: Value, owner: Option<&Value>, status: Value) -> Result<Value> {
        object["metadata"]["finalizers"] =
            json!([format!("{}.proxmox.alperen.cloud/finalizer", self.kind.to_lowercase())]);
        if let Some(owner) = owner {
            let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
            object["metadata"]["ownerReferences"] = json!([{
                "apiVersion": API_VERSION, "kind": owner["kind"], "name": name, "uid": uid,
                "controller": true, "blockOwnerDeletion": true,
            }]);
        }
        let stored = self.ns.create_as("manager", object).await?;
        self.ns.patch_status(self.kind, stored["metadata"]["name"].as_str().context("no name")?, status).await
    }

    pub async fn put_secret(&self, name: &str, data: Value) -> Result<()> {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        self.ns.apply_object(secret).await.map(drop)
    }

    pub async fn get(&self, name: &str) -> Result<Value> {
        self.ns.get(self.kind, &self.id(name)).await
    }

    /// Waits for `Ready=True` with this reason, and returns the object.
    pub async fn ready(&self, name: &str, reason: &str) -> Result<Value> {
        self.ns.wait_condition(self.kind, &self.id(name), "Ready", "True", reason).await
    }

    /// Leaves the token the privileges that the manual lists for VirtualMachines, and these.
    pub fn grant_only(&self, more: &str) {
        let usual = "VM.Audit VM.Allocate VM.Config.CPU VM.Config.Memory VM.Config.Disk VM.Config.Network \
            VM.Config.Options Datastore.AllocateSpace SDN.Use VM.PowerMgmt VM.Clone VM.Config.CDROM VM.Config.Cloudinit \
            VM.GuestAgent.Audit VM.Monitor";
        self.pve.grant(TOKEN_ID, "/", &Vec::from_iter(usual.split(' ').chain(more.split(' '))));
    }

    pub async fn drain(&self, nodes: &[&str]) -> Result<Value> {
        self.connect(json!({"drainedNodes": nodes})).await
    }

    pub fn has_file(&self, volume: &str) -> bool {
        self.pve.volumes().iter().any(|it| it.volid == volume)
    }

    /// Creates an object and returns its running guest.
    pub async fn run(&self, name: &str, patch: Value) -> Result<Guest> {
        self.create(name, patch).await?;
        self.running(name).await
    }

    /// The guest that status names, once the present spec is reported as running.
    pub async fn running(&self, name: &str) -> Result<Guest> {
        let object = self.ready(name, "Running").await?;
        let vmid = object["status"]["status"]["id"].as_u64().context("no id in status")?;
        self.pve.guest(vmid.try_into()?).context("status names a guest that does not exist")
    }

    pub async fn edit(&self, name: &str, spec: Value) -> Result<Value> {
        self.ns.patch(self.kind, &self.id(name), json!({"spec": spec})).await
    }

    pub async fn annotate(&self, name: &str, annotation: &str, value: Value) -> Result<Value> {
        self.ns
            .patch(self.kind, &self.id(name), json!({"metadata": {"annotations": {annotation: value}}}))
            .await
    }

    /// Waits for `Ready=False` with this reason, and returns its message.
    pub async fn not_ready(&self, name: &str, reason: &str) -> Result<String> {
        self.falsehood(name, "Ready", reason).await
    }

    pub async fn falsehood(&self, name: &str, kind: &str, reason: &str) -> Result<String> {
        Ok(message(&self.ns.wait_condition(self.kind, &self.id(name), kind, "False", reason).await?, kind))
    }

    pub async fn wait_status(&self, name: &str, field: &str, value: Value) -> Result<Value> {
        self.ns.wait_for(self.kind, &self.id(name), field, |it| it["status"]["status"][field] == value).await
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
        self.ns.delete(self.kind, &self.id(name)).await
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.begin_delete(name).await?;
        self.gone(name).await
    }

    pub async fn gone(&self, name: &str) -> Result<()> {
        self.ns.wait_gone(self.kind, &self.id(name)).await
    }

    /// The writes that Proxmox was sent after the first `count`, as `METHOD last-segment`.
    pub fn writes_after(&self, count: usize) -> Vec<String> {
        let short =
            |it: &proxmox_sim::Request| format!("{} {}", it.method, it.path.rsplit('/').next().unwrap());
        self.pve.writes()[count..].iter().map(short).collect()
    }

    /// Checks that Proxmox was sent nothing but the marks of this many guests.
    #[track_caller]
    pub fn assert_only_marked(&self, guests: usize) {
        let writes = self.pve.writes();
        let params: Vec<Vec<_>> = writes.iter().map(|it| it.params.keys().collect()).collect();
        assert_eq!(params, vec![["description", "digest"]; guests], "{writes:?}");
    }

    /// Needs a short `--resync-period`.
    pub async fn wait_at_rest(&self, operator: &RunningOperator) -> Result<()> {
        // The simulator shows the effect of a request a moment before it lists the request.
        let controller = self.kind.to_lowercase();
        operator.wait_passes(&controller, 1).await?;
        let before = self.pve.writes().len();
        operator.wait_at_rest(&controller).await?;
        let writes = self.writes_after(before);
        ensure!(writes.is_empty(), "Proxmox was written to at rest: {writes:?}");
        Ok(())
    }

    fn object(&self, kind: &str, name: &str, mut spec: Value, patch: Value) -> Value {
        json_patch::merge(&mut spec, &patch);
        let metadata = json!({"name": self.id(name), "labels": {"test": self.prefix}});
        json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
    }
}

impl Deref for Checked {
    type Target = Simulator;

    fn deref(&self) -> &Simulator {
        &self.0
    }
}

impl Drop for Checked {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.0.assert_requests_conform();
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

/// The status that kubemox gives an object whose guest runs.
pub fn kubemox_status(vmid: u32) -> Value {
    json!({"status": {"id": vmid, "node": "pve1", "state": "running", "uptime": "0d0h0m1s"}})
}

pub fn disk(device: &str, size: u32) -> Value {
    json!({"device": device, "storage": "local-lvm", "size": size})
}

pub fn shared_disk(device: &str, size: u32) -> Value {
    json!({"device": device, "storage": "nas", "size": size})
}

pub fn mount(path: &str, size: u32) -> Value {
    json!({"path": path, "storage": "local-lvm", "size": size})
}

pub fn nic(model: &str, bridge: &str) -> Value {
    json!({"model": model, "bridge": bridge})
}

#[track_caller]
pub fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "{message:?} does not say {words:?}");
}
