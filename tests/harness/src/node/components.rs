//! The daemons that a node adds to a control plane, and their settings.

use std::{path::Path, process::Command};

use anyhow::{Context, Result};
use serde_json::json;

use super::{ADDRESS, NAME, busybox::PAUSE_IMAGE};
use crate::{
    control_plane::{INNER_KUBECONFIG, Site},
    programs::{Program, run},
    sandbox::Process,
};

const POD_RANGE: &str = "10.244.0.0/24";

pub(super) async fn start_containerd(site: &Site<'_>) -> Result<Process> {
    let dir = site.sandbox.dir();
    let ranges = json!([[{"subnet": POD_RANGE, "gateway": ADDRESS}]]);
    let bridge = json!({
        "type": "bridge",
        "bridge": "cni0",
        "isDefaultGateway": true,
        "hairpinMode": true,
        "ipam": {"type": "host-local", "dataDir": dir.join("addresses"), "ranges": ranges},
    });
    let network = json!({"cniVersion": "1.0.0", "name": "harness", "plugins": [bridge]});
    site.sandbox.write("cni/harness.conflist", network.to_string())?;

    let bridge_plugin = Program::CNI_BRIDGE.path().await?;
    let plugins = bridge_plugin.parent().context("the CNI plugins are in no folder")?;
    let snapshotter = snapshotter(dir)?;
    let config = format!(
        r#"version = 2
root = {root}
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
restrict_oom_score_adj = true
containerd.snapshotter = "{snapshotter}"
cni.bin_dir = {plugins}
cni.conf_dir = {networks}
"#,
        root = json!(dir.join("containerd")),
        plugins = json!(plugins),
        networks = json!(dir.join("cni")),
    );
    site.sandbox.write("containerd.toml", config)?;
    site.sandbox.spawn("containerd", (site.command)(Path::new("containerd")).arg("--config=containerd.toml"))
}

/// An overlay cannot be written onto another, which is what the state folder is inside a container.
pub(super) fn snapshotter(dir: &Path) -> Result<&'static str> {
    let file_system = run(Command::new("stat").args(["--file-system", "--format=%T"]).arg(dir))?;
    Ok(if file_system.trim() == "overlayfs" { "native" } else { "overlayfs" })
}

pub(super) async fn start_kubelet(site: &Site<'_>) -> Result<Process> {
    let dir = site.sandbox.dir();
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": dir.join("ca.crt")}},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "podLogsDir": dir.join("pods"),
        "volumePluginDir": dir.join("volume-plugins"),
        // This is how soon a pod sees a changed ConfigMap.
        "syncFrequency": "10s",
        "failSwapOn": false,
        "failCgroupV1": false,
        "enforceNodeAllocatable": [],
        // A developer's disk may be nearly full, and an image that was collected cannot be pulled again.
        "evictionHard": {"nodefs.available": "1Mi"},
        "imageGCHighThresholdPercent": 100,
    });
    site.sandbox.write("kubelet.json", config.to_string())?;
    let args = [
        "--config=kubelet.json",
        &format!("--kubeconfig={INNER_KUBECONFIG}"),
        &format!("--hostname-override={NAME}"),
        &format!("--node-ip={ADDRESS}"),
    ];
    site.spawn(Program::KUBELET, &args).await
}

pub(super) async fn start_scheduler(site: &Site<'_>) -> Result<Process> {
    let args = [&format!("--kubeconfig={INNER_KUBECONFIG}"), "--leader-elect=false", "--secure-port=0"];
    site.spawn(Program::SCHEDULER, &args).await
}

pub(super) async fn start_proxy(site: &Site<'_>) -> Result<Process> {
    let args = [
        &format!("--kubeconfig={INNER_KUBECONFIG}"),
        &format!("--hostname-override={NAME}"),
        // Replies between pods then pass the node's NAT even where the kernel does not filter bridges.
        "--masquerade-all",
        // The size of the connection table is a setting of the whole machine.
        "--conntrack-max-per-core=0",
    ];
    site.spawn(Program::PROXY, &args).await
}

pub(super) async fn start_dns(site: &Site<'_>) -> Result<Process> {
    let config = format!(
        ".:53 {{
  bind {ADDRESS}
  kubernetes cluster.local in-addr.arpa {{
    kubeconfig {INNER_KUBECONFIG} harness
  }}
}}
"
    );
    site.sandbox.write("Corefile", config)?;
    site.spawn(Program::DNS, &["-conf", "Corefile"]).await
}
