//! The one write that precedes a deploy. It stores the finalizer and the intent, and proves that the object is unchanged.

use std::pin::pin;

use anyhow::{Result, bail};
use black_box::provider::credentials;
use cloudstack_sim::{Keys, seed};
use fault_proxy::{Proxy, Upstream};
use futures::TryStreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::world::*;

const STATE: &str = "cloudstack-operator/state";

#[tokio::test]
async fn the_finalizer_is_stored_by_the_write_that_announces_the_deploy() -> Result<()> {
    let (world, _operator) = World::provisioned(on_shared_network()).await?;
    let created = world.add_machine("web", json!({})).await?;
    world.ns.wait_ready(MACHINE, "web").await?;

    let kind = GroupVersionKind::gvk("infrastructure.cluster.x-k8s.io", "v1beta3", MACHINE);
    let machines = Api::<DynamicObject>::namespaced_with(
        world.ns.cluster().client(),
        world.ns.name(),
        &ApiResource::from_gvk(&kind),
    );
    let version = created["metadata"]["resourceVersion"].as_str().unwrap();
    let mut changes = pin!(machines.watch(&WatchParams::default(), version).await?);
    let Some(WatchEvent::Modified(first)) = changes.try_next().await? else { bail!("no change") };
    assert_eq!(first.finalizers(), ["cloudstackmachine.infrastructure.cluster.x-k8s.io"]);
    assert!(first.annotations()[STATE].contains("unansweredUntil"));
    Ok(())
}

#[tokio::test]
async fn a_machine_that_is_paused_or_deleted_during_its_pass_gets_no_intent_and_no_vm() -> Result<()> {
    let world = World::new().await?;
    let ns = world.ns.clone();
    let origin = world.cloud.url().trim_end_matches("/client/api");
    // The pass looks for a VM of the machine's name just before it deploys one.
    let proxy = Proxy::start(Upstream::new(origin, None)?, move |call| {
        let ns = ns.clone();
        async move {
            let form = String::from_utf8_lossy(call.request.body());
            if form.contains("=to-pause") {
                let pause = json!({"metadata": {"annotations": {"cluster.x-k8s.io/paused": ""}}});
                ns.patch(MACHINE, "to-pause", pause).await.unwrap();
            } else if form.contains("=to-delete") {
                ns.delete(MACHINE, "to-delete").await.unwrap();
            }
            call.forward().await
        }
    })
    .await?;
    let keys = Keys { api_key: seed::API_KEY.into(), secret_key: seed::SECRET_KEY.into() };
    world.ns.apply_object(credentials(&format!("{}/client/api", proxy.url()), &keys)).await?;
    let operator = world.provision(on_shared_network()).await?;

    world.add_machine("to-delete", json!({})).await?;
    world.ns.wait_gone(MACHINE, "to-delete").await?;
    world.add_machine("to-pause", json!({})).await?;
    let paused = world.ns.wait_condition(MACHINE, "to-pause", "Paused", "True", "Paused").await?;
    operator.terminate().await?;
    assert!(paused["metadata"]["annotations"][STATE].is_null(), "{paused:#}");
    assert_eq!(world.count("deployVirtualMachine"), 0);
    Ok(())
}
