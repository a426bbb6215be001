//! A real node and its control plane, sealed off from the machine.

mod busybox;
mod cgroups;
mod components;
mod host;
mod seal;

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::OnceLock,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::sync::OnceCell;

use self::{host::Tools, seal::Seal};
use crate::{
    api::{Api, items},
    control_plane::{ControlPlane, Site},
    images::swift,
    programs::run,
    sandbox::{Process, Sandbox, log_tail},
    status::condition,
    wait::{Patience, TIMEOUT},
};

const NAME: &str = "harness";
const ADDRESS: &str = "10.244.0.1";
const API_PORT: u16 = 6443;

/// A node that runs pods, in namespaces from which nothing outside can be reached.
///
/// It has Services, cluster DNS and the image `busybox:1.37`. It has no registry, and nothing that enforces a
/// NetworkPolicy.
pub struct Node {
    seal: Seal,
    dir: PathBuf,
    /// A failure is kept too, so that no other test waits for the same one.
    swift_image: OnceCell<Result<String, String>>,
}

impl Node {
    /// Why this machine cannot run a node, or `None` if it can.
    ///
    /// On Debian, missing system programs are first unpacked into the harness's cache. Nothing is installed.
    pub async fn obstacle() -> Option<String> {
        tools().await.err().map(|error| format!("{error:#}"))
    }

    /// Loads the images in an OCI or `docker save` archive.
    pub async fn load_image(&self, archive: &Path) -> Result<()> {
        self.import(archive, "--no-unpack").await
    }

    /// A command that runs on the node, where it reaches pods and Services. It sees the machine's files.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        self.seal.command(program.as_ref())
    }

    /// Runs a program on the node, and returns what it printed. It must succeed.
    pub async fn run(&self, program: impl AsRef<Path>, args: &[&str]) -> Result<String> {
        let mut command = self.command(program);
        command.args(args);
        tokio::task::spawn_blocking(move || run(&mut command)).await?
    }

    /// Listens on a free port of the node's address, so that pods can reach a server in this process.
    pub fn listen(&self) -> Result<TcpListener> {
        self.seal.in_network(|| TcpListener::bind((ADDRESS, 0)))
    }

    /// The address under which the node reaches a port of this machine's loopback, until this process ends.
    pub(crate) fn expose(&self, port: u16) -> Result<SocketAddr> {
        let listener = self.listen()?;
        let address = listener.local_addr()?;
        seal::relay_all(listener, port)?;
        Ok(address)
    }

    /// Connects from the node to a pod or a Service.
    pub fn connect(&self, address: SocketAddr) -> Result<tokio::net::TcpStream> {
        let stream = self.seal.in_network(|| TcpStream::connect_timeout(&address, Duration::from_secs(3)))?;
        stream.set_nonblocking(true)?;
        Ok(tokio::net::TcpStream::from_std(stream)?)
    }

    /// A new folder for a `hostPath` volume, which any user may write to. It is removed with the node.
    pub fn volume_dir(&self) -> Result<PathBuf> {
        let dir = tempfile::Builder::new().prefix("volume-").tempdir_in(&self.dir)?.keep();
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o777))?;
        Ok(dir)
    }

    pub(crate) async fn load_swift_image(&self) -> Result<String> {
        let load = async {
            let dir = self.dir.clone();
            let image = tokio::task::spawn_blocking(move || swift::pack_for_tests(&dir)).await??;
            // Unpacked now, it is not unpacked by each of the pods that start together.
            let snapshotter = components::snapshotter(&self.dir)?;
            self.import(&image.archive, &format!("--snapshotter={snapshotter}")).await?;
            fs::remove_file(&image.archive)?;
            anyhow::Ok(image.reference())
        };
        let load = || async { load.await.map_err(|error| format!("{error:#}")) };
        self.swift_image.get_or_init(load).await.clone().map_err(anyhow::Error::msg)
    }

    pub(crate) async fn start(sandbox: &Sandbox, crd_files: &[PathBuf]) -> Result<(Self, ControlPlane)> {
        let tools = tools().await?;
        let image = sandbox.write("busybox.tar", busybox::archive(&tools.busybox)?)?;
        let node = Self {
            seal: Seal::create(sandbox, tools).await?,
            dir: sandbox.dir().to_owned(),
            swift_image: OnceCell::new(),
        };
        let site = Site {
            sandbox,
            command: &|program| node.command(program),
            port: API_PORT,
            outer_port: node.seal.forward(API_PORT)?,
            node_address: Some(ADDRESS),
            bare: false,
        };
        let containerd = components::start_containerd(&site).await?;
        let mut control_plane = ControlPlane::start(&site, crd_files).await?;
        node.wait_for_runtime(&containerd).await?;
        node.load_image(&image).await?;
        control_plane.processes.extend([
            containerd,
            components::start_kubelet(&site).await?,
            components::start_scheduler(&site).await?,
            components::start_proxy(&site).await?,
            components::start_dns(&site).await?,
        ]);
        let api = Api::connect(&control_plane.kubeconfig).await?;
        control_plane.wait_for(&api, &format!("/api/v1/nodes/{NAME}"), takes_pods).await?;
        Ok((node, control_plane))
    }

    async fn import(&self, archive: &Path, flag: &str) -> Result<()> {
        let file = File::open(archive).with_context(|| format!("cannot read {}", archive.display()))?;
        let mut import = self.command("ctr");
        import.args(["--namespace=k8s.io", "images", "import", flag, "-"]).stdin(file);
        tokio::task::spawn_blocking(move || run(&mut import)).await?.map(drop)
    }

    async fn wait_for_runtime(&self, containerd: &Process) -> Result<()> {
        let mut patience = Patience::new(TIMEOUT);
        while self.run("ctr", &["version"]).await.is_err() {
            containerd.ensure_alive()?;
            ensure!(patience.pause().await, "containerd never answered\n{}", log_tail(&containerd.log));
        }
        Ok(())
    }
}

async fn tools() -> Result<Tools> {
    static TOOLS: OnceLock<Result<Tools, String>> = OnceLock::new();
    let inspect = || TOOLS.get_or_init(|| host::inspect().map_err(|error| format!("{error:#}"))).clone();
    tokio::task::spawn_blocking(inspect).await?.map_err(anyhow::Error::msg)
}

fn takes_pods(node: &str) -> bool {
    let node: Value = serde_json::from_str(node).unwrap_or_default();
    condition(&node, "Ready").is_some_and(|it| it["status"] == "True")
        && items(&node["spec"]["taints"]).is_empty()
}
