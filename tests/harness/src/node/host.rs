//! What a node needs from the machine.

use std::{
    ffi::OsString,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use super::cgroups::Cgroups;
use crate::{
    programs::{cached, debian, find_in, run},
    sandbox::Sandbox,
};

/// The programs that the machine provides, and the Debian package of each.
const PACKAGES: [(&str, &str); 5] = [
    ("containerd", "containerd"),
    ("runc", "runc"),
    ("iptables", "iptables"),
    ("ip", "iproute2"),
    ("busybox", "busybox-static"),
];

/// How to find those programs.
#[derive(Clone)]
pub(super) struct Tools {
    pub env: Vec<(&'static str, OsString)>,
    pub busybox: PathBuf,
}

/// Checks that this machine can run a node. The error says why it cannot.
pub(super) fn inspect() -> Result<Tools> {
    ensure!(cfg!(target_os = "linux"), "a node needs Linux");
    ensure!(nix::unistd::geteuid().is_root(), "a node needs root");
    run(Command::new("unshare").args([
        "--net",
        "--mount",
        "--pid",
        "--cgroup",
        "--fork",
        "--mount-proc",
        "true",
    ]))
    .context("a node needs the right to create namespaces")?;
    Cgroups::create(&Sandbox::new()?).context("a node needs cgroups of its own")?;
    find_tools()
}

fn find_tools() -> Result<Tools> {
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin");
    let is_missing =
        |program| find_in(&path, program).is_none_or(|it| program == "busybox" && !is_static(&it));
    let missing: Vec<_> = PACKAGES.iter().filter(|it| is_missing(it.0)).map(|it| it.1).collect();

    let mut env = Vec::new();
    if !missing.is_empty() {
        let root = cached(&format!("debian-{}", missing.join("+")), |dir| unpack(&missing, dir))
            .with_context(|| format!("a node needs what `apt-get install {}` provides", missing.join(" ")))?;
        let dirs = ["usr/sbin", "usr/bin", "sbin", "bin"].map(|dir| root.join(dir));
        path = std::env::join_paths(dirs.into_iter().chain(std::env::split_paths(&path)))?;
        let libraries =
            ["usr/lib", "lib"].map(|dir| root.join(format!("{dir}/{}-linux-gnu", std::env::consts::ARCH)));
        env.push(("LD_LIBRARY_PATH", std::env::join_paths(&libraries)?));
        if missing.contains(&"iptables") {
            env.push(("XTABLES_LIBDIR", libraries[0].join("xtables").into()));
        }
    }
    let busybox = find_in(&path, "busybox").context("a node needs busybox")?;
    env.push(("PATH", path));
    Ok(Tools { env, busybox })
}

fn is_static(program: &Path) -> bool {
    Command::new("ldd")
        .arg(program)
        .output()
        .is_ok_and(|it| !String::from_utf8_lossy(&it.stdout).contains("=>"))
}

fn unpack(packages: &[&str], root: &Path) -> Result<()> {
    debian::unpack(packages, root)?;
    // An installation would choose these among the alternatives.
    if packages.contains(&"iptables") {
        for name in ["iptables", "iptables-save", "iptables-restore"] {
            symlink("xtables-nft-multi", root.join("usr/sbin").join(name))?;
        }
    }
    Ok(())
}
