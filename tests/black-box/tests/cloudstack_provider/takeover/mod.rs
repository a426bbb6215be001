//! Starting on what CAPC made, and leaving it so that CAPC can go on.

mod capc;

use anyhow::Result;
use harness::{Cluster, condition};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use self::capc::{Capc, NETWORK_OBJECT};
use crate::world::*;

fn writes(world: &World) -> Vec<String> {
    world.cloud.writes().into_iter().map(|write| write.command).collect()
}

#[tokio::test]
async fn capcs_cluster_on_a_users_network_is_taken_over_untouched_and_cleaned_up() -> Result<()> {
    let mut world = World::new().await?;
    let network = world.add_network("office")?;
    world.add("associateIpAddress", &[("networkid", &network)])?;
    capc::open_egress(&world, &network)?;
    world.before = world.cloud.inventory();
    Capc::provision(&world, &network).await?.add_control_plane().await?;

    // Cluster API copies a machine's Ready, and a MachineHealthCheck may act on that.
    let preview = provider().arg("--mode=DryRun").start(&world.ns).await?;
    let machine = world.ns.wait_condition(MACHINE, "control", "DryRun", "True", "DryRun").await?;
    assert!(condition(&machine, "DryRun").is_some_and(|it| it["message"] != "Would change nothing"));
    assert!(condition(&machine, "Ready").is_some_and(|it| it["status"] == "True"), "{machine}");
    // The preview must leave the proof that CAPC made the rule, or the deletion below would spare it.
    let network = world.ns.wait_condition(NETWORK, NETWORK_OBJECT, "Ready", "False", "DryRun").await?;
    assert!(message(&network).contains("take over load balancer rule"), "{network}");
    drop(preview);
    assert!(writes(&world).is_empty());

    let _operator = provider().start(&world.ns).await?;
    world.ns.wait_ready(NETWORK, NETWORK_OBJECT).await?;
    let cluster = world.ns.wait_ready(CLUSTER, INFRA).await?;
    world.ns.wait_ready(MACHINE, "control").await?;
    assert_eq!(cluster["status"]["failureDomains"][0]["name"], "a");
    assert_eq!(world.ns.list(DOMAIN, "").await?.len(), 1);
    assert_eq!(
        writes(&world),
        ["createTags"],
        "only the cluster's tag, which CAPC leaves off an address, is new"
    );
    world.finish().await
}

#[tokio::test]
async fn capcs_own_network_and_group_are_taken_over_scaled_and_left_as_capc_reads_them() -> Result<()> {
    let world = World::new().await?;
    let network = world.add_network("office")?;
    let capc = Capc::provision(&world, &network).await?;
    capc.own_network()?;
    capc::open_egress(&world, &network)?;
    capc.add_control_plane().await?;
    let group_id = capc.add_worker("old").await?;
    world.add_machine("new", capc::worker()).await?;
    capc::join_set(&world, "new").await?;
    let control = world.vm("control")?;

    let _operator = provider().start(&world.ns).await?;
    for (kind, name) in [
        (NETWORK, NETWORK_OBJECT),
        (CLUSTER, INFRA),
        (MACHINE, "control"),
        (MACHINE, "old"),
        (MACHINE, "new"),
    ] {
        world.ns.wait_ready(kind, name).await?;
    }
    assert_eq!(world.vm("new")?.affinity_group_ids, [group_id]);
    world.delete(MACHINE, "old").await?;
    let mut sent = writes(&world);
    sent.sort();
    assert_eq!(sent, ["createTags", "deployVirtualMachine", "destroyVirtualMachine"]);
    assert!(!world.made().iter().any(|line| line.ends_with("of nobody")), "{:?}", world.made());

    let applied = world.ns.apply_object(capc::manifest()).await?;
    assert_eq!(applied["apiVersion"], capc::OLD_VERSION);
    assert_eq!(applied["spec"]["controlPlaneEndpoint"]["host"], capc::ENDPOINT);

    // CAPC finds everything again by these fields, and releases only its own finalizers.
    let status = world.ns.get(NETWORK, NETWORK_OBJECT).await?["status"].take();
    assert_eq!(status["publicIPID"], capc.address_id);
    assert_eq!(status["loadBalancerRuleID"], capc.rule_id);
    assert_eq!(world.ns.get(MACHINE, "control").await?["spec"]["instanceID"], control.id);
    assert_eq!(world.ns.get(MACHINE, "new").await?["spec"]["instanceID"], world.vm("new")?.id);
    for kind in [CLUSTER, DOMAIN, NETWORK, MACHINE, "CloudStackAffinityGroup"] {
        for object in world.ns.list(kind, "").await? {
            assert_eq!(object["status"]["ready"], true, "{object}");
            assert_eq!(object["metadata"]["finalizers"], json!([capc::finalizer(kind)]));
        }
    }
    world.finish().await
}

#[tokio::test]
async fn nothing_is_changed_while_capc_holds_its_lease() -> Result<()> {
    // The Lease counts in any namespace, so no other test may share this cluster.
    let world = World::on(&Cluster::private_with_crds().await?).await?;
    let renewed = Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S.000000Z").to_string();
    let spec = json!({"holderIdentity": "capc", "leaseDurationSeconds": 3600, "renewTime": renewed});
    let metadata = json!({"name": "capc-leader-election-controller"});
    world.ns.apply_object(json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})).await?;
    let operator = provider().start(&world.ns).await?;
    world.apply(CLUSTER, INFRA, on_shared_network()).await?;
    world.ns.wait_event(CLUSTER, INFRA, "CAPCRunning").await?;
    assert!(operator.writes()?.iter().all(|write| write.resource == "events"));
    assert!(world.cloud.requests().is_empty());

    world
        .ns
        .patch("Lease", "capc-leader-election-controller", json!({"spec": {"holderIdentity": ""}}))
        .await?;
    world.ns.wait_ready(CLUSTER, INFRA).await.map(drop)
}
