//! The operator, installed by its chart on a real node, and the clients of the store that it runs.

use std::net::SocketAddr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use black_box::{chart, finish};
use harness::images::swift_obstacle;
use harness::{Cluster, Namespace, Node, Volumes, workspace};
use serde_json::{Value, json};

const OPERATOR: &str = "swift-operator";
const CLIENT: &str = include_str!("client.py");
const KEYSTONE: &str = include_str!("identity.py");
/// Fifty Python processes start at once, and each step of a move waits for a pass of the replicators.
pub const PATIENCE: Duration = Duration::from_secs(600);

pub struct Store {
    pub ns: Namespace,
    pub volumes: Volumes,
    python: String,
    started: Instant,
}

impl Store {
    /// `None` if this machine cannot run one.
    pub async fn prepare(test: &str) -> Result<Option<Self>> {
        let Some(cluster) = Cluster::with_node().await? else { return Ok(None) };
        let python = std::env::var("TEST_PYTHON").unwrap_or_default();
        let obstacle = match cluster.node() {
            None => Some("images cannot be loaded into a named cluster".to_owned()),
            Some(_) if python.is_empty() => Some("TEST_PYTHON is not set".to_owned()),
            Some(_) => swift_obstacle(),
        };
        if let Some(obstacle) = obstacle {
            harness::skip(test, &obstacle);
            return Ok(None);
        }
        let swift = cluster.load_swift_image().await?;

        let (home, ns) = (cluster.namespace().await?, cluster.namespace().await?.with_timeout(PATIENCE));
        let restricted = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        ns.patch("Namespace", ns.name(), json!({"metadata": {"labels": restricted}})).await?;
        let values = json!({"swiftImage": swift, "watchNamespace": ns.name(), "replicaCount": 1});
        chart::install(&home, OPERATOR, &values).await?;
        let volumes = cluster.provide_volumes(ns.name()).await?;
        Ok(Some(Self { ns, volumes, python, started: Instant::now() }))
    }

    /// Applies the example with these changes to its spec.
    pub async fn apply(&self, changes: Value) -> Result<()> {
        let example = workspace::root().join("deploy/examples/swift-operator/store/swift.yaml");
        let mut swift = workspace::parse_yaml(&std::fs::read_to_string(example)?)?.remove(0);
        swift["spec"]["storageClass"] = self.ns.name().into();
        json_patch::merge(&mut swift["spec"], &changes);
        self.ns.apply_object(swift).await.map(drop)
    }

    pub async fn ready(&self, what: &str) -> Result<Value> {
        self.ns
            .wait_ready("Swift", "swift")
            .await
            .with_context(|| what.to_owned())
            .inspect(|_| self.note(what))
    }

    pub fn note(&self, what: &str) {
        println!("{:4} s  {what}", self.started.elapsed().as_secs());
    }

    /// The client, aimed at the public endpoint. The node resolves no names, so it gets the Service's address.
    pub async fn client(&self, arguments: &[&str]) -> Result<Command> {
        let status = &self.ns.get("Swift", "swift").await?["status"];
        let mut key = String::new();
        if let Some(name) = status["usersSecret"].as_str() {
            let users = self.ns.get("Secret", name).await?;
            key = String::from_utf8(BASE64_STANDARD.decode(text(&users["data"]["admin.admin"])?)?)?;
        }
        let host = format!("swift-public.{}.svc", self.ns.name());
        let url = text(&status["endpoints"]["public"])?.replace(&host, &self.address().await?);
        let mut command = self.python()?;
        command.args(["-c", CLIENT, &url, &key]).args(arguments);
        Ok(command)
    }

    /// The tests' Python, in the node's network.
    pub fn python(&self) -> Result<Command> {
        Ok(self.node()?.command(&self.python))
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        finish(self.client(arguments).await?).await
    }

    /// Starts a Keystone on the node, which ends with it, and returns its address. It answers some seconds later.
    pub fn start_keystone(&self, password: &str) -> Result<SocketAddr> {
        let node = self.node()?;
        let address = node.listen()?.local_addr()?;
        let mut command = tokio::process::Command::from(self.python()?);
        command.args(["-c", KEYSTONE]).arg(node.volume_dir()?);
        command.args([&address.ip().to_string(), &address.port().to_string(), password]);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(address)
    }

    pub async fn address(&self) -> Result<String> {
        Ok(text(&self.ns.get("Service", "swift-public").await?["spec"]["clusterIP"])?.to_owned())
    }

    /// The files of the objects on a pod's disk.
    pub fn objects_on(&self, ordinal: u32) -> Result<Vec<String>> {
        let disk = self.volumes.dir(self.ns.name(), &format!("swift-swift-storage-{ordinal}"));
        let found =
            harness::run(Command::new("find").arg(disk).args(["-ignore_readdir_race", "-name", "*.data"]))?;
        Ok(found.lines().map(str::to_owned).collect())
    }

    /// What the proxies have logged, apart from the requests that succeeded.
    pub async fn proxy_errors(&self) -> Result<String> {
        let logs = ["logs", "--namespace", self.ns.name(), "--selector=component=swift-proxy", "--tail=2000"];
        let log = self.ns.cluster().run(harness::Program::KUBECTL, &logs).await?;
        Ok(log.lines().filter(|line| !line.contains(" 200 ")).collect::<Vec<_>>().join("\n"))
    }

    /// Fails if a container has crashed or has been ended by a probe.
    pub async fn assert_no_restarts(&self) -> Result<()> {
        for pod in self.ns.list("Pod", "").await? {
            for container in pod["status"]["containerStatuses"].as_array().into_iter().flatten() {
                assert_eq!(container["restartCount"], 0, "{}: {container}", pod["metadata"]["name"]);
            }
        }
        Ok(())
    }

    pub fn node(&self) -> Result<&Node> {
        self.ns.cluster().node().context("there is no node")
    }
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().context("a field is missing")
}
