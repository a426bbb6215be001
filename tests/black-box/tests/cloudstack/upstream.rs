//! Under CAPC's own CRDs, when `UPSTREAM_DATA` names a folder that has them.

use std::fs::read_to_string;

use anyhow::Result;
use cloudstack_sim::{Simulator, seed};
use harness::{Cluster, workspace};
use serde_json::json;

use crate::lifecycle::live_and_die;
use crate::world::*;

#[tokio::test]
async fn the_example_and_capcs_template_work_under_capcs_crds() -> Result<()> {
    let Some(data) = harness::upstream_data() else { return Ok(()) };
    let data = data.join("cloudstack");
    let cluster = Cluster::private().await?;
    for file in workspace::yaml_files(&data.join("crds"))? {
        cluster.install_crds(&read_to_string(file)?).await?;
    }
    // The template is for the older of Cluster API's two versions.
    let stand_ins = workspace::root().join("deploy/examples/cloudstack-operator/crds/stand-ins.yaml");
    let mut capi = workspace::parse_yaml(&read_to_string(stand_ins)?)?.remove(0);
    capi["spec"]["versions"][0]["name"] = json!("v1beta1");
    cluster.install_crds(&capi.to_string()).await?;

    let mut world = World::with(&cluster, Simulator::start()?).await?;
    world.object("Cluster")["apiVersion"] = json!("cluster.x-k8s.io/v1beta1");
    live_and_die(&world).await?;

    let mut world = World::with(&cluster, Simulator::start()?).await?;
    let template = fill(&read_to_string(data.join("samples/cluster-template.yaml"))?, world.ns.name());
    for object in workspace::parse_yaml(&template)? {
        if let Some(kind @ ("Cluster" | CLUSTER)) = object["kind"].as_str() {
            *world.object(kind) = object.clone();
        }
    }
    // Cluster API and CAPC add these.
    world.object(CLUSTER)["metadata"]["labels"] = json!({"cluster.x-k8s.io/cluster-name": INFRA});
    world.object(CLUSTER)["status"] = json!({"ready": true});
    for object in world.objects.iter_mut().filter(|it| it["kind"] == MACHINE || it["kind"] == DOMAIN) {
        object["metadata"]["labels"]["cluster.x-k8s.io/cluster-name"] = json!(INFRA);
    }
    let operator = world.run().await?;
    world.wait_synced(&VMS).await?;
    operator.wait_at_rest("cloudstackcluster").await?;
    world.finish()
}

/// Fills in `${NAME}` and `${NAME=default}`, as clusterctl does.
fn fill(template: &str, namespace: &str) -> String {
    let mut pieces = template.split("${");
    let mut filled = pieces.next().unwrap().to_owned();
    for (variable, rest) in pieces.map(|piece| piece.split_once('}').unwrap()) {
        let (name, default) = variable.split_once('=').unwrap_or((variable, "unused"));
        filled += match name {
            "CLUSTER_NAME" => INFRA,
            "CLUSTER_ENDPOINT_IP" => "192.0.2.10",
            "CLOUDSTACK_SYNC_WITH_ACS" => "true",
            "CLOUDSTACK_FD1_NAME" => "zone-a",
            "CLOUDSTACK_FD1_SECRET_NAMESPACE" => namespace,
            "CLOUDSTACK_ZONE_NAME" => seed::ZONE_NAME,
            "CLOUDSTACK_NETWORK_NAME" => seed::NETWORK_NAME,
            _ => default,
        };
        filled += rest;
    }
    filled
}
