//! The outside system of the puppet operator, and a trace collector.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use harness::eventually;
use tokio::net::TcpListener;
use tokio::sync::watch;

/// Keeps calls waiting until another answer is set.
pub const HOLD: &str = "hold";

#[derive(Clone)]
pub struct Call {
    pub at: Instant,
    pub body: Bytes,
}

/// Answers `ready` on every path, such as `reconcile/a`, until it is told otherwise.
#[derive(Clone)]
pub struct Backend {
    url: String,
    answers: watch::Sender<HashMap<String, &'static str>>,
    calls: Arc<Mutex<HashMap<String, Vec<Call>>>>,
}

impl Backend {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);
        let backend = Self { url, answers: watch::Sender::default(), calls: Arc::default() };
        let routes = Router::new().fallback(respond).with_state(backend.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(backend)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn answer(&self, path: &str, answer: &'static str) {
        self.answers.send_modify(|answers| {
            answers.insert(path.to_owned(), answer);
        });
    }

    pub fn calls(&self, path: &str) -> Vec<Call> {
        self.calls.lock().unwrap().get(path).cloned().unwrap_or_default()
    }

    /// Waits until `count` calls have come in all.
    pub async fn wait_calls(&self, path: &str, count: usize) -> Result<()> {
        eventually(&format!("call {count} of {path}"), async || Ok(self.calls(path).len() >= count)).await
    }
}

async fn respond(State(backend): State<Backend>, uri: Uri, body: Bytes) -> Response {
    let path = uri.path().trim_start_matches('/');
    backend.calls.lock().unwrap().entry(path.to_owned()).or_default().push(Call { at: Instant::now(), body });
    let mut answers = backend.answers.subscribe();
    let answer = answers.wait_for(|it| it.get(path) != Some(&HOLD)).await.unwrap().get(path).copied();
    let padded = |length: usize| format!("ready{}", " ".repeat(length - "ready".len())).into_response();
    match answer.unwrap_or("ready") {
        // A failure that is new each time, and so is written to status each time.
        "fail" => format!("failure {}", backend.calls(path).len()).into_response(),
        "largest" => padded(16 << 20),
        "too-large" => padded((16 << 20) + 1),
        "redirect" => Redirect::temporary("/elsewhere").into_response(),
        word => word.into_response(),
    }
}
