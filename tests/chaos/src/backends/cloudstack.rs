//! CloudStack.

use std::collections::BTreeSet;

use anyhow::Result;
use cloudstack_sim::{Entry, NewEntry, Simulator, VmState};
use fault_proxy::Call;
use serde_json::{Map, Value, json};

use super::Backend;

const CREATIONS: [&str; 3] = ["create", "deploy", "associate"];
const LOSSES: [&str; 6] = [
    "destroyVirtualMachine",
    "deleteVolume",
    "deleteAffinityGroup",
    "deleteNetwork",
    "deleteVPC",
    "disassociateIpAddress",
];

pub struct CloudStack(pub Simulator);

impl CloudStack {
    /// A cloud with someone else's entry in it.
    pub fn start() -> Result<Box<dyn Backend>> {
        let cloud = Simulator::start()?;
        let bystander = cloud.add_entry(NewEntry::named("demo - demo-infra - bystander"));
        let owner = cloud.entry(&bystander).map(|entry| entry.owner_id().to_owned()).unwrap_or_default();
        cloud.add_member(&bystander, &cloud.add_vm(&owner, "bystander"));
        Ok(Box::new(Self(cloud)))
    }

    fn describe(&self, entry: &Entry) -> Value {
        let name = |id: &str| self.0.vm(id).map(|vm| vm.name).unwrap_or_default();
        let members: Map<_, _> =
            entry.members.iter().map(|it| (name(&it.vm_id), json!({"control": it.control_node}))).collect();
        json!({"uid": entry.id, "name": entry.name, "address": entry.load_balancer_ip, "members": members})
    }
}

impl Backend for CloudStack {
    fn url(&self) -> String {
        self.0.url().to_owned()
    }

    fn write_namer(&self) -> fn(&Call) -> Option<String> {
        |call| {
            let (_, command) =
                form_urlencoded::parse(call.request.body()).find(|(key, _)| key == "command")?;
            (!["list", "get", "query"].iter().any(|verb| command.starts_with(verb))).then(|| command.into())
        }
    }

    fn complaint(&self) -> &'static str {
        "a body that is not CloudStack's"
    }

    fn items(&self) -> Vec<(String, Value)> {
        let entries = self.0.entries().into_iter().enumerate();
        let entries = entries.map(|(index, entry)| (format!("entry/{index}"), self.describe(&entry)));
        let vms = self.0.vms().into_iter().filter(|vm| vm.state != VmState::Expunged);
        let vms = vms.map(|vm| (format!("vm/{}", vm.name), json!(format!("{:?}", vm.state))));
        let inventory = self.0.inventory().into_iter().map(|line| (format!("inventory/{line}"), json!(true)));
        entries.chain(vms).chain(inventory).collect()
    }

    /// A tag or a deletion may be sent twice, which does no harm.
    fn history(&self) -> Vec<String> {
        let mut accepted = self.0.writes();
        accepted.retain(|request| request.status == Some(200) && request.command != "createTags");
        let creations =
            accepted.iter().filter(|it| CREATIONS.iter().any(|verb| it.command.starts_with(verb)));
        let losses = accepted.iter().filter(|it| LOSSES.contains(&it.command.as_str()));
        let losses: BTreeSet<_> = losses.map(|it| (&it.command, it.param("id"))).collect();
        let losses = losses.into_iter().map(|(command, _)| format!("Destroy by {command}"));
        creations.map(|request| request.command.clone()).chain(losses).collect()
    }
}
