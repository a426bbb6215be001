//! etcd, the API server and the controller manager.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, bail};
use nix::sys::signal::Signal;

use crate::{
    api::Api,
    audit,
    credentials::Credentials,
    port::Port,
    programs::{Program, run},
    sandbox::{Process, Sandbox, log_tail},
    wait::{Patience, TIMEOUT, eventually},
    workspace,
};

/// The audit log's name in the state folder.
pub(crate) const AUDIT_LOG: &str = "audit.jsonl";

/// The kubeconfig of the cluster's own components, in the state folder.
pub(crate) const INNER_KUBECONFIG: &str = "components.kubeconfig";

pub(crate) const SERVICE_RANGE: &str = "10.96.0.0/16";

/// Every controller costs watches and processor time, so only those that an operator can notice run.
const CONTROLLERS: &str = "garbage-collector-controller,namespace-controller,serviceaccount-controller,\
    deployment-controller,replicaset-controller,statefulset-controller,daemonset-controller,job-controller,\
    ttl-after-finished-controller,persistentvolume-binder-controller,persistentvolume-protection-controller,\
    persistentvolumeclaim-protection-controller,clusterrole-aggregation-controller";

const NODE_CONTROLLERS: &str = "endpoints-controller,endpointslice-controller,node-lifecycle-controller,\
    root-ca-certificate-publisher-controller";

/// Where a control plane runs.
pub(crate) struct Site<'a> {
    pub sandbox: &'a Sandbox,
    /// Makes a command that runs there.
    pub command: &'a (dyn Fn(&Path) -> Command + Sync),
    /// The port that the API server binds there.
    pub port: u16,
    /// The loopback port through which this process reaches it.
    pub outer_port: u16,
    /// The address under which pods reach it, if there is a node.
    pub node_address: Option<&'a str>,
    /// Whether it serves measurements: no controller acts on workloads, and the audit log has the bodies.
    pub bare: bool,
}

impl Site<'_> {
    pub async fn spawn(&self, program: Program, args: &[&str]) -> Result<Process> {
        let mut command = (self.command)(&program.path().await?);
        // These servers otherwise spend much of their time collecting garbage.
        command.args(args).env("GOGC", "250");
        Ok(self.sandbox.spawn(program.name(), &mut command)?.revivable(command))
    }
}

pub(crate) struct ControlPlane {
    pub kubeconfig: PathBuf,
    pub processes: Vec<Process>,
    _etcd_ports: [Port; 2],
}

impl ControlPlane {
    pub async fn start(site: &Site<'_>, crd_files: &[PathBuf]) -> Result<Self> {
        let mut names = vec!["127.0.0.1", "10.96.0.1", "kubernetes.default.svc"];
        names.extend(site.node_address);
        let credentials = Credentials::generate(site.sandbox, &names)?;
        site.sandbox.write(INNER_KUBECONFIG, credentials.kubeconfig(site.port))?;
        let kubeconfig = site.sandbox.write("kubeconfig", credentials.kubeconfig(site.outer_port))?;

        let ports = [Port::reserve()?, Port::reserve()?];
        let [clients, peers] = ports.each_ref().map(|port| format!("http://127.0.0.1:{}", port.number));
        let processes =
            vec![start_etcd(site, &clients, &peers).await?, start_api_server(site, &clients).await?];
        let mut this = Self { kubeconfig, processes, _etcd_ports: ports };
        let api = Api::connect(&this.kubeconfig).await?;
        this.wait_for(&api, "/readyz", |_| true).await?;

        // The garbage collector looks for new kinds only every 30 seconds, so these go in before it starts.
        // A refused CRD must fail only the tests of its own operator, which installs it again.
        for file in crd_files {
            if let Err(error) = install_crd_file(&api, file).await {
                eprintln!("warning: cannot install {}: {error:#}", file.display());
            }
        }
        this.processes.push(start_controller_manager(site).await?);
        this.wait_for(&api, "/api/v1/namespaces/default/serviceaccounts/default", |_| true).await?;
        Ok(this)
    }

    /// Stops the API server and etcd, runs a shell script in the state folder, and starts them again.
    pub async fn while_stopped(&self, sandbox: &Sandbox, api: &Api, script: &str) -> Result<()> {
        let [etcd, api_server, ..] = self.processes.as_slice() else {
            bail!("the control plane is incomplete")
        };
        api_server.kill();
        etcd.signal(Signal::SIGTERM)?;
        eventually("etcd to stop", async || Ok(etcd.exit_status().is_some())).await?;
        run(sandbox.command("/bin/sh").args(["-ec", script]))?;
        etcd.revive()?;
        api_server.revive()?;
        self.wait_for(api, "/readyz", |_| true).await
    }

    /// Waits until `path` gives an answer that is `ready`, and fails early if a component ends.
    pub async fn wait_for(&self, api: &Api, path: &str, ready: fn(&str) -> bool) -> Result<()> {
        let mut patience = Patience::new(2 * TIMEOUT);
        loop {
            let answer = api.get_text(path).await;
            if answer.as_deref().is_ok_and(ready) {
                return Ok(());
            }
            self.processes.iter().try_for_each(Process::ensure_alive)?;
            if !patience.pause().await {
                let logs: String = self.processes.iter().map(|process| log_tail(&process.log)).collect();
                let answer = answer.unwrap_or_else(|error| format!("{error:#}"));
                bail!("the cluster did not start: {path} answers {answer}\n{logs}");
            }
        }
    }
}

async fn install_crd_file(api: &Api, file: &Path) -> Result<()> {
    api.install_crds(&workspace::parse_yaml(&fs::read_to_string(file)?)?).await
}

async fn start_etcd(site: &Site<'_>, clients: &str, peers: &str) -> Result<Process> {
    let args = [
        "--data-dir=etcd",
        "--unsafe-no-fsync",
        &format!("--listen-client-urls={clients}"),
        &format!("--advertise-client-urls={clients}"),
        &format!("--listen-peer-urls={peers}"),
        &format!("--initial-advertise-peer-urls={peers}"),
        &format!("--initial-cluster=default={peers}"),
    ];
    site.spawn(Program::ETCD, &args).await
}

async fn start_api_server(site: &Site<'_>, etcd: &str) -> Result<Process> {
    site.sandbox.write("audit-policy.yaml", audit::policy(if site.bare { "Request" } else { "Metadata" }))?;
    // A node's network is sealed. Without one, the server has only loopback, which no Endpoints may name.
    let (bind, reconciler) =
        if site.node_address.is_some() { ("0.0.0.0", "lease") } else { ("127.0.0.1", "none") };
    let args = [
        &format!("--etcd-servers={etcd}"),
        &format!("--bind-address={bind}"),
        &format!("--secure-port={}", site.port),
        &format!("--advertise-address={}", site.node_address.unwrap_or(bind)),
        &format!("--endpoint-reconciler-type={reconciler}"),
        &format!("--service-cluster-ip-range={SERVICE_RANGE}"),
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--client-ca-file=ca.crt",
        "--kubelet-client-certificate=admin.crt",
        "--kubelet-client-key=admin.key",
        "--kubelet-preferred-address-types=InternalIP",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=tokens.pub",
        "--service-account-signing-key-file=tokens.key",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--allow-privileged",
        "--audit-policy-file=audit-policy.yaml",
        &format!("--audit-log-path={AUDIT_LOG}"),
        "--audit-log-maxsize=10000",
        "--profiling=false",
    ];
    site.spawn(Program::API_SERVER, &args).await
}

async fn start_controller_manager(site: &Site<'_>) -> Result<Process> {
    let controllers = match site.node_address {
        Some(_) => format!("{CONTROLLERS},{NODE_CONTROLLERS}"),
        None if site.bare => "serviceaccount-controller".to_owned(),
        None => CONTROLLERS.to_owned(),
    };
    let args = [
        &format!("--kubeconfig={INNER_KUBECONFIG}"),
        &format!("--controllers={controllers}"),
        "--leader-elect=false",
        "--secure-port=0",
        "--root-ca-file=ca.crt",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
        "--pvclaimbinder-sync-period=2s",
    ];
    site.spawn(Program::CONTROLLER_MANAGER, &args).await
}
