//! The objects that each operator is given, and how to see that they have converged.

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use harness::{Cluster, EMPTY_RINGS, Namespace, Operator, workspace};
use serde_json::{Value, json};

use crate::machines;

macro_rules! example {
    ($path:literal) => {
        include_str!(concat!("../../../deploy/examples/", $path))
    };
}

const CREATED_AT_ONCE: usize = 8;
const NETWORK_TOKEN: &str =
    "b3RwOiB7ZGh0OiAmYSB7aW50ZXJ2YWw6IDksIGxlbmd0aDogOSwga2V5OiBtZWFzdXJlfSwgY3J5cHRvOiAqYX0=";

const CONNECTION: &str = "
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: ProxmoxConnection
metadata: {name: pve}
spec: {endpoint: $URL, tokenID: $ID, secret: $SECRET, insecureSkipVerify: true}
";

const CONTAINER: &str = "
apiVersion: proxmox.alperen.cloud/v1alpha1
kind: Container
metadata: {name: $NAME}
spec:
  connectionRef: {name: pve}
  name: $NAME
  nodeName: pve1
  template: {name: debian-template, cores: 2, memory: 1024}
";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Subject {
    #[value(alias = "cloudstack-operator")]
    Cloudstack,
    /// The machines of cloudstack-operator with `--provider`.
    CloudstackProvider,
    #[value(alias = "entangle-operator")]
    Entangle,
    #[value(alias = "image-builder-operator")]
    ImageBuilder,
    #[value(alias = "proxmox-operator")]
    Proxmox,
    #[value(alias = "swift-operator")]
    Swift,
}

impl Subject {
    pub fn title(self) -> &'static str {
        if self == Self::CloudstackProvider { "cloudstack-provider" } else { self.binary() }
    }

    fn binary(self) -> &'static str {
        match self {
            Self::Cloudstack | Self::CloudstackProvider => "cloudstack-operator",
            Self::Entangle => "entangle-operator",
            Self::ImageBuilder => "image-builder-operator",
            Self::Proxmox => "proxmox-operator",
            Self::Swift => "swift-operator",
        }
    }

    pub fn default_count(self) -> u16 {
        match self {
            Self::Proxmox | Self::Swift => 200,
            Self::CloudstackProvider => 500,
            _ => 2000,
        }
    }

    pub fn operator(self) -> Operator {
        let operator = Operator::new(self.binary()).all_namespaces().without_crds();
        match self {
            Self::CloudstackProvider => operator.arg("--provider").chart_value("provider.enabled=true"),
            _ => operator,
        }
    }

    /// All that a run needs, as YAML. A peer's folder takes the place of ours.
    pub fn crds(self, peers: Option<&Path>) -> Result<String> {
        let own = workspace::root().join("deploy/crds").join(self.binary());
        let stand_ins = workspace::root().join(format!("deploy/examples/{}/crds", self.binary()));
        let dirs = match (peers, self) {
            (Some(dir), _) => vec![dir.to_path_buf()],
            (None, Self::Cloudstack) => vec![stand_ins],
            (None, Self::CloudstackProvider) => vec![own],
            (None, _) => vec![own, stand_ins],
        };
        let files = dirs.iter().map(|dir| workspace::yaml_files(dir)).collect::<Result<Vec<_>>>()?.concat();
        ensure!(!files.is_empty(), "{} holds no CRD in a file named *.yaml", dirs[0].display());
        let mut crds = files.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
        if self == Self::CloudstackProvider {
            crds.extend(machines::cluster_api_crds());
        }
        Ok(crds.join("\n---\n"))
    }
}

pub enum Workload {
    CloudStackClusters(cloudstack_sim::Simulator),
    CloudStackMachines(cloudstack_sim::Simulator),
    Entanglements,
    MachineImages,
    Containers(proxmox_sim::Simulator),
    SwiftStorages,
}

impl Workload {
    pub fn start(subject: Subject) -> Result<Self> {
        Ok(match subject {
            Subject::Cloudstack => Self::CloudStackClusters(cloudstack_sim::Simulator::start()?),
            Subject::CloudstackProvider => Self::CloudStackMachines(cloudstack_sim::Simulator::start()?),
            Subject::Entangle => Self::Entanglements,
            Subject::ImageBuilder => Self::MachineImages,
            Subject::Proxmox => Self::Containers(proxmox_sim::Simulator::start(Default::default())?),
            Subject::Swift => Self::SwiftStorages,
        })
    }

    pub async fn create(&self, cluster: &Cluster, count: usize) -> Result<()> {
        create_all(cluster, [self.shared()].into_iter()).await?;
        create_all(cluster, (0..count).map(|index| self.objects(&object_name(index)))).await
    }

    /// How many of the `count` objects have their children, their running guest or their entry.
    pub async fn converged(&self, ns: &Namespace, count: usize) -> Result<usize> {
        let cluster = ns.cluster();
        Ok(match self {
            Self::CloudStackMachines(cloud) => machines::converged(cloud, ns, count).await?,
            Self::CloudStackClusters(cloud) => cloud.entries().len(),
            Self::Entanglements => {
                // One Service is the API server's.
                let services = cluster.count("/api/v1/services").await?.saturating_sub(1);
                services.min(cluster.count("/apis/apps/v1/deployments").await?)
            }
            Self::MachineImages => cluster.count("/apis/batch/v1/jobs").await?,
            Self::Containers(pve) => pve.guests().iter().filter(|guest| guest.running()).count(),
            Self::SwiftStorages => cluster.count("/apis/apps/v1/statefulsets").await?,
        })
    }

    pub fn backend_writes(&self) -> usize {
        match self {
            Self::CloudStackClusters(cloud) | Self::CloudStackMachines(cloud) => cloud.writes().len(),
            Self::Containers(pve) => pve.writes().len(),
            _ => 0,
        }
    }

    /// All calls to CloudStack so far, reads included. Only the provider's are counted.
    pub fn backend_calls(&self) -> Option<usize> {
        match self {
            Self::CloudStackMachines(cloud) => Some(cloud.request_count()),
            _ => None,
        }
    }

    /// Stops one of the provider's VMs. Other workloads give nothing.
    pub async fn seconds_to_notice(&self, ns: &Namespace, patience: Duration) -> Result<Option<f64>> {
        match self {
            Self::CloudStackMachines(cloud) => {
                machines::seconds_to_notice(cloud, ns, patience).await.map(Some)
            }
            _ => Ok(None),
        }
    }

    /// What all the objects refer to.
    fn shared(&self) -> Result<Vec<Value>> {
        let yaml = match self {
            Self::CloudStackClusters(cloud) => {
                let all = example!("cloudstack-operator/cluster.yaml");
                let secret = all.split("---").next().unwrap_or(all);
                // Each cluster has a namespace of its own.
                let secret =
                    secret.replace("metadata:", "metadata:\n  annotations: {reconcile-core/allow: '*'}");
                secret.replace("http://127.0.0.1:18080/client/api", cloud.url())
            }
            Self::CloudStackMachines(cloud) => machines::CLUSTER.replace("$URL", cloud.url()),
            Self::Entanglements => {
                example!("entangle-operator/network.yaml").replace("replace-me", NETWORK_TOKEN)
            }
            Self::Containers(pve) => CONNECTION
                .replace("$URL", &pve.url())
                .replace("$ID", proxmox_sim::TOKEN_ID)
                .replace("$SECRET", proxmox_sim::TOKEN_SECRET),
            Self::MachineImages | Self::SwiftStorages => return Ok(Vec::new()),
        };
        in_namespace("default", &yaml)
    }

    /// One object, with what it alone needs. Kinds whose names are fixed get a namespace each.
    fn objects(&self, name: &str) -> Result<Vec<Value>> {
        let renamed = |yaml: &str, old| in_namespace("default", &yaml.replace(old, name));
        match self {
            Self::CloudStackClusters(_) => {
                // CAPC finds a CloudStackCluster only under its Cluster's name.
                let yaml = example!("cloudstack-operator/cluster.yaml").replace("demo-infra", "demo");
                let mut objects = in_new_namespace(name, &yaml)?;
                objects.retain(|it| it["kind"] != "Secret" && it["kind"] != "CloudStackMachine");
                Ok(objects)
            }
            Self::CloudStackMachines(_) => renamed(machines::MACHINE, "$NAME"),
            Self::Entanglements => renamed(example!("entangle-operator/inbound.yaml"), "orders-db"),
            Self::MachineImages => {
                let mut objects =
                    renamed(example!("image-builder-operator/machine-image.yaml"), "node-1-34-3")?;
                // kubernetes-upgrader has no default for it.
                objects[0]["spec"]["jobTemplate"]["spec"]["restartPolicy"] = "Never".into();
                Ok(objects)
            }
            Self::Containers(_) => renamed(CONTAINER, "$NAME"),
            Self::SwiftStorages => {
                let storage = example!("swift-operator/swiftstorage.yaml");
                in_new_namespace(
                    name,
                    &[example!("swift-operator/swift-conf.yaml"), EMPTY_RINGS, storage].join("\n---\n"),
                )
            }
        }
    }
}

pub fn object_name(index: usize) -> String {
    format!("object-{index}")
}

/// Adds `count` each of Secrets, ConfigMaps and Pods.
pub async fn add_unrelated(cluster: &Cluster, count: usize) -> Result<()> {
    let objects = |index| {
        let metadata = json!({"name": format!("unrelated-{index}"), "namespace": "default"});
        let data = json!({"key": "abcd".repeat(256)});
        let spec = json!({"containers": [{"name": "main", "image": "busybox:1.37"}]});
        Ok(vec![
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}),
        ])
    };
    create_all(cluster, (0..count).map(objects)).await
}

/// The objects of each group are created in their order.
async fn create_all(cluster: &Cluster, groups: impl Iterator<Item = Result<Vec<Value>>>) -> Result<()> {
    let create = async |group: Result<Vec<Value>>| {
        for object in group? {
            cluster.create(object).await?;
        }
        anyhow::Ok(())
    };
    stream::iter(groups).map(create).buffer_unordered(CREATED_AT_ONCE).try_collect().await
}

/// The server ignores the namespace of a kind that has none.
fn in_namespace(namespace: &str, yaml: &str) -> Result<Vec<Value>> {
    let mut objects = workspace::parse_yaml(yaml)?;
    objects.iter_mut().for_each(|object| object["metadata"]["namespace"] = namespace.into());
    Ok(objects)
}

fn in_new_namespace(name: &str, yaml: &str) -> Result<Vec<Value>> {
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    Ok([vec![namespace], in_namespace(name, yaml)?].concat())
}
