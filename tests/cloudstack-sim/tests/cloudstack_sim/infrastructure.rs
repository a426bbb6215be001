//! What the server's source does that a client would not expect, for networks, addresses, rules and VMs.

use std::time::Duration;

use cloudstack_sim::{Role, Simulator, VmState, seed};
use serde_json::Value;

use crate::client::*;

const ISOLATED: &str = "DefaultIsolatedNetworkOfferingWithSourceNatService";
const TIER: &str = "DefaultIsolatedNetworkOfferingForVpcNetworks";

fn id(row: &Value) -> String {
    row["id"].as_str().unwrap().to_owned()
}

/// The ID of the first offering or template whose name has this part.
fn find(cloud: &Simulator, command: &str, item: &str, name: &str) -> String {
    id(&cloud.run_by_hand(command, &[("name", name), ("templatefilter", "executable")]).unwrap()[item][0])
}

fn make(cloud: &Simulator, command: &str, params: Pairs<'_>) -> String {
    id(&cloud.run_by_hand(command, params).unwrap())
}

fn add_network(cloud: &Simulator, offering: &str, more: Pairs<'_>) -> anyhow::Result<String> {
    let offering = find(cloud, "listNetworkOfferings", "networkoffering", offering);
    let params = [("name", "shop"), ("zoneid", seed::ZONE_ID), ("networkofferingid", &offering)];
    Ok(id(&cloud.run_by_hand("createNetwork", &[&params, more].concat())?["network"]))
}

/// Returns the first reply of a deploy with a data disk.
async fn deploy(cloud: &Simulator, admin: &Client, more: Pairs<'_>) -> Value {
    let offering = find(cloud, "listServiceOfferings", "serviceoffering", "small");
    let disk = find(cloud, "listDiskOfferings", "diskoffering", "small");
    let template = find(cloud, "listTemplates", "template", "ubuntu");
    let params = [
        ("zoneid", seed::ZONE_ID),
        ("serviceofferingid", &offering),
        ("diskofferingid", &disk),
        ("templateid", &template),
    ];
    admin.ok("deployVirtualMachine", &[&params, more].concat()).await
}

fn lines(cloud: &Simulator, start: &str) -> Vec<String> {
    cloud.inventory().into_iter().filter(|line| line.starts_with(start)).collect()
}

#[test]
fn each_mistake_in_a_network_or_a_rule_is_refused_in_the_servers_words() {
    let cloud = Simulator::start().unwrap();
    let network = add_network(&cloud, ISOLATED, &[]).unwrap();
    let routed = add_network(&cloud, "routed", &[("cidrsize", "26")]).unwrap();
    let offering = find(&cloud, "listVPCOfferings", "vpcoffering", "Default");
    let vpc =
        [("name", "vpc"), ("cidr", "10.8.0.0/16"), ("zoneid", seed::ZONE_ID), ("vpcofferingid", &offering)];
    let vpc = make(&cloud, "createVPC", &vpc);
    let range = |gateway, netmask| [("vpcid", &*vpc), ("gateway", gateway), ("netmask", netmask)];
    let tier = add_network(&cloud, TIER, &range("10.8.1.1", "255.255.255.0")).unwrap();
    for (offering, more, words) in [
        ("routed", &[][..], "cidr size is required"),
        (ISOLATED, &[("cidrsize", "24")], "only applicable"),
        (TIER, &range("10.8.0.1", "255.255.240.0"), "crosses other network"),
    ] {
        let error = add_network(&cloud, offering, more).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }

    let egress = "createEgressFirewallRule";
    let out = |protocol| [("networkid", &*network), ("protocol", protocol)];
    make(&cloud, egress, &out("tcp"));
    make(&cloud, egress, &out("icmp"));
    make(&cloud, egress, &[&out("tcp")[..], &[("startport", "80")]].concat());
    let source_nat = id(&cloud.run_by_hand("listPublicIpAddresses", &[]).unwrap()["publicipaddress"][0]);
    let balancer = [("name", "a"), ("algorithm", "source"), ("publicport", "1"), ("privateport", "1")];
    for (command, params, more, words) in [
        (egress, &out("tcp")[..], &[("cidrlist", "0.0.0.0/0")][..], "There is already"),
        (egress, &out("icmp"), &[("icmptype", "-1")], "conflicts with existing rule"),
        (egress, &out("tcp"), &[("startport", "79"), ("endport", "81")], "conflicts with rule"),
        (egress, &out("udp"), &[("icmptype", "-1")], "for ICMP protocol only"),
        (egress, &out("icmp"), &[("startport", "1")], "when protocol is ICMP"),
        (egress, &out("udp"), &[("startport", "2"), ("endport", "1")], "bigger than end port"),
        (egress, &out("sctp"), &[], "not supported"),
        (egress, &[("networkid", &routed)], &[("protocol", "tcp")], "routing firewall API"),
        ("associateIpAddress", &[("networkid", &tier)], &[], "Specify vpcId"),
        (
            "createLoadBalancerRule",
            &balancer,
            &[("publicipid", &source_nat), ("networkid", &tier)],
            "SourceNat",
        ),
    ] {
        let error = cloud.run_by_hand(command, &[params, more].concat()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(lines(&cloud, "address").len(), 1, "an address whose job failed is released");
}

#[tokio::test]
async fn an_admin_sees_the_networks_of_its_whole_domain_unless_it_names_an_account() {
    let (cloud, admin) = start();
    let alice = tenant(&cloud, seed::ROOT_DOMAIN_ID, "team", Role::User).client;
    let offering = find(&cloud, "listNetworkOfferings", "networkoffering", ISOLATED);
    alice
        .ok("createNetwork", &[("name", "shop"), ("zoneid", seed::ZONE_ID), ("networkofferingid", &offering)])
        .await;

    assert_eq!(admin.ok("listNetworks", &[]).await["network"][0]["account"], "team");
    let own = admin.ok("listNetworks", &[("account", "admin"), ("domainid", seed::ROOT_DOMAIN_ID)]).await;
    assert_eq!((&own["count"], id(&own["network"][0])), (&1.into(), seed::NETWORK_ID.to_owned()));
}

#[tokio::test]
async fn an_address_joins_its_network_in_the_job_and_keeps_its_id_but_not_its_tags() {
    let (cloud, admin) = start();
    cloud.set_job_duration(Duration::ZERO);
    let network = add_network(&cloud, ISOLATED, &[]).unwrap();
    let show = async || {
        admin.ok("listPublicIpAddresses", &[("allocatedonly", "false")]).await["publicipaddress"][0].take()
    };
    let free = show().await;

    cloud.hold_jobs();
    let address = id(&admin.ok("associateIpAddress", &[("networkid", &network)]).await);
    let taken = show().await;
    assert_eq!((&taken["state"], taken.get("associatednetworkid")), (&"Allocating".into(), None));
    cloud.release_jobs();
    assert_eq!(show().await["associatednetworkid"], network);

    let tag = [
        ("resourcetype", "PublicIpAddress"),
        ("resourceids", &address),
        ("tags[0].key", "a"),
        ("tags[0].value", "1"),
    ];
    cloud.run_by_hand("createTags", &tag).unwrap();
    cloud.run_by_hand("disassociateIpAddress", &[("id", &address)]).unwrap();
    assert_eq!(make(&cloud, "associateIpAddress", &[("networkid", &network)]), id(&free));
    assert_eq!(lines(&cloud, "address"), ["address 203.0.113.10"]);
}

#[tokio::test]
async fn a_failed_deploy_takes_its_disks_and_a_failed_destroy_leaves_one_detached() {
    let (cloud, admin) = start();
    let on_shared = [("networkids", seed::NETWORK_ID), ("name", "web")];
    cloud.set_job_duration(Duration::ZERO);
    cloud.fail_next_job("deployVirtualMachine", 533, "No host");
    let failed = id(&deploy(&cloud, &admin, &on_shared[..1]).await);
    assert_eq!((cloud.vm(&failed).unwrap().state, lines(&cloud, "volume").len()), (VmState::Error, 0));

    let vm = id(&deploy(&cloud, &admin, &on_shared).await);
    let disk = id(&admin.ok("listVolumes", &[("type", "DATADISK")]).await["volume"][0]);
    let destroy = [("id", &*vm), ("expunge", "true"), ("volumeids", &disk)];
    cloud.fail_next_job("destroyVirtualMachine", 530, "Failed to expunge vm");
    admin.ok("destroyVirtualMachine", &destroy).await;
    assert_eq!(lines(&cloud, "volume"), ["volume DATA of nobody", "volume ROOT of web"]);
    let error = cloud.run_by_hand("destroyVirtualMachine", &destroy).unwrap_err();
    assert!(error.to_string().contains("not DATADISK attached"), "{error}");

    cloud.set_job_duration(Duration::from_secs(3600));
    let waiting = id(&deploy(&cloud, &admin, &on_shared[..1]).await);
    assert_eq!(cloud.vm(&waiting).unwrap().state, VmState::Stopped);
}

#[test]
fn a_deleted_affinity_groups_id_is_unknown() {
    let cloud = Simulator::start().unwrap();
    let group = make(&cloud, "createAffinityGroup", &[("name", "apart"), ("type", "host anti-affinity")]);
    cloud.run_by_hand("deleteAffinityGroup", &[("id", &group)]).unwrap();
    let error = cloud.run_by_hand("listAffinityGroups", &[("id", &group)]).unwrap_err();
    assert!(error.to_string().contains("entity does not exist"), "{error}");
}
