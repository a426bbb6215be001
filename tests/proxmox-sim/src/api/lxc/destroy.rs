//! Destroying a container.

use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Result, fail_if};
use crate::params::{Rule, optional};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, TaskKind};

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
    let check = move |guest: &Guest| {
        guest.check_unprotected(&format!("can't remove CT {vmid}"))?;
        guest.check_unlocked()?;
        fail_if!(
            guest.ha_managed && !purge,
            "unable to remove CT {vmid} - used in HA resources and purge parameter not set."
        );
        fail_if!(guest.running() && !force, "unable to destroy CT {vmid} - container is running");
        Ok(())
    };
    check(world.container(&node, vmid)?)?;

    // Between the steps the VMID is held by a husk that has no hostname and no description.
    let job = Job::new(TaskKind::Destroy, vmid)
        .step(move |world| {
            let guest = world.container(&node, vmid)?;
            check(guest)?;
            (guest.started, guest.config) = (None, [("lock".into(), "destroyed".into())].into());
            world.free_disks(vmid);
            Ok(())
        })
        .step(move |world| {
            world.access.acl.remove(&format!("/vms/{vmid}"));
            world.remove_guest(vmid);
            Ok(())
        });
    reply(world.spawn(call.node(), &call.user, job))
}
