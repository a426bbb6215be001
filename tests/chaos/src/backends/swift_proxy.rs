//! The agent of a Swift proxy pod, as far as users and buckets need it. The black-box tests have the real one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, TcpListener as StdListener};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, options};
use fault_proxy::Call;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::Backend;
use crate::tap::lock;

const AGENT_PORT: u16 = 6204;

pub struct SwiftProxy {
    url: String,
    store: Arc<Mutex<Store>>,
    pod_ip: Mutex<Option<Ipv4Addr>>,
    tasks: Mutex<JoinSet<std::io::Result<()>>>,
}

#[derive(Default)]
struct Store {
    key_ids: Vec<String>,
    buckets: BTreeMap<String, Bucket>,
    history: Vec<String>,
}

struct Bucket {
    metadata: HeaderMap,
    objects: BTreeSet<String>,
}

impl SwiftProxy {
    pub fn start() -> Result<Box<dyn Backend>> {
        let listener = StdListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let store = Arc::<Mutex<Store>>::default();
        let routes = Router::new().route("/v1/{account}/", options(check_token));
        let routes = routes.route("/v1/{account}/{path}", any(serve)).with_state(store.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(axum::serve(TcpListener::from_std(listener)?, routes).into_future());
        Ok(Box::new(Self { url, store, pod_ip: Mutex::default(), tasks: Mutex::new(tasks) }))
    }

    /// The operator calls a pod's fixed port. Returns an address whose port leads to `target`, the fault proxy.
    pub fn pod_ip(&self, target: &str) -> Result<Ipv4Addr> {
        if let Some(ip) = *lock(&self.pod_ip) {
            return Ok(ip);
        }
        let ip = Ipv4Addr::new(127, fastrand::u8(1..), fastrand::u8(..), fastrand::u8(1..255));
        let listener = StdListener::bind((ip, AGENT_PORT))?;
        listener.set_nonblocking(true)?;
        let target = target.trim_start_matches("http://").to_owned();
        lock(&self.tasks).spawn(relay(TcpListener::from_std(listener)?, target));
        *lock(&self.pod_ip) = Some(ip);
        Ok(ip)
    }

    pub fn accept_keys(&self, ids: Vec<String>) {
        lock(&self.store).key_ids = ids;
    }
}

async fn relay(listener: TcpListener, target: String) -> std::io::Result<()> {
    loop {
        let (mut client, _) = listener.accept().await?;
        let mut server = TcpStream::connect(&target).await?;
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
    }
}

/// A token holds its login in hex digits, and a login ends in its key's id.
async fn check_token(State(store): State<Arc<Mutex<Store>>>, headers: HeaderMap) -> Response {
    let token = headers.get("x-auth-token").and_then(|token| token.to_str().ok()).unwrap_or_default();
    let in_hex = |id: &String| id.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    let is_known = lock(&store).key_ids.iter().any(|id| token.contains(&in_hex(id)));
    answer(if is_known { StatusCode::OK } else { StatusCode::UNAUTHORIZED })
}

async fn serve(
    State(store): State<Arc<Mutex<Store>>>,
    Path((_account, path)): Path<(String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Response {
    let Store { buckets, history, .. } = &mut *lock(&store);
    let (name, object) = path.split_once('/').unwrap_or((&path, ""));
    if method == Method::PUT && !buckets.contains_key(name) {
        // A client fills it at once, so that a deletion has something to do.
        let objects = ["a", "b/c"].map(str::to_owned).into();
        buckets.insert(name.to_owned(), Bucket { metadata: HeaderMap::new(), objects });
        history.push(format!("created the bucket {name}"));
    }
    let Some(bucket) = buckets.get_mut(name) else { return answer(StatusCode::NOT_FOUND) };
    match method {
        Method::HEAD => answer((StatusCode::NO_CONTENT, bucket.metadata.clone())),
        Method::GET => {
            let listing = bucket.objects.iter().map(|name| json!({"name": name, "version_id": "null"}));
            answer(Value::from_iter(listing).to_string())
        }
        Method::DELETE if !object.is_empty() => {
            answer(if bucket.objects.remove(object) { StatusCode::NO_CONTENT } else { StatusCode::NOT_FOUND })
        }
        Method::DELETE if !bucket.objects.is_empty() => answer(StatusCode::CONFLICT),
        Method::DELETE => {
            buckets.remove(name);
            answer(StatusCode::NO_CONTENT)
        }
        _ => {
            for (header, value) in headers.iter().filter(|(it, _)| it.as_str().starts_with("x-container-")) {
                bucket.metadata.remove(header);
                bucket.metadata.extend((!value.is_empty()).then(|| (header.clone(), value.clone())));
            }
            answer(StatusCode::ACCEPTED)
        }
    }
}

fn answer(response: impl IntoResponse) -> Response {
    ([("x-trans-id", "tx1")], response).into_response()
}

impl Backend for SwiftProxy {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn write_namer(&self) -> fn(&Call) -> Option<String> {
        |call| {
            let method = call.request.method();
            let target = if call.path().contains("%2F") { "object" } else { "bucket" };
            (!method.is_safe()).then(|| format!("{method} {target}"))
        }
    }

    fn complaint(&self) -> &'static str {
        "is not Swift's"
    }

    fn size_complaint(&self) -> &'static str {
        "larger than 1 MiB"
    }

    fn items(&self) -> Vec<(String, Value)> {
        let describe = |(name, bucket): (&String, &Bucket)| {
            let metadata = bucket.metadata.iter().map(|(key, value)| (key.as_str(), value.to_str().ok()));
            let item = json!({"metadata": BTreeMap::from_iter(metadata), "objects": bucket.objects});
            (format!("bucket/{name}"), item)
        };
        lock(&self.store).buckets.iter().map(describe).collect()
    }

    fn history(&self) -> Vec<String> {
        lock(&self.store).history.clone()
    }
}
