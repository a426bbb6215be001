//! cloudstack-operator. A machine can only join a cluster's entry, so the two kinds share a lifecycle.

use anyhow::{Context, Result};
use cloudstack_sim::seed;
use serde_json::{Value, json};

use crate::backends::CloudStack;
use crate::scenario::{Crowd, Scenario};
use crate::world::World;

const CLUSTER: &str = "CloudStackCluster";
const MACHINE: &str = "CloudStackMachine";

const HUNG_SECRET: &str = "
apiVersion: v1
kind: Secret
metadata: {name: hung}
stringData: {api-url: $HUNG/client/api, api-key: key, secret-key: key}
";

const HUNG_CLUSTER: &str = "
{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: hung-$INDEX}, spec: {}}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackCluster
metadata: {name: hung-$INDEX, labels: {cluster.x-k8s.io/cluster-name: hung-$INDEX}}
spec:
  syncWithACS: true
  controlPlaneEndpoint: {host: 192.0.2.10, port: 6443}
  failureDomains: [{name: a, acsEndpoint: {name: hung, namespace: $NS}, zone: {name: a, network: {name: a}}}]
status: {ready: true}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta3
kind: CloudStackFailureDomain
metadata: {name: hung-$INDEX, labels: {cluster.x-k8s.io/cluster-name: hung-$INDEX}}
spec: {name: a, acsEndpoint: {name: hung, namespace: $NS}, zone: {id: a, name: a, network: {id: a, name: a}}}
status: {ready: true}
";

pub fn all() -> Vec<Scenario> {
    let example = example!("cloudstack-operator/cluster.yaml")
        .replace("http://127.0.0.1:18080", "$BACKEND")
        .replace("namespace: default", "namespace: $NS");
    let is_subject =
        |it: &&str| [CLUSTER, MACHINE].iter().any(|kind| it.contains(&format!("\nkind: {kind}\n")));
    let (subjects, given): (Vec<_>, Vec<_>) = example.split("---").partition(is_subject);
    vec![
        Scenario::new("cloudstack", "cloudstack-operator")
            .backend(CloudStack::start)
            .given(&given.join("---"))
            .create(&subjects.join("---"))
            .until(is_synced)
            .beside(Crowd { shared: HUNG_SECRET, each: HUNG_CLUSTER.into(), reason: "CloudStackUnreachable" })
            .step("rotate-keys", rotate_keys)
            .step("scale-in", async |world: &World| world.ns.delete(MACHINE, "demo-vm-2").await)
            .ignoring("cloudstack-credentials.data")
            // An entry cannot be renamed, so after a restore its name still holds the first UID.
            .remembering("entry/1.name")
            .secret("demo-secret-key"),
    ]
}

/// Whether the cluster's entry has a member for each machine, and no job is being followed.
async fn is_synced(world: &World) -> Result<bool> {
    let subjects = world.live_subjects().await?;
    let (cluster, machines) = subjects.split_first().context("there is no cluster")?;
    let id = cluster["status"]["cloudStackClusterId"].as_str().unwrap_or_default();
    let entry = world.backend::<CloudStack>()?.0.entry(id);
    let is_staying = |machine: &Value| machine["metadata"]["deletionTimestamp"].is_null();
    Ok(entry.is_some_and(|entry| entry.members.len() == machines.len())
        && machines.iter().all(is_staying)
        && cluster["metadata"]["annotations"]["cloudstack-operator/job-id"].is_null())
}

async fn rotate_keys(world: &World) -> Result<()> {
    let keys = world.backend::<CloudStack>()?.0.rotate_keys(seed::ADMIN_USER_ID);
    let data = json!({"stringData": {"api-key": keys.api_key, "secret-key": keys.secret_key}});
    world.ns.patch("Secret", "cloudstack-credentials", data).await.map(drop)
}
