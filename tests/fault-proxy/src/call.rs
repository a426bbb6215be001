//! A request, and the server that it is meant for.

use std::time::Duration;

use anyhow::Result;
use http::{Method, Request, header};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use reqwest::Certificate;

use crate::Reply;

/// The real server. Clones share their connections, which saves it a handshake for each proxy.
#[derive(Clone)]
pub struct Upstream {
    origin: String,
    client: reqwest::Client,
}

impl Upstream {
    /// The server at `url`, whose path is ignored. `authority` is the PEM certificate that an HTTPS server needs.
    pub fn new(url: &str, authority: Option<&[u8]>) -> Result<Self> {
        let trusted = authority.map(Certificate::from_pem_bundle).transpose()?.unwrap_or_default();
        // A server that closes an idle connection just as it is reused would add a fault of its own. The API
        // server allows 90 s and Proxmox 5 s, and only TLS makes a new connection costly.
        let idle = Duration::from_secs(if authority.is_some() { 60 } else { 2 });
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only(trusted)
            .pool_idle_timeout(idle);
        Ok(Self { origin: reqwest::Url::parse(url)?.origin().ascii_serialization(), client: client.build()? })
    }
}

/// A whole request that the server has not seen yet.
pub struct Call {
    /// What the client sent.
    pub request: Request<Bytes>,
    upstream: Upstream,
}

impl Call {
    pub(crate) async fn receive(request: Request<Incoming>, upstream: Upstream) -> Result<Self> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        Ok(Self { request: Request::from_parts(head, body.collect().await?.to_bytes()), upstream })
    }

    /// Whether the method is `GET`.
    pub fn is_get(&self) -> bool {
        self.request.method() == Method::GET
    }

    /// Whether the query asks for a watch.
    pub fn is_watch(&self) -> bool {
        self.request.uri().query().is_some_and(|query| query.contains("watch=true"))
    }

    /// The path, without the query.
    pub fn path(&self) -> &str {
        self.request.uri().path()
    }

    /// Sends the request to the server, and returns once the reply has begun.
    pub async fn forward(&self) -> Reply {
        let (request, Upstream { origin, client }) = (&self.request, &self.upstream);
        let outgoing = client.request(request.method().clone(), format!("{origin}{}", request.uri()));
        let response = outgoing.headers(request.headers().clone()).body(request.body().clone()).send().await;
        response.map_or_else(|_| Reply::none(), Reply::relay)
    }
}
