//! A proxy between the puppet operator and the API server, which records requests and can answer some itself.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use fault_proxy::{Call, Proxy, Reply, Upstream, Valve};
use harness::Namespace;

type Interference = Box<dyn Fn(&Call) -> Option<Reply> + Send>;

pub struct Tap {
    proxy: Proxy,
    shared: Arc<Shared>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    /// Such as `GET /api/v1/pods?limit=1`, with `WATCH` as the method of a watch.
    pub line: String,
}

#[derive(Default)]
struct Shared {
    requests: Mutex<Vec<Request>>,
    interference: Mutex<Option<Interference>>,
    watches: Valve,
}

impl Tap {
    pub async fn start(ns: &Namespace) -> Result<Self> {
        let (url, authority) = ns.cluster().api_server()?;
        let shared = Arc::<Shared>::default();
        let handler = shared.clone();
        let upstream = Upstream::new(&url, Some(&authority))?;
        let proxy = Proxy::start(upstream, move |call| handler.clone().carry(call)).await?;
        Ok(Self { proxy, shared })
    }

    pub fn url(&self) -> &str {
        self.proxy.url()
    }

    /// What all watches pass through.
    pub fn watches(&self) -> &Valve {
        &self.shared.watches
    }

    /// From now on, `answer` may answer a request in place of the server.
    pub fn interfere(&self, answer: impl Fn(&Call) -> Option<Reply> + Send + 'static) {
        *self.shared.interference.lock().unwrap() = Some(Box::new(answer));
    }

    /// The requests so far whose line holds all of `parts`.
    pub fn requests(&self, parts: &[&str]) -> Vec<Request> {
        let all = self.shared.requests.lock().unwrap();
        all.iter().filter(|it| parts.iter().all(|part| it.line.contains(part))).cloned().collect()
    }

    /// Forgets the requests so far.
    pub fn reset(&self) {
        self.shared.requests.lock().unwrap().clear();
    }
}

impl Shared {
    async fn carry(self: Arc<Self>, call: Call) -> Reply {
        let method = if call.is_watch() { "WATCH" } else { call.request.method().as_str() };
        let line = format!("{method} {}", call.request.uri());
        self.requests.lock().unwrap().push(Request { at: Instant::now(), line });
        let answer = self.interference.lock().unwrap().as_ref().and_then(|answer| answer(&call));
        match answer {
            Some(reply) => reply,
            None if call.is_watch() => self.watches.pass(call.forward().await),
            None => call.forward().await,
        }
    }
}
