//! Stands in for the scheduler, the kubelet, the volumes and the reporters of Swift's pods, where no node runs them.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::{api::text, namespace::Namespace, sandbox::lock};

/// A ConfigMap of rings that have no devices.
pub const EMPTY_RINGS: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: swift-ring-files}
binaryData:
  account.ring.gz: &ring H4sIAAAAAAACAwsy9HNnYGRgYOCuVkpJLStWsoqOrQUAnYdKsBUAAAA=
  container.ring.gz: *ring
  object.ring.gz: *ring
";

const REPORTER_PORT: u16 = 6203;
const GIGABYTE: u64 = 1_000_000_000;

/// What a pod says of itself.
#[derive(Clone, Copy)]
pub struct SwiftDisk {
    /// Whether the pod is ready.
    pub is_up: bool,
    /// Whether it has yet to hand partitions over.
    pub is_replicating: bool,
    /// Whether the rings reached it so lately that a proxy may not have them yet.
    pub has_fresh_rings: bool,
    /// Whether its replicators fail.
    pub is_failing: bool,
    /// Whether its filesystem has become read-only.
    pub is_read_only: bool,
    /// Whether it holds no data.
    pub is_empty: bool,
    /// The used part of its ten gigabytes.
    pub gigabytes: u64,
}

/// The pods of one namespace. Each runs on the Node `<namespace>-<pod>`, which need not exist.
pub struct SwiftPods {
    shared: Arc<Shared>,
}

struct Shared {
    ns: Namespace,
    disks: Mutex<BTreeMap<String, SwiftDisk>>,
    addresses: Mutex<BTreeMap<String, Ipv4Addr>>,
    tasks: Mutex<JoinSet<()>>,
}

impl SwiftPods {
    /// Nothing happens until [`play`](Self::play) is called.
    pub fn new(ns: &Namespace) -> Self {
        let (disks, addresses, tasks) = Default::default();
        Self { shared: Arc::new(Shared { ns: ns.clone(), disks, addresses, tasks }) }
    }

    /// Plays round after round until it is dropped. What fails in one round is tried again in the next.
    pub fn start(ns: &Namespace) -> Self {
        let this = Self::new(ns);
        let shared = this.shared.clone();
        lock(&this.shared.tasks).spawn(async move {
            loop {
                shared.play().await.ok();
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        });
        this
    }

    /// Binds and expands claims, starts new pods and lets deleted ones go.
    pub async fn play(&self) -> Result<()> {
        self.shared.play().await
    }

    /// The pod's address. Nothing listens on Swift's ports there, as if its NetworkPolicy were enforced.
    pub async fn address(&self, pod: &str) -> Result<Ipv4Addr> {
        self.shared.address(pod).await
    }

    /// Changes what a pod says. At first it is up, idle and empty.
    pub fn edit(&self, pod: &str, edit: impl FnOnce(&mut SwiftDisk)) {
        let mut disk = self.shared.disk(pod);
        edit(&mut disk);
        lock(&self.shared.disks).insert(pod.to_owned(), disk);
    }
}

impl Drop for SwiftPods {
    fn drop(&mut self) {
        lock(&self.shared.tasks).abort_all();
    }
}

impl Shared {
    fn disk(&self, pod: &str) -> SwiftDisk {
        let idle = SwiftDisk {
            is_up: true,
            is_replicating: false,
            has_fresh_rings: false,
            is_failing: false,
            is_read_only: false,
            is_empty: true,
            gigabytes: 1,
        };
        lock(&self.disks).get(pod).copied().unwrap_or(idle)
    }

    async fn play(self: &Arc<Self>) -> Result<()> {
        for claim in self.ns.list("PersistentVolumeClaim", "").await? {
            self.provide(&claim).await?;
        }
        for pod in self.ns.list("Pod", "").await? {
            self.run(&pod).await?;
        }
        Ok(())
    }

    async fn provide(&self, claim: &Value) -> Result<()> {
        let (name, size) = (text(claim, "/metadata/name")?, &claim["spec"]["resources"]["requests"]);
        if claim["spec"]["volumeName"].is_null() {
            let uid = text(claim, "/metadata/uid")?;
            let spec = json!({
                "storageClassName": claim["spec"]["storageClassName"],
                "capacity": size,
                "accessModes": ["ReadWriteOnce"],
                "hostPath": {"path": "/nonexistent"},
                "claimRef": {"namespace": self.ns.name(), "name": name, "uid": uid},
            });
            let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": uid}, "spec": spec});
            self.ns.apply_object(volume).await?;
        } else if claim["status"]["phase"] == "Bound" && claim["status"]["capacity"] != *size {
            self.ns.patch_status("PersistentVolumeClaim", name, json!({"capacity": size})).await?;
        }
        Ok(())
    }

    async fn run(self: &Arc<Self>, pod: &Value) -> Result<()> {
        let (api, name) = (&self.ns.cluster().api, text(pod, "/metadata/name")?);
        let path = format!("/api/v1/namespaces/{}/pods/{name}", self.ns.name());
        if !pod["metadata"]["deletionTimestamp"].is_null() {
            let at_once = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
            return api.delete(&path, &at_once).await.map(drop);
        }
        if pod["spec"]["nodeName"].is_null() {
            let node = json!({"name": format!("{}-{name}", self.ns.name())});
            api.post(&format!("{path}/binding"), &json!({"metadata": {"name": name}, "target": node}))
                .await?;
        }
        let (ready, ip) = (if self.disk(name).is_up { "True" } else { "False" }, self.address(name).await?);
        if pod["status"]["podIP"].is_null() || pod["status"]["conditions"][0]["status"] != ready {
            // Being ready since long ago spares a rollout its pauses.
            let condition =
                json!({"type": "Ready", "status": ready, "lastTransitionTime": "2020-01-01T00:00:00Z"});
            let status =
                json!({"phase": "Running", "podIP": ip, "podIPs": [{"ip": ip}], "conditions": [condition]});
            self.ns.patch_status("Pod", name, status).await?;
        }
        Ok(())
    }

    /// A loopback address of the pod's own, at which its reporter listens.
    async fn address(self: &Arc<Self>, pod: &str) -> Result<Ipv4Addr> {
        if let Some(known) = lock(&self.addresses).get(pod) {
            return Ok(*known);
        }
        let ip = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let listener = TcpListener::bind((ip, REPORTER_PORT)).await?;
        let (this, name) = (self.clone(), pod.to_owned());
        lock(&self.addresses).insert(name.clone(), ip);
        lock(&self.tasks).spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                this.report(&name, stream).await.ok();
            }
        });
        Ok(ip)
    }

    async fn report(&self, pod: &str, stream: TcpStream) -> Result<()> {
        let mut lines = BufReader::new(stream).lines();
        while lines.next_line().await?.is_some_and(|line| !line.is_empty()) {}

        let map = self.ns.try_get("ConfigMap", "swift-ring-files").await?.unwrap_or_default();
        let mut rings = Map::new();
        for name in ["account.ring.gz", "container.ring.gz", "object.ring.gz"] {
            let bytes =
                BASE64_STANDARD.decode(map["binaryData"][name].as_str().context("a ring is missing")?)?;
            rings.insert(name.to_owned(), hex::encode(&digest(&SHA256, &bytes).as_ref()[..16]).into());
        }
        let disk = self.disk(pod);
        let clean_pass = match disk {
            SwiftDisk { is_failing: true, .. } => json!({"afterRings": null, "age": 7200}),
            SwiftDisk { has_fresh_rings: true, .. } => json!({"afterRings": 60, "age": 30}),
            _ => json!({"afterRings": 1000, "age": 30}),
        };
        let report = json!({
            "rings": rings,
            "replicated": true,
            "cleanPass": clean_pass,
            "writeError": if disk.is_read_only { "Read-only file system" } else { "" },
            "misplaced": disk.is_replicating,
            "empty": disk.is_empty,
            "used": disk.gigabytes * GIGABYTE,
            "free": (10 - disk.gigabytes) * GIGABYTE,
        });
        Ok(lines.into_inner().write_all(format!("HTTP/1.0 200 OK\r\n\r\n{report}").as_bytes()).await?)
    }
}
