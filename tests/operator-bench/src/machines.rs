//! The workload of the Cluster API provider: the machines of one cluster, on a shared network.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cloudstack_sim::{Simulator, VmState, seed};
use harness::Namespace;
use serde_json::{Value, json};
use tokio::time::sleep;

const COLLECTION: &str = "/apis/infrastructure.cluster.x-k8s.io/v1beta3/cloudstackmachines";
const POLL: Duration = Duration::from_millis(250);

pub const CLUSTER: &str = "
apiVersion: v1
kind: Secret
metadata: {name: credentials}
stringData: {api-url: $URL, api-key: demo-api-key, secret-key: demo-secret-key}
---
apiVersion: v1
kind: Secret
metadata: {name: bootstrap, labels: {cluster.x-k8s.io/cluster-name: demo}}
stringData: {value: '#cloud-config'}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: demo}
spec:
  infrastructureRef: {kind: CloudStackCluster, name: demo}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackCluster
metadata: {name: demo, labels: {cluster.x-k8s.io/cluster-name: demo}}
spec:
  controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}
  failureDomains:
    - name: a
      acsEndpoint: {name: credentials, namespace: default}
      zone: {name: demo-zone, network: {name: demo-network}}
";

/// Nothing collects garbage here, so the owner's UID need not be the Machine's.
pub const MACHINE: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: $NAME, labels: {cluster.x-k8s.io/cluster-name: demo}}
spec:
  clusterName: demo
  bootstrap: {dataSecretName: bootstrap}
  infrastructureRef: {kind: CloudStackMachine, name: $NAME}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackMachine
metadata:
  name: $NAME
  labels: {cluster.x-k8s.io/cluster-name: demo, name: $NAME}
  ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta1, kind: Machine, name: $NAME, uid: $NAME}]
spec:
  offering: {name: small}
  template: {name: ubuntu-next}
";

/// Stand-ins for Cluster API's CRDs, in the version that CAPC reads and in the one that ours prefers.
pub fn cluster_api_crds() -> [String; 2] {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |name, storage| json!({"name": name, "served": true, "storage": storage, "schema": schema});
    [("Cluster", "clusters"), ("Machine", "machines")].map(|(kind, plural)| {
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.cluster.x-k8s.io")},
            "spec": {
                "group": "cluster.x-k8s.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [version("v1beta1", false), version("v1beta2", true)],
            },
        });
        crd.to_string()
    })
}

/// The VMs that run, and once all `count` do, the machines that say so. Listing those all along would slow the API server.
pub async fn converged(cloud: &Simulator, ns: &Namespace, count: usize) -> Result<usize> {
    let running = cloud.vms().iter().filter(|vm| vm.state == VmState::Running).count() - seed::VM_IDS.len();
    if running < count {
        return Ok(running);
    }
    Ok(ns.list_at(COLLECTION, "").await?.iter().filter(|machine| machine["status"]["ready"] == true).count())
}

/// Stops a VM, and returns the seconds until its machine's status shows that: infinity, once patience has run out.
///
/// The VM stops right after a call to CloudStack, which is the worst moment for a program that polls.
pub async fn seconds_to_notice(cloud: &Simulator, ns: &Namespace, patience: Duration) -> Result<f64> {
    let (began, calls) = (Instant::now(), cloud.request_count());
    while cloud.request_count() == calls && began.elapsed() < patience {
        sleep(POLL).await;
    }
    let vm = cloud.vms().pop().context("there is no VM")?;
    cloud.set_vm_state(&vm.id, VmState::Stopped);
    let stopped = Instant::now();
    let is_shown = |machine: &Value| machine["status"]["instanceState"] == "Stopped";
    while stopped.elapsed() < patience {
        if ns.list_at(COLLECTION, &format!("name={}", vm.name)).await?.iter().any(is_shown) {
            return Ok(stopped.elapsed().as_secs_f64());
        }
        sleep(POLL).await;
    }
    Ok(f64::INFINITY)
}
