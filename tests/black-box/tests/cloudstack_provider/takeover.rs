//! Starting on what CAPC made, in the forms that its source gives them.

use anyhow::{Context, Result};
use cloudstack_sim::seed;
use harness::Cluster;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::world::*;

/// Stores an object with CAPC's finalizer, a controller and a status.
async fn leave(world: &World, mut object: Value, owner: Option<&Value>, status: Value) -> Result<Value> {
    let kind = object["kind"].as_str().context("no kind")?.to_lowercase();
    object["metadata"]["finalizers"] = json!([format!("{kind}.infrastructure.cluster.x-k8s.io")]);
    if let Some(owner) = owner {
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
        object["metadata"]["ownerReferences"] = json!([reference]);
    }
    let stored = world.ns.create_as("manager", object).await?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    world.ns.patch_status(&text(&stored["kind"]), &text(&stored["metadata"]["name"]), status).await?;
    Ok(stored)
}

#[tokio::test]
async fn capcs_cluster_on_a_users_network_is_taken_over_untouched_and_cleaned_up() -> Result<()> {
    let mut world = World::new().await?;
    let network = world.add_network("office")?;
    world.add("associateIpAddress", &[("networkid", &network)])?;
    for (protocol, any) in [("tcp", ""), ("udp", ""), ("icmp", "-1")] {
        let mut rule =
            vec![("networkid", &*network), ("protocol", protocol), ("icmptype", any), ("icmpcode", any)];
        rule.retain(|(_, value)| !value.is_empty());
        world.add("createEgressFirewallRule", &rule)?;
    }
    world.before = world.cloud.inventory();

    let address =
        world.add("associateIpAddress", &[("networkid", &network), ("ipaddress", "203.0.113.20")])?;
    let tag = [
        ("resourcetype", "PublicIpAddress"),
        ("resourceids", &address),
        ("tags[0].key", "created_by_CAPC"),
        ("tags[0].value", "1"),
    ];
    world.cloud.run_by_hand("createTags", &tag)?;
    let rule = [
        ("name", "Kubernetes_API_Server"),
        ("algorithm", "roundrobin"),
        ("publicport", "6443"),
        ("privateport", "6443"),
    ];
    let rule = world.add("createLoadBalancerRule", &[&rule[..], &[("publicipid", &address)]].concat())?;
    let first = |command, item: &str| {
        Ok::<_, anyhow::Error>(
            world.cloud.run_by_hand(command, &[("templatefilter", "executable")])?[item][0]["id"].take(),
        )
    };
    let (offering, template) =
        (first("listServiceOfferings", "serviceoffering")?, first("listTemplates", "template")?);
    let (offering, template) =
        (offering.as_str().context("no offering")?, template.as_str().context("no template")?);
    let vm = [
        ("name", "control"),
        ("zoneid", seed::ZONE_ID),
        ("networkids", &network),
        ("serviceofferingid", offering),
        ("templateid", template),
    ];
    let vm = world.add("deployVirtualMachine", &vm)?;
    world.cloud.run_by_hand("assignToLoadBalancerRule", &[("id", &rule), ("virtualmachineids", &vm)])?;

    let endpoint = json!({"host": "203.0.113.20", "port": 6443});
    let mut listed = domain("a", json!({"name": "office"}));
    let mut cluster =
        World::object(CLUSTER, INFRA, json!({"controlPlaneEndpoint": endpoint, "failureDomains": [listed]}));
    cluster["apiVersion"] = json!("infrastructure.cluster.x-k8s.io/v1beta2");
    let cluster =
        leave(&world, cluster, None, json!({"ready": true, "failureDomains": {"a": {"controlPlane": true}}}))
            .await?;
    listed["zone"]["id"] = json!(seed::ZONE_ID);
    listed["zone"]["network"] = json!({"name": "office", "id": network, "type": "Isolated"});
    // The MD5 of "a" and "demo".
    let domain = leave(
        &world,
        World::object(DOMAIN, "9829b5bc65a2d6bd06dd0dd83f72d487", listed),
        Some(&cluster),
        json!({"ready": true}),
    )
    .await?;
    let spec =
        json!({"name": "office", "id": network, "failureDomainName": "a", "controlPlaneEndpoint": endpoint});
    let status = json!({"ready": true, "publicIPID": address, "loadBalancerRuleID": rule});
    leave(&world, World::object(NETWORK, "demo-infra-office", spec), Some(&domain), status).await?;
    let spec =
        json!({"instanceID": vm, "providerID": format!("cloudstack:///{vm}"), "failureDomainName": "a"});
    world.add_machine("control", spec).await?;

    let _operator = provider().start(&world.ns).await?;
    let cluster = world.ns.wait_ready(CLUSTER, INFRA).await?;
    world.ns.wait_ready(MACHINE, "control").await?;
    assert_eq!(cluster["status"]["failureDomains"][0]["name"], "a");
    assert_eq!(world.ns.list(DOMAIN, "").await?.len(), 1);
    let writes: Vec<_> = world.cloud.writes().into_iter().map(|write| write.command).collect();
    assert_eq!(writes, ["createTags"], "only the cluster's tag, which CAPC leaves off an address, is new");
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
