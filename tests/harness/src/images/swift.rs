//! The image of OpenStack Swift itself, which `deploy/images/swift.sh` makes from Debian's packages.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::{Image, Layer, TestImage, Variant, read, save};
use crate::{
    programs::{cached, debian, find_in, platform, run, sha256},
    workspace,
};

/// The image's name, without a registry.
pub const NAME: &str = "openstack-swift";

const SCRIPT: &str = "deploy/images/swift.sh";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Why this machine cannot build the image of Swift, or `None` if it can.
///
/// A missing `mmdebstrap` is first unpacked into the harness's cache. Nothing is installed.
pub fn obstacle() -> Option<String> {
    search_path().err().map(|error| format!("{error:#}"))
}

/// Writes the image's files as a tar archive, from the packages that Debian has now.
pub fn build(architecture: &str, tar: &Path) -> Result<()> {
    let mut script = Command::new(workspace::root().join(SCRIPT));
    script.arg(architecture).arg(tar).env("PATH", search_path()?);
    run(&mut script).map(drop).with_context(|| format!("cannot build {NAME} for {architecture}"))
}

/// What [`build`] wrote when this machine first ran today's script.
pub fn build_once(architecture: &str) -> Result<PathBuf> {
    let recipe = sha256(&read(&workspace::root().join(SCRIPT))?);
    let dir = cached(&format!("{NAME}-{architecture}-{recipe:.12}"), |dir| {
        fs::create_dir_all(dir)?;
        build(architecture, &dir.join("files.tar"))
    })?;
    Ok(dir.join("files.tar"))
}

/// The image of those files. It has no entrypoint, since each container names its own daemon.
pub fn image(registry: &str, tag: &str, labels: BTreeMap<String, String>, variants: Vec<Variant>) -> Image {
    Image {
        repository: format!("{registry}/{NAME}"),
        tag: tag.to_owned(),
        user: "42445:42445",
        entrypoint: None,
        search_path: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        labels,
        variants,
    }
}

/// Writes an archive into `dir`. It is not compressed, because it travels no further than the node.
pub(crate) fn pack_for_tests(dir: &Path) -> Result<TestImage> {
    let architecture = platform()?.1;
    let layer = Layer::of_tar(read(&build_once(architecture)?)?);
    let image = image("harness.test", "test", BTreeMap::new(), vec![Variant { architecture, layer }]);
    let archive = dir.join(format!("{NAME}.tar"));
    save(&archive, &image.archive()?)?;
    Ok(TestImage { archive, repository: image.repository, tag: image.tag })
}

/// A `PATH` in which the script finds its programs. The error says why there is none.
fn search_path() -> Result<std::ffi::OsString> {
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    ensure!(find_in(&path, "apt-get").is_some(), "the Swift image needs a machine with apt");
    ensure!(
        nix::unistd::geteuid().is_root() || find_in(&path, "newuidmap").is_some(),
        "the Swift image needs root, or what `apt-get install uidmap` provides"
    );
    ensure!(
        Path::new(KEYRING).exists(),
        "the Swift image needs what `apt-get install debian-archive-keyring` provides"
    );
    if find_in(&path, "mmdebstrap").is_none() {
        let root = cached("debian-mmdebstrap", |dir| debian::unpack(&["mmdebstrap"], dir))
            .context("the Swift image needs what `apt-get install mmdebstrap` provides")?;
        path.push(":");
        path.push(root.join("usr/bin"));
    }
    Ok(path)
}
