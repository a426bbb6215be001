//! Pushing with skopeo, which knows every registry's ways and reads the credentials of `docker login`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    str::FromStr,
};

use anyhow::{Context, Result, ensure};

const SKOPEO_VERSION: &str = "1.22.0";

/// A host, and any path below it.
#[derive(Clone)]
pub struct Registry(String);

impl Registry {
    pub fn reference(&self, operator: &str, tag: &str) -> String {
        format!("{}/{operator}:{tag}", self.0)
    }
}

impl FromStr for Registry {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_end_matches('/');
        let (host, path) = text.split_once('/').unwrap_or((text, ""));
        // Any other first word would be taken for an account on Docker Hub.
        let is_host = (host == "localhost" || host.contains(['.', ':']))
            && !host.ends_with(':')
            && host.chars().all(|it| it.is_ascii_alphanumeric() || ".-:[]".contains(it));
        ensure!(
            is_host,
            "start with the host, without a scheme or a user, as in `registry.example.com/team`"
        );
        ensure!(
            path.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || "._-/".contains(it)),
            "the path may have lower-case letters, digits, `.`, `_` and `-`. The tag goes in --tag"
        );
        Ok(Self(text.to_owned()))
    }
}

/// The skopeo in `PATH`, or else one from conda-forge. Its makers publish no binaries.
pub fn skopeo() -> Result<PathBuf> {
    if harness::run(Command::new("skopeo").arg("--version")).is_ok() {
        return Ok("skopeo".into());
    }
    let dir = harness::cached(&format!("conda-skopeo-{SKOPEO_VERSION}"), |dir| {
        let mut create = Command::new("micromamba");
        create.args(["create", "-qy", "--override-channels", "--channel=conda-forge"]);
        harness::run(create.arg(format!("skopeo={SKOPEO_VERSION}")).arg("--prefix").arg(dir)).map(drop)
    });
    Ok(dir.context("pushing needs skopeo in PATH, or micromamba to install it")?.join("bin/skopeo"))
}

/// Pushes every architecture in an archive unchanged, and returns the digest of their index.
pub fn copy(skopeo: &Path, archive: &Path, reference: &str, insecure: bool) -> Result<String> {
    let digest = tempfile::NamedTempFile::new()?;
    let mut command = Command::new(skopeo);
    // The policy says whose signatures to trust in a source, and this source is our own file.
    command.args(["--insecure-policy", "copy", "--all", "--preserve-digests", "--retry-times=3"]);
    command.args(insecure.then_some("--dest-tls-verify=false")).arg("--digestfile").arg(digest.path());
    command.arg(format!("oci-archive:{}", archive.display())).arg(format!("docker://{reference}"));
    harness::run(&mut command).with_context(|| format!("cannot push {reference}"))?;
    Ok(fs::read_to_string(digest.path())?)
}
