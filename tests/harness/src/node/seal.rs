//! Network, mount, PID and cgroup namespaces that have no way out.

use std::{
    fs::File,
    io,
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    ADDRESS,
    cgroups::{Cgroups, join},
    host::Tools,
};
use crate::{
    control_plane::SERVICE_RANGE,
    sandbox::{Launcher, Process, Sandbox},
    wait::{Patience, TIMEOUT},
};

pub(super) struct Seal {
    init: Process,
    cgroups: Cgroups,
    launcher: Launcher,
    tools: Tools,
}

impl Seal {
    pub async fn create(sandbox: &Sandbox, tools: Tools) -> Result<Self> {
        let cgroups = Cgroups::create(sandbox)?;
        sandbox.write("init.sh", include_str!("init.sh"))?;
        let mut command = sandbox.command("/usr/bin/env");
        command.envs(tools.env.clone());
        command.args(join(&cgroups.roots)).args(["unshare", "--cgroup"]).args(join(&cgroups.daemons));
        command.args(["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        command.args(["sh", "init.sh", ADDRESS, SERVICE_RANGE]);
        let init = sandbox.spawn("init", &mut command)?;

        let mut patience = Patience::new(TIMEOUT);
        while !sandbox.dir().join("sealed").exists() {
            init.ensure_alive()?;
            ensure!(patience.pause().await, "the node's namespaces were never ready");
        }
        Ok(Self { init, cgroups, launcher: sandbox.launcher(), tools })
    }

    /// A command that runs inside, in the state folder.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = self.launcher.command("/usr/bin/env");
        command.envs(self.tools.env.clone()).args(join(&self.cgroups.daemons)).arg("nsenter");
        let namespaces =
            [("net", "net"), ("mount", "mnt"), ("pid", "pid_for_children"), ("cgroup", "cgroup")];
        command.args(namespaces.map(|(flag, file)| format!("--{flag}={}", self.namespace(file).display())));
        command.args(["env", "--chdir"]).arg(self.launcher.dir()).arg(program);
        command
    }

    /// Runs `work` on a thread in the sealed network. A socket stays in the network where it was made.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> Result<T> {
        let network = File::open(self.namespace("net")).context("the node has ended")?;
        let result =
            thread::scope(|scope| scope.spawn(|| enter_network(&network).and_then(|()| work())).join());
        Ok(result.map_err(|_| anyhow!("a thread in the node's network panicked"))??)
    }

    /// Relays a new loopback port outside to `port` on the loopback inside, until this process ends.
    pub fn forward(&self, port: u16) -> Result<u16> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let outer_port = listener.local_addr()?.port();
        self.in_network(|| relay_all(listener, port))?;
        Ok(outer_port)
    }

    fn namespace(&self, kind: &str) -> PathBuf {
        format!("/proc/{}/ns/{kind}", self.init.id()).into()
    }
}

/// Relays each connection to `port` on the caller's loopback: a thread starts in the network of the one that spawns it.
pub(super) fn relay_all(listener: TcpListener, port: u16) -> io::Result<()> {
    let serve = move || {
        for client in listener.incoming().flatten() {
            // The client sees a closed connection, which is all that there is to say.
            let _ = relay(client, port);
        }
    };
    thread::Builder::new().spawn(serve).map(drop)
}

fn relay(client: TcpStream, port: u16) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        thread::Builder::new().spawn(move || {
            let _ = io::copy(&mut from, &mut to);
            let _ = to.shutdown(Shutdown::Write);
        })?;
    }
    Ok(())
}

#[cfg(target_os = "linux")]
fn enter_network(namespace: &File) -> io::Result<()> {
    Ok(nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET)?)
}

#[cfg(not(target_os = "linux"))]
fn enter_network(_: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
