//! Each mistake is named on the object, and the object recovers when it is corrected.

use anyhow::Result;
use cloudstack_sim::{Options, Outage, Plugin, Simulator, seed};
use harness::{Cluster, eventually};
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn bad_credentials_are_named_and_never_shown() -> Result<()> {
    let mut world = World::new().await?;
    let mut secret = world.objects.remove(0);
    let operator = world.run().await?;
    assert!(world.warning(CLUSTER, INFRA, "SecretNotFound").await?.contains(SECRET));

    secret["stringData"]["api-url"] = json!("hunter2");
    secret["stringData"]["secret-key"] = json!("hunter2");
    world.ns.apply_object(secret).await?;
    assert!(world.warning(CLUSTER, INFRA, "InvalidSecret").await?.contains("api-url"));
    world.edit_secret("api-url", world.cloud.url()).await?;
    world.warning(CLUSTER, INFRA, "Unauthorized").await?;
    assert!(world.finalizers(CLUSTER, INFRA).await?.is_empty());

    world.cloud.fail_next_call("listCapabilities", 530, &format!("No luck for {}", seed::API_KEY));
    world.edit_secret("secret-key", seed::SECRET_KEY).await?;
    world.wait_synced(&VMS).await?;
    let shown = format!("{}{}", json!(world.ns.list("Event", "").await?), operator.logs());
    assert!(shown.contains("No luck"));
    assert!(["hunter2", seed::API_KEY, seed::SECRET_KEY].iter().all(|key| !shown.contains(key)), "{shown}");
    world.finish()
}

#[tokio::test]
async fn a_backend_that_is_down_or_answers_html_is_retried() -> Result<()> {
    for (outage, words) in [(Outage::DropConnections, "no reply"), (Outage::Html(502), "HTTP 502")] {
        let world = World::new().await?;
        world.cloud.start_outage(outage);
        let _operator = world.run().await?;
        assert!(world.warning(CLUSTER, INFRA, "CloudStackUnreachable").await?.contains(words));
        world.cloud.end_outage();
        world.wait_synced(&VMS).await?;
        world.finish()?;
    }
    Ok(())
}

#[tokio::test]
async fn certificates_are_checked_unless_the_secret_says_otherwise() -> Result<()> {
    let cloud = Simulator::start_with(Options { tls: true, ..Options::default() })?;
    let world = World::with(&Cluster::shared().await?, cloud).await?;
    let _operator = world.run().await?;
    assert!(world.warning(CLUSTER, INFRA, "CloudStackUnreachable").await?.contains("certificate"));
    assert!(world.cloud.requests().is_empty());
    world.edit_secret("verify-ssl", "false").await?;
    world.wait_synced(&VMS).await?;
    world.finish()
}

#[tokio::test]
async fn without_cks_there_is_one_warning_and_no_finalizer() -> Result<()> {
    let world = World::new().await?;
    world.cloud.set_version("4.18.2.0");
    world.cloud.set_plugin(Plugin::OffSinceStart);
    let operator = world.run().await?;
    assert!(world.warning(CLUSTER, INFRA, "CKSUnavailable").await?.contains("4.19"));
    world.cloud.set_version("4.19.0.0");
    eventually("the second cause", async || {
        Ok(world
            .warning(CLUSTER, INFRA, "CKSUnavailable")
            .await?
            .contains("cloud.kubernetes.service.enabled"))
    })
    .await?;
    operator.wait_passes("cloudstackcluster", 2).await?;
    assert_eq!(world.ns.events(CLUSTER, INFRA).await?.len(), 2);
    assert!(world.finalizers(CLUSTER, INFRA).await?.is_empty());

    world.cloud.deny_command(seed::ADMIN_ACCOUNT_ID, CREATE);
    world.cloud.set_plugin(Plugin::On);
    assert!(world.warning(CLUSTER, INFRA, "Forbidden").await?.contains(CREATE));
    world.cloud.allow_command(seed::ADMIN_ACCOUNT_ID, CREATE);
    world.wait_synced(&VMS).await?;
    world.finish()
}

#[tokio::test]
async fn a_bad_machine_harms_no_other() -> Result<()> {
    let mut world = World::new().await?;
    world.object(MACHINE)["spec"]["instanceID"] = json!(format!("{},{}", VMS[0], seed::VM_IDS[2]));
    let _operator = world.run().await?;
    assert!(world.warning(MACHINE, CONTROL, "InvalidSpec").await?.contains("spec.instanceID"));
    let edit = async |spec| world.ns.patch(MACHINE, CONTROL, json!({"spec": spec})).await;
    let unknown = "00000000-0000-4000-8000-000000000999";
    edit(json!({"instanceID": unknown, "failureDomainName": "typo"})).await?;
    assert!(world.warning(MACHINE, CONTROL, "FailureDomainNotFound").await?.contains("typo"));
    edit(json!({"failureDomainName": "zone-a"})).await?;
    assert!(world.warning(MACHINE, CONTROL, "Refused").await?.contains(unknown));
    world.wait_synced(&[VMS[1]]).await?;
    world.delete(MACHINE, CONTROL).await?;
    world.finish()
}

#[tokio::test]
async fn a_cluster_without_its_parts_says_which_is_missing() -> Result<()> {
    let mut world = World::new().await?;
    let mut empty = world.object(CLUSTER).clone();
    empty["spec"] = json!({});
    assert!(format!("{:#}", world.ns.apply_object(empty).await.unwrap_err()).contains("failureDomains"));

    let cluster = world.objects.remove(1);
    let domains = std::mem::replace(&mut world.object(CLUSTER)["spec"]["failureDomains"], json!([]));
    let _operator = world.run().await?;
    world.ns.wait_event(CLUSTER, INFRA, "WaitingForCluster").await?;
    world.ns.wait_event(MACHINE, WORKER, "WaitingForCluster").await?;
    world.ns.apply_object(cluster).await?;
    assert!(world.warning(CLUSTER, INFRA, "InvalidSpec").await?.contains("spec.failureDomains"));
    world.ns.patch(CLUSTER, INFRA, json!({"spec": {"failureDomains": domains}})).await?;
    world.wait_synced(&VMS).await?;
    world.finish()
}

#[tokio::test]
async fn an_undecodable_cluster_is_cleaned_up_unless_its_account_is_in_doubt() -> Result<()> {
    let (mut world, _operator, id) = World::synced().await?;
    let mut domain = world.object(CLUSTER)["spec"]["failureDomains"][0].clone();
    let store =
        async |domain| world.ns.patch(CLUSTER, INFRA, json!({"spec": {"failureDomains": [domain]}})).await;
    (domain["zone"]["id"], domain["account"]) = (json!(7), json!(7));
    store(domain.clone()).await?;
    assert!(world.warning(CLUSTER, INFRA, "InvalidSpec").await?.contains("spec.failureDomains[0].zone.id"));

    world.ns.delete(CLUSTER, INFRA).await?;
    eventually("the clean-up to stall", async || {
        Ok(world.warning(CLUSTER, INFRA, "InvalidSpec").await?.contains("Clean-up needs"))
    })
    .await?;
    assert!(world.cloud.entry(&id).is_some());
    domain["account"] = json!("");
    store(domain).await?;
    world.ns.wait_gone(CLUSTER, INFRA).await?;
    assert!(world.cloud.entries().is_empty());
    world.finish()
}
