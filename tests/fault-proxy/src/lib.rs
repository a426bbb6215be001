//! An HTTP proxy on loopback that hands each request to a function, which decides what becomes of it.
//!
//! It knows neither Kubernetes nor any backend. Clients reach it over plain HTTP.
//!
//! ```no_run
//! use fault_proxy::{Proxy, Reply, Upstream};
//!
//! # async fn test() -> anyhow::Result<()> {
//! let proxy = Proxy::start(Upstream::new("http://127.0.0.1:8006", None)?, |call| async move {
//!     let reply = call.forward().await;
//!     // Every write is applied, and the client never learns of it.
//!     if call.is_get() { reply } else { Reply::none() }
//! })
//! .await?;
//! # Ok(())
//! # }
//! ```

#![deny(missing_docs)]

mod call;
mod reply;
mod valve;

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;

pub use self::call::{Call, Upstream};
pub use self::reply::Reply;
pub use self::valve::Valve;

/// A running proxy. Dropping it closes its port and every connection.
pub struct Proxy {
    url: String,
    _alive: watch::Sender<()>,
}

impl Proxy {
    /// Starts on a free port. `handle` runs to its end even if the client goes away, as a server would.
    pub async fn start<H, F>(upstream: Upstream, handle: H) -> Result<Self>
    where
        H: Fn(Call) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Reply> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let (alive, receiver) = watch::channel(());
        let tasks = Tasks(receiver);
        tasks.clone().spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tasks.spawn(serve(stream, upstream.clone(), handle.clone(), tasks.clone()));
            }
        });
        Ok(Self { url, _alive: alive })
    }

    /// Such as `http://127.0.0.1:41234`.
    pub fn url(&self) -> &str {
        &self.url
    }
}

/// Starts tasks that end with the proxy.
#[derive(Clone)]
struct Tasks(watch::Receiver<()>);

impl Tasks {
    fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<Option<T>> {
        let mut alive = self.0.clone();
        tokio::spawn(async move {
            tokio::select! {
                output = task => Some(output),
                _ = alive.changed() => None,
            }
        })
    }
}

async fn serve<H, F>(stream: TcpStream, upstream: Upstream, handle: H, tasks: Tasks)
where
    H: Fn(Call) -> F + Sync,
    F: Future<Output = Reply> + Send + 'static,
{
    stream.set_nodelay(true).ok();
    let service = service_fn(|request| async {
        let call = Call::receive(request, upstream.clone()).await?;
        let reply = tasks.spawn(handle(call)).await?;
        reply.and_then(Reply::into_response).context("there is no reply")
    });
    // An error closes the connection, which is how a reply is lost.
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
}
