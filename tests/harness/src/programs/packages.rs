//! The pinned versions, and where each comes from.

use anyhow::{Result, bail};

use super::download::Release;

pub(super) struct Package {
    /// Whether a program of the same name in `PATH` is that program.
    pub from_path: bool,
    /// What to ask conda-forge for, which does not have every version.
    pub conda: &'static [&'static str],
    /// Where a conda environment has the programs.
    pub conda_dir: &'static str,
    /// The Debian package, for a program that conda-forge lacks.
    pub debian: Option<&'static str>,
    /// The version to download.
    pub version: &'static str,
    pub release: fn(program: &str, version: &str, os: &str, arch: &str) -> Release,
}

pub(super) const KUBERNETES: Package = Package {
    from_path: true,
    conda: &["kubernetes-server=1.34.3", "kubernetes-node=1.34.3", "kubernetes-client=1.34.3"],
    conda_dir: "bin",
    debian: None,
    version: "1.34.3",
    release: |program, version, os, arch| {
        Release::beside(format!("https://dl.k8s.io/release/v{version}/bin/{os}/{arch}/{program}"), "sha256")
    },
};

pub(super) const ETCD: Package = Package {
    from_path: true,
    conda: &["etcd=3.4.16"],
    conda_dir: "bin",
    debian: None,
    version: "3.6.5",
    release: |_, version, os, arch| {
        let dir = format!("https://github.com/etcd-io/etcd/releases/download/v{version}");
        Release {
            url: format!("{dir}/etcd-v{version}-{os}-{arch}.tar.gz"),
            checksums: format!("{dir}/SHA256SUMS"),
        }
    },
};

pub(super) const HELM: Package = Package {
    from_path: true,
    conda: &["kubernetes-helm=4.2.0"],
    conda_dir: "bin",
    debian: None,
    version: "4.2.0",
    release: |_, version, os, arch| {
        Release::beside(format!("https://get.helm.sh/helm-v{version}-{os}-{arch}.tar.gz"), "sha256sum")
    },
};

pub(super) const PROMETHEUS: Package = Package {
    from_path: true,
    // conda-forge's package has the server alone.
    conda: &[],
    conda_dir: "bin",
    debian: Some("prometheus"),
    version: "2.42.0",
    release: |_, version, os, arch| {
        let dir = format!("https://github.com/prometheus/prometheus/releases/download/v{version}");
        Release {
            url: format!("{dir}/prometheus-{version}.{os}-{arch}.tar.gz"),
            checksums: format!("{dir}/sha256sums.txt"),
        }
    },
};

pub(super) const COREDNS: Package = Package {
    from_path: true,
    conda: &["coredns=1.8.4"],
    conda_dir: "bin",
    debian: None,
    version: "1.12.1",
    release: |_, version, os, arch| {
        let dir = format!("https://github.com/coredns/coredns/releases/download/v{version}");
        Release::beside(format!("{dir}/coredns_{version}_{os}_{arch}.tgz"), "sha256")
    },
};

pub(super) const CNI_PLUGINS: Package = Package {
    // The `bridge` in `PATH` is iproute2's.
    from_path: false,
    conda: &["cni-plugins=1.3.0"],
    conda_dir: "lib/cni",
    debian: None,
    version: "1.3.0",
    release: |_, version, os, arch| {
        let dir = format!("https://github.com/containernetworking/plugins/releases/download/v{version}");
        Release::beside(format!("{dir}/cni-plugins-{os}-{arch}-v{version}.tgz"), "sha256")
    },
};

pub(super) const S3_CLIENTS: &[&str] = &["awscli=2.36.47", "rclone=1.73.3", "restic=0.18.1"];

/// This machine's system and processor, as Go names them.
pub(crate) fn platform() -> Result<(&'static str, &'static str)> {
    match (std::env::consts::OS, std::env::consts::ARCH) {
        ("linux", "x86_64") => Ok(("linux", "amd64")),
        ("linux", "aarch64") => Ok(("linux", "arm64")),
        (os, arch) => bail!("there is no download for {os} on {arch}: put the program in PATH"),
    }
}
