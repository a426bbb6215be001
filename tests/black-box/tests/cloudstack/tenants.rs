//! Accounts, projects and several failure domains.

use anyhow::Result;
use cloudstack_sim::{Keys, NewEntry, Role, Simulator, seed};
use serde_json::{Value, json};

use crate::world::*;

/// The account `team` with a user `alice`, who has keys.
struct Team {
    account: String,
    alice: String,
    keys: Keys,
}

/// Alice comes after a user without keys and a disabled one.
fn team(cloud: &Simulator, domain: &str) -> Team {
    let account = cloud.add_account(domain, "team", Role::User);
    let [_, disabled, alice] = ["keyless", "disabled", "alice"].map(|name| cloud.add_user(&account, name));
    cloud.rotate_keys(&disabled);
    cloud.disable_user(&disabled);
    Team { account, keys: cloud.rotate_keys(&alice), alice }
}

/// Adds a failure domain `zone-b` that differs in one field, and moves the first machine there.
fn second_domain(world: &mut World, field: &str, value: Value) {
    let mut domain = world.object(DOMAIN).clone();
    domain["metadata"]["name"] = json!("second");
    (domain["spec"]["name"], domain["spec"][field]) = (json!("zone-b"), value);
    world.object(CLUSTER)["spec"]["failureDomains"].as_array_mut().unwrap().push(domain["spec"].clone());
    world.object(MACHINE)["spec"]["failureDomainName"] = json!("zone-b");
    world.objects.push(domain);
}

#[tokio::test]
async fn a_plain_user_needs_no_administrators_call() -> Result<()> {
    let mut world = World::new().await?;
    let team = team(&world.cloud, seed::ROOT_DOMAIN_ID);
    world.use_keys(team.keys);
    world.set_in_domain("domain", "has no effect without an account");
    let vms = world.use_vms_of(&team.account);
    let _operator = world.run().await?;
    let id = world.wait_synced(&vms).await?;
    assert_eq!(world.cloud.entry(&id).unwrap().owner_id(), team.account);
    assert_eq!(["listUsers", "listDomains", "listAccounts", "getUserKeys"].map(|it| world.count(it)), [0; 4]);
    world.finish()
}

#[tokio::test]
async fn an_account_is_acted_for_through_a_user_whose_keys_work() -> Result<()> {
    let mut world = World::new().await?;
    let [_, emea] = ["support", "sales"].map(|parent| {
        let parent = world.cloud.add_domain(seed::ROOT_DOMAIN_ID, parent);
        world.cloud.add_domain(&parent, "emea")
    });
    let team = team(&world.cloud, &emea);
    world.cloud.set_max_page_size(1);
    world.set_in_domain("account", "team");
    world.set_in_domain("domain", "sales/emea");
    let vms = world.use_vms_of(&team.account);
    let operator = world.run().await?;
    let id = world.wait_synced(&vms).await?;
    assert_eq!(world.cloud.entry(&id).unwrap().owner_id(), team.account);

    let look_ups = world.count("listAccounts");
    operator.wait_passes("cloudstackcluster", 2).await?;
    assert_eq!(world.count("listAccounts"), look_ups);

    world.cloud.rotate_keys(&team.alice);
    world.delete(CLUSTER, INFRA).await?;
    assert!(world.cloud.entries().is_empty());
    assert!(world.cloud.writes().iter().all(|write| write.caller.as_deref() == Some("alice")));
    world.finish()
}

#[tokio::test]
async fn an_entry_in_a_project_belongs_to_the_project() -> Result<()> {
    let mut world = World::new().await?;
    world.set_in_domain("account", "team");
    world.set_in_domain("project", "web ~*+&=é");
    let _operator = world.run().await?;
    assert!(world.warning(CLUSTER, INFRA, "TenantNotFound").await?.contains("team"));

    let team = team(&world.cloud, seed::ROOT_DOMAIN_ID);
    let project = world.cloud.add_project(seed::ROOT_DOMAIN_ID, "web ~*+&=é", &[&team.account]);
    let vms = world.use_vms_of(&project);
    world.apply().await?;
    let id = world.wait_synced(&vms).await?;
    assert_eq!(world.cloud.entry(&id).unwrap().owner_id(), project);
    world.delete(MACHINE, WORKER).await?;
    world.delete(CLUSTER, INFRA).await?;
    assert_eq!((world.count(CREATE), world.count(REMOVE), world.cloud.entries().len()), (1, 1, 0));
    world.finish()
}

#[tokio::test]
async fn entries_that_capc_left_outside_the_project_are_adopted_and_all_deleted() -> Result<()> {
    let mut world = World::new().await?;
    let team = team(&world.cloud, seed::ROOT_DOMAIN_ID);
    let project = world.cloud.add_project(seed::ROOT_DOMAIN_ID, "web", &[&team.account]);
    world.use_keys(team.keys);
    world.set_in_domain("project", "web");
    let vms = world.use_vms_of(&project);
    world.apply().await?;
    world.cloud.set_max_page_size(2);
    let name = world.entry_name().await?;
    let ids = [(); 3]
        .map(|()| world.cloud.add_entry(NewEntry { owner_id: &team.account, ..NewEntry::named(&name) }));
    ids.iter().for_each(|id| world.cloud.add_member(id, &vms[0]));

    let _operator = world.start().await?;
    let kept = world.wait_synced(&vms).await?;
    let warning = world.warning(CLUSTER, INFRA, "DuplicateEntries").await?;
    assert!(ids.contains(&kept) && ids.iter().all(|id| warning.contains(id)), "{warning}");
    world.delete(CLUSTER, INFRA).await?;
    assert_eq!((world.count(CREATE), world.cloud.entries().len()), (0, 0));
    world.finish()
}

#[tokio::test]
async fn a_machine_on_another_endpoint_is_warned_about_and_not_held() -> Result<()> {
    let (mut world, other) = (World::new().await?, Simulator::start()?);
    let mut secret = world.object("Secret").clone();
    (secret["metadata"]["name"], secret["stringData"]["api-url"]) = (json!("other"), json!(other.url()));
    world.objects.push(secret);
    let reference = json!({"name": "other", "namespace": world.ns.name()});
    second_domain(&mut world, "acsEndpoint", reference);
    let operator = world.run().await?;
    let id = world.wait_synced(&[VMS[1]]).await?;
    assert!(world.warning(MACHINE, CONTROL, "EntryOutOfReach").await?.contains("zone-b"));
    assert!(world.finalizers(MACHINE, CONTROL).await?.is_empty());

    // The entry stays where it is when another failure domain becomes the first, even one without CKS.
    let domains = world.object(CLUSTER)["spec"]["failureDomains"].clone();
    world.ns.patch(CLUSTER, INFRA, json!({"spec": {"failureDomains": [domains[1], domains[0]]}})).await?;
    operator.wait_passes("cloudstackcluster", 2).await?;
    assert_eq!(world.wait_synced(&[VMS[1]]).await?, id);
    other.set_plugin(cloudstack_sim::Plugin::SwitchedOff);
    world.delete(CLUSTER, INFRA).await?;
    assert!(world.cloud.entries().is_empty() && other.writes().is_empty());
    other.assert_requests_conform();
    world.finish()
}
