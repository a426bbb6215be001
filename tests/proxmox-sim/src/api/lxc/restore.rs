//! Restoring a backup as a new container. A mount point that was not backed up comes back empty.

use super::{config, options};
use crate::api::{Call, Reply, backups, guests, privileges, reply};
use crate::error::{Error, Result, fail_if};
use crate::params::Values;
use crate::property::{self, GIB, Properties};
use crate::storage::BackupInfo;
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind, USER, Version};

pub fn restore(world: &mut World, call: &Call) -> Result<Reply> {
    let vmid = call.vmid();
    let given = options::given(call);
    if call.flag("force") == Some(true) || given.keys().any(|option| options::is_disk(option)) {
        return Err(Error::new(501, "the simulator does not model a restore with 'force' or with disks"));
    }
    world.race_for_vmid(call.node(), vmid)?;
    world.check_vmid_unused(vmid)?;
    privileges::check_may_create(world, call)?;
    given
        .iter()
        .try_for_each(|(option, value)| options::check_may_change(world, call, option, Some(value)))?;
    backups::check_may_restore(world, call, call.text("ostemplate"))?;
    super::create::check_storage(world, call, storage(call))?;
    world.add_guest(GuestKind::Container, call.node(), vmid)?.set("lock", "create");

    let again = call.clone();
    let job = Job::on(GuestKind::Container, TaskKind::Restore, vmid)
        .step(move |world| unpack(world, &again, given))
        .on_failure(&format!("unable to restore CT {vmid} - "), move |world| world.remove_guest(vmid));
    reply(world.spawn(call.node(), &call.user, job))
}

fn storage(call: &Call) -> &str {
    call.get("storage").unwrap_or("local")
}

fn unpack(world: &mut World, call: &Call, given: Values) -> Result {
    let backup = backups::open(world, call.node(), call.text("ostemplate"), GuestKind::Container)?;
    let mut guest = world.container(call.node(), call.vmid())?.clone();
    guest.config.clear();
    for (option, value) in &given {
        config::apply(&mut world.storages, &mut guest, option, Some(value))?;
    }
    for (option, value) in &backup.config {
        if options::is_disk(option) {
            restore_disk(world, call, &mut guest, &backup, option)?;
        } else if option.starts_with("lxc.") && call.user != USER {
            world.tasks.warning = Some("skipping custom lxc options, restore manually as root".into());
        } else if property::family(option) == "net" {
            restore_nic(world, call, &mut guest, option, Properties::parse(value))?;
        } else if !given.contains_key(option) {
            guest.set(option, value);
        }
    }
    if world.options.version >= Version::V9_1 && guest.get("unprivileged") != Some("1") {
        world.access.require(&call.user, "/", "Sys.Modify")?;
    }
    world.guests.insert(guest.vmid, guest);
    world.access.join_pool(call.vmid(), call.get("pool"));
    guests::start_if_asked(world, call);
    Ok(())
}

fn restore_disk(
    world: &mut World,
    call: &Call,
    guest: &mut Guest,
    backup: &BackupInfo,
    option: &str,
) -> Result {
    let disk = Properties::parse(&backup.config[option]);
    if disk.volume().starts_with('/') {
        fail_if!(call.user != USER, "restoring '{option}' to bind mount is only possible for root");
        guest.set(option, &disk.to_string());
        return Ok(());
    }
    let saved = backup.disks.get(disk.volume());
    let gib = disk.get("size").and_then(property::parse_size).unwrap_or_default() as f64 / GIB as f64;
    let request = disk.with("volume", format!("{}:{gib}", storage(call)));
    let disk = world.storages.provide(&guest.node, guest.vmid, &request.to_string())?;
    if let Some(saved) = saved {
        world.storages.find(&guest.node, Properties::parse(&disk).volume())?.take_over(saved);
    }
    guest.set(option, &disk);
    Ok(())
}

/// With `unique`, the backup's device wins even over one that is given.
fn restore_nic(
    world: &mut World,
    call: &Call,
    guest: &mut Guest,
    option: &str,
    mut nic: Properties,
) -> Result {
    let is_given = guest.get(option).is_some();
    if !is_given {
        privileges::check_may_use_bridge(world, call, &nic)?;
    }
    if call.flag("unique") == Some(true) {
        nic.0.remove("hwaddr");
    } else if is_given {
        return Ok(());
    }
    config::apply(&mut world.storages, guest, option, Some(&nic.to_string()))
}
