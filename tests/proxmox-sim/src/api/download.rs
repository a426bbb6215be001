//! Fetching files from URLs and OCI registries. Nothing is really fetched.
//!
//! A file appears only when its task ends, so two tasks for one file can run side by side.

use super::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{self, Param, Rule, TEXT, optional, required};
use crate::property::MIB;
use crate::task::Job;
use crate::world::World;
use crate::{TaskKind, Version};

/// What a download and an upload both say about their file.
pub const FILE: &[Param] = &[
    required("content", Rule::OneOf(&["iso", "vztmpl", "import"])),
    required("filename", Rule::Text(0, 255)),
    optional("checksum", TEXT),
    optional("checksum-algorithm", Rule::OneOf(&["md5", "sha1", "sha224", "sha256", "sha384", "sha512"])),
];

pub const ROUTES: &[Route] = &[
    route("POST /nodes/{node}/storage/{storage}/download-url", download)
        .takes(&[
            FILE,
            &[
                required("url", Rule::Pattern("https?://.*")),
                optional("compression", TEXT),
                optional("verify-certificates", Rule::Boolean),
            ],
        ])
        .needs(&[("/storage/{storage}", "Datastore.AllocateTemplate")]),
    route("POST /nodes/{node}/storage/{storage}/oci-registry-pull", pull)
        .takes(&[&[required("reference", REFERENCE), optional("filename", Rule::Text(1, 255))]])
        .needs(&[
            ("/storage/{storage}", "Datastore.AllocateTemplate"),
            ("/nodes/{node}", "Sys.AccessNetwork"),
        ])
        .since(Version::V9_1),
];

/// An optional registry, a repository and a tag. A digest does not fit.
const REFERENCE: Rule = Rule::Pattern(concat!(
    r"([[:alnum:]]+((-+|\.)[[:alnum:]]+)*(:\d+)?/)?",
    r"[a-z0-9]+(([._/]|__|-+)[a-z0-9]+)*",
    r":\w[\w.-]{0,127}",
));
/// The checksum of a file that is known only to differ from the one expected.
const OTHER_CHECKSUM: &str = "0000000000000000000000000000000000000000";

fn download(world: &mut World, call: &Call) -> Result<Reply> {
    let may_modify =
        ["Sys.Audit", "Sys.Modify"].iter().all(|needed| world.access.allows(&call.user, "/", needed));
    if !may_modify
        && !world.access.allows(&call.user, &format!("/nodes/{}", call.node()), "Sys.AccessNetwork")
    {
        return Err(Error::new(403, "Permission check failed\n"));
    }
    check_parameters(call, world.options.version)?;
    let (storage, content) = (call.text("storage"), call.text("content"));
    check_storage(world, storage, content)?;
    let file = safe_file_name(call.text("filename"));
    check_extension(&file, content, world.options.version)?;

    let (again, volid) = (call.clone(), format!("{storage}:{content}/{file}"));
    let existed = world.storages.find(call.node(), &volid).is_ok();
    let job = Job::new(TaskKind::Download, &file).step(move |world| {
        check_compression(&again)?;
        if existed { check_existing(world, &again, &volid) } else { fetch(world, &again, &volid) }
    });
    reply(world.spawn(call.node(), &call.user, job))
}

pub fn check_parameters(call: &Call, version: Version) -> Result {
    if version < Version::V8_4 && call.text("content") == "import" {
        let problem = "value 'import' does not have a value in the enumeration 'iso, vztmpl'";
        return Err(Error::parameter("content", problem));
    }
    for (given, needed) in [("checksum", "checksum-algorithm"), ("checksum-algorithm", "checksum")] {
        if call.get(given).is_some() && call.get(needed).is_none() {
            return Err(Error::parameter(
                needed,
                format!("missing property - '{given}' requires this property"),
            ));
        }
    }
    Ok(())
}

fn check_storage(world: &World, storage: &str, content: &str) -> Result {
    let kind = world.storages.kind(storage)?.api_name();
    fail_if!(
        world.storages.root(storage).is_none(),
        "can't upload to storage type '{kind}', not a file based storage!"
    );
    fail_if!(
        !world.storages.holds(storage, content)?,
        "storage '{storage}' is not configured for content-type '{content}'"
    );
    Ok(())
}

pub fn check_extension(file: &str, content: &str, version: Version) -> Result {
    let (pattern, complaint) = match content {
        "iso" => (r"(?i).+\.(iso|img)", "wrong file extension"),
        "vztmpl" if version >= Version::V9_1 => (r"(?i).+\.tar(\.(gz|xz|zst|bz2))?", "wrong file extension"),
        "vztmpl" => (r"(?i).+\.tar\.(gz|xz|zst|bz2)", "wrong file extension"),
        _ => (r".+\.(ova|qcow2|raw|vmdk)", "invalid filename or wrong extension"),
    };
    if params::is_match(pattern, file) { Ok(()) } else { Err(Error::parameter("filename", complaint)) }
}

fn check_compression(call: &Call) -> Result {
    let (content, compression) = (call.text("content"), call.text("compression"));
    fail_if!(!compression.is_empty() && content != "iso", "decompression not supported for {content}");
    fail_if!(!["", "gz", "lzo", "zst", "bz2"].contains(&compression), "no decompression method found");
    Ok(())
}

/// A file that is already there is accepted only if it has the expected checksum.
fn check_existing(world: &mut World, call: &Call, volid: &str) -> Result {
    let (expected, path) = (call.text("checksum"), world.storages.path(volid).unwrap_or_default());
    fail_if!(expected.is_empty(), "refusing to override existing file '{path}'");
    // What was decompressed no longer has the checksum of its download.
    let origin = world.storages.find(call.node(), volid)?.origin.clone();
    let actual = match origin.filter(|_| call.text("compression").is_empty()) {
        Some(url) if world.faults.checksums.contains_key(&url) => &world.faults.checksums[&url],
        Some(url) if url == call.text("url") => expected,
        _ => OTHER_CHECKSUM,
    };
    fail_if!(
        !actual.eq_ignore_ascii_case(expected),
        "checksum mismatch: got '{actual}' != expect '{expected}', aborting"
    );
    Ok(())
}

fn fetch(world: &mut World, call: &Call, volid: &str) -> Result {
    let (url, expected) = (call.text("url"), call.text("checksum"));
    fail_if!(world.faults.missing.contains(url), "download failed: exit code 8\nERROR 404: Not Found.");
    let actual = world.faults.checksums.get(url).map_or(expected, String::as_str);
    fail_if!(
        !expected.is_empty() && !actual.eq_ignore_ascii_case(expected),
        "checksum mismatch: got '{actual}' != expect '{expected}'"
    );
    world.storages.put(call.node(), volid, 600 * MIB, None, Some(url.to_owned()))
}

fn pull(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, storage, reference) =
        (call.node().to_owned(), call.text("storage"), call.text("reference").to_owned());
    check_storage(world, storage, "vztmpl")?;
    let file = format!("{}.tar", safe_file_name(call.get("filename").unwrap_or(&reference)));
    let volid = format!("{storage}:vztmpl/{file}");
    fail_if!(world.storages.find(&node, &volid).is_ok(), "refusing to override existing file '{file}'");

    let job = Job::new(TaskKind::OciPull, &file).step(move |world| {
        fail_if!(
            world.faults.missing.contains(&reference),
            "command 'skopeo copy docker://{reference} oci-archive:/var/lib/vz/template/cache/{file}.tmp.4242' \
             failed: exit code 2\ninitializing source docker://{reference}: reading manifest: manifest unknown"
        );
        world.storages.put(&node, &volid, 24 * MIB, None, Some(reference))
    });
    reply(world.spawn(call.node(), &call.user, job))
}

pub fn safe_file_name(name: &str) -> String {
    let base = name.rsplit(['/', '\\']).next().unwrap_or(name);
    base.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_")
}
