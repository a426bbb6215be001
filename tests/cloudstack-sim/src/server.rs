//! HTTP and TLS.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::api;
use crate::params::Params;
use crate::reply::Reply;
use crate::state::Shared;

pub(crate) const API_PATH: &str = "/client/api";
const MAX_BODY: usize = 2 << 20;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// An acceptor with a fresh self-signed certificate for `host` and `localhost`, and that certificate as PEM.
pub(crate) fn self_signed(host: String) -> Result<(TlsAcceptor, String)> {
    let made = rcgen::generate_simple_self_signed([host, "localhost".into()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?;
    Ok((TlsAcceptor::from(Arc::new(config)), made.cert.pem()))
}

pub(crate) async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, state: Shared) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let (tls, state) = (tls.clone(), state.clone());
        // A connection that fails concerns only its client.
        tokio::spawn(async move {
            match tls {
                Some(tls) => converse(tls.accept(stream).await?, state).await,
                None => converse(stream, state).await,
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, state: Shared) -> io::Result<()> {
    let service = service_fn(|request| respond(request, state.clone()));
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

/// An error makes hyper close the connection without a reply.
async fn respond(request: Request<Incoming>, state: Shared) -> io::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await.map_err(io::Error::other)?.to_bytes();
    let is_form = head.method == http::Method::POST
        && head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
    let reply = if head.uri.path().trim_end_matches('/') == API_PATH {
        let query = head.uri.query().unwrap_or_default();
        let params = Params::decode(query.as_bytes(), if is_form { &body } else { &[] });
        api::answer(&mut state.lock(), head.method.as_str(), &params)
    } else {
        Reply::html(404, "Error 404 Not Found")
    };
    match reply {
        Reply::Send { status, content_type, body } => Response::builder()
            .status(status)
            .header(CONTENT_TYPE, content_type)
            .body(Full::from(body))
            .map_err(io::Error::other),
        Reply::CloseConnection => Err(io::ErrorKind::ConnectionAborted.into()),
        Reply::Never => std::future::pending().await,
    }
}
