//! What CAPC leaves in CloudStack and in Kubernetes, in the forms that a running CAPC was seen to write.

use anyhow::{Context, Result};
use cloudstack_sim::seed;
use serde_json::{Value, json};

use crate::world::*;

pub const OLD_VERSION: &str = "infrastructure.cluster.x-k8s.io/v1beta2";
pub const ENDPOINT: &str = "203.0.113.20";
pub const NETWORK_OBJECT: &str = "demo-infra-office";
/// The MD5 of "a" and "demo".
const DOMAIN_OBJECT: &str = "9829b5bc65a2d6bd06dd0dd83f72d487";
const SET_UID: &str = "00000000-0000-4000-8000-00000000005e";

/// A cluster on the network `office`.
pub struct Capc<'a> {
    world: &'a World,
    network_id: String,
    pub address_id: String,
    pub rule_id: String,
    cluster: Value,
    domain: Value,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn reference(owner: &Value) -> Value {
    let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
    json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true})
}

fn tag(world: &World, kind: &str, id: &str, key: &str) -> Result<()> {
    let params = [("resourcetype", kind), ("resourceids", id), ("tags[0].key", key), ("tags[0].value", "1")];
    world.cloud.run_by_hand("createTags", &params).map(drop)
}

pub fn finalizer(kind: &str) -> String {
    let prefix = kind.replace("CloudStackAffinityGroup", "AffinityGroup").to_lowercase();
    format!("{prefix}.infrastructure.cluster.x-k8s.io")
}

/// Stores an object with CAPC's finalizer, a controller and a status.
async fn store(world: &World, mut object: Value, owner: &Value, status: Value) -> Result<Value> {
    let kind = text(&object["kind"]).to_owned();
    object["metadata"]["finalizers"] = json!([finalizer(&kind)]);
    object["metadata"]["ownerReferences"] = json!([reference(owner)]);
    let stored = world.ns.create_as("manager", object).await?;
    world.ns.patch_status(&kind, text(&stored["metadata"]["name"]), status).await?;
    Ok(stored)
}

pub fn open_egress(world: &World, network_id: &str) -> Result<()> {
    for protocol in ["tcp", "udp", "icmp"] {
        world.add("createEgressFirewallRule", &[("networkid", network_id), ("protocol", protocol)])?;
    }
    Ok(())
}

/// The CloudStackCluster as its user wrote it.
pub fn manifest() -> Value {
    let mut cluster = World::object(CLUSTER, INFRA, on_network(json!({"name": "office"})));
    cluster["apiVersion"] = json!(OLD_VERSION);
    cluster
}

/// A worker's spec. Go writes out the fields that are empty.
pub fn worker() -> Value {
    let disk = json!({"name": "small", "customSizeInGB": 0, "device": "", "filesystem": "", "label": "", "mountPath": ""});
    json!({"affinity": "anti", "diskOffering": disk, "sshKey": ""})
}

/// Makes a Machine one of the MachineSet `workers`. No CRD serves that group, so the garbage collector leaves the Machine.
pub async fn join_set(world: &World, name: &str) -> Result<()> {
    let set = json!({"apiVersion": "example.com/v1", "kind": "MachineSet", "metadata": {"name": "workers", "uid": SET_UID}});
    world
        .ns
        .patch("Machine", name, json!({"metadata": {"ownerReferences": [reference(&set)]}}))
        .await
        .map(drop)
}

impl<'a> Capc<'a> {
    /// Takes the endpoint's address, balances it, and stores the objects.
    pub async fn provision(world: &'a World, network_id: &str) -> Result<Self> {
        let address_id =
            world.add("associateIpAddress", &[("networkid", network_id), ("ipaddress", ENDPOINT)])?;
        tag(world, "PublicIpAddress", &address_id, "created_by_CAPC")?;
        let rule = [
            ("name", "Kubernetes_API_Server"),
            ("algorithm", "roundrobin"),
            ("publicport", "6443"),
            ("privateport", "6443"),
            ("publicipid", &address_id),
        ];
        let rule_id = world.add("createLoadBalancerRule", &rule)?;

        let endpoint = json!({"host": ENDPOINT, "port": 6443});
        world.ns.apply_object(manifest()).await?;
        let metadata = json!({"finalizers": [finalizer(CLUSTER)]});
        let change = json!({"metadata": metadata, "spec": {"controlPlaneEndpoint": endpoint}});
        let cluster = world.ns.patch(CLUSTER, INFRA, change).await?;
        let domains = json!({"a": {"controlPlane": true, "attributes": {"MetaHashName": DOMAIN_OBJECT}}});
        let status = json!({"ready": true, "cloudStackClusterId": "", "failureDomains": domains});
        world.ns.patch_status(CLUSTER, INFRA, status).await?;

        let mut spec = domain("a", json!({"name": "office", "id": network_id, "type": "Isolated"}));
        spec["zone"]["id"] = json!(seed::ZONE_ID);
        let domain = World::object(DOMAIN, DOMAIN_OBJECT, spec);
        let domain = store(world, domain, &cluster, json!({"ready": true})).await?;
        let spec = json!({
            "name": "office",
            "id": network_id,
            "gateway": "10.1.1.1",
            "netmask": "255.255.255.0",
            "failureDomainName": "a",
            "controlPlaneEndpoint": endpoint,
        });
        let status = json!({"ready": true, "firewallRulesOpened": true, "publicIPID": address_id, "loadBalancerRuleID": rule_id});
        store(world, World::object(NETWORK, NETWORK_OBJECT, spec), &domain, status).await?;
        Ok(Self { world, network_id: network_id.into(), address_id, rule_id, cluster, domain })
    }

    /// Tags the network as one that CAPC made for this cluster.
    pub fn own_network(&self) -> Result<()> {
        let cluster_tag = format!("CAPC_cluster_{}", text(&self.cluster["metadata"]["uid"]));
        ["created_by_CAPC", &cluster_tag]
            .iter()
            .try_for_each(|key| tag(self.world, "Network", &self.network_id, key))
    }

    pub async fn add_control_plane(&self) -> Result<()> {
        let no_disk =
            json!({"customSizeInGB": 0, "device": "", "filesystem": "", "label": "", "mountPath": ""});
        let vm_id = self.add_machine("control", json!({"diskOffering": no_disk, "sshKey": ""}), &[]).await?;
        let member = [("id", &*self.rule_id), ("virtualmachineids", &vm_id)];
        self.world.cloud.run_by_hand("assignToLoadBalancerRule", &member).map(drop)
    }

    /// A worker with a data disk, in an affinity group whose ID is returned.
    pub async fn add_worker(&self, name: &str) -> Result<String> {
        let world = self.world;
        let cluster = world.ns.get("Cluster", "demo").await?;
        let group_name =
            format!("demo-{}-AntiAffinity-workers-{SET_UID}-a", text(&cluster["metadata"]["uid"]));
        let group_id =
            world.add("createAffinityGroup", &[("name", &group_name), ("type", "host anti-affinity")])?;
        let spec = json!({"name": group_name, "id": group_id, "type": "host anti-affinity", "failureDomainName": "a"});
        let group = World::object("CloudStackAffinityGroup", &group_name.to_lowercase(), spec);
        let group = store(world, group, &self.domain, json!({"ready": true})).await?;

        let mut spec = worker();
        spec["cloudstackAffinityRef"] = json!({"kind": group["kind"], "name": group["metadata"]["name"]});
        let disk_id = self.find("listDiskOfferings", "diskoffering")?;
        self.add_machine(name, spec, &[("affinitygroupids", &group_id), ("diskofferingid", &disk_id)])
            .await?;
        join_set(world, name).await?;
        Ok(group_id)
    }

    /// Returns the VM's ID. The VM bears no mark.
    async fn add_machine(&self, name: &str, mut spec: Value, more: &[(&str, &str)]) -> Result<String> {
        let world = self.world;
        let offering_id = self.find("listServiceOfferings", "serviceoffering")?;
        let template_id = self.find("listTemplates", "template")?;
        let vm = [
            ("name", name),
            ("zoneid", seed::ZONE_ID),
            ("networkids", &self.network_id),
            ("serviceofferingid", &offering_id),
            ("templateid", &template_id),
        ];
        let vm_id = world.add("deployVirtualMachine", &[&vm, more].concat())?;
        spec["instanceID"] = json!(vm_id);
        spec["providerID"] = json!(format!("cloudstack:///{vm_id}"));
        spec["failureDomainName"] = json!("a");
        world.add_machine(name, spec).await?;
        world.ns.patch(MACHINE, name, json!({"metadata": {"finalizers": [finalizer(MACHINE)]}})).await?;
        let status = json!({"ready": true, "instanceState": "Running", "status": "Success"});
        world.ns.patch_status(MACHINE, name, status).await?;
        Ok(vm_id)
    }

    /// The ID of the catalog's first offering or template.
    fn find(&self, command: &str, item: &str) -> Result<String> {
        let reply = self.world.cloud.run_by_hand(command, &[("templatefilter", "executable")])?;
        reply[item][0]["id"].as_str().map(str::to_owned).with_context(|| format!("there is no {item}"))
    }
}
