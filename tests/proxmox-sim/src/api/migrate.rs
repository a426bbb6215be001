//! Moving a guest to another node. Whatever the task finds wrong, it ends with `migration aborted`, and only
//! its log has the cause.

use serde_json::{Map, json};

use super::qemu::hardware;
use super::{Call, Reply, Route, ha, reply, route};
use crate::GuestKind::{self, Container, Vm};
use crate::error::{Error, Result, fail_if};
use crate::ha::{Command, placement, sid};
use crate::params::{self, COUNT, Param, Rule, optional, required};
use crate::property::{self, Properties};
use crate::storage::{format_of, owner_of, storage_of};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, StorageKind, TaskKind, Version};

const MIGRATE: &[(&str, &str)] = &[("/vms/{vmid}", "VM.Migrate")];
const SHARED: &[Param] =
    &[required("target", params::NODE), optional("online", Rule::Boolean), optional("bwlimit", COUNT)];
const QUESTION: &[&[Param]] = &[&[optional("target", params::NODE)]];

pub const ROUTES: &[Route] = &[
    route("POST /nodes/{node}/qemu/{vmid}/migrate", |world, call| migrate(world, call, Vm))
        .takes(&[
            SHARED,
            &[
                optional("with-local-disks", Rule::Boolean),
                optional("with-conntrack-state", Rule::Boolean).since(Version::V9_1),
                optional("targetstorage", Rule::NotSimulated),
            ],
        ])
        .needs(MIGRATE),
    route("POST /nodes/{node}/lxc/{vmid}/migrate", |world, call| migrate(world, call, Container))
        .takes(&[
            SHARED,
            &[
                optional("restart", Rule::Boolean),
                optional("timeout", COUNT),
                optional("target-storage", Rule::NotSimulated),
            ],
        ])
        .needs(MIGRATE),
    route("GET /nodes/{node}/qemu/{vmid}/migrate", |world, call| preconditions(world, call, Vm))
        .takes(QUESTION)
        .needs(MIGRATE),
    route("GET /nodes/{node}/lxc/{vmid}/migrate", |world, call| preconditions(world, call, Container))
        .takes(QUESTION)
        .needs(MIGRATE)
        .since(Version::V9_1),
];

#[derive(Clone)]
pub struct Migration {
    target: String,
    online: bool,
    with_local_disks: bool,
    /// The seconds that a running container has to shut down, if it may be restarted.
    restart: Option<u64>,
}

impl Migration {
    pub fn by_ha_manager(target: &str, online: bool) -> Self {
        Self { target: target.to_owned(), online, with_local_disks: true, restart: None }
    }
}

fn migrate(world: &mut World, call: &Call, kind: GuestKind) -> Result<Reply> {
    let migration = Migration {
        target: call.text("target").to_owned(),
        online: call.flag("online") == Some(true),
        with_local_disks: call.flag("with-local-disks") == Some(true),
        restart: (call.flag("restart") == Some(true)).then(|| call.number("timeout").unwrap_or(180)),
    };
    if migration.target == call.node() {
        return Err(Error::parameter("target", "target is local node."));
    }
    world.check_node_exists(&migration.target)?;
    let guest = world.guest(kind, call.node(), call.vmid())?.clone();
    let is_in_use = guest.running() && !migration.online && migration.restart.is_none();
    if kind == Vm {
        guest.check_unlocked()?;
        fail_if!(is_in_use, "can't migrate running VM without --online");
    }
    fail_if!(is_in_use, "can't migrate running container without --online or --restart");
    let job = if guest.ha_managed { ha_request(&guest, migration.target) } else { job(&guest, migration) };
    reply(world.spawn(call.node(), &call.user, job))
}

fn ha_request(guest: &Guest, target: String) -> Job {
    let sid = sid(guest);
    Job::new(TaskKind::HaMigrate, guest.vmid).step(move |world| {
        let failure = format!("command 'ha-manager migrate {sid} {target}' failed: exit code");
        world.ha.check_not_in_error(&sid).map_err(|error| error.behind(&format!("{failure} 255")))?;
        if let Some(other) = placement::blockers(world, &sid, &target).first() {
            return Err(Error::failed(format!(
                "{failure} 2\n- resource '{other}' on target node '{target}' in negative affinity with resource '{sid}'"
            )));
        }
        world.ha.commands.push((sid, Command::Migrate(target)));
        Ok(())
    })
}

pub fn job(guest: &Guest, migration: Migration) -> Job {
    let (kind, vmid) = (guest.kind, guest.vmid);
    let restarts = guest.running() && migration.restart.is_some();
    let (source, again, node) = (guest.node.clone(), migration.clone(), guest.node.clone());
    let aborted = |error: Error| error.behind("migration aborted");
    Job::on(kind, TaskKind::Migrate, vmid)
        .opening(move |world| prepare(world, kind, &source, vmid, &again).map_err(aborted))
        .step(move |world| {
            let guest = world.guest(kind, &node, vmid)?.clone();
            check_volumes(world, &guest, &migration).map_err(aborted)?;
            check_reachable(world, &migration.target).map_err(aborted)?;
            world.move_guest(vmid, &migration.target);
            finish(world, vmid, restarts)
        })
        .on_failure("", move |world| drop(finish(world, vmid, restarts)))
}

fn check_reachable(world: &World, node: &str) -> Result {
    fail_if!(!world.is_online(node), "Can't connect to destination address using public key");
    Ok(())
}

fn prepare(world: &mut World, kind: GuestKind, node: &str, vmid: u32, migration: &Migration) -> Result {
    check_reachable(world, &migration.target)?;
    let guest = world.guest(kind, node, vmid)?;
    guest.check_unlocked()?;
    if kind == Vm {
        fail_if!(guest.running() && !migration.online, "can't migrate running VM without --online");
        let devices = local_devices(guest);
        fail_if!(!devices.is_empty(), "can't migrate VM which uses local devices: {}", devices.join(", "));
    } else {
        for (option, disk) in guest.disks() {
            let is_local = disk.volume().starts_with('/') && !disk.is_on("shared");
            fail_if!(is_local, "cannot migrate local bind mount point '{option}'");
        }
        if guest.running() {
            fail_if!(migration.online, "lxc live migration is currently not implemented");
            let refusal = || Error::failed("running container can only be migrated in restart mode");
            guest.goes_down(migration.restart.ok_or_else(refusal)?, true);
            guest.started = None;
        }
    }
    guest.set("lock", "migrate");
    Ok(())
}

/// A mapped device ties only a running VM to its node.
fn local_devices(vm: &Guest) -> Vec<&str> {
    let is_local = |(option, value): &(&String, &String)| match property::family(option) {
        "serial" => *value != "socket",
        "usb" if hardware::main_item(value, "host") == Some("spice") => false,
        "hostpci" | "usb" => vm.running() || Properties::parse(value).get("mapping").is_none(),
        "virtiofs" => vm.running(),
        family => family == "parallel" || family == "ivshmem",
    };
    vm.config.iter().filter(is_local).map(|(option, _)| option.as_str()).collect()
}

/// The drives on a storage of the node's own: attached, unused, pending or only in a snapshot.
fn local_drives(world: &World, guest: &Guest) -> Vec<Properties> {
    let pending = guest.pending.iter().filter_map(|(option, value)| Some((option, value.as_ref()?)));
    let options = guest.config.iter().chain(pending).chain(guest.snapshots.iter().flat_map(|it| &it.config));
    let is_drive = |option: &str| {
        hardware::is_drive(option) || property::is_among(property::family(option), "rootfs mp unused")
    };
    let is_local = |drive: &Properties| {
        let kind = storage_of(drive.volume()).and_then(|storage| world.storages.kind(storage));
        kind.is_ok_and(|kind| kind != StorageKind::Nfs)
    };
    options
        .filter(|(option, _)| is_drive(option))
        .map(|(_, value)| hardware::drive(value))
        .filter(is_local)
        .collect()
}

fn check_volumes(world: &mut World, guest: &Guest, migration: &Migration) -> Result {
    for drive in local_drives(world, guest) {
        let volid = drive.volume();
        let refusal = format!("can't migrate local disk '{volid}'");
        if hardware::is_cloud_init(&drive) {
            continue;
        }
        fail_if!(hardware::is_cdrom(&drive), "{refusal}: local cdrom image");
        // A pending mount point of a container is only a request, such as `local-lvm:8`.
        let Some(owner) = owner_of(volid) else { continue };
        fail_if!(owner != guest.vmid, "{refusal}: owned by other VM (owner = VM {owner})");
        if guest.is_in_snapshot(volid) {
            fail_if!(
                guest.running(),
                "{refusal}: online storage migration not possible if non-replicated snapshot exists"
            );
            let is_zfs = world.storages.kind(storage_of(volid)?)? == StorageKind::Zfs;
            fail_if!(!is_zfs && format_of(volid) != "qcow2", "{refusal}: non-migratable snapshot exists");
        }
        let is_attached = guest.disks().iter().any(|(_, disk)| disk.volume() == volid);
        fail_if!(
            is_attached && guest.running() && !migration.with_local_disks,
            "{refusal}: can't live migrate attached local disks without with-local-disks option"
        );
        // A thin volume's name does not tell its base, so Proxmox copies such a linked clone in full.
        let is_file = world.storages.root(storage_of(volid)?).is_some();
        let origin = world.storages.find(&guest.node, volid)?.origin.clone().unwrap_or_default();
        fail_if!(
            is_file && origin.contains("base-"),
            "can't migrate '{volid}' as it's a clone of '{origin}'"
        );
    }
    Ok(())
}

/// Unlocks the guest, and starts a container that was stopped for the move, wherever it is now.
fn finish(world: &mut World, vmid: u32, restarts: bool) -> Result {
    let Some(guest) = world.guests.get_mut(&vmid) else { return Ok(()) };
    guest.config.remove("lock");
    let node = guest.node.clone();
    if restarts { super::lxc::power::boot(world, &node, vmid) } else { Ok(()) }
}

/// A node that is off counts as allowed, and so do all nodes for a guest with local disks.
fn preconditions(world: &mut World, call: &Call, kind: GuestKind) -> Result<Reply> {
    let guest = world.guest(kind, call.node(), call.vmid())?.clone();
    guest.check_unlocked()?;
    let mut allowed = Vec::new();
    let mut refused = Map::new();
    for node in world.nodes.keys().filter(|node| **node != guest.node) {
        let reasons = match ha::resources::blockers(world, &sid(&guest), node) {
            Some(blockers) => json!({ "blocking-ha-resources": blockers }),
            None => {
                allowed.push(node);
                json!({})
            }
        };
        refused.insert(node.clone(), reasons);
    }
    let running = u8::from(guest.running());
    if kind == Container {
        return reply(json!({ "running": running, "allowed-nodes": allowed, "not-allowed-nodes": refused }));
    }
    let describe =
        |drive: &Properties| json!({ "volid": drive.volume(), "cdrom": u8::from(hardware::is_cdrom(drive)) });
    let disks: Vec<_> = local_drives(world, &guest)
        .iter()
        .filter(|drive| !hardware::is_cloud_init(drive))
        .map(describe)
        .collect();
    reply(json!({
        "running": running, "allowed_nodes": allowed, "not_allowed_nodes": refused, "local_disks": disks,
        "local_resources": local_devices(&guest), "mapped-resources": [],
    }))
}
