//! Starting on what CAPC's own sync, or `clusterctl move`, left behind.

use anyhow::Result;
use cloudstack_sim::{ClusterType, NewEntry};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn capcs_entry_is_kept_as_it_is() -> Result<()> {
    let mut world = World::new().await?;
    let cluster_finalizers = ["cloudstackcluster.infrastructure.cluster.x-k8s.io", CLUSTER_FINALIZER];
    world.object(CLUSTER)["metadata"]["finalizers"] = json!(cluster_finalizers);
    for machine in world.objects.iter_mut().filter(|object| object["kind"] == MACHINE) {
        machine["metadata"]["finalizers"] =
            json!(["cloudstackmachine.infrastructure.cluster.x-k8s.io", MACHINE_FINALIZER]);
    }
    world.apply().await?;
    let id = world.cloud.add_entry(NewEntry::named(&world.entry_name().await?));
    VMS.iter().for_each(|vm| world.cloud.add_member(&id, vm));
    let status = json!({"cloudStackClusterId": id, "failureDomains": {"zone-a": {"controlPlane": true}}});
    let before = world.ns.patch_status(CLUSTER, INFRA, status).await?;

    let operator = world.start().await?;
    assert_eq!(world.wait_synced(&VMS).await?, id);
    operator.wait_at_rest("cloudstackcluster").await?;
    let after = world.ns.get(CLUSTER, INFRA).await?;
    assert_eq!((&after["spec"], &after["status"]), (&before["spec"], &before["status"]));
    assert_eq!(world.finalizers(CLUSTER, INFRA).await?, cluster_finalizers);
    let writes = operator.writes()?;
    let patched: Vec<_> =
        writes.iter().filter(|it| it.resource != "events").map(ToString::to_string).collect();
    let expected =
        ["patch cloudstackclusters demo-infra (200)", "patch secrets cloudstack-credentials (200)"];
    assert_eq!(patched, expected, "only the annotations and the hold on the Secret are new");
    assert!(world.cloud.writes().is_empty());
    world.finish()
}

#[tokio::test]
async fn an_entry_follows_a_move_that_changes_the_uid_and_drops_status() -> Result<()> {
    let mut world = World::new().await?;
    let id =
        world.cloud.add_entry(NewEntry::named("demo - demo-infra - 00000000-0000-4000-8000-00000000aaaa"));
    world.object(CLUSTER)["metadata"]["annotations"] = json!({ENTRY_ID: id});
    let _operator = world.run().await?;
    assert_eq!(world.wait_synced(&VMS).await?, id);
    world.delete(CLUSTER, INFRA).await?;
    assert_eq!((world.count(CREATE), world.cloud.entries().len()), (0, 0));
    world.finish()
}

#[tokio::test]
async fn a_recorded_id_of_anything_else_is_neither_joined_nor_deleted() -> Result<()> {
    let managed =
        NewEntry { cluster_type: ClusterType::CloudManaged, ..NewEntry::named("demo - demo-infra - x") };
    for stranger in [NewEntry::named("other - other - x"), managed] {
        let mut world = World::new().await?;
        let foreign = world.cloud.add_entry(stranger);
        world.object(CLUSTER)["status"]["cloudStackClusterId"] = json!(foreign);
        let mut operator = world.run().await?;
        assert_ne!(world.wait_synced(&VMS).await?, foreign);

        operator.kill();
        world.ns.patch_status(CLUSTER, INFRA, json!({"cloudStackClusterId": foreign})).await?;
        world.ns.delete(CLUSTER, INFRA).await?;
        operator.restart().await?;
        world.ns.wait_gone(CLUSTER, INFRA).await?;
        let left: Vec<_> = world.cloud.entries().into_iter().map(|it| (it.id, it.members.len())).collect();
        assert_eq!(left, [(foreign, 0)]);
        world.finish()?;
    }
    Ok(())
}
