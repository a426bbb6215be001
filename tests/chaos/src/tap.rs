//! What stands between one operator and its servers: it names and records each write, and lets a trial interfere.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fault_proxy::{Call, Reply, Valve};
use futures::future::BoxFuture;
use serde_json::Value;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Party {
    Kubernetes,
    Backend,
}

#[derive(Clone, Debug)]
pub struct Write {
    /// The step, what is written and which such write of the step it is, as in `create/apply-services.1`.
    pub name: String,
    pub party: Party,
    pub path: String,
    /// What was sent, for an event or a status.
    pub report: Option<Value>,
    /// What the server answered, whatever the operator was told.
    pub status: Option<u16>,
}

/// A request on its way.
pub struct Passage {
    pub party: Party,
    /// The name, if it is a write.
    pub write: Option<String>,
    pub call: Call,
    index: Option<usize>,
    tap: Arc<Tap>,
}

type Interference = Arc<dyn Fn(Passage) -> BoxFuture<'static, Reply> + Send + Sync>;

#[derive(Default)]
pub struct Tap {
    /// For the watches of the reconciled kinds.
    pub own_watches: Valve,
    /// For the watches of children and references.
    pub other_watches: Valve,
    log: Mutex<Log>,
    write_count: watch::Sender<usize>,
    interference: Mutex<Option<Interference>>,
}

#[derive(Default)]
struct Log {
    step: &'static str,
    writes: Vec<Write>,
}

impl Tap {
    /// Hands every request from now on to `interfere`.
    pub fn interfere<F>(&self, interfere: impl Fn(Passage) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        *lock(&self.interference) = Some(Arc::new(move |passage| Box::pin(interfere(passage))));
    }

    pub fn stop_interfering(&self) {
        *lock(&self.interference) = None;
    }

    pub fn begin(&self, step: &'static str) {
        lock(&self.log).step = step;
    }

    pub fn write_count(&self) -> usize {
        *self.write_count.borrow()
    }

    /// Returns once there are more than `count` writes.
    pub async fn write_beyond(&self, count: usize) {
        self.write_count.subscribe().wait_for(|now| *now > count).await.ok();
    }

    pub fn has_seen(&self, name: &str) -> bool {
        lock(&self.log).writes.iter().any(|write| write.name == name)
    }

    /// The writes after the first `count`.
    pub fn writes_after(&self, count: usize) -> Vec<Write> {
        lock(&self.log).writes[count..].to_vec()
    }

    /// The creations and deletions of objects that the operator has brought about.
    pub fn history(&self) -> Vec<String> {
        lock(&self.log).writes.iter().filter_map(Write::history).collect()
    }

    /// The events among the writes after the first `count`.
    pub fn events_after(&self, count: usize) -> Vec<Value> {
        lock(&self.log).writes[count..]
            .iter()
            .filter(|it| it.is_event())
            .filter_map(|it| it.report.clone())
            .collect()
    }

    /// The paths of the collections that were written to, events aside.
    pub fn collections(&self) -> BTreeSet<String> {
        let log = lock(&self.log);
        let writes = log.writes.iter().filter(|it| it.party == Party::Kubernetes && !it.is_event());
        writes.map(|it| Target::of(&it.path).collection).collect()
    }

    pub fn cut_watches(&self) {
        self.own_watches.cut();
        self.other_watches.cut();
    }

    /// `what` names the request if it is a write.
    pub async fn handle(self: Arc<Self>, party: Party, what: Option<String>, call: Call) -> Reply {
        let (index, write) = what.map(|what| self.record(party, &what, &call)).unzip();
        let interference = lock(&self.interference).clone();
        let passage = Passage { party, write, call, index, tap: self };
        match interference {
            Some(interfere) => interfere(passage).await,
            None => passage.forward().await,
        }
    }

    fn record(&self, party: Party, what: &str, call: &Call) -> (usize, String) {
        let path = call.path().to_owned();
        let is_report =
            party == Party::Kubernetes && (path.ends_with("/events") || path.ends_with("/status"));
        let report = is_report.then(|| serde_json::from_slice(call.request.body()).unwrap_or_default());
        let mut log = lock(&self.log);
        let stem = format!("{}/{what}.", log.step);
        let name = format!("{stem}{}", 1 + log.writes.iter().filter(|it| it.name.starts_with(&stem)).count());
        log.writes.push(Write { name: name.clone(), party, path, report, status: None });
        self.write_count.send_replace(log.writes.len());
        (log.writes.len() - 1, name)
    }
}

impl Passage {
    pub fn is_watch(&self) -> bool {
        self.call.request.uri().query().is_some_and(|query| query.contains("watch=true"))
    }

    pub async fn forward(&self) -> Reply {
        let reply = self.call.forward().await;
        if let Some(index) = self.index {
            lock(&self.tap.log).writes[index].status = reply.status();
        }
        if !self.is_watch() {
            return reply;
        }
        // The runtime watches whole objects of the kinds that it reconciles, and only the metadata of others.
        let is_own = !header(&self.call, "accept").contains("PartialObjectMetadata");
        if is_own { &self.tap.own_watches } else { &self.tap.other_watches }.pass(reply)
    }
}

impl Write {
    pub fn is_event(&self) -> bool {
        self.report.is_some() && self.path.ends_with("/events")
    }

    fn history(&self) -> Option<String> {
        let verb = match self.status.filter(|_| self.party == Party::Kubernetes && !self.is_event())? {
            201 => "created",
            200 | 202 if self.name.contains("/delete-") => "deleted",
            _ => return None,
        };
        Some(format!("{verb} {}", Target::of(&self.path).plural))
    }
}

/// Names a write to Kubernetes. Objects' names are left out, since they can differ from run to run.
pub fn name_write(call: &Call) -> Option<String> {
    if call.is_get() || call.request.uri().query().is_some_and(|query| query.contains("dryRun=All")) {
        return None;
    }
    let Target { plural, subresource, .. } = Target::of(call.path());
    if header(call, "content-type").contains("apply-patch") {
        return Some(format!("apply-{plural}"));
    }
    let body: Value = serde_json::from_slice(call.request.body()).unwrap_or_default();
    let verb = call.request.method().as_str().to_lowercase();
    Some(match subresource {
        _ if plural == "events" => format!("event-{}", body["reason"].as_str().unwrap_or_default()),
        Some(subresource) => format!("{subresource}-{plural}"),
        None if verb == "patch" && !body["metadata"]["finalizers"].is_null() => {
            format!("finalizers-{plural}")
        }
        None => format!("{verb}-{plural}"),
    })
}

/// The parts of a path of the Kubernetes API.
#[derive(Debug, PartialEq)]
pub struct Target {
    pub collection: String,
    pub plural: String,
    subresource: Option<String>,
}

impl Target {
    pub fn of(path: &str) -> Self {
        let parts: Vec<_> = path.split('/').collect();
        let root = if path.starts_with("/api/") { 3 } else { 4 };
        let is_namespaced = parts.get(root) == Some(&"namespaces") && parts.len() > root + 2;
        let plural = (root + if is_namespaced { 2 } else { 0 }).min(parts.len() - 1);
        Self {
            collection: parts[..=plural].join("/"),
            plural: parts[plural].to_owned(),
            subresource: parts.get(plural + 2).map(|it| (*it).to_owned()),
        }
    }
}

fn header<'a>(call: &'a Call, name: &str) -> &'a str {
    call.request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
