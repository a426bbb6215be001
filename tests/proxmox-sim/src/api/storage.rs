//! A node's storages, their content, and pulling OCI images.

use serde_json::{Value, json};

use super::{Call, Reply, Route, reply, route};
use crate::error::{Result, fail_if};
use crate::params::{self, Rule, optional, required};
use crate::property::{self, GIB, MIB};
use crate::task::Job;
use crate::world::{World, unix_time};
use crate::{StorageKind, TaskKind, Version, Volume};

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
    route("POST /nodes/{node}/storage/{storage}/oci-registry-pull", pull)
        .takes(&[&[required("reference", REFERENCE), optional("filename", Rule::Text(1, 255))]])
        .needs(&[
            ("/storage/{storage}", "Datastore.AllocateTemplate"),
            ("/nodes/{node}", "Sys.AccessNetwork"),
        ])
        .since(Version::V9_1),
];

const CAPACITY: u64 = 1000 * GIB;
const CONTENT: Rule =
    Rule::Format("images|rootdir|vztmpl|iso|backup|snippets|import", "invalid content type");
/// An optional registry, a repository and a tag. A digest does not fit.
const REFERENCE: Rule = Rule::Pattern(concat!(
    r"([[:alnum:]]+((-+|\.)[[:alnum:]]+)*(:\d+)?/)?",
    r"[a-z0-9]+(([._/]|__|-+)[a-z0-9]+)*",
    r":\w[\w.-]{0,127}",
));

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
        "storage": storage, "type": kind.api_name(), "content": kind.content().join(","),
        "active": 1, "enabled": 1, "shared": u8::from(kind == StorageKind::Nfs),
        "total": CAPACITY, "used": used, "avail": CAPACITY - used,
    })
}

fn list(world: &mut World, call: &Call) -> Result<Reply> {
    let wanted = world.storages.kinds.iter().filter(|(storage, kind)| {
        call.get("storage").is_none_or(|wanted| wanted == *storage)
            && call
                .get("content")
                .is_none_or(|list| property::list(list).any(|item| kind.content().contains(&item)))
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
    let content_of = |volume: &Volume| if volume.vmid.is_some() { "rootdir" } else { "vztmpl" };
    let may_see = |vmid| world.access.allows(&call.user, &format!("/vms/{vmid}"), "VM.Config.Disk");
    let wanted = volumes(world, call.node(), storage).filter(|volume| {
        call.get("content").is_none_or(|wanted| wanted == content_of(volume))
            && call.number("vmid").is_none_or(|wanted| Some(wanted) == volume.vmid)
            && volume.vmid.is_none_or(may_see)
    });
    let entry = |volume: &Volume| {
        // LVM's creation time is passed on as the text that `lvs` printed.
        let ctime =
            if kind == StorageKind::LvmThin { json!(unix_time().to_string()) } else { json!(unix_time()) };
        let mut entry = json!({ "volid": volume.volid, "content": content_of(volume), "size": volume.size, "ctime": ctime });
        entry["format"] = match volume.volid.rsplit_once(".tar.") {
            Some((_, compression)) => format!("t{compression}").into(),
            None => if volume.vmid.is_some() { "raw" } else { "tar" }.into(),
        };
        if let Some(vmid) = volume.vmid {
            entry["vmid"] = vmid.into();
        }
        entry
    };
    reply(wanted.map(entry).collect::<Value>())
}

/// The file appears only when the task ends, so two pulls of one image can run side by side.
fn pull(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, storage, reference) =
        (call.node().to_owned(), call.text("storage"), call.text("reference").to_owned());
    let kind = world.storages.kind(storage)?;
    fail_if!(
        kind == StorageKind::LvmThin,
        "can't upload to storage type 'lvmthin', not a file based storage!"
    );
    let file = format!("{}.tar", safe_file_name(call.get("filename").unwrap_or(&reference)));
    let volid = format!("{storage}:vztmpl/{file}");
    fail_if!(world.storages.find(&node, &volid).is_ok(), "refusing to override existing file '{file}'");

    let job = Job::new(TaskKind::OciPull, &file).step(move |world| {
        fail_if!(
            world.faults.unpullable.contains(&reference),
            "command 'skopeo copy docker://{reference} oci-archive:/var/lib/vz/template/cache/{file}.tmp.4242' \
             failed: exit code 2\ninitializing source docker://{reference}: reading manifest: manifest unknown"
        );
        world.storages.put(&node, &volid, 24 * MIB, None, Some(reference))
    });
    reply(world.spawn(call.node(), &call.user, job))
}

fn safe_file_name(name: &str) -> String {
    let base = name.rsplit(['/', '\\']).next().unwrap_or(name);
    base.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_")
}
