//! The one image that a node starts with, made from the machine's static busybox.

use std::{fs, path::Path, process::Command};

use anyhow::Result;
use serde_json::json;
use tar::{Builder, EntryType, Header};

use crate::programs::{platform, run, sha256};

/// What `image: busybox:1.37` means. The version of the machine's busybox may differ.
const IMAGE: &str = "docker.io/library/busybox:1.37";

/// The same files, as the container that holds a pod's namespaces.
pub(super) const PAUSE_IMAGE: &str = "harness.test/pause:1";

/// An archive of both images, in the format of `docker save`.
pub(super) fn archive(busybox: &Path) -> Result<Vec<u8>> {
    let layer = layer(busybox)?;
    let (os, architecture) = platform()?;
    let mut archive = Builder::new(Vec::new());
    let mut manifest = Vec::new();
    for (file, name, command) in
        [("shell.json", IMAGE, vec!["sh"]), ("pause.json", PAUSE_IMAGE, vec!["sleep", "inf"])]
    {
        let config = json!({
            "os": os,
            "architecture": architecture,
            "config": {"Cmd": command, "Env": ["PATH=/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer))]},
        });
        add(&mut archive, EntryType::Regular, file, 0o644, config.to_string().as_bytes())?;
        manifest.push(json!({"Config": file, "RepoTags": [name], "Layers": ["layer.tar"]}));
    }
    add(&mut archive, EntryType::Regular, "layer.tar", 0o644, &layer)?;
    add(&mut archive, EntryType::Regular, "manifest.json", 0o644, &serde_json::to_vec(&manifest)?)?;
    Ok(archive.into_inner()?)
}

fn layer(busybox: &Path) -> Result<Vec<u8>> {
    let mut layer = Builder::new(Vec::new());
    add(&mut layer, EntryType::Directory, "tmp", 0o1777, &[])?;
    add(&mut layer, EntryType::Directory, "bin", 0o755, &[])?;
    add(&mut layer, EntryType::Regular, "bin/busybox", 0o755, &fs::read(busybox)?)?;
    for applet in run(Command::new(busybox).arg("--list"))?.lines().filter(|applet| *applet != "busybox") {
        layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), format!("bin/{applet}"), "busybox")?;
    }
    Ok(layer.into_inner()?)
}

fn add(archive: &mut Builder<Vec<u8>>, kind: EntryType, path: &str, mode: u32, content: &[u8]) -> Result<()> {
    Ok(archive.append_data(&mut header(kind, mode, content.len()), path, content)?)
}

fn header(kind: EntryType, mode: u32, size: usize) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size as u64);
    header
}
