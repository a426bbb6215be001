//! Using Debian's packages without installing them.

use std::{fs, path::Path, process::Command};

use anyhow::Result;

use super::run;
use crate::workspace::entries;

/// Unpacks Debian packages, and the dependencies that the machine lacks, into `root`.
///
/// Installing them would start their services, and could displace Docker's or the machine's busybox.
pub(crate) fn unpack(packages: &[&str], root: &Path) -> Result<()> {
    let apt_state = root.join("apt");
    let (lists, archives) = (apt_state.join("lists"), apt_state.join("archives"));
    for dir in [&lists, &archives] {
        fs::create_dir_all(dir.join("partial"))?;
    }
    let apt = || {
        let mut command = Command::new("apt-get");
        command.args(["--quiet", "--yes", "-oDebug::NoLocking=true"]);
        command.arg(format!("-oDir::State::Lists={}", lists.display()));
        command.arg(format!("-oDir::Cache={}", apt_state.display()));
        command.arg(format!("-oDir::Cache::Archives={}", archives.display()));
        command
    };
    run(apt().arg("update"))?;
    run(apt().args(["install", "--download-only", "--reinstall", "--no-install-recommends"]).args(packages))?;
    for archive in entries(&archives)?.iter().filter(|it| it.extension().is_some_and(|it| it == "deb")) {
        run(Command::new("dpkg-deb").arg("--extract").arg(archive).arg(root))?;
    }
    Ok(fs::remove_dir_all(apt_state)?)
}
