use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use clap::Parser;
use harness::workspace;
use serde_json::{Value, json};

use super::*;
use crate::Task;

const OPERATOR: &str = "entangle-operator";

fn parse(args: &[&str]) -> Result<Args, clap::Error> {
    match Task::try_parse_from([&["xtask", "image"], args].concat())? {
        Task::Image(args) => Ok(args),
        _ => unreachable!(),
    }
}

/// Debian's build of the reference registry, on a loopback port.
struct LocalRegistry {
    process: Child,
    address: String,
}

impl LocalRegistry {
    /// The package is only unpacked, because installing it would start a service.
    fn program() -> Result<PathBuf> {
        let dir = harness::cached("debian-docker-registry", |dir| {
            let lists = tempfile::tempdir()?;
            fs::create_dir_all(dir)?;
            let script =
                r#"apt-get "$@" update && apt-get "$@" download docker-registry && dpkg-deb -x ./*.deb ."#;
            let mut shell = Command::new("sh");
            shell.args(["-c", script, "sh", "-oDir::Cache=."]).current_dir(dir);
            harness::run(shell.arg(format!("-oDir::State::Lists={}", lists.path().display()))).map(drop)
        });
        Ok(dir.context("the registry comes from Debian's docker-registry")?.join("usr/bin/docker-registry"))
    }

    fn start(program: &Path, dir: &Path) -> Result<Self> {
        let config = dir.join("registry.yaml");
        fs::write(&config, "{version: 0.1, storage: {inmemory: {}}, http: {addr: '127.0.0.1:0'}}")?;
        let mut command = Command::new(program);
        command.arg("serve").arg(config).env_clear().stdout(Stdio::null()).stderr(Stdio::piped());
        let mut registry = Self { process: command.spawn()?, address: String::new() };
        let mut log = BufReader::new(registry.process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = |line: String| Some(line.split_once("listening on ")?.1.split('"').next()?.to_owned());
        registry.address = log.find_map(address).context("the registry did not start")?;
        std::thread::spawn(move || log.count());
        Ok(registry)
    }
}

impl Drop for LocalRegistry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// An archive for both architectures, in which each binary is the name of its architecture.
fn archive(dir: &Path, args: &Args) -> Result<Vec<u8>> {
    let variant = |architecture| {
        fs::write(dir.join("binary"), architecture)?;
        let layer = Layer::compressed(&images::files(OPERATOR, &dir.join("binary"))?)?;
        anyhow::Ok(Variant { architecture, layer })
    };
    image(OPERATOR, vec![variant("amd64")?, variant("arm64")?], &Project::read()?, args)?.archive()
}

#[test]
fn a_registry_serves_each_architecture_of_a_pushed_image() -> Result<()> {
    let (skopeo, program) = match push::skopeo().and_then(|it| Ok((it, LocalRegistry::program()?))) {
        Ok(programs) => programs,
        Err(why) => {
            harness::skip("a_registry_serves_each_architecture_of_a_pushed_image", &format!("{why:#}"));
            return Ok(());
        }
    };
    let dir = tempfile::tempdir()?;
    let registry = LocalRegistry::start(&program, dir.path())?;
    let args = parse(&["--source=https://example.com/operators"])?;
    let path = dir.path().join("image.tar");
    images::save(&path, &archive(dir.path(), &args)?)?;
    let reference = format!("{}/team/", registry.address).parse::<Registry>()?.reference(OPERATOR, "1.2");

    let refusal = format!("{:#}", push::copy(&skopeo, &path, &reference, false).unwrap_err());
    assert!(refusal.contains("HTTP response to HTTPS client"), "{refusal}");
    let digest = push::copy(&skopeo, &path, &reference, true)?;
    let index = harness::run(Command::new("tar").arg("-xOf").arg(&path).arg("index.json"))?;
    assert_eq!(serde_json::from_str::<Value>(&index)?["manifests"][0]["digest"], digest);

    for arch in ["amd64", "arm64"] {
        let pulled = dir.path().join(arch);
        let mut pull = Command::new(&skopeo);
        pull.args(["--insecure-policy", "--override-os=linux", "--override-arch", arch, "copy"]);
        pull.args(["--src-tls-verify=false", &format!("docker://{}/team/{OPERATOR}:1.2", registry.address)]);
        harness::run(pull.arg(format!("dir:{}", pulled.display())))?;
        let read = |path| anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(path)?)?);
        let blob =
            |descriptor: &Value| pulled.join(&descriptor["digest"].as_str().unwrap()["sha256:".len()..]);
        let manifest = read(pulled.join("manifest.json"))?;

        let config = &read(blob(&manifest["config"]))?["config"];
        assert_eq!(config["User"], "65532:65532");
        assert_eq!(config["Entrypoint"], json!(["/usr/local/bin/entangle-operator"]));
        assert_eq!(config["Labels"]["org.opencontainers.image.source"], "https://example.com/operators");
        let mut unpack = Command::new("tar");
        unpack.arg("-xzOf").arg(blob(&manifest["layers"][0])).arg("usr/local/bin/entangle-operator");
        assert_eq!(harness::run(&mut unpack)?, arch);
    }
    Ok(())
}

#[test]
fn the_dockerfile_describes_the_same_images() -> Result<()> {
    let dockerfile = fs::read_to_string(workspace::root().join("deploy/images/Dockerfile"))?;
    let project = Project::read()?;
    for name in operators::ALL {
        let labels = project.labels(name, None)?;
        let label = |key| &labels[&format!("org.opencontainers.image.{key}")];
        let (entrypoint, description) = (images::entrypoint(name), label("description"));
        for expected in [
            format!(
                "AS {name}\nENTRYPOINT [{entrypoint:?}]\n\
                 LABEL org.opencontainers.image.description={description:?}\n"
            ),
            format!("image.version={:?}", label("version")),
            format!("image.licenses={:?}", label("licenses")),
            format!("USER {}\n", images::USER),
            format!("FROM rust:{}.", env!("CARGO_PKG_RUST_VERSION")),
        ] {
            assert!(dockerfile.contains(&expected), "deploy/images/Dockerfile lacks:\n{expected}");
        }
    }
    Ok(())
}

#[test]
fn swift_is_not_short_for_its_operator() -> Result<()> {
    let chosen = |names| parse(names).map(|args| (args.images.contains(&SWIFT), args.operators()));
    assert_eq!(chosen(&["swift"])?, (true, vec![]));
    assert_eq!(chosen(&["swift-operator"])?, (false, vec!["swift-operator"]));
    assert_eq!(chosen(&["openstack-swift", "entangle"])?, (true, vec![OPERATOR]));
    assert_eq!(chosen(&[])?, (false, operators::ALL.to_vec()));
    assert!(run(parse(&["swift", "--files=out"])?).unwrap_err().to_string().contains("for operators only"));
    Ok(())
}

#[test]
fn an_image_over_the_limit_is_refused() {
    let files = |sizes: [usize; 2]| sizes.map(|it| File { path: "/a".into(), mode: 0, content: vec![0; it] });
    assert_eq!(checked_size(&files([MAX_BYTES - 1, 1])).unwrap(), MAX_BYTES);
    assert!(checked_size(&files([MAX_BYTES, 1])).unwrap_err().to_string().contains("the limit is 20 MB"));
}

#[test]
fn bad_arguments_are_refused_before_anything_is_built() {
    let cases: [(&[&str], &str); 11] = [
        (&["ceph"], "the images are"),
        (&["--push=team"], "start with the host"),
        (&["--push="], "start with the host"),
        (&["--push=https://example.com"], "without a scheme"),
        (&["--push=me@example.com"], "or a user"),
        (&["--push=example.com/Team"], "lower-case"),
        (&["--push=example.com/team:1"], "--tag"),
        (&["--tag=1.0+build"], "a tag has"),
        (&["--arch=amd64,s390x"], "amd64, arm64"),
        (&["--insecure"], "--push"),
        (&["--files=out", "--push=example.com"], "cannot be used with"),
    ];
    for (args, expected) in cases {
        let error = parse(args).err().unwrap().to_string();
        assert!(error.contains(expected), "{args:?}: {error}");
    }
    for registry in ["localhost", "localhost:5000", "[::1]:5000/a", "example.com/a/b-c/"] {
        assert!(parse(&["--push", registry]).is_ok(), "{registry}");
    }
    assert!(parse(&["--files=out"]).is_ok());
}
