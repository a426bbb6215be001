//! Beside a Cluster API before 1.11, which serves only `v1beta1` and reads providers by the contract of that name.

use anyhow::Result;
use cloudstack_sim::{Keys, Simulator, seed};
use harness::Cluster;
use serde_json::{Value, json};

use crate::world::*;

const CORE: &str = "cluster.x-k8s.io/v1beta1";

const CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: PLURAL.cluster.x-k8s.io}
spec:
  group: cluster.x-k8s.io
  scope: Namespaced
  names: {kind: KIND, plural: PLURAL}
  versions:
    - {name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
";

fn core(kind: &str, name: &str, spec: Value, status: Value) -> Value {
    json!({"apiVersion": CORE, "kind": kind, "metadata": {"name": name}, "spec": spec, "status": status})
}

fn owned_by(owner: &Value, mut object: Value) -> Value {
    let metadata = &owner["metadata"];
    object["metadata"]["ownerReferences"] = json!([
        {"apiVersion": CORE, "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true},
    ]);
    object
}

#[tokio::test]
async fn the_v1beta1_contract_is_met() -> Result<()> {
    let cluster = Cluster::private().await?;
    for kind in ["Cluster", "Machine", "MachineSet"] {
        cluster
            .install_crds(&CRD.replace("KIND", kind).replace("PLURAL", &format!("{}s", kind.to_lowercase())))
            .await?;
    }
    let cloud = Simulator::start()?;
    let world = World { ns: cluster.namespace().await?, before: cloud.inventory(), cloud };
    let ns = &world.ns;
    let _operator = provider().crds_arg("--provider").start(ns).await?;

    // Cluster API takes the last version that this label lists.
    for plural in [
        "cloudstackclusters",
        "cloudstackclustertemplates",
        "cloudstackmachines",
        "cloudstackmachinetemplates",
    ] {
        let crd =
            ns.get("CustomResourceDefinition", &format!("{plural}.infrastructure.cluster.x-k8s.io")).await?;
        assert_eq!(crd["metadata"]["labels"][CORE], "v1beta3", "{plural}");
    }

    world.use_keys(&Keys { api_key: seed::API_KEY.into(), secret_key: seed::SECRET_KEY.into() }).await?;
    ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: bootstrap}, stringData: {value: data}}")
        .await?;
    let reference =
        json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta3", "kind": CLUSTER, "name": INFRA});
    let offered = json!({"a": {"controlPlane": true}, "b": {"controlPlane": true}});
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}], "failureDomains": offered});
    ns.apply_object(core("Cluster", "demo", json!({"infrastructureRef": reference}), status)).await?;
    let mut spec = on_shared_network();
    let remaining = spec["failureDomains"].clone();
    spec["failureDomains"] = json!([remaining[0], domain("b", json!({"name": seed::NETWORK_NAME}))]);
    world.apply(CLUSTER, INFRA, spec).await?;
    let status = ns.wait_ready(CLUSTER, INFRA).await?["status"].take();
    assert_eq!(status["ready"], true);
    assert_eq!(status["failureDomains"]["b"]["controlPlane"], true);

    let counts = json!({"replicas": 2, "readyReplicas": 2});
    let set = ns.apply_object(core("MachineSet", "workers", json!({"replicas": 2}), counts)).await?;
    let spec = json!({"bootstrap": {"dataSecretName": "bootstrap"}, "failureDomain": "b"});
    let machine = ns.apply_object(owned_by(&set, core("Machine", "web", spec, json!({})))).await?;
    let spec = json!({"offering": {"name": "small"}, "template": {"name": "ubuntu"}});
    ns.apply_object(owned_by(&machine, World::object(MACHINE, "web", spec))).await?;
    let object = ns.wait_ready(MACHINE, "web").await?;
    assert_eq!(object["status"]["ready"], true);
    assert_eq!(object["status"]["addresses"][0]["type"], "InternalIP");
    assert_eq!(object["spec"]["providerID"], format!("cloudstack:///{}", world.vm("web")?.id));
    assert_eq!(object["spec"]["failureDomainName"], "b");

    for (paused, status, reason) in [(true, "True", "Paused"), (false, "False", "NotPaused")] {
        ns.patch("Cluster", "demo", json!({"spec": {"paused": paused}})).await?;
        ns.wait_condition(MACHINE, "web", "Paused", status, reason).await?;
    }

    ns.patch(CLUSTER, INFRA, json!({"spec": {"failureDomains": remaining}})).await?;
    ns.wait_for(CLUSTER, INFRA, "one failure domain", |it| it["status"]["failureDomains"]["b"].is_null())
        .await?;
    ns.patch("Cluster", "demo", json!({"status": {"failureDomains": {"b": null}}})).await?;
    ns.wait_gone("Machine", "web").await?;
    world.finish().await
}
