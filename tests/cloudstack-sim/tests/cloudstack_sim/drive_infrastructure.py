"""Makes and removes VMs and all around them with Apache Libcloud. Arguments: URL, API key, secret key.

Libcloud sends GET. What it cannot send goes through `cs`, by POST.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlparse

from cs import CloudStack
from libcloud.compute.base import NodeSize
from libcloud.compute.drivers.cloudstack import (
    CloudStackAffinityGroupType,
    CloudStackNodeDriver,
)
from libcloud.compute.types import NodeState
from libcloud.loadbalancer.base import Member
from libcloud.loadbalancer.drivers.cloudstack import CloudStackLBDriver

url, key, secret = sys.argv[1:]
endpoint = urlparse(url)
where = {"host": endpoint.hostname, "port": endpoint.port, "path": endpoint.path}
cloud = CloudStackNodeDriver(key, secret, secure=False, **where)
balancers = CloudStackLBDriver(key, secret, secure=False, **where)
cloud.connection.poll_interval = balancers.connection.poll_interval = 0.02
other = CloudStack(url, key, secret, method="post", poll_interval=0.02)


def named(things: Iterable[Any], name: str) -> Any:
    return next(thing for thing in things if thing.name == name)


def refusal(action: Callable[..., Any], *args: Any, **options: Any) -> str:
    try:
        action(*args, **options)
    except Exception as error:  # noqa: BLE001 - Libcloud raises a bare one for a failed job.
        return str(error)
    raise AssertionError(f"{action.__name__} was not refused")


def make_network(name: str, offering: str, **options: str) -> Any:
    found = named(cloud.ex_list_network_offerings(), offering)
    return cloud.ex_create_network(name, name, found, zone, **options)


zone = named(cloud.list_locations(), "demo-zone")
assert [project.name for project in cloud.ex_list_projects()] == ["shop"]
assert "deleteVPC" in [row["name"] for row in other.listApis()["api"]]

network = make_network("shop", "DefaultIsolatedNetworkOfferingWithSourceNatService")
cloud.ex_create_tags([network.id], "Network", {"a": "1"})
assert named(cloud.ex_list_networks(), "shop").extra["tags"] == {"a": "1"}
assert other.listTags(resourceid=network.id)["tag"][0]["key"] == "a"
cloud.ex_delete_tags([network.id], "Network", ["a"])
assert named(cloud.ex_list_networks(), "shop").extra["tags"] == {}

# Libcloud's own list fails on an offering whose size the buyer chooses.
[small] = other.listServiceOfferings(name="small")["serviceoffering"]
apart = CloudStackAffinityGroupType("host anti-affinity")
group = cloud.ex_create_affinity_group("apart", apart)
node = cloud.create_node(
    "web",
    NodeSize(small["id"], "small", small["memory"], 0, 0, 0, cloud),
    named(cloud.list_images(zone), "ubuntu"),
    location=zone,
    networks=[network],
    diskoffering=named(cloud.ex_list_disk_offerings(), "small"),
    ex_affinity_groups=[group],
    ex_ip_address="10.1.1.9",
    ex_userdata="#cloud-config",
    ex_start_vm=True,
)
assert (node.state, node.private_ips) == (NodeState.RUNNING, ["10.1.1.9"])
assert named(cloud.list_nodes(), "web").extra["affinity_group"] == [group.id]
assert cloud.ex_list_affinity_groups()[0].virtualmachine_ids == [node.id]
assert other.listVirtualMachinesMetrics(id=node.id)["count"] == 1
[source_nat] = cloud.ex_list_public_ips()
assert "source nat" in refusal(cloud.ex_release_public_ip, source_nat)

member = Member(node.id, "10.1.1.9", 8443)
balancer = balancers.create_balancer(
    "web", [member], port=443, private_port=8443, network_id=network.id
)
assert [rule.port for rule in balancers.list_balancers()] == ["443"]
assert [it.ip for it in balancers.balancer_list_members(balancer)] == ["10.1.1.9"]
assert "already mapped" in refusal(balancers.balancer_attach_member, balancer, member)
balancers.balancer_detach_member(balancer, member)

[opened] = cloud.ex_list_firewall_rules()
assert (opened.start_port, opened.cidr_list) == (443, "0.0.0.0/0")
open_port = cloud.ex_create_firewall_rule
everyone = (opened.address, "0.0.0.0/0", "tcp")
assert "conflicts with rule" in refusal(open_port, *everyone, start_port=443)
cloud.ex_delete_firewall_rule(open_port(*everyone, start_port=22))
assert cloud.ex_list_port_forwarding_rules(ipaddress_id=opened.address.id) == []
balancers.destroy_balancer(balancer)
assert cloud.ex_list_firewall_rules() == []

cloud.ex_create_egress_firewall_rule(network.id, "0.0.0.0/0", "icmp")
[egress] = cloud.ex_list_egress_firewall_rules()
assert (egress.cidr_list, egress.icmp_type) == ("10.1.1.0/24", -1)
cloud.ex_delete_egress_firewall_rule(egress)

routed = make_network("routed", "routed", gateway="10.2.0.1", netmask="255.255.255.0")
other.createRoutingFirewallRule(networkid=routed.id, protocol="tcp", fetch_result=True)
[rule] = other.listRoutingFirewallRules(networkid=routed.id)["firewallrule"]
assert rule["traffictype"] == "Ingress"
other.deleteRoutingFirewallRule(id=rule["id"], fetch_result=True)

vpc_offering = named(cloud.ex_list_vpc_offerings(), "Default VPC offering")
vpc = cloud.ex_create_vpc("10.8.0.0/16", "vpc", "vpc", vpc_offering, zone.id)
assert named(cloud.ex_list_vpcs(), "vpc").cidr == "10.8.0.0/16"
assert named(cloud.ex_list_network_acllists(), "default_allow")
tier = make_network(
    "tier",
    "DefaultIsolatedNetworkOfferingForVpcNetworks",
    gateway="10.8.1.1",
    netmask="255.255.255.0",
    vpc_id=vpc.id,
)
cloud.ex_release_public_ip(cloud.ex_allocate_public_ip(vpc_id=vpc.id))
assert "used by 1 networks" in refusal(cloud.ex_delete_vpc, vpc)
assert "Failed to delete network" in refusal(cloud.ex_delete_network, network)

assert len(cloud.list_volumes(node)) == 2
cloud.destroy_node(node, ex_expunge=True)
[data_disk] = cloud.list_volumes()
cloud.destroy_volume(data_disk)
cloud.ex_delete_affinity_group(group)
for made in [network, routed, tier]:
    cloud.ex_delete_network(made)
cloud.ex_delete_vpc(vpc)
