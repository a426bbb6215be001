//! Creating a container from an archive.
//!
//! The new container has no option but `lock: create` until the archive is unpacked. Then all of
//! them appear and the lock goes, while the task is still running.

use super::options::{self, OPTIONS};
use super::{config, power, restore};
use crate::api::{Call, Reply, Route, privileges, reply, route, storage};
use crate::error::{Error, Result, fail_if};
use crate::params::{self, Rule, TEXT, Values, optional, required};
use crate::property::Properties;
use crate::storage::storage_of;
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind, Version, ssh};

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/lxc", create).takes(&[
    OPTIONS,
    &[
        required("vmid", Rule::Vmid),
        required("ostemplate", Rule::Text(0, 255)),
        optional("storage", params::STORAGE),
        optional("start", Rule::Boolean),
        optional("password", Rule::Text(5, usize::MAX)),
        optional("ssh-public-keys", TEXT),
        optional("bwlimit", Rule::Number),
        optional("force", Rule::Boolean),
        optional("ignore-unpack-errors", Rule::Boolean),
        optional("ha-managed", Rule::NotSimulated).since(Version::V9_1),
        params::POOL,
        optional("restore", Rule::Boolean),
        optional("unique", Rule::Boolean),
    ],
])];

fn create(world: &mut World, call: &Call) -> Result<Reply> {
    if call.flag("restore") == Some(true) {
        return restore::restore(world, call);
    }
    let (node, vmid, archive) = (call.node().to_owned(), call.vmid(), call.text("ostemplate").to_owned());
    let is_pve_9 = world.options.version >= Version::V9_1;
    let unprivileged = call.flag("unprivileged").unwrap_or(is_pve_9);
    if is_pve_9 && !unprivileged {
        world.access.require(&call.user, "/", "Sys.Modify")?;
    }
    world.race_for_vmid(&node, vmid)?;
    world.check_vmid_unused(vmid)?;
    ssh::check_keys(call.text("ssh-public-keys"))?;
    privileges::check_may_create(world, call)?;
    let mut wanted = options::given(call);
    wanted.remove("unprivileged");
    wanted
        .iter()
        .try_for_each(|(option, value)| options::check_may_change(world, call, option, Some(value)))?;
    check_archive(world, call, &archive)?;
    plan_disks(world, call, &mut wanted)?;
    if unprivileged {
        wanted.insert("unprivileged".into(), "1".into());
    }

    let guest = world.add_guest(GuestKind::Container, &node, vmid)?;
    guest.set("lock", "create");
    guest.installed_keys = call.text("ssh-public-keys").to_owned();
    let pool = call.get("pool").map(str::to_owned);
    let starter = call.flag("start").unwrap_or(false).then(|| call.user.clone());
    let unpacking_node = node.clone();
    let job = Job::on(GuestKind::Container, TaskKind::Create, vmid)
        .step(move |world| unpack(world, &unpacking_node, vmid, &archive, wanted))
        .step(move |world| {
            world.access.join_pool(vmid, pool.as_deref());
            finish(world, &node, vmid, starter)
        })
        .on_failure(&format!("unable to create CT {vmid} - "), move |world| world.remove_guest(vmid));
    reply(world.spawn(call.node(), &call.user, job))
}

/// Only the name is checked here. That the file is missing shows in the task.
fn check_archive(world: &World, call: &Call, archive: &str) -> Result {
    let Some((storage, name)) = archive.split_once(':') else {
        return Err(Error::failed("Only root can pass arbitrary filesystem paths."));
    };
    world.storages.kind(storage)?;
    let is_compressed = params::is_match(r"vztmpl/[^/]+\.tar\.(gz|xz|zst|bz2)", name);
    let is_plain = world.options.version >= Version::V9_1 && params::is_match(r"vztmpl/[^/]+\.tar", name);
    fail_if!(!is_compressed && !is_plain, "unable to parse directory volume name '{name}'");
    world.access.require(&call.user, &format!("/storage/{storage}"), storage::READ)
}

/// Without `rootfs`, 4 GiB are taken from `storage`, whose default cannot hold containers.
fn plan_disks(world: &World, call: &Call, wanted: &mut Values) -> Result {
    let has_disks = wanted.keys().any(|option| options::is_disk(option));
    fail_if!(
        has_disks && !wanted.contains_key("rootfs"),
        "mount points configured, but 'rootfs' not set - aborting"
    );
    wanted.entry("rootfs".into()).or_insert_with(|| "4".into());
    for (_, value) in
        wanted.iter_mut().filter(|(option, value)| options::is_disk(option) && !value.starts_with('/'))
    {
        if value.parse::<f64>().is_ok() {
            *value = format!("{}:{value}", call.get("storage").unwrap_or("local"));
        }
        check_storage(world, call, storage_of(Properties::parse(value).volume())?)?;
    }
    Ok(())
}

pub fn check_storage(world: &World, call: &Call, storage: &str) -> Result {
    if !world.storages.holds(storage, "rootdir")? {
        let problem = format!("storage '{storage}' does not support container directories");
        return Err(Error::parameter("storage", problem));
    }
    privileges::check_may_allocate(world, call, storage)
}

fn unpack(world: &mut World, node: &str, vmid: u32, archive: &str, mut wanted: Values) -> Result {
    let mut guest = world.container(node, vmid)?.clone();
    guest.config.clear();
    let image = world.storages.find(node, archive)?.origin.clone();
    guest.set("rootfs", &world.storages.provide(node, vmid, &wanted.remove("rootfs").unwrap_or_default())?);
    guest.set("arch", "amd64");
    guest.set(
        "ostype",
        ["alpine", "ubuntu", "fedora"].into_iter().find(|name| archive.contains(name)).unwrap_or("debian"),
    );
    for (option, value) in &wanted {
        config::apply(&mut world.storages, &mut guest, option, Some(value))?;
    }
    if archive.ends_with(".tar") {
        adopt_image_settings(&mut guest);
        let own_options = image.as_ref().and_then(|image| world.faults.image_options.get(image));
        own_options.into_iter().flatten().for_each(|(option, value)| guest.set(option, value));
        world.storages.find(node, &guest.property("rootfs", "volume").unwrap_or_default())?.origin = image;
    }
    world.guests.insert(vmid, guest);
    Ok(())
}

/// What an application image brings along. It overrides `entrypoint` and `env` from the request.
fn adopt_image_settings(guest: &mut Guest) {
    guest.set("entrypoint", "/docker-entrypoint.sh");
    guest.set("env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\0LANG=C.UTF-8");
    guest.set("cmode", "console");
    guest.set("lxc.init.cwd", "/");
    guest.set("lxc.signal.halt", "SIGTERM");
    for (option, nic) in guest.devices("net").into_iter().filter(|(_, nic)| nic.get("host-managed").is_none())
    {
        guest.set(&option, &nic.with("host-managed", "1").to_string());
    }
}

/// A start asked for with the creation is a task of its own, which the caller is not told of.
fn finish(world: &mut World, node: &str, vmid: u32, starter: Option<String>) -> Result {
    let guest = world.container(node, vmid)?;
    for (option, default) in
        [("hostname", format!("CT{vmid}")), ("memory", "512".into()), ("swap", "512".into())]
    {
        guest.config.entry(option.into()).or_insert(default);
    }
    if let Some(user) = starter {
        world.spawn(node, &user, power::start_job(node, vmid));
    }
    Ok(())
}
