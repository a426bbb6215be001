//! Cluster API's programs, built once from its published Go module.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::programs::{Program, cached, run};

pub(super) const VERSION: &str = "v1.14.2";
const MODULE: &str = "sigs.k8s.io/cluster-api";

/// One of Cluster API's own providers.
pub(super) struct Controller {
    /// Its folder in the module.
    pub package: &'static str,
    /// Its name and type for clusterctl.
    pub name: &'static str,
    pub kind: &'static str,
    /// Its folder in a repository, which is also the name of its program.
    pub label: &'static str,
}

pub(super) const CONTROLLERS: [Controller; 3] = [
    Controller { package: "core", name: "cluster-api", kind: "CoreProvider", label: "cluster-api" },
    Controller {
        package: "bootstrap/kubeadm",
        name: "kubeadm",
        kind: "BootstrapProvider",
        label: "bootstrap-kubeadm",
    },
    Controller {
        package: "controlplane/kubeadm",
        name: "kubeadm",
        kind: "ControlPlaneProvider",
        label: "control-plane-kubeadm",
    },
];

/// Why Cluster API cannot be built here, if it cannot.
pub fn obstacle() -> Option<String> {
    run(Command::new("go").arg("version"))
        .err()
        .map(|_| "Cluster API is built with Go, which is not installed".to_owned())
}

/// The folder with `clusterctl`, `metadata.yaml`, and each controller's program and manifests. The first call on a machine
/// takes minutes.
pub async fn install() -> Result<PathBuf> {
    let kubectl = Program::KUBECTL.path().await?;
    tokio::task::spawn_blocking(move || cached(&format!("cluster-api-{VERSION}"), |dir| build(dir, &kubectl)))
        .await?
}

fn build(dir: &Path, kubectl: &Path) -> Result<()> {
    fs::create_dir_all(dir)?;
    let go = |args: &[&str]| {
        run(Command::new("go").args(args).current_dir(dir).env("CGO_ENABLED", "0").env("GOFLAGS", "-mod=mod"))
    };
    // The module has a `replace`, so `go install` refuses it.
    go(&["mod", "init", "programs"])?;
    go(&["get", &format!("{MODULE}@{VERSION}"), &format!("{MODULE}/api@{VERSION}")])?;
    let source = PathBuf::from(go(&["list", "-m", "-f", "{{.Dir}}", MODULE])?.trim());

    let stamps = [("gitVersion", VERSION), ("gitMajor", "1"), ("gitMinor", "14")];
    let stamps = stamps.map(|(name, value)| format!("-X {MODULE}/version.{name}={value}")).join(" ");
    let compile = |package: &str, program: &str| {
        go(&["build", "-ldflags", &format!("-s -w {stamps}"), "-o", program, &format!("{MODULE}/{package}")])
    };
    compile("cmd/clusterctl", "clusterctl")?;
    for Controller { package, label, .. } in CONTROLLERS {
        compile(package, label)?;
        let manifests =
            run(Command::new(kubectl).arg("kustomize").arg(source.join(package).join("config/default")))?;
        fs::write(dir.join(format!("{label}.yaml")), manifests)?;
    }
    Ok(fs::write(dir.join("metadata.yaml"), fs::read(source.join("metadata.yaml"))?)?)
}
