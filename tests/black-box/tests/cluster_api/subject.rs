//! One workload cluster, its CloudStack, and the edits that its user makes.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result};
use cloudstack_sim::{Simulator, Vm, VmState, seed};
use harness::cluster_api::{Management, NodeSpec, Workload};
use harness::{Namespace, condition, within, workspace};
use serde_json::{Value, json};

use crate::PATIENCE;

pub const NAME: &str = "demo";
const CONTROL_PLANE: &str = "demo-control-plane";
const WORKERS: &str = "demo-md-0";

#[derive(Clone, Copy, PartialEq)]
pub enum Flavor {
    Plain,
    /// From the ClusterClass.
    Topology,
}

pub struct Subject {
    flavor: Flavor,
    network: &'static str,
    pub cloud: Simulator,
    pub workload: Workload,
    /// The simulator's inventory before anything was made.
    pub before: Vec<String>,
}

pub fn is_control_plane(vm: &Vm) -> bool {
    let mut user_data = String::new();
    _ = flate2::read::GzDecoder::new(&vm.user_data[..]).read_to_string(&mut user_data);
    user_data.contains("kubeadm init") || user_data.contains("controlPlane:")
}

impl Subject {
    pub async fn new(flavor: Flavor, network: &'static str) -> Result<Self> {
        let cloud = Simulator::start()?;
        // The address that the provider takes for the endpoint must lead to the workload cluster.
        cloud.set_public_addresses(&["127.0.0.1"]);
        Ok(Self { flavor, network, before: cloud.inventory(), cloud, workload: Workload::start().await? })
    }

    pub fn namespace(&self) -> &'static str {
        if self.flavor == Flavor::Plain { "plain" } else { "topology" }
    }

    pub async fn generate(
        &self,
        management: &Management,
        ns: &Namespace,
        source: &str,
    ) -> Result<Vec<Value>> {
        let port = self.workload.port()?.to_string();
        let variables = [
            ("CLUSTER_ENDPOINT_IP", if self.network == seed::NETWORK_NAME { "127.0.0.1" } else { "" }),
            ("CLUSTER_ENDPOINT_PORT", &port),
            ("CLOUDSTACK_ZONE_NAME", seed::ZONE_NAME),
            ("CLOUDSTACK_NETWORK_NAME", self.network),
            ("CLOUDSTACK_TEMPLATE_NAME", "ubuntu"),
            ("CLOUDSTACK_CONTROL_PLANE_MACHINE_OFFERING", "large"),
            ("CLOUDSTACK_WORKER_MACHINE_OFFERING", "small"),
            ("CLOUDSTACK_CONTROL_PLANE_AFFINITY", "anti"),
            ("CLOUDSTACK_SYNC_WITH_ACS", "true"),
        ];
        let counts = ["--control-plane-machine-count=1", "--worker-machine-count=1"];
        let args = [
            "generate",
            "cluster",
            NAME,
            "--kubernetes-version=v1.33.5",
            "--target-namespace",
            ns.name(),
            source,
        ];
        let variables: Vec<_> = variables.into_iter().filter(|(_, value)| !value.is_empty()).collect();
        workspace::parse_yaml(&management.clusterctl(&[&args[..], &counts].concat(), &variables).await?)
    }

    /// The cluster, and the Secrets that it needs.
    pub async fn manifests(&self, management: &Management, ns: &Namespace) -> Result<Vec<Value>> {
        let data =
            json!({"api-url": self.cloud.url(), "api-key": seed::API_KEY, "secret-key": seed::SECRET_KEY});
        let metadata =
            json!({"name": "cloudstack-credentials", "labels": {"clusterctl.cluster.x-k8s.io/move": ""}});
        let mut objects =
            vec![json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data})];
        objects.extend(self.workload.secrets(NAME)?);
        let source =
            if self.flavor == Flavor::Plain { "--infrastructure=cloudstack" } else { "--flavor=topology" };
        objects.extend(self.generate(management, ns, source).await?);
        for object in &mut objects {
            match object["kind"].as_str() {
                Some("KubeadmControlPlane") => Workload::adapt_control_plane(&mut object["spec"]),
                Some("KubeadmControlPlaneTemplate") => {
                    Workload::adapt_control_plane(&mut object["spec"]["template"]["spec"])
                }
                _ => {}
            }
        }
        Ok(objects)
    }

    /// The VMs that were made for the cluster and are not destroyed.
    pub fn vms(&self) -> Vec<Vm> {
        self.cloud
            .vms()
            .into_iter()
            .filter(|vm| !vm.user_data.is_empty() && vm.state != VmState::Expunged)
            .collect()
    }

    /// Registers each VM that `boots` as a Node once it runs. It returns only with an error.
    pub async fn run_kubelets(&self, boots: impl Fn(&Vm) -> bool) -> Result<()> {
        let mut registered = BTreeSet::new();
        loop {
            for vm in self
                .vms()
                .into_iter()
                .filter(|vm| vm.state == VmState::Running && boots(vm) && registered.insert(vm.id.clone()))
            {
                let node = NodeSpec {
                    provider_id: format!("cloudstack:///{}", vm.id),
                    control_plane: is_control_plane(&vm),
                    name: vm.name,
                };
                self.workload.register(&node).await?;
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    pub async fn wait_vms(&self, what: &str, holds: impl Fn(&[Vm]) -> bool) -> Result<()> {
        within(PATIENCE, what, async || Ok(holds(&self.vms()))).await
    }

    /// Waits until the Cluster is available with exactly these machines, all of them ready.
    pub async fn wait_settled(
        &self,
        ns: &Namespace,
        what: &str,
        control: usize,
        workers: usize,
    ) -> Result<()> {
        let is_settled = |cluster: &Value| {
            let counts = ["desiredReplicas", "replicas", "readyReplicas", "upToDateReplicas"];
            let has = |group: &str, count: usize| {
                counts.iter().all(|field| cluster["status"][group][field] == count)
            };
            let is_available = condition(cluster, "Available").is_some_and(|it| it["status"] == "True");
            is_available
                && has("controlPlane", control)
                && has("workers", workers)
                && self.vms().len() == control + workers
        };
        ns.wait_for("Cluster", NAME, what, is_settled).await?;
        if self.network != seed::NETWORK_NAME {
            let mut names: Vec<_> =
                self.vms().into_iter().filter(is_control_plane).map(|vm| vm.name).collect();
            names.sort();
            let rule = format!("balancer {} from [] to [{}]", self.workload.port()?, names.join(","));
            assert!(self.cloud.inventory().contains(&rule), "{:#?}", self.cloud.inventory());
        }
        println!("{}: {what}", ns.name());
        Ok(())
    }

    pub async fn wait_drained(&self, ns: &Namespace, remaining: &str) -> Result<()> {
        within(PATIENCE * 2, "the old failure domain to go", async || {
            let domains = ns.list("CloudStackFailureDomain", "").await?;
            Ok(matches!(domains.as_slice(), [only] if only["spec"]["name"] == remaining))
        })
        .await?;
        // The last replacement may be too young to have been placed.
        let machines = ns.list("CloudStackMachine", "").await?;
        let placed: Vec<_> =
            machines.iter().filter_map(|it| it["spec"]["failureDomainName"].as_str()).collect();
        assert!(
            placed.len() + 1 >= self.vms().len() && placed.iter().all(|name| *name == remaining),
            "{placed:?}"
        );
        Ok(())
    }

    pub async fn scale(&self, ns: &Namespace, control: usize, workers: usize) -> Result<()> {
        if self.flavor == Flavor::Topology {
            return edit_topology(ns, |topology| {
                topology["controlPlane"]["replicas"] = json!(control);
                topology["workers"]["machineDeployments"][0]["replicas"] = json!(workers);
            })
            .await;
        }
        ns.patch("KubeadmControlPlane", CONTROL_PLANE, json!({"spec": {"replicas": control}})).await?;
        ns.patch("MachineDeployment", WORKERS, json!({"spec": {"replicas": workers}})).await.map(drop)
    }

    /// Puts another failure domain, on the same network, in the place of the only one.
    pub async fn rename_failure_domain(&self, ns: &Namespace, name: &str) -> Result<()> {
        if self.flavor == Flavor::Topology {
            return edit_topology(ns, |topology| {
                variable(topology, "failureDomains")[0]["name"] = json!(name)
            })
            .await;
        }
        let mut domains = ns.get("CloudStackCluster", NAME).await?["spec"]["failureDomains"].take();
        domains[0]["name"] = json!(name);
        ns.patch("CloudStackCluster", NAME, json!({"spec": {"failureDomains": domains}})).await.map(drop)
    }

    pub async fn upgrade(&self, ns: &Namespace, version: &str, image: &str) -> Result<()> {
        if self.flavor == Flavor::Topology {
            return edit_topology(ns, |topology| {
                topology["version"] = json!(version);
                *variable(topology, "template") = json!(image);
            })
            .await;
        }
        let mut template = ns.get("CloudStackMachineTemplate", CONTROL_PLANE).await?;
        assert_eq!(template["status"]["capacity"], json!({"cpu": "8", "memory": "16384Mi"}));
        template["metadata"] = json!({"name": "next"});
        template["status"].take();
        template["spec"]["template"]["spec"]["template"]["name"] = json!(image);
        ns.apply_object(template).await?;
        let next = json!({"name": "next"});
        let spec = json!({"version": version, "machineTemplate": {"spec": {"infrastructureRef": next}}});
        ns.patch("KubeadmControlPlane", CONTROL_PLANE, json!({"spec": spec})).await?;
        let spec = json!({"template": {"spec": {"version": version, "infrastructureRef": next}}});
        ns.patch("MachineDeployment", WORKERS, json!({"spec": spec})).await.map(drop)
    }
}

async fn edit_topology(ns: &Namespace, edit: impl FnOnce(&mut Value)) -> Result<()> {
    let mut topology = ns.get("Cluster", NAME).await?["spec"]["topology"].take();
    edit(&mut topology);
    ns.patch("Cluster", NAME, json!({"spec": {"topology": topology}}))
        .await
        .map(drop)
        .context("editing the topology")
}

pub fn variable<'a>(topology: &'a mut Value, name: &str) -> &'a mut Value {
    let mut variables = topology["variables"].as_array_mut().into_iter().flatten();
    &mut variables.find(|variable| variable["name"] == name).expect("the template has this variable")["value"]
}
