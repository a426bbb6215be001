//! Isolated, routed and VPC networks, and the endpoint's load balancer.

use std::time::Duration;

use anyhow::Result;
use harness::{Program, eventually};
use serde_json::json;

use crate::world::*;

const TAGS: &str = "#CAPC_cluster_ #created_by_CAPC";

fn network_lines(world: &World) -> Vec<String> {
    world.made().into_iter().filter(|line| !line.starts_with("vm ") && !line.starts_with("volume ")).collect()
}

const SPARE_CLUSTERS: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $NS}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $NS}}
    resourceRules: [{apiGroups: ['*'], apiVersions: ['*'], operations: [DELETE], resources: [cloudstackclusters]}]
  validations: [{expression: 'false'}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $NS}
spec: {policyName: $NS, validationActions: [Deny]}
";

#[tokio::test]
async fn an_isolated_network_gets_an_endpoint_whose_ports_and_ranges_follow_the_spec() -> Result<()> {
    let (world, _operator) = World::provisioned(on_network(json!({"name": "Shop"}))).await?;
    let cluster = world.ns.get(CLUSTER, INFRA).await?;
    assert_eq!(cluster["spec"]["controlPlaneEndpoint"], json!({"host": "203.0.113.10", "port": 6443}));
    assert_eq!(cluster["status"]["failureDomains"][0]["name"], "a");
    world.run_machine("control", json!({})).await?;
    let open = world.made();
    let (address, network) = (format!("address 203.0.113.10 {TAGS}"), format!("network shop {TAGS}"));
    let rules = [
        "balancer 6443 from [] to [control]",
        "egress icmp",
        "egress tcp",
        "egress udp",
        "firewall 6443 from 0.0.0.0/0",
    ];
    assert_eq!(network_lines(&world), [&[&*address], &rules[..], &[&*network]].concat());

    let balancer = json!({"additionalPorts": [9345], "allowedCIDRs": ["198.51.100.7/24"]});
    world.ns.patch(CLUSTER, INFRA, json!({"spec": {"apiServerLoadBalancer": balancer}})).await?;
    let mut narrowed: Vec<_> = open.iter().filter(|line| !line.starts_with("firewall")).cloned().collect();
    narrowed.push("balancer 9345 from [] to [control]".into());
    for port in [6443, 9345] {
        narrowed.extend(
            ["10.1.1.0/24", "198.51.100.0/24", "203.0.113.10/32"]
                .map(|cidr| format!("firewall {port} from {cidr}")),
        );
    }
    narrowed.sort();
    world.wait_made(&narrowed.iter().map(String::as_str).collect::<Vec<_>>()).await?;
    world.ns.patch(CLUSTER, INFRA, json!({"spec": {"apiServerLoadBalancer": null}})).await?;
    world.wait_made(&open.iter().map(String::as_str).collect::<Vec<_>>()).await?;

    // Cluster API drains a Machine before it deletes the CloudStackMachine.
    world.ns.delete("Machine", "control").await?;
    harness::eventually("the VM to leave", async || {
        Ok(world.made().contains(&"balancer 6443 from [] to []".to_owned()))
    })
    .await?;
    assert_eq!(world.count("destroyVirtualMachine"), 0);
    world.finish().await
}

#[tokio::test]
async fn a_users_network_address_and_rules_stay_and_the_providers_own_go() -> Result<()> {
    let mut world = World::new().await?;
    let network = world.add_network("office")?;
    let address =
        world.add("associateIpAddress", &[("networkid", &network), ("ipaddress", "203.0.113.20")])?;
    let rule = [("name", "web"), ("algorithm", "roundrobin"), ("publicport", "443"), ("privateport", "443")];
    world.add("createLoadBalancerRule", &[&rule[..], &[("publicipid", &address)]].concat())?;
    world.add(
        "createEgressFirewallRule",
        &[("networkid", &network), ("protocol", "tcp"), ("startport", "443")],
    )?;
    world.before = world.cloud.inventory();

    let mut spec = on_network(json!({"id": network}));
    spec["controlPlaneEndpoint"] = json!({"host": "203.0.113.20", "port": 8443});
    // The rule that this makes must be known as the provider's all the same.
    world.cloud.drop_next_reply("createFirewallRule");
    let _operator = world.provision(spec).await?;
    world.run_machine("control", json!({})).await?;
    let own =
        ["balancer 8443 from [] to [control]", "egress icmp", "egress udp", "firewall 8443 from 0.0.0.0/0"];
    assert_eq!(network_lines(&world), own);

    world.finish().await?;
    let order: Vec<_> = world.cloud.writes().into_iter().map(|write| write.command).collect();
    let position = |command| order.iter().position(|it| it == command).unwrap();
    assert!(position("removeFromLoadBalancerRule") < position("destroyVirtualMachine"));
    Ok(())
}

#[tokio::test]
async fn a_vpc_and_a_routed_network_come_and_go() -> Result<()> {
    let in_vpc = async {
        let vpc = json!({"name": "shop", "cidr": "10.8.0.0/16"});
        let mut spec = on_network(
            json!({"name": "tier", "gateway": "10.8.1.1", "netmask": "255.255.255.0", "vpc": vpc}),
        );
        spec["apiServerLoadBalancer"] = json!({"allowedCIDRs": ["198.51.100.0/24"]});
        let (world, _operator) = World::provisioned(spec).await?;
        world.run_machine("control", json!({})).await?;
        let expected = [
            "address 203.0.113.10".to_owned(),
            format!("address 203.0.113.11 {TAGS}"),
            "balancer 6443 from [10.8.1.0/24,198.51.100.0/24,203.0.113.10/32] to [control]".to_owned(),
            format!("network tier {TAGS}"),
            format!("vpc shop {TAGS}"),
        ];
        assert_eq!(network_lines(&world), expected);
        world.finish().await
    };
    let routed = async {
        let mut spec = on_network(json!({"name": "routed", "offering": "routed"}));
        spec["controlPlaneEndpoint"] = json!({"host": "10.1.1.200"});
        let (world, _operator) = World::provisioned(spec).await?;
        assert_eq!(
            world.made(),
            [
                "egress icmp",
                "egress tcp",
                "egress udp",
                "ingress tcp 6443 from 0.0.0.0/0",
                &format!("network routed {TAGS}")
            ]
        );
        assert_eq!(world.ns.get(NETWORK, "demo-infra-routed").await?["status"]["routingMode"], "Static");
        world.finish().await
    };
    tokio::try_join!(in_vpc, routed).map(drop)
}

#[tokio::test]
async fn deleting_any_object_of_a_live_cluster_by_mistake_destroys_nothing() -> Result<()> {
    let (world, _operator) = World::provisioned(on_network(json!({"name": "shop"}))).await?;
    world.run_machine("control", json!({"affinity": "anti"})).await?;
    let (made, writes) = (world.made(), world.cloud.writes().len());

    let group = world.ns.get(MACHINE, "control").await?["spec"]["cloudstackAffinityRef"]["name"].take();
    world.ns.delete("CloudStackAffinityGroup", group.as_str().unwrap()).await?;
    world.not_ready("CloudStackAffinityGroup", group.as_str().unwrap(), "WaitingForMachines").await?;
    for kind in [NETWORK, DOMAIN] {
        let old = world.ns.list(kind, "").await?.remove(0);
        let name = old["metadata"]["name"].as_str().unwrap();
        world.ns.delete(kind, name).await?;
        world
            .ns
            .wait_for(kind, name, "a new object", |it| {
                it["metadata"]["uid"] != old["metadata"]["uid"] && it["status"]["ready"] == true
            })
            .await?;
    }
    world.ns.wait_ready(CLUSTER, INFRA).await?;
    world.ns.delete(CLUSTER, INFRA).await?;
    world.not_ready(CLUSTER, INFRA, "WaitingForMachines").await?;
    assert_eq!((world.made(), world.cloud.writes().len()), (made, writes));

    world.delete(MACHINE, "control").await?;
    world.ns.wait_gone(CLUSTER, INFRA).await?;
    assert_eq!(world.cloud.inventory(), world.before);
    Ok(())
}

#[tokio::test]
async fn a_slow_job_whose_reply_was_lost_takes_the_only_address() -> Result<()> {
    let world = World::new().await?;
    world.add_network("office")?;
    world.cloud.hold_jobs();
    world.cloud.drop_next_reply("associateIpAddress");
    let _operator = provider().start(&world.ns).await?;
    world.apply(CLUSTER, INFRA, on_network(json!({"name": "office"}))).await?;
    assert!(world.not_ready(NETWORK, "demo-infra-office", "Working").await?.contains("take the address"));
    world.cloud.release_jobs();
    world.ns.wait_ready(CLUSTER, INFRA).await?;
    assert_eq!(world.count("associateIpAddress"), 1);
    Ok(())
}

#[tokio::test]
async fn deleting_the_namespace_removes_all_that_was_made() -> Result<()> {
    let world = World::new().await?;
    let home = world.ns.cluster().namespace().await?;
    let _operator = provider().arg(format!("--namespace={}", world.ns.name())).start(&home).await?;
    world.apply(CLUSTER, INFRA, on_network(json!({"name": "shop"}))).await?;
    world.run_machine("control", json!({"affinity": "anti"})).await?;
    world.ns.patch("Machine", "control", json!({"metadata": {"finalizers": null}})).await?;

    // Kubernetes deletes one kind after the other, and may be slow to reach the cluster.
    let name = world.ns.name();
    home.apply(&SPARE_CLUSTERS.replace("$NS", name)).await?;
    let try_deleting = ["delete", CLUSTER, INFRA, "--dry-run=server", "--namespace", name];
    eventually("the policy", async || Ok(home.cluster().run(Program::KUBECTL, &try_deleting).await.is_err()))
        .await?;
    home.delete("Namespace", name).await?;
    world.not_ready(NETWORK, "demo-infra-shop", "WaitingForCluster").await?;
    home.delete("ValidatingAdmissionPolicyBinding", name).await?;
    home.with_timeout(Duration::from_secs(180)).wait_gone("Namespace", world.ns.name()).await?;
    assert_eq!(world.cloud.inventory(), world.before);
    Ok(())
}

#[tokio::test]
async fn the_clusters_mode_covers_its_network() -> Result<()> {
    let (world, _operator) = World::provisioned(on_network(json!({"name": "shop"}))).await?;
    let made = world.made();
    let metadata = json!({"annotations": {"reconcile-core/mode": "DryRun"}});
    let domains = [domain("a", json!({"name": "shop"})), domain("b", json!({"name": "shop"}))];
    let spec = json!({"apiServerLoadBalancer": {"additionalPorts": [9345]}, "failureDomains": domains});
    world.ns.patch(CLUSTER, INFRA, json!({"metadata": metadata})).await?;
    world.ns.wait_condition(CLUSTER, INFRA, "DryRun", "True", "DryRun").await?;
    world.ns.patch(CLUSTER, INFRA, json!({"spec": spec})).await?;
    assert!(world.not_ready(NETWORK, "demo-infra-shop", "DryRun").await?.contains("balance port 9345"));
    let cluster = world.ns.wait_condition(CLUSTER, INFRA, "Ready", "False", "DryRun").await?;
    assert!(cluster["status"]["failureDomains"][1].is_null(), "Cluster API would put machines there");
    assert_eq!(world.made(), made);
    Ok(())
}
