//! Container images, made without a container engine. `cargo xtask image` shares this code.

mod oci;
pub mod swift;

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};

pub use self::{
    oci::{File, Image, Layer, Variant},
    swift::obstacle as swift_obstacle,
};
use crate::{programs::platform, sandbox::lock, workspace};

/// The user and group that an operator runs as. Only a number lets a kubelet check `runAsNonRoot`.
pub const USER: &str = "65532:65532";

/// The `PATH` in an operator's image.
pub const SEARCH_PATH: &str = "/usr/local/bin";

/// An image for [`Node::load_image`](crate::Node::load_image).
#[derive(Clone)]
pub struct TestImage {
    /// The OCI archive.
    pub archive: PathBuf,
    /// Such as `harness.test/entangle-operator`.
    pub repository: String,
    /// `test`.
    pub tag: String,
}

impl TestImage {
    /// What a pod's `image` is set to.
    pub fn reference(&self) -> String {
        format!("{}:{}", self.repository, self.tag)
    }
}

/// The image of the binary that the other tests run, packed once per process.
///
/// A static build would compile every dependency again. So if the binary is not static, the image also holds
/// the shared libraries that it links. In all else it is laid out like a released one.
pub async fn test_image(operator: &str) -> Result<TestImage> {
    static PACKED: Mutex<BTreeMap<String, TestImage>> = Mutex::new(BTreeMap::new());
    let operator = operator.to_owned();
    tokio::task::spawn_blocking(move || {
        let mut packed = lock(&PACKED);
        if let Some(image) = packed.get(&operator) {
            return Ok(image.clone());
        }
        let image = pack_for_tests(&operator).with_context(|| format!("cannot pack {operator}"))?;
        packed.insert(operator, image.clone());
        Ok(image)
    })
    .await?
}

/// An image of programs from this machine, each at the path beside it, with the libraries that they link.
pub fn program_image(name: &str, programs: &[(&str, &Path)]) -> Result<TestImage> {
    let mut files = Vec::new();
    for (path, program) in programs {
        files.push(File { path: path.into(), mode: 0o755, content: read(program)? });
        files.extend(shared_libraries(program)?);
    }
    pack(name, programs.first().context("an image needs a program")?.0.to_owned(), &files)
}

/// Where an operator's image has its binary.
pub fn entrypoint(operator: &str) -> String {
    format!("/usr/local/bin/{operator}")
}

/// Everything in a released image.
pub fn files(operator: &str, binary: &Path) -> Result<Vec<File>> {
    Ok(vec![
        File { path: "/etc/ssl/certs/ca-certificates.crt".into(), mode: 0o644, content: ca_bundle() },
        File {
            path: "/usr/share/licenses/LICENSE".into(),
            mode: 0o644,
            content: read(&workspace::root().join("LICENSE"))?,
        },
        File { path: entrypoint(operator).into(), mode: 0o755, content: read(binary)? },
    ])
}

/// Replaces a file in one step, so that another process never reads half of it.
pub fn save(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let dir = path.parent().context("it is in no folder")?;
        fs::create_dir_all(dir)?;
        let mut file = tempfile::Builder::new().make_in(dir, |path| fs::File::create_new(path))?;
        file.write_all(content)?;
        anyhow::Ok(file.persist(path)?)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

fn pack_for_tests(operator: &str) -> Result<TestImage> {
    let binary = workspace::binary(operator)?;
    let mut files = files(operator, &binary)?;
    files.extend(shared_libraries(&binary)?);
    pack(operator, entrypoint(operator), &files)
}

fn pack(name: &str, entrypoint: String, files: &[File]) -> Result<TestImage> {
    let image = Image {
        repository: format!("harness.test/{name}"),
        tag: "test".to_owned(),
        user: USER,
        entrypoint: Some(entrypoint),
        search_path: SEARCH_PATH,
        labels: BTreeMap::new(),
        variants: vec![Variant { architecture: platform()?.1, layer: Layer::plain(files)? }],
    };
    let archive = workspace::root().join(format!("target/test-images/{name}.tar"));
    save(&archive, &image.archive()?)?;
    Ok(TestImage { archive, repository: image.repository, tag: image.tag })
}

/// The loader and the libraries of a binary, at the paths where this machine has them.
fn shared_libraries(binary: &Path) -> Result<Vec<File>> {
    // `ldd` fails on some static binaries, for which it rightly lists nothing.
    let output = Command::new("ldd").arg(binary).env_remove("LD_LIBRARY_PATH").output();
    let listing = output.context("cannot run ldd")?.stdout;
    String::from_utf8_lossy(&listing)
        .split_whitespace()
        .filter(|word| word.starts_with('/'))
        .map(|path| Ok(File { path: path.into(), mode: 0o755, content: read(Path::new(path))? }))
        .collect()
}

/// Mozilla's roots, as `Cargo.lock` pins them. A machine's own bundle may trust private authorities.
fn ca_bundle() -> Vec<u8> {
    let mut bundle = Vec::new();
    for root in webpki_root_certs::TLS_SERVER_ROOT_CERTS {
        bundle.extend(b"-----BEGIN CERTIFICATE-----\n");
        for line in BASE64_STANDARD.encode(root).as_bytes().chunks(64) {
            bundle.extend(line);
            bundle.push(b'\n');
        }
        bundle.extend(b"-----END CERTIFICATE-----\n");
    }
    bundle
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_tls_client_reads_every_root_in_the_bundle() {
        let roots = reqwest::Certificate::from_pem_bundle(&super::ca_bundle()).unwrap();
        assert_eq!(roots.len(), webpki_root_certs::TLS_SERVER_ROOT_CERTS.len());
        reqwest::Client::builder().tls_certs_only(roots).build().unwrap();
    }
}
