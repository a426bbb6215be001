//! A real API server in the place of a workload cluster. Its Nodes are only objects, which the test reports.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::workspace;

const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const KUBEADM_CONFIG: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n";

/// A workload cluster on loopback.
pub struct Workload {
    cluster: Cluster,
}

/// What a machine's kubelet would register.
pub struct NodeSpec {
    /// The Node's name.
    pub name: String,
    /// The ID by which Cluster API finds it.
    pub provider_id: String,
    /// Whether kubeadm would start the control plane's pods on it.
    pub control_plane: bool,
}

impl Workload {
    /// Starts one with what `kubeadm init` would have stored.
    pub async fn start() -> Result<Self> {
        let cluster = Cluster::bare().await?;
        let metadata = json!({"name": "kubeadm-config", "namespace": "kube-system"});
        let data = json!({"ClusterConfiguration": KUBEADM_CONFIG});
        cluster
            .create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
            .await?;
        Ok(Self { cluster })
    }

    /// The port of its API on 127.0.0.1.
    pub fn port(&self) -> Result<u16> {
        let config = workspace::parse_yaml(&fs::read_to_string(self.cluster.kubeconfig())?)?;
        let server =
            config[0]["clusters"][0]["cluster"]["server"].as_str().context("the kubeconfig has no server")?;
        Ok(server.rsplit(':').next().unwrap_or_default().parse()?)
    }

    /// The Secrets from which Cluster API takes this server's authority, and those that an external etcd needs.
    pub fn secrets(&self, cluster_name: &str) -> Result<Vec<Value>> {
        let read = |file: &str| fs::read_to_string(self.cluster.sandbox().dir().join(file));
        let data = json!({"tls.crt": read("ca.crt")?, "tls.key": read("ca.key")?});
        let secret = |purpose| {
            let labels = json!({"cluster.x-k8s.io/cluster-name": cluster_name});
            let metadata = json!({"name": format!("{cluster_name}-{purpose}"), "labels": labels});
            json!({"apiVersion": "v1", "kind": "Secret", "type": "cluster.x-k8s.io/secret", "metadata": metadata, "stringData": data})
        };
        Ok(["ca", "etcd", "apiserver-etcd-client"].map(secret).into())
    }

    /// Makes a KubeadmControlPlane's spec one that Cluster API can judge without reaching into a pod.
    pub fn adapt_control_plane(spec: &mut Value) {
        let etcd = json!({"endpoints": ["https://127.0.0.1:1"], "caFile": "/ca", "certFile": "/crt", "keyFile": "/key"});
        spec["kubeadmConfigSpec"]["clusterConfiguration"]["etcd"]["external"] = etcd;
        let annotations = &mut spec["machineTemplate"]["metadata"]["annotations"];
        annotations["machine.cluster.x-k8s.io/certificates-expiry"] = json!("2099-01-01T00:00:00Z");
    }

    /// Adds a ready Node, with the mirror pods of a control-plane Node.
    pub async fn register(&self, node: &NodeSpec) -> Result<()> {
        let mut object = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node.name}, "spec": {"providerID": node.provider_id}});
        object["status"] = node_status("True");
        if node.control_plane {
            let role = "node-role.kubernetes.io/control-plane";
            object["metadata"]["labels"] = json!({role: ""});
            object["spec"]["taints"] = json!([{"key": role, "effect": "NoSchedule"}]);
        }
        self.cluster.create(object).await?;
        for component in COMPONENTS.into_iter().filter(|_| node.control_plane) {
            let metadata = json!({
                "name": format!("{component}-{}", node.name),
                "namespace": "kube-system",
                "labels": {"tier": "control-plane", "component": component},
                "annotations": {"kubernetes.io/config.mirror": "1"},
            });
            let spec =
                json!({"nodeName": node.name, "containers": [{"name": component, "image": component}]});
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            self.cluster.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": status})).await?;
        }
        Ok(())
    }

    /// Reports a Node as the node controller does one that has fallen silent.
    pub async fn lose(&self, name: &str) -> Result<()> {
        self.report(name, "Unknown").await
    }

    /// Reports a Node as ready again.
    pub async fn recover(&self, name: &str) -> Result<()> {
        self.report(name, "True").await
    }

    async fn report(&self, name: &str, ready: &str) -> Result<()> {
        let path = format!("/api/v1/nodes/{name}/status");
        self.cluster.api.merge(&path, &json!({"status": node_status(ready)})).await.map(drop)
    }
}

fn node_status(ready: &str) -> Value {
    let condition =
        |kind, status| json!({"type": kind, "status": status, "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|kind| condition(kind, "False"));
    json!({"conditions": pressures.into_iter().chain([condition("Ready", ready)]).collect::<Vec<_>>()})
}
