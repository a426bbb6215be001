//! Installing a program from its makers' release files.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use flate2::read::GzDecoder;

/// A bare executable or a gzipped tar archive, and the file that lists its SHA-256 checksum.
pub(super) struct Release {
    pub url: String,
    pub checksums: String,
}

impl Release {
    /// A release whose checksum file is named like it, with one more extension.
    pub fn beside(url: String, extension: &str) -> Self {
        Self { checksums: format!("{url}.{extension}"), url }
    }
}

/// Downloads a release, and only when its checksum is right creates `dir` with its executables.
pub(super) fn install(release: &Release, dir: &Path) -> Result<()> {
    let name = release.url.rsplit('/').next().unwrap_or_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listing = runtime.block_on(fetch(&release.checksums))?;
    let listing = String::from_utf8_lossy(&listing);
    let expected = checksum_of(name, &listing)
        .with_context(|| format!("{} has no checksum for {name}", release.checksums))?;
    let content = runtime.block_on(fetch(&release.url))?;
    let actual = sha256(&content);
    ensure!(actual == expected, "{} has the checksum {actual} instead of {expected}", release.url);

    fs::create_dir_all(dir)?;
    if name.ends_with(".tar.gz") || name.ends_with(".tgz") {
        return unpack_executables(&content, dir);
    }
    fs::write(dir.join(name), content)?;
    Ok(fs::set_permissions(dir.join(name), Permissions::from_mode(0o755))?)
}

pub(crate) fn sha256(content: &[u8]) -> String {
    hex::encode(digest(&SHA256, content))
}

async fn fetch(url: &str) -> Result<Vec<u8>> {
    let patience = Duration::from_secs(60);
    let client = reqwest::Client::builder().connect_timeout(patience).read_timeout(patience).build()?;
    let body = async { client.get(url).send().await?.error_for_status()?.bytes().await };
    Ok(body.await.with_context(|| format!("cannot download {url}"))?.into())
}

/// Reads a lone checksum, or the line for `name` in the output of `sha256sum`.
fn checksum_of<'a>(name: &str, listing: &'a str) -> Option<&'a str> {
    listing.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next().filter(|word| word.len() == 64)?;
        words.next().is_none_or(|file| file.rsplit(['/', '*']).next() == Some(name)).then_some(checksum)
    })
}

/// Puts an archive's executables directly into `dir`, whatever folders the archive has them in.
fn unpack_executables(archive: &[u8], dir: &Path) -> Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        let is_executable = entry.header().entry_type().is_file() && entry.header().mode()? & 0o100 != 0;
        if let Some(name) = entry.path()?.file_name().filter(|_| is_executable).map(ToOwned::to_owned) {
            entry.unpack(dir.join(name))?;
        }
    }
    Ok(())
}
