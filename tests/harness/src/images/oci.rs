//! The OCI image format. Nothing here depends on the clock or the machine, so equal input gives equal bytes.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use super::read;
use crate::programs::sha256;

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const PLAIN_LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const GZIP_LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

/// A file in an image. It belongs to root, so the operator cannot change it.
pub struct File {
    /// Its absolute path.
    pub path: PathBuf,
    /// Its permissions.
    pub mode: u32,
    /// Its bytes.
    pub content: Vec<u8>,
}

/// A whole file system.
pub struct Layer {
    media_type: &'static str,
    content: Vec<u8>,
    unpacked_digest: String,
}

impl Layer {
    /// A layer that is quick to make.
    pub fn plain(files: &[File]) -> Result<Self> {
        Ok(Self::of_tar(tar(files)?))
    }

    /// A layer that is quick to pull.
    pub fn compressed(files: &[File]) -> Result<Self> {
        let plain = Self::plain(files)?;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        gzip.write_all(&plain.content)?;
        Ok(Self { media_type: GZIP_LAYER, content: gzip.finish()?, ..plain })
    }

    /// Like [`compressed`](Self::compressed), for files that are in a tar archive already.
    pub fn of_tar_compressed(tar: &Path) -> Result<Self> {
        // Our own gzip is not optimised in a debug build, and would take minutes over a whole system.
        let gzip = Command::new("gzip").args(["--no-name", "--stdout"]).arg(tar).output();
        let gzip = gzip.context("cannot run gzip")?;
        ensure!(gzip.status.success(), "gzip failed: {}", String::from_utf8_lossy(&gzip.stderr).trim());
        Ok(Self { media_type: GZIP_LAYER, content: gzip.stdout, unpacked_digest: digest(&read(tar)?) })
    }

    pub(super) fn of_tar(content: Vec<u8>) -> Self {
        Self { media_type: PLAIN_LAYER, unpacked_digest: digest(&content), content }
    }
}

/// An image's files for one kind of processor.
pub struct Variant {
    /// Such as `amd64`.
    pub architecture: &'static str,
    /// Its only layer.
    pub layer: Layer,
}

/// A Linux image.
pub struct Image {
    /// Its name, with the registry.
    pub repository: String,
    /// Its tag.
    pub tag: String,
    /// The user and group that it runs as.
    pub user: &'static str,
    /// The path of its program, if it has only one.
    pub entrypoint: Option<String>,
    /// Its `PATH`.
    pub search_path: &'static str,
    /// Its labels, which are also the annotations of its index.
    pub labels: BTreeMap<String, String>,
    /// One for each architecture. A Docker engine that cannot hold several loads the first.
    pub variants: Vec<Variant>,
}

impl Image {
    /// An OCI archive, which also has the `manifest.json` that `docker load` looks for.
    pub fn archive(&self) -> Result<Vec<u8>> {
        let name = format!("{}:{}", self.repository, self.tag);
        let mut layout = Layout::default();
        let (mut manifests, mut for_docker) = (Vec::new(), Vec::new());
        for variant in &self.variants {
            let layer = layout.add_blob(variant.layer.media_type, variant.layer.content.clone());
            let config = layout.add_blob(CONFIG, self.config(variant).to_string());
            if for_docker.is_empty() {
                let (config, layer) = (blob_path(&config), blob_path(&layer));
                for_docker.push(json!({"Config": config, "RepoTags": [name], "Layers": [layer]}));
            }
            let manifest =
                json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
            let mut manifest = layout.add_blob(MANIFEST, manifest.to_string());
            manifest["platform"] = json!({"os": "linux", "architecture": variant.architecture});
            manifests.push(manifest);
        }
        let mut variants = index(&manifests);
        variants["annotations"] = json!(self.labels);
        let mut image = layout.add_blob(INDEX, variants.to_string());
        image["annotations"] =
            json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": self.tag});

        layout.add("index.json", index(&[image]).to_string());
        layout.add("manifest.json", json!(for_docker).to_string());
        layout.add("oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string());
        tar(&layout.files)
    }

    fn config(&self, variant: &Variant) -> Value {
        let mut config = json!({
            "created": "1970-01-01T00:00:00Z",
            "os": "linux",
            "architecture": variant.architecture,
            "config": {
                "User": self.user,
                "Env": [format!("PATH={}", self.search_path)],
                "WorkingDir": "/",
                "Labels": self.labels,
            },
            "rootfs": {"type": "layers", "diff_ids": [variant.layer.unpacked_digest]},
        });
        if let Some(entrypoint) = &self.entrypoint {
            config["config"]["Entrypoint"] = json!([entrypoint]);
        }
        config
    }
}

/// The files of an archive.
#[derive(Default)]
struct Layout {
    files: Vec<File>,
}

impl Layout {
    fn add(&mut self, path: &str, content: impl Into<Vec<u8>>) {
        self.files.push(File { path: Path::new("/").join(path), mode: 0o644, content: content.into() });
    }

    /// Returns the blob's descriptor.
    fn add_blob(&mut self, media_type: &str, content: impl Into<Vec<u8>>) -> Value {
        let content = content.into();
        let descriptor = json!({"mediaType": media_type, "digest": digest(&content), "size": content.len()});
        self.add(&blob_path(&descriptor), content);
        descriptor
    }
}

fn index(manifests: &[Value]) -> Value {
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests})
}

fn digest(content: &[u8]) -> String {
    format!("sha256:{}", sha256(content))
}

fn blob_path(descriptor: &Value) -> String {
    format!("blobs/{}", descriptor["digest"].as_str().unwrap_or_default().replace(':', "/"))
}

/// The folders and then the files, each in the order of their paths.
fn tar(files: &[File]) -> Result<Vec<u8>> {
    let files: BTreeMap<_, _> = files.iter().map(|file| (file.path.as_path(), file)).collect();
    let folders: BTreeSet<_> = files.keys().flat_map(|path| path.ancestors().skip(1)).collect();
    let mut archive = Builder::new(Vec::new());
    let mut append = |kind, path: &Path, mode, content: &[u8]| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_size(content.len() as u64);
        let path = path.strip_prefix("/").with_context(|| format!("{} is not absolute", path.display()))?;
        anyhow::Ok(archive.append_data(&mut header, path, content)?)
    };
    for folder in folders.into_iter().filter(|folder| folder.parent().is_some()) {
        append(EntryType::Directory, folder, 0o755, &[])?;
    }
    for (path, file) in files {
        append(EntryType::Regular, path, file.mode, &file.content)?;
    }
    Ok(archive.into_inner()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layer_shows_neither_the_time_nor_the_user_nor_the_order_of_its_making() {
        let file = |path: &str, mode| File { path: path.into(), mode, content: path.into() };
        let mut files = [file("/usr/bin/tool", 0o755), file("/etc/roots", 0o644)];
        let first = Layer::compressed(&files).unwrap();
        files.reverse();
        assert_eq!(first.content, Layer::compressed(&files).unwrap().content);

        let gzip = flate2::read::GzDecoder::new(first.content.as_slice());
        assert_eq!(gzip.header().unwrap().mtime(), 0);
        let mut listing = Vec::new();
        for entry in tar::Archive::new(gzip).entries().unwrap() {
            let header = entry.unwrap().header().clone();
            assert_eq!([header.mtime(), header.uid(), header.gid()].map(Result::unwrap), [0; 3]);
            listing.push(format!("{:o} {}", header.mode().unwrap(), header.path().unwrap().display()));
        }
        assert_eq!(listing, ["755 etc", "755 usr", "755 usr/bin", "644 etc/roots", "755 usr/bin/tool"]);
    }
}
