//! The manifests in `deploy/examples`, applied to one namespace with simulators of their own.

use std::net::TcpListener;

use anyhow::Result;
use harness::{Cluster, Namespace, eventually};
use serde_json::Value;

use crate::{CLOUDSTACK, ENTANGLE, IMAGE_BUILDER, PROXMOX, SWIFT, items, name, read_folder};

/// Each reconciled kind, and the reason at which its example settles without an edgevpn or a Swift image.
const SETTLED: [(&str, &str, &str); 5] = [
    ("Container", "True", ""),
    ("Entanglement", "False", "WaitingForPods"),
    ("MachineImage", "True", "ImageAvailable"),
    ("ProxmoxConnection", "True", ""),
    ("SwiftStorage", "False", "WaitingForRings"),
];

pub struct Examples {
    pub ns: Namespace,
    pve: proxmox_sim::Simulator,
    cloud: cloudstack_sim::Simulator,
}

impl Examples {
    pub async fn new(cluster: &Cluster) -> Result<Self> {
        let listen = || match cluster.node() {
            Some(node) => node.listen(),
            None => Ok(TcpListener::bind("127.0.0.1:0")?),
        };
        let cloud = cloudstack_sim::Options { listener: Some(listen()?), ..Default::default() };
        Ok(Self {
            ns: cluster.namespace().await?,
            pve: proxmox_sim::Simulator::start_on(listen()?, proxmox_sim::Options::default())?,
            cloud: cloudstack_sim::Simulator::start_with(cloud)?,
        })
    }

    /// Applies an operator's example, waits until it has been reconciled, and returns its objects.
    pub async fn reconcile(&self, operator: &str) -> Result<Vec<Value>> {
        let yaml = read_folder(&format!("deploy/examples/{operator}"))?
            .replace("127.0.0.1:18006", &self.pve.address().to_string())
            .replace("http://127.0.0.1:18080/client/api", self.cloud.url())
            .replace("namespace: default", &format!("namespace: {}", self.ns.name()));
        let mut objects = Vec::new();
        for object in harness::workspace::parse_yaml(&yaml)? {
            // A ProxmoxConnection's Secret belongs in the namespace of the operator's release.
            if object["metadata"]["namespace"] == operator {
                let path =
                    format!("/api/v1/namespaces/{operator}/secrets/{}?fieldManager=test", name(&object));
                self.ns.cluster().send("PATCH", &path, "application/apply-patch+yaml", &object).await?;
            } else {
                objects.push(self.ns.apply_object(object).await?);
            }
        }
        for (kind, status, reason) in SETTLED {
            for object in crate::of_kind(&objects, kind) {
                self.ns.wait_condition(kind, name(object), "Ready", status, reason).await?;
            }
        }
        match operator {
            CLOUDSTACK => {
                let has_both = |entry: &cloudstack_sim::Entry| entry.members.len() == 2;
                eventually("the entry's members", async || Ok(self.cloud.entries().iter().any(has_both)))
                    .await?
            }
            ENTANGLE => self.wait_pods(2, "entanglement.kairos.io").await?,
            IMAGE_BUILDER => self.wait_pods(1, "batch.kubernetes.io/job-name").await?,
            PROXMOX => assert_eq!(self.pve.guests().iter().filter(|guest| guest.running()).count(), 2),
            SWIFT => self.wait_pods(1, "component=swift-storage").await?,
            _ => anyhow::bail!("nothing says what the example of {operator} leads to"),
        }
        Ok(objects)
    }

    /// A text that changes when a workload or a claim is replaced, edited or restarted, or a backend is written to.
    pub async fn footprint(&self) -> Result<String> {
        let mut lines = vec![format!(
            "{} Proxmox and {} CloudStack writes",
            self.pve.writes().len(),
            self.cloud.writes().len()
        )];
        for kind in ["Deployment", "StatefulSet", "Job", "Pod", "PersistentVolumeClaim"] {
            for object in self.ns.list(kind, "").await? {
                let [uid, generation, deleted] =
                    ["uid", "generation", "deletionTimestamp"].map(|field| &object["metadata"][field]);
                let containers = items(&object["status"]["containerStatuses"]).iter();
                let restarts: u64 = containers.filter_map(|status| status["restartCount"].as_u64()).sum();
                lines.push(format!("{kind} {} {uid} {generation} {deleted} {restarts}", name(&object)));
            }
        }
        Ok(lines.join("\n"))
    }

    async fn wait_pods(&self, count: usize, selector: &str) -> Result<()> {
        let exist = async || Ok(self.ns.list("Pod", selector).await?.len() == count);
        eventually(&format!("{count} pods with {selector}"), exist).await
    }
}
