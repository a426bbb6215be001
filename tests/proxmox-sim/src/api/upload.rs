//! Uploading a file. It replaces one of the same name without a word.
//!
//! The request is not passed on: the node that serves the API runs the task, and copies the file over SSH.

use aws_lc_rs::digest;

use super::{Call, Reply, Route, download, reply, route};
use crate::TaskKind;
use crate::error::{Error, Result, fail_if};
use crate::task::Job;
use crate::world::World;

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/storage/{storage}/upload", upload)
    .takes(&[download::FILE])
    .needs(&[("/storage/{storage}", "Datastore.AllocateTemplate")])
    .unproxied()];

fn upload(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, storage, content) = (call.node(), call.text("storage"), call.text("content"));
    download::check_parameters(call, world.options.version)?;
    let kind = world.storages.kind(storage)?.api_name();
    fail_if!(world.storages.root(storage).is_none(), "can't upload to storage type '{kind}'");
    let name = download::safe_file_name(call.text("filename"));
    download::check_extension(&name, content, world.options.version)?;
    fail_if!(
        !world.storages.holds(storage, content)?,
        "storage '{storage}' does not support '{content}' content"
    );
    fail_if!(
        !world.is_online(node),
        "can't activate storage '{storage}' on node '{node}': command '/usr/bin/ssh' failed: exit code 255"
    );
    let checksum = checksum(call)?;

    let (again, volid) = (call.clone(), format!("{storage}:{content}/{name}"));
    let job = Job::new(TaskKind::Upload, "").step(move |world| {
        let expected = again.text("checksum");
        fail_if!(
            !checksum.eq_ignore_ascii_case(expected),
            "checksum mismatch: got '{checksum}' != expect '{expected}'"
        );
        world.storages.put(again.node(), &volid, again.file.len() as u64, None, None)?;
        world.storages.find(again.node(), &volid)?.data = again.file.clone();
        Ok(())
    });
    reply(world.spawn(&world.serving_node(), &call.user, job))
}

/// Empty if the caller asks for none.
fn checksum(call: &Call) -> Result<String> {
    let algorithm = match call.text("checksum-algorithm") {
        "" => return Ok(String::new()),
        "sha1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "sha224" => &digest::SHA224,
        "sha256" => &digest::SHA256,
        "sha384" => &digest::SHA384,
        "sha512" => &digest::SHA512,
        other => return Err(Error::new(501, format!("the simulator does not model '{other}'"))),
    };
    Ok(hex::encode(digest::digest(algorithm, &call.file)))
}
