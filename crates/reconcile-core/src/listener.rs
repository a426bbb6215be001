//! The ports that the process serves, each with a limit on its connections and on their idle time.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::lock;
use crate::outcome::describe;

/// Limits a request's head, and what is buffered for a connection.
const BUFFER: usize = 32 << 10;

/// When a connection was opened or last brought a request.
#[derive(Clone)]
pub(crate) struct Activity(Arc<Mutex<Instant>>);

/// As in Go, `:8080` means every address of both families, or of IPv4 where there is no IPv6.
pub(crate) fn bind(address: &str) -> std::io::Result<TcpListener> {
    let bind = std::net::TcpListener::bind::<String>;
    let listener = match address.strip_prefix(':') {
        Some(port) => bind(format!("[::]:{port}")).or_else(|_| bind(format!("0.0.0.0:{port}")))?,
        None => bind(address.to_owned())?,
    };
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// Runs `converse` for each connection. Beyond `most` of them, the one that has been quiet for longest is closed.
/// Refusing the new one instead would let idle connections lock out the kubelet.
pub(crate) async fn accept<F>(listener: TcpListener, most: usize, converse: impl Fn(TcpStream, Activity) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut open: Vec<(Activity, JoinHandle<()>)> = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        open.retain(|(_, task)| !task.is_finished());
        if open.len() >= most
            && let Some(quietest) = (0..open.len()).min_by_key(|&index| *lock(&open[index].0.0))
        {
            let (_, task) = open.swap_remove(quietest);
            task.abort();
            let _ = task.await;
        }
        let activity = Activity(Arc::new(Mutex::new(Instant::now())));
        let conversation = converse(stream, activity.clone());
        let task = tokio::spawn(async move {
            if let Err(error) = conversation.await {
                tracing::debug!("A connection ended: {}", describe(&error));
            }
        });
        open.push((activity, task));
    }
}

/// Answers requests until the client leaves, or takes longer than `idle` to send the head of one.
pub(crate) async fn serve_http<F: Future<Output = Response<String>>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    activity: Activity,
    idle: Duration,
    respond: impl Fn(Request<Incoming>) -> F,
) -> Result<()> {
    let service = hyper::service::service_fn(|request| {
        *lock(&activity.0) = Instant::now();
        let response = respond(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(idle).max_buf_size(BUFFER);
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}

pub(crate) fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}

pub(crate) fn plain_reply(status: StatusCode, text: impl Into<String>) -> Response<String> {
    reply(status, "text/plain; charset=utf-8", text.into())
}
