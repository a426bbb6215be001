//! A node's storages, and their content.

use serde_json::{Value, json};

use super::{Call, Reply, Route, privileges, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{self, Rule, optional};
use crate::property::{self, GIB};
use crate::storage::{format_of, owner_of};
use crate::task::Job;
use crate::world::{World, unix_time};
use crate::{GuestKind, StorageKind, TaskKind, Volume};

pub const READ: &str = "Datastore.Audit|Datastore.AllocateSpace";

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/storage", list).takes(&[&[
        optional("content", Rule::List(&CONTENT)),
        optional("storage", params::STORAGE),
        optional("enabled", Rule::Boolean),
        optional("format", Rule::NotSimulated),
        optional("target", Rule::NotSimulated),
    ]]),
    route("GET /nodes/{node}/storage/{storage}/status", status).needs(&[("/storage/{storage}", READ)]),
    route("GET /nodes/{node}/storage/{storage}/content", content)
        .takes(&[&[optional("content", CONTENT), optional("vmid", Rule::Vmid)]])
        .needs(&[("/storage/{storage}", READ)]),
    route("GET /nodes/{node}/storage/{storage}/content/{volume}", attributes),
    route("DELETE /nodes/{node}/storage/{storage}/content/{volume}", delete)
        .takes(&[&[optional("delay", Rule::NotSimulated)]]),
    route("GET /storage/{storage}", configuration).needs(&[("/storage/{storage}", "Datastore.Allocate")]),
];

const CAPACITY: u64 = 1000 * GIB;
const CONTENT: Rule =
    Rule::Format("images|rootdir|vztmpl|iso|backup|snippets|import", "invalid content type");

fn volumes<'a>(world: &'a World, node: &str, storage: &str) -> impl Iterator<Item = &'a Volume> {
    let prefix = format!("{storage}:");
    world
        .storages
        .volumes
        .iter()
        .filter(move |volume| volume.is_on(node) && volume.volid.starts_with(&prefix))
}

fn describe(world: &World, node: &str, storage: &str, kind: StorageKind) -> Value {
    let used =
        volumes(world, node, storage).fold(0, |used, volume| volume.size.saturating_add(used).min(CAPACITY));
    json!({
        "storage": storage, "type": kind.api_name(), "content": world.storages.content(storage).join(","),
        "active": 1, "enabled": 1, "shared": u8::from(kind == StorageKind::Nfs),
        "total": CAPACITY, "used": used, "avail": CAPACITY - used,
    })
}

fn list(world: &mut World, call: &Call) -> Result<Reply> {
    let wanted = world.storages.kinds.iter().filter(|(storage, _)| {
        call.get("storage").is_none_or(|wanted| wanted == *storage)
            && call.get("content").is_none_or(|list| {
                property::list(list).any(|item| world.storages.content(storage).contains(&item))
            })
            && world.access.require(&call.user, &format!("/storage/{storage}"), READ).is_ok()
    });
    reply(wanted.map(|(storage, kind)| describe(world, call.node(), storage, *kind)).collect::<Value>())
}

fn status(world: &mut World, call: &Call) -> Result<Reply> {
    let storage = call.text("storage");
    reply(describe(world, call.node(), storage, world.storages.kind(storage)?))
}

fn content(world: &mut World, call: &Call) -> Result<Reply> {
    let storage = call.text("storage");
    let kind = world.storages.kind(storage)?;
    let content_of = |volume: &Volume| match volume.vmid.map(|vmid| world.guests.get(&vmid)) {
        Some(Some(guest)) if guest.kind == GuestKind::Vm => "images",
        Some(_) => "rootdir",
        None => world.storages.content_of(&volume.volid).unwrap_or("vztmpl"),
    };
    let may_see = |vmid| world.access.allows(&call.user, &format!("/vms/{vmid}"), "VM.Config.Disk");
    let owner = |volume: &Volume| volume.vmid.or(world.storages.backups.get(&volume.volid).map(|it| it.vmid));
    let wanted = volumes(world, call.node(), storage).filter(|volume| {
        call.get("content").is_none_or(|wanted| wanted == content_of(volume))
            && call.number("vmid").is_none_or(|wanted| Some(wanted) == owner(volume))
            && world.storages.content(storage).contains(&content_of(volume))
            && volume.vmid.is_none_or(may_see)
            && (world.access.allows(&call.user, &format!("/storage/{storage}"), "Datastore.Allocate")
                || check_may_use_backup(world, call, &volume.volid).is_ok())
    });
    let entry = |volume: &Volume| {
        // LVM's creation time is passed on as the text that `lvs` printed.
        let ctime =
            if kind == StorageKind::LvmThin { json!(unix_time().to_string()) } else { json!(unix_time()) };
        let mut entry = json!({ "volid": volume.volid, "content": content_of(volume), "size": volume.size, "ctime": ctime });
        entry["format"] = format(&volume.volid, content_of(volume)).into();
        if let Some(vmid) = volume.vmid {
            entry["vmid"] = vmid.into();
        }
        if let Some(backup) = world.storages.backups.get(&volume.volid) {
            entry["vmid"] = backup.vmid.into();
            entry["subtype"] = backup.kind.api_name().into();
            entry["ctime"] = backup.time.into();
            if let Some(notes) = &backup.notes {
                entry["notes"] = notes.as_str().into();
            }
            if backup.protected {
                entry["protected"] = 1.into();
            }
        }
        entry
    };
    reply(wanted.map(entry).collect::<Value>())
}

/// Passes any volume that is not a backup.
fn check_may_use_backup(world: &World, call: &Call, volid: &str) -> Result {
    let Some(backup) = world.storages.backups.get(volid) else { return Ok(()) };
    world.access.require(
        &call.user,
        &format!("/storage/{}", call.text("storage")),
        "Datastore.AllocateSpace",
    )?;
    world.access.require(&call.user, &format!("/vms/{}", backup.vmid), "VM.Backup")
}

fn format(volid: &str, content: &str) -> String {
    match (content, volid.rsplit_once(".tar.")) {
        ("vztmpl", Some((_, compression))) => format!("t{compression}"),
        ("vztmpl", None) => "tar".into(),
        ("backup", Some(_)) => "tar.zst".into(),
        ("backup", None) => "vma.zst".into(),
        ("iso", _) => "iso".into(),
        ("snippets", _) => "snippet".into(),
        _ if volid.ends_with(".ova") => "ova".into(),
        _ => format_of(volid).into(),
    }
}

fn configuration(world: &mut World, call: &Call) -> Result<Reply> {
    let storage = call.text("storage");
    let kind = world.storages.kind(storage)?;
    let content = world.storages.content(storage).join(",");
    let mut data =
        json!({ "storage": storage, "type": kind.api_name(), "content": content, "digest": "0".repeat(40) });
    match world.storages.root(storage) {
        Some(path) => data["path"] = path.into(),
        None => (data["vgname"], data["thinpool"]) = ("pve".into(), "data".into()),
    }
    if kind == StorageKind::Nfs {
        data["shared"] = 1.into();
    }
    reply(data)
}

/// The path may name a volume with or without its storage.
fn volume_id(call: &Call) -> Result<String> {
    let (storage, volume) = (call.text("storage"), call.text("volume"));
    match volume.split_once(':') {
        Some((named, _)) if named != storage => {
            Err(Error::parameter("volume", format!("storage ID mismatch ({named} != {storage})\n")))
        }
        Some(_) => Ok(volume.to_owned()),
        None => Ok(format!("{storage}:{volume}")),
    }
}

fn attributes(world: &mut World, call: &Call) -> Result<Reply> {
    let volid = volume_id(call)?;
    privileges::check_may_use_volume(world, call, &volid)?;
    let size = world.storages.find(call.node(), &volid).map_or(0, |volume| volume.size);
    fail_if!(size == 0, "volume_size_info on '{volid}' failed - no format");
    let device = || volid.replacen(&format!("{}:", call.text("storage")), "/dev/pve/", 1);
    let path = world.storages.path(&volid).unwrap_or_else(device);
    reply(json!({ "path": path, "size": size, "used": size, "format": format_of(&volid) }))
}

/// Nothing checks whether a guest uses the volume, and a file that is already gone is no error.
fn delete(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, storage, volid) = (call.node().to_owned(), call.text("storage"), volume_id(call)?);
    let is_disk = world.storages.content_of(&volid)? == "images";
    match world.storages.backups.contains_key(&volid) {
        true => check_may_use_backup(world, call, &volid)?,
        false => world.access.require(&call.user, &format!("/storage/{storage}"), "Datastore.Allocate")?,
    }
    let owner = owner_of(&volid).filter(|_| is_disk).map(|vmid| format!("{vmid}@")).unwrap_or_default();
    let job = Job::new(TaskKind::DeleteVolume, format!("{owner}{storage}")).step(move |world| {
        let is_protected = world.storages.backups.get(&volid).is_some_and(|backup| backup.protected);
        fail_if!(is_protected, "cannot remove protected volume '{volid}'");
        world.storages.free(&node, &volid);
        Ok(())
    });
    reply(world.spawn(call.node(), &call.user, job))
}
