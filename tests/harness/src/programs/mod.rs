//! Finding or installing the programs that a cluster is made of.

pub(crate) mod debian;
mod download;
mod packages;

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use self::packages::Package;
pub(crate) use self::{download::sha256, packages::platform};
use crate::env;

/// A program that is taken from `PATH`, or else installed into a cache at a pinned version.
///
/// It is installed from conda-forge where `micromamba` exists, and otherwise from its makers' downloads. What
/// conda-forge lacks comes from Debian where `apt-get` exists.
#[derive(Clone, Copy)]
pub struct Program {
    name: &'static str,
    package: &'static Package,
}

impl Program {
    /// `kubectl`.
    pub const KUBECTL: Self = Self { name: "kubectl", package: &packages::KUBERNETES };
    /// `helm`.
    pub const HELM: Self = Self { name: "helm", package: &packages::HELM };
    /// `promtool`.
    pub const PROMTOOL: Self = Self { name: "promtool", package: &packages::PROMETHEUS };

    pub(crate) const ETCD: Self = Self { name: "etcd", package: &packages::ETCD };
    pub(crate) const API_SERVER: Self = Self { name: "kube-apiserver", ..Self::KUBECTL };
    pub(crate) const CONTROLLER_MANAGER: Self = Self { name: "kube-controller-manager", ..Self::KUBECTL };
    pub(crate) const SCHEDULER: Self = Self { name: "kube-scheduler", ..Self::KUBECTL };
    pub(crate) const KUBELET: Self = Self { name: "kubelet", ..Self::KUBECTL };
    pub(crate) const PROXY: Self = Self { name: "kube-proxy", ..Self::KUBECTL };
    pub(crate) const DNS: Self = Self { name: "coredns", package: &packages::COREDNS };
    pub(crate) const CNI_BRIDGE: Self = Self { name: "bridge", package: &packages::CNI_PLUGINS };

    /// The programs that a node adds.
    pub const NODE: [Self; 5] = [Self::SCHEDULER, Self::KUBELET, Self::PROXY, Self::DNS, Self::CNI_BRIDGE];

    /// The programs of a cluster without a node.
    pub const CONTROL_PLANE: [Self; 3] = [Self::ETCD, Self::API_SERVER, Self::CONTROLLER_MANAGER];

    /// The name of its executable.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// The path of its executable, which is installed first if need be.
    pub async fn path(self) -> Result<PathBuf> {
        if let Some(path) = on_path(self.name).filter(|_| self.package.from_path) {
            return Ok(path);
        }
        let installed = tokio::task::spawn_blocking(move || self.install()).await?;
        installed.with_context(|| format!("cannot install {}", self.name))
    }

    fn install(self) -> Result<PathBuf> {
        let Package { conda, conda_dir, debian, version, release, .. } = self.package;
        if let Some(micromamba) = on_path("micromamba").filter(|_| !conda.is_empty()) {
            let dir = cached(&format!("conda-{}", conda[0].replace('=', "-")), |dir| {
                install_from_conda(&micromamba, conda, dir)
            })?;
            return Ok(dir.join(conda_dir).join(self.name));
        }
        if let Some(package) = debian.filter(|_| on_path("apt-get").is_some()) {
            let dir = cached(&format!("debian-{package}"), |dir| debian::unpack(&[package], dir))?;
            return Ok(dir.join("usr/bin").join(self.name));
        }
        let (os, arch) = platform()?;
        let release = release(self.name, version, os, arch);
        let dir = cached(&format!("{}-{version}", self.name), |dir| download::install(&release, dir))?;
        Ok(dir.join(self.name))
    }
}

/// A folder with the AWS CLI v2, rclone and restic, which are installed first if need be.
pub fn s3_clients() -> Result<PathBuf> {
    let micromamba =
        on_path("micromamba").context("the S3 clients come from conda-forge, which needs micromamba")?;
    let name = format!("conda-{}", packages::S3_CLIENTS.join("-").replace('=', "-"));
    Ok(cached(&name, |dir| install_from_conda(&micromamba, packages::S3_CLIENTS, dir))?.join("bin"))
}

/// A folder in which Debian's memcached is unpacked, with the libraries that the machine lacks.
pub fn memcached_root() -> Result<PathBuf> {
    cached("debian-memcached", |dir| debian::unpack(&["memcached"], dir))
}

/// The folder `name` in the harness's cache, which `fill` creates unless it has succeeded before.
///
/// Any number of processes may ask at once: one fills the folder while the others wait.
pub fn cached(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let user_cache = || env::path("XDG_CACHE_HOME").or_else(|| Some(env::path("HOME")?.join(".cache")));
    let cache = env::path(env::CACHE_DIR).or_else(|| Some(user_cache()?.join("reconcile-harness")));
    let cache = cache.with_context(|| format!("set HOME or {}", env::CACHE_DIR))?;
    fill_once(&std::path::absolute(cache)?, name, fill)
}

fn fill_once(cache: &Path, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let dir = cache.join(name);
    // A conda or Python environment cannot be renamed into place, so a mark says that it is complete.
    let mark = dir.join(".complete");
    if mark.exists() {
        return Ok(dir);
    }
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !mark.exists() {
        eprintln!("Installing {}", dir.display());
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        fill(&dir)?;
        fs::write(mark, "")?;
    }
    Ok(dir)
}

fn install_from_conda(micromamba: &Path, packages: &[&str], dir: &Path) -> Result<()> {
    let mut command = Command::new(micromamba);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"]);
    run(command.arg(dir).args(packages)).map(drop)
}

/// Runs a command to its end, and returns what it printed. If it fails, the error holds its complaint.
pub fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{program} failed ({}): {}", output.status, complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn on_path(name: &str) -> Option<PathBuf> {
    find_in(&std::env::var_os("PATH")?, name)
}

/// The first executable of a name in a list of folders like `PATH`.
pub(crate) fn find_in(dirs: &std::ffi::OsStr, name: &str) -> Option<PathBuf> {
    let runs =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    std::env::split_paths(dirs)
        .map(|dir| dir.join(name))
        .find(runs)
        .and_then(|it| std::path::absolute(it).ok())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn many_callers_fill_a_folder_once() {
        let (cache, fills) = (tempfile::tempdir().unwrap(), AtomicUsize::new(0));
        let fill = |dir: &Path| {
            fills.fetch_add(1, Ordering::SeqCst);
            fs::create_dir(dir)?;
            Ok(fs::write(dir.join("tool"), vec![0; 1 << 20])?)
        };
        let size = || fill_once(cache.path(), "tool-1", fill).unwrap().join("tool").metadata().unwrap().len();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert_eq!(size(), 1 << 20));
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn a_failed_fill_is_started_afresh() {
        let cache = tempfile::tempdir().unwrap();
        let broken = fill_once(cache.path(), "tool-1", |dir| {
            fs::create_dir_all(dir.join("half"))?;
            anyhow::bail!("the disk is full")
        });
        assert!(broken.is_err());
        let dir = fill_once(cache.path(), "tool-1", |dir| Ok(fs::create_dir(dir)?)).unwrap();
        assert!(!dir.join("half").exists());
    }
}
