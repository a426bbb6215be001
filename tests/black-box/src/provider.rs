//! cloudstack-operator as a provider, where the caller writes the objects that Cluster API would write.

use anyhow::Result;
use cloudstack_sim::{Keys, seed};
use harness::{Cluster, Namespace, Operator, Program, eventually, workspace};
use serde_json::{Value, json};

pub const API_VERSION: &str = "infrastructure.cluster.x-k8s.io/v1beta3";
pub const CLUSTER: &str = "CloudStackCluster";
pub const MACHINE: &str = "CloudStackMachine";
pub const SECRET: &str = "credentials";
pub const INFRA: &str = "demo-infra";
const BOOTSTRAP: &str = "#cloud-config\nhostname: {{ ds.meta_data.hostname }}\n";

const OPERATOR: &str = "cloudstack-operator";
pub const MACHINE_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machines.cluster.x-k8s.io}
spec:
  group: cluster.x-k8s.io
  scope: Namespaced
  names: {kind: Machine, plural: machines}
  versions:
    - {name: v1beta2, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

pub fn provider() -> Operator {
    Operator::new(OPERATOR)
        .arg("--provider")
        .arg("--poll-period=1s")
        .chart_value("provider.enabled=true")
        .without_crds()
}

/// A failure domain with the cluster's credentials and the simulator's zone.
pub fn domain(name: &str, network: Value) -> Value {
    json!({"name": name, "acsEndpoint": {"name": SECRET}, "zone": {"name": seed::ZONE_NAME, "network": network}})
}

/// Puts the chart's CRDs in place of the stand-ins for CAPC's, and has its policies judge all writes.
pub async fn install(cluster: &Cluster) -> Result<()> {
    let chart = workspace::chart(OPERATOR);
    let yaml =
        cluster.run(Program::HELM, &["template", "provider", &chart, "--set=provider.enabled=true"]).await?;
    let objects = workspace::parse_yaml(&yaml)?;
    let of_kind = |start: &'static str| {
        objects.iter().filter(move |it| it["kind"].as_str().is_some_and(|kind| kind.starts_with(start)))
    };
    let crds: Vec<_> =
        of_kind("CustomResourceDefinition").map(Value::to_string).chain([MACHINE_CRD.to_owned()]).collect();
    cluster.install_crds(&crds.join("\n---\n")).await?;
    let ns = cluster.namespace().await?;
    for policy in of_kind("ValidatingAdmissionPolicy") {
        ns.apply_object(policy.clone()).await?;
    }
    let spec = json!({"template": {"spec": {}}});
    let invalid = json!({"apiVersion": API_VERSION, "kind": "CloudStackMachineTemplate", "metadata": {"generateName": "x"}, "spec": spec});
    eventually("the policies", async || {
        let refusal = ns.create_as("test", invalid.clone()).await.err();
        Ok(refusal.is_some_and(|error| format!("{error:#}").contains("offering needs")))
    })
    .await
}

/// The Secret that [`domain`] names.
pub fn credentials(url: &str, keys: &Keys) -> Value {
    let data = json!({"api-url": url, "api-key": keys.api_key, "secret-key": keys.secret_key});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": data})
}

/// The Cluster `demo`, and the bootstrap data of its machines.
pub async fn add_cluster(ns: &Namespace) -> Result<()> {
    let bootstrap = json!({"value": BOOTSTRAP});
    ns.apply_object(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bootstrap"}, "stringData": bootstrap})).await?;
    let spec = json!({"infrastructureRef": {"kind": CLUSTER, "name": INFRA}});
    ns.apply_object(json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Cluster", "metadata": {"name": "demo"}, "spec": spec})).await?;
    Ok(())
}

/// An object of the provider that belongs to the Cluster `demo`.
pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    let metadata = json!({"name": name, "labels": {"cluster.x-k8s.io/cluster-name": "demo"}});
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
}

/// A Machine and its CloudStackMachine. A name that starts with `control` is the control plane's.
pub async fn add_machine(ns: &Namespace, name: &str, change: Value) -> Result<Value> {
    let spec = json!({"bootstrap": {"dataSecretName": "bootstrap"}});
    let metadata = json!({"name": name, "finalizers": ["example.com/cluster-api"]});
    let machine = json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "metadata": metadata, "spec": spec});
    let uid = ns.apply_object(machine).await?["metadata"]["uid"].take();

    let mut spec = json!({"offering": {"name": "small"}, "template": {"name": "ubuntu"}});
    json_patch::merge(&mut spec, &change);
    let mut object = object(MACHINE, name, spec);
    object["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine", "name": name, "uid": uid}]);
    if name.starts_with("control") {
        object["metadata"]["labels"]["cluster.x-k8s.io/control-plane"] = json!("");
    }
    ns.apply_object(object).await
}
