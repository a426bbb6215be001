//! One test's namespace, simulator and copy of the example.

use anyhow::{Context, Result};
use cloudstack_sim::{Keys, Simulator, VmState, seed};
use harness::{Cluster, Namespace, Operator, RunningOperator, eventually, workspace};
use serde_json::{Value, json};

pub const CLUSTER: &str = "CloudStackCluster";
pub const MACHINE: &str = "CloudStackMachine";
pub const DOMAIN: &str = "CloudStackFailureDomain";

pub const INFRA: &str = "demo-infra";
pub const SECRET: &str = "cloudstack-credentials";
pub const CONTROL: &str = "demo-vm-1";
pub const WORKER: &str = "demo-vm-2";
pub const VMS: [&str; 2] = [seed::VM_IDS[0], seed::VM_IDS[1]];

pub const CLUSTER_FINALIZER: &str = "ckscluster.infrastructure.cluster.x-k8s.io";
pub const MACHINE_FINALIZER: &str = "cksMachine.infrastructure.cluster.x-k8s.io";
pub const ENTRY_ID: &str = "cloudstack-operator/entry-id";

pub const CREATE: &str = "createKubernetesCluster";
pub const DELETE: &str = "deleteKubernetesCluster";
pub const ADD: &str = "addVirtualMachinesToKubernetesCluster";
pub const REMOVE: &str = "removeVirtualMachinesFromKubernetesCluster";

pub struct World {
    pub ns: Namespace,
    pub cloud: Simulator,
    /// The example, to edit before it is [applied](Self::apply).
    pub objects: Vec<Value>,
}

impl World {
    pub async fn new() -> Result<Self> {
        Self::with(&Cluster::shared().await?, Simulator::start()?).await
    }

    pub async fn with(cluster: &Cluster, cloud: Simulator) -> Result<Self> {
        let ns = cluster.namespace().await?;
        let yaml = std::fs::read_to_string(
            workspace::root().join("deploy/examples/cloudstack-operator/cluster.yaml"),
        )?
        .replace("http://127.0.0.1:18080/client/api", cloud.url())
        .replace("namespace: default", &format!("namespace: {}", ns.name()));
        Ok(Self { objects: workspace::parse_yaml(&yaml)?, ns, cloud })
    }

    /// The example, synced by a running operator, and the ID of its entry.
    pub async fn synced() -> Result<(Self, RunningOperator, String)> {
        let world = Self::new().await?;
        let operator = world.run().await?;
        let id = world.wait_synced(&VMS).await?;
        Ok((world, operator, id))
    }

    /// The first object of a kind in the example.
    pub fn object(&mut self, kind: &str) -> &mut Value {
        self.objects.iter_mut().find(|object| object["kind"] == kind).expect("the example has this kind")
    }

    /// Sets a field of the failure domain, both where the user writes it and in CAPC's copy.
    pub fn set_in_domain(&mut self, field: &str, value: impl Into<Value>) {
        let value = value.into();
        self.object(CLUSTER)["spec"]["failureDomains"][0][field] = value.clone();
        self.object(DOMAIN)["spec"][field] = value;
    }

    pub fn use_keys(&mut self, keys: Keys) {
        let data = &mut self.object("Secret")["stringData"];
        (data["api-key"], data["secret-key"]) = (keys.api_key.into(), keys.secret_key.into());
    }

    /// Gives the machines new VMs that belong to an account or a project.
    pub fn use_vms_of(&mut self, owner: &str) -> [String; 2] {
        let vms = ["a", "b"].map(|name| self.cloud.add_vm(owner, name));
        for (machine, vm) in self.objects.iter_mut().filter(|it| it["kind"] == MACHINE).zip(&vms) {
            machine["spec"]["instanceID"] = json!(vm);
        }
        vms
    }

    pub async fn apply(&self) -> Result<()> {
        for object in &self.objects {
            self.ns.apply_object(object.clone()).await?;
        }
        Ok(())
    }

    pub async fn start(&self) -> Result<RunningOperator> {
        operator().arg("--resync-period=1s").start(&self.ns).await
    }

    pub async fn run(&self) -> Result<RunningOperator> {
        self.apply().await?;
        self.start().await
    }

    /// What CAPC calls the applied cluster's entry.
    pub async fn entry_name(&self) -> Result<String> {
        let object = self.ns.get(CLUSTER, INFRA).await?;
        Ok(format!("demo - {INFRA} - {}", object["metadata"]["uid"].as_str().context("no UID")?))
    }

    /// Waits until status names an entry with exactly these members and no job is left to follow.
    pub async fn wait_synced(&self, vms: &[impl AsRef<str>]) -> Result<String> {
        let synced = eventually("the entry and its members", async || {
            let object = self.ns.get(CLUSTER, INFRA).await?;
            let id = object["status"]["cloudStackClusterId"].as_str().unwrap_or_default();
            let entry = self.cloud.entry(id).filter(|entry| {
                entry.members.len() == vms.len() && vms.iter().all(|vm| entry.member(vm.as_ref()).is_some())
            });
            let annotations = &object["metadata"]["annotations"];
            let settled = annotations[ENTRY_ID] == id && annotations["cloudstack-operator/job-id"].is_null();
            Ok(entry.filter(|_| settled).map(|entry| entry.id))
        });
        match synced.await {
            Ok(id) => Ok(id),
            Err(error) => {
                let events = self.ns.list("Event", "").await?;
                let messages: Vec<_> = events.iter().map(|event| event["message"].to_string()).collect();
                Err(error.context(messages.join("\n")))
            }
        }
    }

    /// Waits for a Warning event, and returns its message.
    pub async fn warning(&self, kind: &str, name: &str, reason: &str) -> Result<String> {
        let event = self.ns.wait_event(kind, name, reason).await?;
        assert_eq!(event["type"], "Warning", "{event}");
        Ok(event["message"].as_str().unwrap_or_default().to_owned())
    }

    pub async fn finalizers(&self, kind: &str, name: &str) -> Result<Vec<String>> {
        let names = self.ns.get(kind, name).await?["metadata"]["finalizers"].take();
        Ok(serde_json::from_value::<Option<_>>(names)?.unwrap_or_default())
    }

    pub async fn annotate(&self, kind: &str, name: &str, key: &str, value: Option<&str>) -> Result<()> {
        self.ns.patch(kind, name, json!({"metadata": {"annotations": {key: value}}})).await.map(drop)
    }

    pub async fn edit_secret(&self, key: &str, value: &str) -> Result<()> {
        self.ns.patch("Secret", SECRET, json!({"stringData": {key: value}})).await.map(drop)
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.ns.delete(kind, name).await?;
        self.ns.wait_gone(kind, name).await
    }

    pub fn count(&self, command: &str) -> usize {
        self.cloud.requests_for(command).len()
    }

    /// What holds at the end of every test.
    pub fn finish(&self) -> Result<()> {
        self.cloud.assert_requests_conform();
        for request in self.cloud.requests() {
            assert_eq!(request.method, "POST", "{request}");
            assert!(request.param("cleanup").or(request.param("expunge")).is_none(), "{request}");
            assert!(request.param("account").and(request.param("projectid")).is_none(), "{request}");
        }
        assert!(self.cloud.writes().iter().all(|it| [CREATE, DELETE, ADD, REMOVE].contains(&&*it.command)));
        assert_eq!(self.cloud.vm(VMS[0]).map(|vm| vm.state), Some(VmState::Running));
        Ok(())
    }
}

pub fn operator() -> Operator {
    Operator::new("cloudstack-operator").without_crds()
}
