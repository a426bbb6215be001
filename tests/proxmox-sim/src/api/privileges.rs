//! Checks of privileges that containers and VMs share.

use super::{Call, storage};
use crate::USER;
use crate::error::{Error, Result, fail_if};
use crate::property::Properties;
use crate::storage::{owner_of, storage_of};
use crate::world::World;

/// Demands one of the privileges in `any_of` on the call's guest.
pub fn require(world: &World, call: &Call, any_of: &str) -> Result {
    require_on(world, call, call.vmid(), any_of)
}

/// For a guest that is yet to be made, a privilege on the pool that it will join is as good.
pub fn require_on(world: &World, call: &Call, vmid: u32, any_of: &str) -> Result {
    let holds_on = |pool| world.access.require(&call.user, &format!("/pool/{pool}"), any_of).is_ok();
    if call.get("pool").is_some_and(holds_on) {
        return Ok(());
    }
    world.access.require(&call.user, &format!("/vms/{vmid}"), any_of)
}

pub fn check_may_create(world: &World, call: &Call) -> Result {
    world.access.check_pool_exists(call.get("pool"))?;
    require(world, call, "VM.Allocate").map_err(|_| Error::new(403, "Permission check failed\n"))
}

/// Unlike other options of a new guest, tags are not covered by the pool that it will join.
pub fn check_may_tag(world: &World, call: &Call) -> Result {
    world.access.require(&call.user, &format!("/vms/{}", call.vmid()), "VM.Config.Options")
}

pub fn check_may_allocate(world: &World, call: &Call, storage: &str) -> Result {
    world.access.require(&call.user, &format!("/storage/{storage}"), "Datastore.AllocateSpace")
}

pub fn check_may_use_bridge(world: &World, call: &Call, nic: &Properties) -> Result {
    let Some(bridge) = nic.get("bridge") else { return Ok(()) };
    let vlan = nic.get("tag").map(|tag| format!("/{tag}")).unwrap_or_default();
    world.access.require(&call.user, &format!("/sdn/zones/localnetwork/{bridge}{vlan}"), "SDN.Use")
}

/// Checks the right to use a volume that exists already, or a path on the node.
pub fn check_may_use_volume(world: &World, call: &Call, volid: &str) -> Result {
    if volid.starts_with('/') {
        fail_if!(call.user != USER, "Only root can pass arbitrary filesystem paths.");
        return Ok(());
    }
    let (content, path) = (world.storages.content_of(volid)?, format!("/storage/{}", storage_of(volid)?));
    match (content, owner_of(volid)) {
        _ if world.access.allows(&call.user, &path, "Datastore.Allocate") => Ok(()),
        ("iso" | "vztmpl" | "import", _) => world.access.require(&call.user, &path, storage::READ),
        ("backup", _) => {
            let owner =
                volid.split("vzdump-").nth(1).and_then(|name| name.split('-').nth(1)).unwrap_or_default();
            world.access.require(&call.user, &path, "Datastore.AllocateSpace")?;
            world.access.require(&call.user, &format!("/vms/{owner}"), "VM.Backup")
        }
        ("images", Some(owner)) if owner == call.vmid() => Ok(()),
        ("images", Some(owner)) => {
            world.access.require(&call.user, &path, "Datastore.Audit")?;
            world.access.require(&call.user, &format!("/vms/{owner}"), "VM.Config.Disk")
        }
        _ => Err(Error::failed(format!("missing privileges to access {volid}"))),
    }
}
