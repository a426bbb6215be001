//! Swift's own servers as a few processes on loopback, with the proxy pod's containers run as the operator wrote them.
//!
//! Each process has a PID namespace, so it is process 1 as in a container and leaves nothing behind. The played
//! kubelet refreshes the pod's files only when the pod changes.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tempfile::TempDir;
use tokio::process::Child;
use tokio::sync::{Mutex, MutexGuard};
use tokio::task::JoinSet;

use super::*;

const SERVERS: &str = include_str!("servers.py");
const ISOLATED: [&str; 6] =
    ["--user", "--map-user=nobody", "--map-group=65534", "--pid", "--fork", "--kill-child"];
const PORT: &str = "18080";

pub struct Loopback {
    pub ns: Namespace,
    /// Where the proxy listens, whichever pod it is.
    pub url: String,
    pub ip: String,
    pub python: String,
    dir: TempDir,
    servers: Vec<Child>,
    containers: Vec<Child>,
    kubelet: JoinSet<()>,
    refreshing: Arc<Mutex<()>>,
    _pods: SwiftPods,
}

impl Loopback {
    /// A ready SwiftProxy with this spec, whose operator is running. `None` if this machine cannot serve it.
    pub async fn start(test: &str, ns: &Namespace, spec: Value) -> Result<Option<Self>> {
        let python = std::env::var("TEST_PYTHON").unwrap_or_default();
        let needs = (|| {
            ensure!(!python.is_empty(), "TEST_PYTHON is not set");
            harness::run(Command::new("unshare").args(ISOLATED).arg("true"))?;
            harness::memcached_root()
        })();
        let Ok(memcached) = needs.inspect_err(|error| harness::skip(test, &format!("{error:#}"))) else {
            return Ok(None);
        };
        add_inputs(ns).await?;
        ns.apply_object(core("Service", "memcached", "spec", json!({"clusterIP": "None"}))).await?;
        let pods = SwiftPods::start(ns);
        ns.apply_object(resource(PROXY.0, PROXY.1, json!({}))).await?;
        let ip =
            ready_pod(ns).await?["status"]["podIP"].as_str().context("the pod has no address")?.to_owned();

        let mut this = Self {
            ns: ns.clone(),
            url: format!("http://{ip}:{PORT}"),
            ip,
            python,
            dir: tempfile::tempdir()?,
            servers: Vec::new(),
            containers: Vec::new(),
            kubelet: JoinSet::new(),
            refreshing: Arc::default(),
            _pods: pods,
        };
        this.start_servers(&memcached).await?;
        let mut spec = spec;
        spec["override"]["service"]["public"]["endpointURL"] = this.url.as_str().into();
        this.edit(spec).await?;
        Ok(Some(this))
    }

    /// Changes the spec, and runs the pod that results in place of the one before.
    pub async fn edit(&mut self, spec: Value) -> Result<()> {
        self.ns.patch(PROXY.0, PROXY.1, json!({"spec": spec})).await?;
        let pod = ready_pod(&self.ns).await?;
        self.kubelet.shutdown().await;
        for mut container in self.containers.drain(..) {
            container.kill().await?;
        }
        harness::eventually("the old proxy to go", async || Ok(!self.is_up().await)).await?;

        mount(&self.ns, &pod, &self.etc()).await?;
        for container in pod["spec"]["containers"].as_array().into_iter().flatten() {
            self.containers.push(self.run_container(&pod, container)?);
        }
        let (ns, etc, refreshing) = (self.ns.clone(), self.etc(), self.refreshing.clone());
        self.kubelet.spawn(async move { _ = refresh(ns, pod, etc, &refreshing).await });
        harness::eventually("the proxy", async || Ok(self.is_up().await)).await.with_context(|| self.log())
    }

    /// The pod keeps the files that it has until this is dropped.
    pub async fn hold_kubelet(&self) -> MutexGuard<'_, ()> {
        self.refreshing.lock().await
    }

    pub async fn agent_url(&self) -> Result<String> {
        Ok(format!(
            "http://{}:6204",
            ready_pod(&self.ns).await?["status"]["podIP"].as_str().unwrap_or_default()
        ))
    }

    /// Sends SIGTERM to the proxy's container, and returns that.
    pub fn terminate_proxy(&mut self) -> Result<Child> {
        let container = self.containers.remove(0);
        let parent = container.id().context("the proxy has ended")?.to_string();
        let first = harness::run(Command::new("pgrep").args(["-P", &parent]))?;
        harness::run(Command::new("sh").args(["-c", "kill -TERM $0", first.trim()]))?;
        Ok(container)
    }

    /// Runs `update` or `expire` of servers.py.
    pub async fn run_once(&self, chore: &str) -> Result<()> {
        let mut command = Command::new(&self.python);
        command.args(["-c", SERVERS]).arg(self.etc()).arg(chore);
        finish(command).await.map(drop)
    }

    pub async fn is_up(&self) -> bool {
        let health = http().get(format!("{}/healthcheck", self.url)).send().await;
        health.is_ok_and(|reply| reply.status().is_success())
    }

    pub fn log(&self) -> String {
        harness::log_tail(&self.dir.path().join("log"))
    }

    pub fn whole_log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.dir.path().join("log"))?)
    }

    pub fn scratch(&self) -> &Path {
        self.dir.path()
    }

    fn etc(&self) -> PathBuf {
        self.dir.path().join("etc")
    }

    async fn start_servers(&mut self, memcached_root: &Path) -> Result<()> {
        let (ip, etc) = (&self.ip, self.etc());
        mount(&self.ns, &ready_pod(&self.ns).await?, &etc).await?;
        let settings = format!(
            "[DEFAULT]\nbind_ip = {ip}\nbind_port = {PORT}\nlog_udp_host = {ip}\nuser = nobody\nswift_dir = {}\n\
             [filter:cache]\nmemcache_servers = {ip}:11211\nio_timeout = 20\npool_timeout = 20\n\
             [filter:slo]\noverwritten_part_lifetime = 2\n[app:proxy-server]\nconn_timeout = 20\n",
            etc.display()
        );
        fs::write(etc.join("proxy-server.conf.d/99-loopback.conf"), settings)?;
        let program = self.dir.path().join("swift-proxy-server");
        fs::write(self.dir.path().join("servers.py"), SERVERS)?;
        fs::write(
            &program,
            format!(
                "#!/bin/sh\nexec '{}' \"${{0%/*}}/servers.py\" '{}' proxy \"$@\"\n",
                self.python,
                etc.display()
            ),
        )?;
        fs::set_permissions(program, fs::Permissions::from_mode(0o755))?;

        let libraries = memcached_root.join(format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH));
        let mut memcached = self.isolated()?;
        memcached
            .arg(memcached_root.join("usr/bin/memcached"))
            .args(["--listen", ip])
            .env("LD_LIBRARY_PATH", libraries);
        let mut disk = self.isolated()?;
        disk.args([&self.python, "-c", SERVERS]).arg(&etc).args(["disk", ip]);
        self.servers = vec![memcached.spawn()?, disk.spawn()?];
        for port in [11211, 16200, 16201, 16202] {
            let listens = async || Ok(tokio::net::TcpStream::connect((self.ip.as_str(), port)).await.is_ok());
            harness::eventually("a server", listens).await.with_context(|| self.log())?;
        }
        Ok(())
    }

    /// Tests share the machine's network, so the pod's own loopback becomes an address of the store's.
    fn run_container(&self, pod: &Value, container: &Value) -> Result<Child> {
        let translate = |text: &Value| {
            let text = text.as_str().unwrap_or_default().replace("/etc/swift", &self.etc().to_string_lossy());
            let text =
                text.replace("127.0.0.1:8080", &format!("127.0.0.1:{PORT}")).replace("127.0.0.1", &self.ip);
            text.replace("$(POD_IP)", pod["status"]["podIP"].as_str().unwrap_or_default())
        };
        let mut command = self.isolated()?;
        command.args(container["command"].as_array().into_iter().flatten().map(translate));
        for variable in container["env"].as_array().into_iter().flatten() {
            command.env(translate(&variable["name"]), translate(&variable["value"]));
        }
        Ok(command.spawn()?)
    }

    fn isolated(&self) -> Result<tokio::process::Command> {
        let log = File::options().create(true).append(true).open(self.dir.path().join("log"))?;
        let python_dir = Path::new(&self.python).parent().context("TEST_PYTHON is no path")?;
        let path = std::env::join_paths([self.dir.path(), python_dir, "/usr/bin".as_ref(), "/bin".as_ref()])?;
        let mut command = tokio::process::Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "unshare"]).args(ISOLATED).env_clear().env("PATH", path);
        command.env("PYTHONDONTWRITEBYTECODE", "1").stdout(log.try_clone()?).stderr(log).kill_on_drop(true);
        Ok(command)
    }
}

impl Drop for Loopback {
    /// The test runner shows this only if the test fails.
    fn drop(&mut self) {
        println!("{}", self.log());
    }
}

/// The only pod of the proxy, once that is ready.
pub async fn ready_pod(ns: &Namespace) -> Result<Value> {
    ns.wait_ready(PROXY.0, PROXY.1).await?;
    harness::eventually("one proxy pod", async || {
        let mut pods = ns.list("Pod", "component=swift-proxy").await?;
        Ok(pods.pop().filter(|_| pods.is_empty()))
    })
    .await
}

async fn refresh(ns: Namespace, mut pod: Value, etc: PathBuf, refreshing: &Mutex<()>) -> Result<()> {
    let name = pod["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        let _turn = refreshing.lock().await;
        let current = ns.get("Pod", &name).await?;
        if current["metadata"]["annotations"] != pod["metadata"]["annotations"]
            && mount(&ns, &current, &etc).await.is_ok()
        {
            pod = current;
        }
    }
}

/// Writes the Secrets of the pod's projected volume. The rings are the disk's own.
async fn mount(ns: &Namespace, pod: &Value, etc: &Path) -> Result<()> {
    let sources = &named(&pod["spec"]["volumes"], "etc-swift")["projected"]["sources"];
    for source in sources.as_array().into_iter().flatten().filter_map(|source| source.get("secret")) {
        let secret = ns.get("Secret", source["name"].as_str().unwrap_or_default()).await?;
        for (key, value) in secret["data"].as_object().into_iter().flatten() {
            let item = source["items"].as_array().into_iter().flatten().find(|item| item["key"] == **key);
            let path = etc.join(item.and_then(|item| item["path"].as_str()).unwrap_or(key));
            let text = String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap_or_default())?)?;
            fs::create_dir_all(path.parent().unwrap_or(etc))?;
            fs::write(etc.join("incoming"), text.replace("= /etc/swift", &format!("= {}", etc.display())))?;
            fs::rename(etc.join("incoming"), path)?;
        }
    }
    Ok(())
}
