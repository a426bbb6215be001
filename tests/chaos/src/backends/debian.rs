//! A Debian repository. The index at `/<version>/Packages.gz` holds kubeadm of that version.

use std::io::Write;

use anyhow::Result;
use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use fault_proxy::Call;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Backend;

const COMPLAINT: &str = "The index at spec.url cannot be read";

pub struct Debian {
    url: String,
    _server: JoinSet<std::io::Result<()>>,
}

impl Debian {
    pub fn start() -> Result<Box<dyn Backend>> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let url = format!("http://{}", listener.local_addr()?);
        let serve = async |Path(version): Path<String>| index(&version).map_err(|error| error.to_string());
        let routes = Router::new().route("/{version}/Packages.gz", get(serve));
        let mut server = JoinSet::new();
        server.spawn(axum::serve(TcpListener::from_std(listener)?, routes).into_future());
        Ok(Box::new(Self { url, _server: server }))
    }
}

fn index(version: &str) -> std::io::Result<Vec<u8>> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    writeln!(packed, "Package: kubeadm\nVersion: {version}-1.1\nArchitecture: amd64")?;
    packed.finish()
}

/// It is only ever read.
impl Backend for Debian {
    fn url(&self) -> String {
        self.url.clone()
    }

    fn write_namer(&self) -> fn(&Call) -> Option<String> {
        |_| None
    }

    fn complaint(&self) -> &'static str {
        COMPLAINT
    }

    fn size_complaint(&self) -> &'static str {
        COMPLAINT
    }

    fn items(&self) -> Vec<(String, Value)> {
        Vec::new()
    }

    fn history(&self) -> Vec<String> {
        Vec::new()
    }
}
