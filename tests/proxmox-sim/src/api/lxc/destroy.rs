//! Destroying a container.

use crate::api::{Call, Reply, Route, guests, reply, route};
use crate::error::{Result, fail_if};
use crate::params::{Rule, optional};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind};

pub const ROUTES: &[Route] = &[route("DELETE /nodes/{node}/lxc/{vmid}", destroy)
    .takes(&[&[
        optional("force", Rule::Boolean),
        optional("purge", Rule::Boolean),
        optional("destroy-unreferenced-disks", Rule::Boolean),
    ]])
    .needs(&[("/vms/{vmid}", "VM.Allocate")])];

fn destroy(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, vmid) = (call.node().to_owned(), call.vmid());
    let (force, purge) = (call.flag("force") == Some(true), call.flag("purge") == Some(true));
    let check = move |world: &World, guest: &Guest| {
        guest.check_unprotected(&format!("can't remove CT {vmid}"))?;
        guest.check_unlocked()?;
        guests::check_no_ha_resource(world, guest, purge)?;
        fail_if!(guest.running() && !force, "unable to destroy CT {vmid} - container is running");
        Ok(())
    };
    world.attachments.check_may_destroy(vmid, purge)?;
    let guest = world.container(&node, vmid)?.clone();
    check(world, &guest)?;

    let job = Job::on(GuestKind::Container, TaskKind::Destroy, vmid)
        .step(move |world| {
            let guest = world.container(&node, vmid)?.clone();
            check(world, &guest)?;
            guests::hollow_out(world, &guest)
        })
        .step(move |world| guests::remove_husk(world, vmid, purge));
    reply(world.spawn(call.node(), &call.user, job))
}
