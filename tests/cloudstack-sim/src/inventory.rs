//! What a test can see of the infrastructure, and do to it by hand.

use anyhow::{Result, anyhow};
use serde_json::Value;

use crate::by_hand::known;
use crate::infrastructure::{Purpose, Row, Volume};
use crate::params::Params;
use crate::world::{VmState, World};
use crate::{Simulator, api, seed};

impl Simulator {
    /// Runs a command as the root admin, with its job, and returns its reply. It is not logged.
    pub fn run_by_hand(&self, command: &str, params: &[(&str, &str)]) -> Result<Value> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        let form = form.extend_pairs(params).append_pair("command", command).finish();
        let params = Params::decode(b"", form.as_bytes());
        api::run_at_once(&mut self.state.lock(), seed::ADMIN_USER_ID, &params)
            .map_err(|error| anyhow!(error.text))
    }

    /// Stops or starts a VM, as its guest or its host would.
    pub fn set_vm_state(&self, vm_id: &str, state: VmState) {
        self.state.lock().world.set_vm_state(vm_id, state);
    }

    /// Attaches a new data disk to a VM, as a CSI driver would.
    ///
    /// # Panics
    ///
    /// There is no such VM.
    pub fn attach_volume(&self, vm_id: &str, name: &str) {
        let world = &mut self.state.lock().world;
        let owner = world.vm(vm_id).expect("the VM exists").owner.clone();
        world.infrastructure.volumes.insert(name, &owner, Volume { root: false, vm_id: Some(vm_id.into()) });
    }

    /// Replaces the zone's public addresses by these, all free.
    pub fn set_public_addresses(&self, addresses: &[&str]) {
        let world = &mut self.state.lock().world;
        let admin = known(world.account(seed::ADMIN_ACCOUNT_ID), "account", seed::ADMIN_ACCOUNT_ID);
        world.infrastructure.set_public_range(addresses.iter().map(|&it| it.to_owned()), &admin);
    }

    /// How many VMs each account or project may have. A real server exempts a root admin.
    pub fn set_vm_limit(&self, limit: usize) {
        self.state.lock().settings.vm_limit = limit;
    }

    /// One sorted line for each network, VPC, address, rule, volume, affinity group and VM that exists, without IDs.
    pub fn inventory(&self) -> Vec<String> {
        let mut lines = describe(&self.state.lock().world);
        lines.sort();
        lines
    }
}

fn describe(world: &World) -> Vec<String> {
    fn line<T>(kind: &str, row: &Row<T>) -> String {
        // A cluster's tag ends in its UID.
        let tags = row
            .tags
            .keys()
            .map(|key| format!(" #{}", key.trim_end_matches(|c: char| c != '_' && key.contains('-'))));
        format!("{kind} {}{}", row.name, tags.collect::<String>())
    }
    let all = &world.infrastructure;
    let vm_name = |id: &String| world.vm(id).map_or("", |vm| &vm.name).to_owned();
    let mut lines = Vec::new();
    lines.extend(all.networks.iter().map(|row| line("network", row)));
    lines.extend(all.vpcs.iter().map(|row| line("vpc", row)));
    lines.extend(all.addresses.iter().map(|row| line("address", row)));
    lines.extend(all.groups.iter().map(|row| format!("group {}", row.data.kind)));
    for Row { name, data, .. } in all.volumes.iter() {
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-');
        lines.push(format!("volume {name} of {}", data.vm_id.as_ref().map_or("nobody".to_owned(), vm_name)));
    }
    for Row { data: rule, .. } in all.rules.iter() {
        let port = rule.ports.map(|(port, _)| port).unwrap_or_default();
        let cidrs = rule.cidrs.join(",");
        let mut members: Vec<_> = rule.vm_ids.iter().map(vm_name).collect();
        members.sort();
        lines.push(match rule.purpose {
            Purpose::Balancing => format!("balancer {port} from [{cidrs}] to [{}]", members.join(",")),
            Purpose::Ingress if rule.address_id.is_some() => format!("firewall {port} from {cidrs}"),
            Purpose::Ingress => format!("ingress {} {port} from {cidrs}", rule.protocol),
            Purpose::Egress => format!("egress {}", rule.protocol),
        });
    }
    let vms = world.vms.iter().filter(|vm| vm.state != VmState::Expunged);
    lines.extend(vms.map(|vm| format!("vm {} {:?}", vm.name, vm.state)));
    lines
}
