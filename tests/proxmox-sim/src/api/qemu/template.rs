//! Converting a VM to a template.

use super::hardware;
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Result, fail_if};
use crate::params::{Rule, optional};
use crate::storage::owner_of;
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind};

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/qemu/{vmid}/template", template)
    .takes(&[&[optional("disk", Rule::NotSimulated)]])
    .needs(&[("/vms/{vmid}", "VM.Allocate")])];

fn template(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, vmid) = (call.node().to_owned(), call.vmid());
    check(world.vm(&node, vmid)?)?;
    let job = Job::on(GuestKind::Vm, TaskKind::Template, vmid).step(move |world| convert(world, &node, vmid));
    reply(world.spawn(call.node(), &call.user, job))
}

fn check(vm: &Guest) -> Result {
    vm.check_unlocked()?;
    fail_if!(!vm.snapshots.is_empty(), "unable to create template, because VM contains snapshots");
    fail_if!(vm.is_template(), "you can't convert a template to a template");
    fail_if!(vm.running(), "you can't convert a VM to template if VM is running");
    Ok(())
}

/// The disks become base volumes, which changes their names.
pub fn convert(world: &mut World, node: &str, vmid: u32) -> Result {
    let vm = world.vm(node, vmid)?;
    check(vm)?;
    vm.set("template", "1");
    for (option, drive) in vm.disks() {
        if !hardware::is_cdrom(&drive) && owner_of(drive.volume()) == Some(vmid) {
            let base = drive.volume().replace(&format!("vm-{vmid}-"), &format!("base-{vmid}-"));
            world.storages.find(node, drive.volume())?.volid = base.clone();
            world.vm(node, vmid)?.set(&option, &drive.with("volume", base).to_string());
        }
    }
    Ok(())
}
