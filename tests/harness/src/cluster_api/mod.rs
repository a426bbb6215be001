//! Real Cluster API: a management cluster that clusterctl sets up, and workload clusters for it to manage.

mod programs;
mod release;
mod workload;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use self::programs::{CONTROLLERS, Controller, VERSION};
pub use self::programs::{install, obstacle};
pub use self::release::Release;
pub use self::workload::{NodeSpec, Workload};
use crate::cluster::Cluster;
use crate::port::Port;
use crate::programs::run;
use crate::sandbox::{Process, log_tail};
use crate::wait::eventually;
use crate::workspace;

/// A cluster on which `clusterctl init` has installed Cluster API, its kubeadm providers and cloudstack-operator.
///
/// None of them runs as a pod. Cluster API's controllers are processes on loopback, and the test starts the operator.
pub struct Management {
    /// The cluster itself.
    pub cluster: Cluster,
    programs: PathBuf,
    controllers: Vec<Process>,
    ports: Vec<Port>,
}

impl Management {
    /// Starts one. It stops when it is dropped.
    pub async fn start() -> Result<Self> {
        let programs = install().await?;
        Self::init(Cluster::private().await?, programs).await
    }

    /// Like [`start`](Self::start), with a node of its own that runs pods. Ask [`Node::obstacle`](crate::Node::obstacle)
    /// first.
    pub async fn start_with_node() -> Result<Self> {
        let programs = install().await?;
        Self::init(Cluster::private_with_node().await?, programs).await
    }

    async fn init(cluster: Cluster, programs: PathBuf) -> Result<Self> {
        let mut this = Self { cluster, programs, controllers: Vec::new(), ports: Vec::new() };
        for _ in CONTROLLERS {
            this.ports.push(Port::reserve()?);
        }
        this.write_repository().await?;
        this.cluster
            .install_crds(&["Issuer", "Certificate"].map(cert_manager_stand_in).join("\n---\n"))
            .await?;
        this.clusterctl(&["init", "--infrastructure=cloudstack"], &[]).await?;
        for (controller, port) in CONTROLLERS.iter().zip(&this.ports) {
            this.controllers.push(this.spawn(controller, port)?);
        }
        for (process, port) in this.controllers.iter().zip(&this.ports) {
            eventually("Cluster API's webhooks", async || {
                process.ensure_alive()?;
                Ok(tokio::net::TcpStream::connect(("127.0.0.1", port.number)).await.is_ok())
            })
            .await?;
        }
        Ok(this)
    }

    /// Runs clusterctl with these variables, and returns what it prints.
    pub async fn clusterctl(&self, args: &[&str], variables: &[(&str, &str)]) -> Result<String> {
        let sandbox = self.cluster.sandbox();
        let mut command = sandbox.command(self.programs.join("clusterctl"));
        command.args(args).arg("--config=clusterctl.yaml").envs(variables.iter().copied());
        command.env("KUBECONFIG", self.cluster.kubeconfig()).env("HOME", sandbox.dir());
        command.env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true");
        tokio::task::spawn_blocking(move || run(&mut command)).await?
    }

    /// The end of each controller's log.
    pub fn logs(&self) -> String {
        self.controllers.iter().map(|process| log_tail(&process.log)).collect()
    }

    async fn write_repository(&self) -> Result<()> {
        let sandbox = self.cluster.sandbox();
        let authority = BASE64_STANDARD.encode(fs::read(sandbox.dir().join("ca.crt"))?);
        let mut providers = Vec::new();
        for (Controller { name, kind, label, .. }, port) in CONTROLLERS.iter().zip(&self.ports) {
            let mut objects =
                workspace::parse_yaml(&fs::read_to_string(self.programs.join(format!("{label}.yaml")))?)?;
            objects.retain(|object| {
                !["Deployment", "Certificate", "Issuer"].iter().any(|kind| object["kind"] == *kind)
            });
            // Beside a node, the API server is sealed off from this machine's loopback.
            let address = match self.cluster.node() {
                Some(node) => node.expose(port.number)?,
                None => (Ipv4Addr::LOCALHOST, port.number).into(),
            };
            objects.iter_mut().for_each(|object| redirect_webhooks(object, address, &authority));
            let dir = format!("repository/{label}/{VERSION}");
            sandbox.write(&format!("{dir}/metadata.yaml"), fs::read(self.programs.join("metadata.yaml"))?)?;
            let components = sandbox.write(&format!("{dir}/components.yaml"), release::to_yaml(&objects)?)?;
            providers.push(json!({"name": name, "type": kind, "url": components}));
        }
        let release = Release {
            image: "registry.example.com/cloudstack-operator".into(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        let components = release.write(&sandbox.dir().join("repository")).await?;
        providers.push(json!({"name": "cloudstack", "type": "InfrastructureProvider", "url": components}));
        sandbox.write("clusterctl.yaml", json!({"providers": providers}).to_string()).map(drop)
    }

    fn spawn(&self, controller: &Controller, port: &Port) -> Result<Process> {
        let sandbox = self.cluster.sandbox();
        let mut command = sandbox.command(self.programs.join(controller.label));
        command.env("KUBECONFIG", self.cluster.kubeconfig()).env("GOGC", "250").args([
            &format!("--webhook-port={}", port.number),
            "--webhook-cert-dir=.",
            "--webhook-cert-name=server.crt",
            "--webhook-key-name=server.key",
            "--health-addr=0",
            "--diagnostics-address=0",
            "--feature-gates=ClusterTopology=true",
        ]);
        sandbox.spawn(controller.label, &mut command).context("cannot start Cluster API")
    }
}

/// Points each `clientConfig` at an address that serves the API server's own certificate.
fn redirect_webhooks(value: &mut Value, address: SocketAddr, authority: &str) {
    if let Some(path) = value["clientConfig"]["service"]["path"].as_str() {
        value["clientConfig"] = json!({"url": format!("https://{address}{path}"), "caBundle": authority});
    }
    match value {
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| redirect_webhooks(field, address, authority))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| redirect_webhooks(item, address, authority)),
        _ => {}
    }
}

/// clusterctl installs cert-manager unless it can create these kinds.
fn cert_manager_stand_in(kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let spec = json!({"group": "cert-manager.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let metadata = json!({"name": format!("{plural}.cert-manager.io")});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}).to_string()
}
