//! Failure domains that are corrected, replaced, or left to another program.

use anyhow::Result;
use cloudstack_sim::{Role, seed};
use harness::eventually;
use serde_json::{Value, json};

use crate::world::*;

fn lines_of(world: &World, kind: &str) -> Vec<String> {
    world.made().into_iter().filter(|line| line.starts_with(kind)).collect()
}

#[tokio::test]
async fn a_failure_domain_gives_way_to_another_on_its_network_which_then_cleans_up() -> Result<()> {
    let on_shop = |name| domain(name, json!({"name": "shop"}));
    let (world, _operator) =
        World::provisioned(json!({"failureDomains": [on_shop("a"), on_shop("b")]})).await?;
    let [first] = <[Value; 1]>::try_from(world.ns.list(NETWORK, "").await?).expect("they share one object");
    let writes = world.cloud.writes().len();

    let other = if first["spec"]["failureDomainName"] == "a" { "b" } else { "a" };
    world.ns.patch(CLUSTER, INFRA, json!({"spec": {"failureDomains": [on_shop(other)]}})).await?;
    let is_taken_over =
        |it: &Value| it["spec"]["failureDomainName"] == other && it["status"]["ready"] == true;
    let second = world.ns.wait_for(NETWORK, "demo-infra-shop", "the other's object", is_taken_over).await?;
    assert_eq!(second["spec"]["controlPlaneEndpoint"], first["spec"]["controlPlaneEndpoint"]);
    assert_eq!(world.cloud.writes().len(), writes);
    world.finish().await
}

#[tokio::test]
async fn correcting_a_network_or_an_endpoint_leaves_nothing_of_the_first_try() -> Result<()> {
    let world = World::new().await?;
    let _operator = provider().start(&world.ns).await?;
    // It keeps the cluster from being provisioned, after which nothing could be corrected.
    let mut broken = domain("b", json!({"name": seed::NETWORK_NAME}));
    broken["zone"]["name"] = json!("typo");
    let apply = async |network: &str, host: &str| {
        let domains = json!([domain("a", json!({"name": network})), broken]);
        world
            .apply(CLUSTER, INFRA, json!({"controlPlaneEndpoint": {"host": host}, "failureDomains": domains}))
            .await
    };

    for network in ["first", "second"] {
        apply(network, "198.51.100.1").await?;
        world.not_ready(NETWORK, &format!("demo-infra-{network}"), "AddressUnavailable").await?;
    }
    for host in ["203.0.113.12", "203.0.113.13", "203.0.113.14"] {
        apply("second", host).await?;
        let serves = |it: &Value| it["spec"]["controlPlaneEndpoint"]["host"] == host;
        world.ns.wait_for(NETWORK, "demo-infra-second", host, serves).await?;
        world.ns.wait_ready(NETWORK, "demo-infra-second").await?;
    }
    // The first address is the network's source NAT address.
    let addresses = ["address 203.0.113.12", "address 203.0.113.14 #CAPC_cluster_ #created_by_CAPC"];
    assert_eq!(lines_of(&world, "address"), addresses);
    assert_eq!((lines_of(&world, "network").len(), lines_of(&world, "balancer").len()), (1, 1));
    world.finish().await
}

#[tokio::test]
async fn another_accounts_namesake_is_not_used_and_the_second_networks_machines_are_let_in() -> Result<()> {
    let world = World::new().await?;
    let account = world.cloud.add_account(seed::ROOT_DOMAIN_ID, "team", Role::User);
    world.cloud.rotate_keys(&world.cloud.add_user(&account, "alice"));
    let mut teams = domain("a", json!({"name": "shop"}));
    teams["account"] = json!("team");
    let balancer = json!({"allowedCIDRs": ["198.51.100.0/24"]});
    let _operator =
        world.provision(json!({"failureDomains": [teams], "apiServerLoadBalancer": balancer})).await?;

    let domains = json!([teams, domain("b", json!({"name": "shop"}))]);
    world.ns.patch(CLUSTER, INFRA, json!({"spec": {"failureDomains": domains}})).await?;
    world.run_machine("web", json!({"failureDomainName": "b"})).await?;
    assert_eq!(lines_of(&world, "network").len(), 2);
    let rule = "firewall 6443 from 203.0.113.11/32".to_owned();
    eventually("the second network's address to be let in", async || Ok(world.made().contains(&rule)))
        .await?;
    world.finish().await
}

#[tokio::test]
async fn a_cluster_that_another_program_manages_gets_machines_and_keeps_its_network() -> Result<()> {
    let (world, _operator) = World::provisioned(on_network(json!({"name": "shop"}))).await?;
    let made = world.made();
    let managed = json!({"cluster.x-k8s.io/managed-by": "terraform"});
    world.ns.patch(CLUSTER, INFRA, json!({"metadata": {"annotations": managed}})).await?;
    let is_released = |it: &Value| it["metadata"]["finalizers"].is_null();
    world.ns.wait_for("Secret", "credentials", "its release", is_released).await?;

    // The provider makes no object for this failure domain.
    let domains =
        json!([domain("a", json!({"name": "shop"})), domain("b", json!({"name": seed::NETWORK_NAME}))]);
    world.ns.patch(CLUSTER, INFRA, json!({"spec": {"failureDomains": domains}})).await?;
    world.run_machine("web", json!({"failureDomainName": "b"})).await?;
    world.delete_all().await?;

    let [left] = <[Value; 1]>::try_from(world.ns.list(DOMAIN, "").await?).expect("one failure domain");
    assert!(left["metadata"]["ownerReferences"].is_null() && left["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(world.made(), made);
    Ok(())
}
