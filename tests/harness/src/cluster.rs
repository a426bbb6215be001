//! The ways for a test to get a cluster.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};

use crate::{
    api::{Api, crd_path, items, text},
    control_plane::{AUDIT_LOG, ControlPlane, Site},
    env,
    namespace::Namespace,
    node::Node,
    policies,
    port::Port,
    programs::{Program, run},
    sandbox::Sandbox,
    skip::{current_test, skip},
    volumes::Volumes,
    workspace,
};

/// A test's handle on a real Kubernetes cluster. Clones are cheap, and must stay in that test's runtime.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) api: Api,
    servers: Arc<Servers>,
}

/// The part of a cluster that belongs to no runtime, and so can be shared between tests.
struct Servers {
    kubeconfig: PathBuf,
    origin: Origin,
    sandbox: Sandbox,
    /// The operators whose policies are installed.
    policies: Mutex<BTreeSet<String>>,
}

enum Origin {
    Named,
    Nodeless { control_plane: ControlPlane, _port: Port, bare: bool },
    Sealed { _control_plane: ControlPlane, node: Box<Node> },
}

/// A failure is kept too, so that every test reports it at once.
type Shared = OnceCell<Result<Arc<Servers>, String>>;

impl Cluster {
    /// The control plane that all tests of this process share, or the cluster in [`env::KUBECONFIG`].
    ///
    /// It has the CRDs in `deploy/crds/*` and `deploy/examples/*/crds`. It has no node, so pods stay pending.
    pub async fn shared() -> Result<Self> {
        static SHARED: Shared = OnceCell::const_new();
        Self::share(&SHARED, async {
            match env::path(env::KUBECONFIG) {
                Some(kubeconfig) => Servers::named(&kubeconfig).await,
                None => Servers::nodeless(&workspace::crd_files()?, false).await,
            }
        })
        .await
    }

    /// A control plane for one test, with no CRDs and no node. It stops when its last handle is dropped.
    ///
    /// The garbage collector takes up to 30 seconds to learn of a CRD that is installed later.
    pub async fn private() -> Result<Self> {
        Self::connect(Arc::new(Servers::nodeless(&[], false).await?)).await
    }

    /// Like [`private`](Self::private), with the CRDs of the shared one, for a test that deletes some.
    pub async fn private_with_crds() -> Result<Self> {
        Self::connect(Arc::new(Servers::nodeless(&workspace::crd_files()?, false).await?)).await
    }

    /// Like [`private`](Self::private), for measurements: nothing makes pods or collects garbage, and the
    /// [audit log](Self::audit_log) holds the bodies of the requests.
    pub async fn bare() -> Result<Self> {
        Self::connect(Arc::new(Servers::nodeless(&[], true).await?)).await
    }

    /// The cluster with a [`Node`] that all tests of this process share, or the cluster in [`env::KUBECONFIG`].
    ///
    /// Where the machine allows no node, it [skips](skip) the calling test and returns `None`:
    ///
    /// ```no_run
    /// # async fn test() -> anyhow::Result<()> {
    /// let Some(cluster) = harness::Cluster::with_node().await? else { return Ok(()) };
    /// # Ok(())
    /// # }
    /// ```
    pub async fn with_node() -> Result<Option<Self>> {
        static SHARED: Shared = OnceCell::const_new();
        if env::path(env::KUBECONFIG).is_some() {
            return Self::shared().await.map(Some);
        }
        if let Some(obstacle) = Node::obstacle().await {
            skip(&current_test(), &obstacle);
            return Ok(None);
        }
        Self::share(&SHARED, Servers::sealed(&workspace::crd_files()?)).await.map(Some)
    }

    /// Like [`private`](Self::private), with a [`Node`]. Ask [`Node::obstacle`] first.
    pub(crate) async fn private_with_node() -> Result<Self> {
        Self::connect(Arc::new(Servers::sealed(&[]).await?)).await
    }

    /// A cluster that the caller names, with the same CRDs as the shared ones. None that it has is replaced.
    pub async fn named(kubeconfig: &Path) -> Result<Self> {
        Self::connect(Arc::new(Servers::named(kubeconfig).await?)).await
    }

    /// The node, if the harness started one in this cluster.
    pub fn node(&self) -> Option<&Node> {
        match &self.servers.origin {
            Origin::Sealed { node, .. } => Some(node),
            Origin::Named | Origin::Nodeless { .. } => None,
        }
    }

    /// Loads the image of OpenStack Swift into the node, and returns what a pod's `image` is set to.
    ///
    /// The first call on a machine builds it, which takes minutes. Where that cannot work,
    /// [`swift_obstacle`](crate::images::swift_obstacle) says why.
    pub async fn load_swift_image(&self) -> Result<String> {
        self.node().context("only the harness's own node can load an image")?.load_swift_image().await
    }

    /// Creates a StorageClass that allows expansion, and gives each of its claims a new folder on the node.
    pub async fn provide_volumes(&self, class: &str) -> Result<Volumes> {
        self.node().context("only the harness's own node can be given volumes")?;
        Volumes::start(self.api.clone(), self.sandbox().dir().join("volumes"), class).await
    }

    /// Creates a namespace of a unique name, and waits for its default ServiceAccount.
    pub async fn namespace(&self) -> Result<Namespace> {
        self.namespace_named(&format!("test-{:08x}", fastrand::u32(..))).await
    }

    /// Like [`namespace`](Self::namespace), under a name that must not be taken.
    pub async fn namespace_named(&self, name: &str) -> Result<Namespace> {
        Namespace::create(self.clone(), name.to_owned()).await
    }

    /// Applies the CRDs in a YAML text, and waits until their kinds are served.
    pub async fn install_crds(&self, yaml: &str) -> Result<()> {
        self.api.install_crds(&workspace::parse_yaml(yaml)?).await
    }

    /// Installs the admission policies of an operator's chart and its roles for users, with the default values,
    /// and waits until the policies are enforced. Only the first call for an operator does anything.
    pub async fn install_policies(&self, operator: &str) -> Result<()> {
        let mut installed = self.servers.policies.lock().await;
        if !installed.contains(operator) {
            let yaml = self.render_chart(operator, operator, policies::RELEASE_NAMESPACE, &[]).await?;
            let done = policies::install(&self.api, &workspace::parse_yaml(&yaml)?).await;
            done.with_context(|| format!("cannot install the policies of {operator}"))?;
            installed.insert(operator.to_owned());
        }
        Ok(())
    }

    /// Creates an object in the namespace that it names, with its status, in the version that the server prefers.
    pub async fn create(&self, mut object: Value) -> Result<()> {
        let kind = match text(&object, "/apiVersion")?.split_once('/') {
            Some((group, _)) => format!("{}.{group}", text(&object, "/kind")?),
            None => text(&object, "/kind")?.to_owned(),
        };
        let resource = self.api.resource(&kind, None).await?;
        object["apiVersion"] = resource.api_version.as_str().into();
        let collection = resource.collection(object["metadata"]["namespace"].as_str().unwrap_or_default());
        self.api.post(&collection, &object).await?;
        if !object["status"].is_null() {
            let path = format!("{collection}/{}/status", text(&object, "/metadata/name")?);
            self.api.merge(&path, &json!({"status": object["status"]})).await?;
        }
        Ok(())
    }

    /// How many objects a collection such as `/api/v1/pods` holds. Only one of them is fetched.
    pub async fn count(&self, collection: &str) -> Result<usize> {
        let page = self.api.get(&format!("{collection}?limit=1")).await?;
        let remaining = page["metadata"]["remainingItemCount"].as_u64().unwrap_or_default();
        Ok(items(&page["items"]).len() + usize::try_from(remaining)?)
    }

    /// Reads a path of the API as the administrator.
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.api.get(path).await
    }

    /// Sends a write as the administrator, exactly as it is given.
    pub async fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Result<()> {
        self.api.write(method.parse()?, path, content_type, body).await.map(drop)
    }

    /// Saves a copy of a [private](Self::private) cluster's etcd. The API server restarts.
    pub async fn snapshot_etcd(&self) -> Result<()> {
        self.while_stopped("rm -rf etcd-snapshot; cp -R etcd etcd-snapshot").await
    }

    /// Puts that copy back, so that resource versions go back too. The API server restarts.
    pub async fn restore_etcd(&self) -> Result<()> {
        self.while_stopped("rm -rf etcd; mv etcd-snapshot etcd").await
    }

    async fn while_stopped(&self, script: &str) -> Result<()> {
        let Origin::Nodeless { control_plane, .. } = &self.servers.origin else {
            anyhow::bail!("only a cluster without a node can be stopped");
        };
        control_plane.while_stopped(self.sandbox(), &self.api, script).await
    }

    /// The administrator's kubeconfig, for `kubectl` and `helm`.
    pub fn kubeconfig(&self) -> &Path {
        &self.servers.kubeconfig
    }

    /// The administrator's client, for what the harness does not cover, such as a watch.
    pub fn client(&self) -> kube::Client {
        self.api.client.clone()
    }

    /// Runs `kubectl` or `helm` as the administrator, and returns what it printed. It must succeed.
    pub async fn run(&self, program: Program, args: &[&str]) -> Result<String> {
        let mut command = self.sandbox().command(program.path().await?);
        command.args(args).env("KUBECONFIG", self.kubeconfig()).env("HOME", self.sandbox().dir());
        tokio::task::spawn_blocking(move || run(&mut command)).await?
    }

    /// What an operator's chart renders apart from its CRDs, with values given as for `--set`.
    pub(crate) async fn render_chart(
        &self,
        operator: &str,
        release: &str,
        namespace: &str,
        values: &[String],
    ) -> Result<String> {
        let chart = workspace::chart(operator);
        let mut args =
            vec!["template", release, &chart, "--namespace", namespace, "--set=crds.enabled=false"];
        args.extend(values.iter().flat_map(|value| ["--set", value.as_str()]));
        self.run(Program::HELM, &args).await
    }

    pub(crate) fn is_bare(&self) -> bool {
        matches!(self.servers.origin, Origin::Nodeless { bare: true, .. })
    }

    pub(crate) fn sandbox(&self) -> &Sandbox {
        &self.servers.sandbox
    }

    /// The API server's record of every write by a ServiceAccount. A named cluster has none.
    pub fn audit_log(&self) -> Option<PathBuf> {
        (!matches!(self.servers.origin, Origin::Named)).then(|| self.sandbox().dir().join(AUDIT_LOG))
    }

    async fn share(cell: &Shared, start: impl Future<Output = Result<Servers>>) -> Result<Self> {
        let start = || async { start.await.map(Arc::new).map_err(|error| format!("{error:#}")) };
        Self::connect(cell.get_or_init(start).await.clone().map_err(anyhow::Error::msg)?).await
    }

    async fn connect(servers: Arc<Servers>) -> Result<Self> {
        Ok(Self { api: Api::connect(&servers.kubeconfig).await?, servers })
    }
}

impl Servers {
    fn new(kubeconfig: PathBuf, origin: Origin, sandbox: Sandbox) -> Self {
        Self { kubeconfig, origin, sandbox, policies: Mutex::default() }
    }

    async fn nodeless(crd_files: &[PathBuf], bare: bool) -> Result<Self> {
        let (sandbox, port) = (Sandbox::new()?, Port::reserve()?);
        let site = Site {
            sandbox: &sandbox,
            command: &|program| sandbox.command(program),
            port: port.number,
            outer_port: port.number,
            node_address: None,
            bare,
        };
        let control_plane = ControlPlane::start(&site, crd_files).await?;
        let kubeconfig = control_plane.kubeconfig.clone();
        let origin = Origin::Nodeless { control_plane, _port: port, bare };
        Ok(Self::new(kubeconfig, origin, sandbox))
    }

    async fn sealed(crd_files: &[PathBuf]) -> Result<Self> {
        let sandbox = Sandbox::new()?;
        let (node, control_plane) = Node::start(&sandbox, crd_files).await?;
        let kubeconfig = control_plane.kubeconfig.clone();
        let origin = Origin::Sealed { _control_plane: control_plane, node: node.into() };
        Ok(Self::new(kubeconfig, origin, sandbox))
    }

    async fn named(kubeconfig: &Path) -> Result<Self> {
        let api = Api::connect(kubeconfig).await?;
        api.get("/version")
            .await
            .with_context(|| format!("cannot reach the cluster in {}", kubeconfig.display()))?;
        // The cluster may hold the originals of the CRDs that only stand in for another project's.
        for file in workspace::crd_files()? {
            for crd in workspace::parse_yaml(&std::fs::read_to_string(file)?)? {
                if api.try_get(&crd_path(&crd)?).await?.is_none() {
                    api.install_crds(&[crd]).await?;
                }
            }
        }
        Ok(Self::new(kubeconfig.to_owned(), Origin::Named, Sandbox::new()?))
    }
}
