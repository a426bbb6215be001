"""Makes and removes a VM and all around it with the independent client `cs`. Arguments: URL, API key, secret key."""

import sys

from cs import CloudStack, CloudStackException

url, key, secret = sys.argv[1:]
api = CloudStack(
    endpoint=url, key=key, secret=secret, method="post", poll_interval=0.05
)


def run(command, **params):
    return getattr(api, command)(fetch_result=True, **params)


def named(command, item, name, **params):
    return next(
        row["id"]
        for row in getattr(api, command)(name=name, **params)[item]
        if row["name"] == name
    )


def is_refused(command, **params):
    try:
        run(command, **params)
    except CloudStackException:
        return True
    return False


def network(name, offering, **params):
    offering_id = named("listNetworkOfferings", "networkoffering", offering)
    return api.createNetwork(
        name=name, zoneid=zone, networkofferingid=offering_id, **params
    )["network"]["id"]


assert "deployVirtualMachine" in [row["name"] for row in api.listApis()["api"]]
zone = named("listZones", "zone", "demo-zone")
net = network("shop", "DefaultIsolatedNetworkOfferingWithSourceNatService")
source_nat, address = (
    run("associateIpAddress", networkid=net)["ipaddress"]["id"] for _ in range(2)
)
assert api.listPublicIpAddresses(associatednetworkid=net)["count"] == 2
assert is_refused("disassociateIpAddress", id=source_nat)

run(
    "createTags",
    resourcetype="Network",
    resourceids=net,
    tags=[{"key": "a", "value": "1"}],
)
assert api.listTags(resourceid=net)["tag"][0]["key"] == "a"
run("deleteTags", resourcetype="Network", resourceids=net, tags=[{"key": "a"}])

group = run("createAffinityGroup", name="apart", type="host anti-affinity")[
    "affinitygroup"
]["id"]
vm = run(
    "deployVirtualMachine",
    name="web",
    zoneid=zone,
    serviceofferingid=named("listServiceOfferings", "serviceoffering", "small"),
    templateid=named(
        "listTemplates", "template", "ubuntu", templatefilter="executable"
    ),
    diskofferingid=named("listDiskOfferings", "diskoffering", "small"),
    affinitygroupids=group,
    iptonetworklist=[{"networkid": net, "ip": "10.1.1.9"}],
    details={"colour": "red"},
)["virtualmachine"]
assert (vm["state"], vm["nic"][0]["ipaddress"], vm["details"]) == (
    "Running",
    "10.1.1.9",
    {"colour": "red"},
)
assert api.listAffinityGroups(name="apart")["affinitygroup"][0][
    "virtualmachineIds"
] == [vm["id"]]

ports = {"publicport": 443, "privateport": 8443}
rule = run(
    "createLoadBalancerRule",
    name="web",
    algorithm="roundrobin",
    publicipid=address,
    **ports,
)["loadbalancer"]["id"]
assert is_refused(
    "createFirewallRule", ipaddressid=address, protocol="tcp", startport=443
), "the rule opened it"
opening = run("createFirewallRule", ipaddressid=address, protocol="tcp", startport=22)[
    "firewallrule"
]["id"]
assert api.listFirewallRules(ipaddressid=address)["count"] == 2
assert api.listPortForwardingRules(ipaddressid=address) == {}
run("assignToLoadBalancerRule", id=rule, virtualmachineids=vm["id"])
assert (
    api.listLoadBalancerRules(virtualmachineid=vm["id"])["loadbalancerrule"][0][
        "publicport"
    ]
    == "443"
)
run("removeFromLoadBalancerRule", id=rule, virtualmachineids=vm["id"])
assert api.listLoadBalancerRuleInstances(id=rule) == {}
run("deleteFirewallRule", id=opening)
run("deleteLoadBalancerRule", id=rule)
run("disassociateIpAddress", id=address)

routed = network("routed", "routed")
for kind, network_id in [("Egress", net), ("Routing", routed)]:
    egress = run(f"create{kind}FirewallRule", networkid=network_id, protocol="tcp")[
        "firewallrule"
    ]["id"]
    assert run(f"list{kind}FirewallRules", networkid=network_id)["count"] == 1
    run(f"delete{kind}FirewallRule", id=egress)

vpc_offering = named("listVPCOfferings", "vpcoffering", "Default VPC offering")
vpc = run(
    "createVPC", name="vpc", cidr="10.8.0.0/16", zoneid=zone, vpcofferingid=vpc_offering
)["vpc"]["id"]
acl = named("listNetworkACLLists", "networkacllist", "default_allow")
addresses = {"gateway": "10.8.1.1", "netmask": "255.255.255.0"}
tier = network(
    "tier",
    "DefaultIsolatedNetworkOfferingForVpcNetworks",
    vpcid=vpc,
    aclid=acl,
    **addresses,
)
assert named("listVPCs", "vpc", "vpc") == vpc
assert is_refused("deleteVPC", id=vpc)
assert is_refused("deleteNetwork", id=net)

[disk] = api.listVolumes(virtualmachineid=vm["id"], type="DATADISK")["volume"]
run("destroyVirtualMachine", id=vm["id"], expunge=True, volumeids=disk["id"])
run("deleteAffinityGroup", id=group)
for network_id in [net, routed, tier]:
    run("deleteNetwork", id=network_id)
run("deleteVPC", id=vpc)
