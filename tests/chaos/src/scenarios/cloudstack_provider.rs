//! cloudstack-operator as the provider. Failure domains, networks and affinity groups are swept as its children.

use anyhow::Result;
use cloudstack_sim::seed;
use harness::current_condition;
use serde_json::{Value, json};

use crate::backends::CloudStack;
use crate::scenario::Scenario;
use crate::world::{World, kind, name};

const BOOTSTRAP_TOKEN: &str = "planted-bootstrap-token";

const GIVEN: &str = "
apiVersion: v1
kind: Secret
metadata: {name: credentials}
stringData: {api-url: $BACKEND/client/api, api-key: demo-api-key, secret-key: demo-secret-key}
---
{apiVersion: v1, kind: Secret, metadata: {name: bootstrap}, stringData: {value: planted-bootstrap-token}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: demo}
spec: {infrastructureRef: {kind: CloudStackCluster, name: infra}}
status: {conditions: [{type: Available, status: 'True'}]}
";

const CONTROL_PLANE: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: control}
spec: {bootstrap: {dataSecretName: bootstrap}}
";

const WORKERS: &str = "
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineSet
metadata: {name: workers}
spec: {replicas: 2}
status: {replicas: 2, readyReplicas: 2}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata:
  name: worker
  ownerReferences: [{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineSet, name: workers, controller: true}]
spec: {bootstrap: {dataSecretName: bootstrap}, failureDomain: south}
";

pub fn all() -> Vec<Scenario> {
    vec![shared(), isolated(), vpc()]
}

/// Two failure domains, a template, and a worker with a disk, an affinity group and a place in CKS.
fn shared() -> Scenario {
    let domains = ["north", "south"].map(|name| domain(name, json!({"name": seed::NETWORK_NAME})));
    let north = domains[0].clone();
    let endpoint = json!({"host": "192.0.2.10", "port": 6443});
    let cluster = json!({"controlPlaneEndpoint": endpoint, "failureDomains": domains, "syncWithACS": true});
    let mut worker = machine("worker");
    json_patch::merge(&mut worker["spec"], &json!({"affinity": "anti", "diskOffering": {"name": "small"}}));
    let template =
        object("CloudStackMachineTemplate", "workers", json!({"template": {"spec": worker["spec"]}}));
    provider("cloudstack-shared")
        .given(WORKERS)
        .create(&documents(&[object("CloudStackCluster", "infra", cluster), template, worker]))
        .until(is_settled)
        .step("drain", async move |world: &World| world.change(&json!({"failureDomains": [north]})).await)
        .leaving("machines/worker")
        .namesake_stalls("VMConflict")
        .namesake_spares("vm/")
        .secret(BOOTSTRAP_TOKEN)
        .secret("demo-secret-key")
        // The names of an entry and of a group hold the first UIDs, and a restored group has no MachineSet as its owner.
        .remembering("entry/1.name")
        .remembering("south.metadata.name")
        .remembering("south.spec.name")
        .remembering("south.metadata.ownerReferences.1")
        .remembering(".cloudstackAffinityRef.name")
}

/// A new isolated network, with a control-plane machine behind its load balancer.
fn isolated() -> Scenario {
    let cluster = json!({"failureDomains": [domain("north", json!({"name": "shop"}))]});
    let mut control = machine("control");
    control["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = json!("");
    let balancer = |settings: Value| json!({"apiServerLoadBalancer": settings});
    provider("cloudstack-isolated")
        .given(CONTROL_PLANE)
        .create(&documents(&[object("CloudStackCluster", "infra", cluster), control]))
        .until(is_settled)
        .reversible([balancer(json!({"additionalPorts": [9345]}))])
        .reversible([balancer(json!({"allowedCIDRs": ["198.51.100.0/24"]}))])
        .mistake(balancer(json!({"allowedCIDRs": ["office"]})), "InvalidSpec")
        .namesake_stalls("VMConflict")
        .namesake_spares("vm/")
}

fn vpc() -> Scenario {
    let vpc = json!({"name": "shop", "cidr": "10.8.0.0/16"});
    let tier = json!({"name": "tier", "gateway": "10.8.1.1", "netmask": "255.255.255.0", "vpc": vpc});
    let cluster = json!({"failureDomains": [domain("north", tier)]});
    provider("cloudstack-vpc")
        .create(&documents(&[object("CloudStackCluster", "infra", cluster)]))
        .until(is_settled)
        .namesake_inherits()
}

fn provider(name: &'static str) -> Scenario {
    Scenario::new(name, "cloudstack-operator")
        .arg("--provider")
        .chart_value("provider.enabled=true")
        .with_crds(&["Cluster", "Machine", "MachineSet"].map(stand_in).join("\n---\n"))
        .with_racing_reports()
        .sampling(1)
        .backend(CloudStack::start)
        .given(GIVEN)
        .meanwhile(play_cluster_api)
        .ignoring("credentials.data.api-url")
        // A network's record names the cluster by its first UID.
        .remembering("cloudstack-operator/state")
}

/// Whether each of the provider's objects is ready, and none has a job or is on its way out.
async fn is_settled(world: &World) -> Result<bool> {
    let is_settled = |object: &Value| {
        let state = &object["metadata"]["annotations"]["cloudstack-operator/state"];
        object["metadata"]["deletionTimestamp"].is_null()
            && !state.as_str().is_some_and(|state| state.contains("repeats"))
            && current_condition(object, "Ready").is_some_and(|it| it["status"] == "True")
            && current_condition(object, "CKSSynced").is_none_or(|it| it["status"] == "True")
    };
    // One read shows that a step goes on, and saves the lists.
    if !is_settled(&world.subject().await?) {
        return Ok(false);
    }
    let objects = world.custom_objects().await?;
    Ok(objects.iter().filter(|object| kind(object).starts_with("CloudStack")).all(is_settled))
}

/// Gives an object its owner back, and deletes one whose owner has gone.
async fn play_cluster_api(world: &World) -> Result<()> {
    for template in world.scenario.given.iter().chain(&world.scenario.subjects) {
        if template["metadata"]["ownerReferences"].is_null() {
            continue;
        }
        let kind = kind(template);
        let Some(live) = world.ns.try_get(&kind, name(template)).await? else { continue };
        if live["metadata"]["deletionTimestamp"].is_string() {
            continue;
        }
        match world.owners_of(template).await? {
            None => world.ns.delete(&kind, name(template)).await?,
            Some(owners) if live["metadata"]["ownerReferences"].is_null() => {
                let patch = json!({"metadata": {"ownerReferences": owners}});
                world.ns.patch(&kind, name(template), patch).await?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn domain(name: &str, network: Value) -> Value {
    json!({"name": name, "acsEndpoint": {"name": "credentials"}, "zone": {"name": seed::ZONE_NAME, "network": network}})
}

fn machine(name: &str) -> Value {
    let spec = json!({"offering": {"name": "small"}, "template": {"name": "ubuntu"}});
    let mut machine = object("CloudStackMachine", name, spec);
    let owner = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": name, "controller": true});
    machine["metadata"]["ownerReferences"] = json!([owner]);
    machine
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": "demo"}});
    json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta3", "kind": kind, "metadata": metadata, "spec": spec})
}

fn documents(objects: &[Value]) -> String {
    objects.iter().map(Value::to_string).collect::<Vec<_>>().join("\n---\n")
}

/// A CRD for a kind of Cluster API that takes any content.
fn stand_in(kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1beta2", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let names = json!({"kind": kind, "plural": plural});
    let spec =
        json!({"group": "cluster.x-k8s.io", "scope": "Namespaced", "names": names, "versions": [version]});
    let metadata = json!({"name": format!("{plural}.cluster.x-k8s.io")});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec})
        .to_string()
}
