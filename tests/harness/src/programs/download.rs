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

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
        process::Command,
    };

    use flate2::{Compression, write::GzEncoder};

    use super::*;
    use crate::programs::run;

    const TOOL: &[u8] = b"#!/bin/sh\necho installed\n";

    /// Serves one file and its checksums on loopback, and installs the file from there.
    fn install_from(
        name: &str,
        content: &[u8],
        checksums: Option<String>,
    ) -> (Result<()>, tempfile::TempDir) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let release =
            Release::beside(format!("http://{}/v1/{name}", listener.local_addr().unwrap()), "sha256");
        let content = content.to_vec();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let (code, body) = match &checksums {
                    _ if !head[0].contains(".sha256") => (200, content.as_slice()),
                    Some(checksums) => (200, checksums.as_bytes()),
                    None => (404, b"no such file".as_slice()),
                };
                write!(client, "HTTP/1.1 {code} -\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
                client.write_all(body).unwrap();
            }
        });
        let cache = tempfile::tempdir().unwrap();
        (install(&release, &cache.path().join("dir")), cache)
    }

    fn archive() -> Vec<u8> {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (path, mode) in [("tool-v1/README.md", 0o644), ("tool-v1/tool", 0o755)] {
            let mut header = tar::Header::new_gnu();
            header.set_mode(mode);
            header.set_size(TOOL.len() as u64);
            archive.append_data(&mut header, path, TOOL).unwrap();
        }
        archive.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn a_release_with_the_right_checksum_is_installed() {
        let (archive, other) = (archive(), sha256(b"other"));
        let cases = [
            ("tool", TOOL, sha256(TOOL)),
            ("tool.tgz", &archive, format!("{} *release/tool.tgz\n", sha256(&archive))),
            (
                "tool.tar.gz",
                &archive,
                format!("{other}  old-tool.tar.gz\n{}  tool.tar.gz\n", sha256(&archive)),
            ),
        ];
        for (name, content, checksums) in cases {
            let (result, cache) = install_from(name, content, Some(checksums));
            result.unwrap();
            assert_eq!(fs::read_dir(cache.path().join("dir")).unwrap().count(), 1, "{name}");
            let tool = cache.path().join("dir/tool");
            assert_eq!(tool.metadata().unwrap().permissions().mode() & 0o777, 0o755, "{name}");
            assert_eq!(run(Command::new("sh").arg(tool)).unwrap(), "installed\n", "{name}");
        }
    }

    #[test]
    fn a_release_that_cannot_be_verified_leaves_nothing() {
        let cases = [
            (Some(sha256(b"other")), "instead of"),
            (Some(format!("{}  another-tool\n", sha256(TOOL))), "has no checksum for tool"),
            (Some("<html>Sign in</html>".to_owned()), "has no checksum for tool"),
            (None, "404"),
        ];
        for (checksums, expected) in cases {
            let (result, cache) = install_from("tool", TOOL, checksums);
            let error = format!("{:#}", result.unwrap_err());
            assert!(error.contains(expected), "{error}");
            assert!(!cache.path().join("dir").exists());
        }
    }
}
