//! The provider's CRDs, in the form that Cluster API and clusterctl look for.

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use reconcile_core::crd;
use serde_json::{Value, json};

use super::cluster::CloudStackClusterTemplate;
use super::unused::{CloudStackMachineStateChecker, CloudStackZone};
use super::{
    CloudStackAffinityGroup, CloudStackCluster, CloudStackFailureDomain, CloudStackIsolatedNetwork,
    CloudStackMachine, CloudStackMachineTemplate,
};

/// The versions that CAPC had before `v1beta3`.
#[derive(Clone, Copy, PartialEq)]
enum Since {
    V1Beta1,
    V1Beta2,
    ItsOnlyVersion,
}

pub fn all() -> Result<Vec<CustomResourceDefinition>> {
    let kinds = [
        (with_columns(crd::<CloudStackCluster>()?)?, Since::V1Beta1),
        (with_columns(crd::<CloudStackFailureDomain>()?)?, Since::V1Beta2),
        (with_columns(crd::<CloudStackIsolatedNetwork>()?)?, Since::V1Beta1),
        (with_columns(crd::<CloudStackAffinityGroup>()?)?, Since::V1Beta1),
        (with_columns(crd::<CloudStackMachine>()?)?, Since::V1Beta1),
        (without_status_default(with_columns(crd::<CloudStackMachineTemplate>()?)?), Since::V1Beta1),
        (
            without_status_default(serde_json::to_value(crd::<CloudStackClusterTemplate>()?)?),
            Since::ItsOnlyVersion,
        ),
        (
            without_status_default(serde_json::to_value(crd::<CloudStackMachineStateChecker>()?)?),
            Since::V1Beta1,
        ),
        (without_status_default(serde_json::to_value(crd::<CloudStackZone>()?)?), Since::ItsOnlyVersion),
    ];
    kinds.into_iter().map(|(crd, since)| Ok(serde_json::from_value(for_cluster_api(crd, since))?)).collect()
}

fn with_columns(crd: CustomResourceDefinition) -> Result<Value> {
    let mut crd = serde_json::to_value(crd)?;
    let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
    let first = [
        column("Cluster", "string", r".metadata.labels.cluster\.x-k8s\.io/cluster-name"),
        column("Ready", "string", r#".status.conditions[?(@.type=="Ready")].status"#),
        column("Reason", "string", r#".status.conditions[?(@.type=="Ready")].reason"#),
    ];
    let columns = &mut crd["spec"]["versions"][0]["additionalPrinterColumns"];
    let own = columns.as_array().cloned().unwrap_or_default();
    *columns =
        first.into_iter().chain(own).chain([column("Age", "date", ".metadata.creationTimestamp")]).collect();
    Ok(crd)
}

/// Most objects of these kinds are never reported on, and tools must not wait for that.
fn without_status_default(mut crd: Value) -> Value {
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["default"] = Value::Null;
    crd
}

fn for_cluster_api(mut crd: Value, since: Since) -> Value {
    let mut current = crd["spec"]["versions"][0].take();
    let root = &mut current["schema"]["openAPIV3Schema"]["properties"];
    // A default would make Cluster API see a difference between a template and what it made from it.
    remove_defaults(&mut root["spec"]);
    root["status"]["properties"]
        .as_object_mut()
        .into_iter()
        .flatten()
        .for_each(|(_, field)| remove_defaults(field));

    crd["metadata"]["labels"] = json!({
        "cluster.x-k8s.io/v1beta1": current["name"],
        "cluster.x-k8s.io/v1beta2": current["name"],
        "cluster.x-k8s.io/provider": "infrastructure-cloudstack",
        "clusterctl.cluster.x-k8s.io": "",
    });
    crd["spec"]["names"]["categories"] = json!(["cluster-api", "cloudstack"]);
    // Said outright, so that a merge with CAPC's CRD ends its conversion webhook.
    crd["spec"]["conversion"] = json!({"strategy": "None"});
    crd["spec"]["versions"] = earlier_versions(&current, since).into_iter().chain([current]).collect();
    crd
}

/// `v1beta2` is a subset of `v1beta3`, so it needs no conversion. Owner references and `managedFields` that name it keep
/// working. `v1beta1` has another shape: it is only listed, since a CRD cannot drop a version that it has stored.
fn earlier_versions(current: &Value, since: Since) -> Vec<Value> {
    let mut v1beta2 = current.clone();
    v1beta2["name"] = json!("v1beta2");
    v1beta2["storage"] = json!(false);
    v1beta2["deprecated"] = json!(true);
    let any = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let v1beta1 = json!({"name": "v1beta1", "served": false, "storage": false, "schema": any});
    match since {
        Since::V1Beta1 => vec![v1beta1, v1beta2],
        Since::V1Beta2 => vec![v1beta2],
        Since::ItsOnlyVersion => Vec::new(),
    }
}

fn remove_defaults(schema: &mut Value) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.remove("default");
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        fields.values_mut().for_each(remove_defaults);
    }
    schema.get_mut("items").into_iter().for_each(remove_defaults);
}
