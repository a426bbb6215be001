//! A Debian repository on loopback. Like the Kubernetes project's, it redirects to where the file is.

use std::fs;
use std::process::Command;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use tempfile::TempDir;

pub struct Repository {
    pub url: String,
    pool: TempDir,
    index: Arc<Mutex<Index>>,
}

#[derive(Default)]
struct Index {
    /// Without one, the server refuses.
    body: Option<Vec<u8>>,
    downloads: usize,
    /// The `Authorization` header that it asks for.
    login: Option<&'static str>,
}

impl Repository {
    /// `None`, and the test is skipped, on a machine without Debian's tools.
    pub async fn start() -> Result<Option<Self>> {
        if Command::new("dpkg-scanpackages").arg("--version").output().is_err() {
            harness::skip(std::thread::current().name().unwrap_or("a test"), "dpkg-dev is not installed");
            return Ok(None);
        }
        let index = Arc::<Mutex<Index>>::default();
        let shared = index.clone();
        let routes = Router::new()
            .route("/deb/Packages", get(async || Redirect::temporary("/mirror/Packages")))
            .route(
                "/to/{port}",
                get(async |Path(port): Path<u16>| {
                    Redirect::temporary(&format!("http://127.0.0.1:{port}/deb/Packages"))
                }),
            )
            .route("/mirror/Packages", get(async move |request| shared.lock().unwrap().answer(&request)));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/deb/Packages", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Some(Self { url, pool: tempfile::tempdir()?, index }))
    }

    /// Builds a package. It is not offered until [`publish`](Self::publish).
    pub fn add(&self, package: &str, version: &str, architecture: &str) -> Result<()> {
        let tree = tempfile::tempdir()?;
        let control = format!(
            "Package: {package}\nVersion: {version}\nArchitecture: {architecture}\n\
             Maintainer: Tests <tests@example.com>\nDescription: a stand-in\n Version: 9.9.9-1\n"
        );
        fs::create_dir(tree.path().join("DEBIAN"))?;
        fs::write(tree.path().join("DEBIAN/control"), control)?;
        let mut build = Command::new("dpkg-deb");
        harness::run(build.args(["--root-owner-group", "--build"]).arg(tree.path()).arg(self.pool.path()))
            .map(drop)
    }

    /// Serves the index after piping it through `packer`, such as `xz`.
    pub fn publish(&self, packer: &str) -> Result<()> {
        let script = format!("dpkg-scanpackages --multiversion . >scanned && {packer} <scanned >Packages");
        harness::run(Command::new("sh").args(["-c", &script]).current_dir(&self.pool))?;
        self.serve(Some(&fs::read(self.pool.path().join("Packages"))?));
        Ok(())
    }

    pub fn serve(&self, body: Option<&[u8]>) {
        self.index.lock().unwrap().body = body.map(Vec::from);
    }

    /// An address on this server that redirects to the index of another.
    pub fn leading_to(&self, other: &Self) -> String {
        let (_, port) = other.url.trim_end_matches("/deb/Packages").rsplit_once(':').unwrap();
        self.url.replace("/deb/Packages", &format!("/to/{port}"))
    }

    pub fn require(&self, login: &'static str) {
        self.index.lock().unwrap().login = Some(login);
    }

    pub fn downloads(&self) -> usize {
        self.index.lock().unwrap().downloads
    }
}

impl Index {
    fn answer(&mut self, request: &HeaderMap) -> Response {
        if request.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok()).filter(|_| self.login.is_some())
            != self.login
        {
            return StatusCode::UNAUTHORIZED.into_response();
        }
        let Some(body) = &self.body else {
            return (StatusCode::FORBIDDEN, "<Error><Code>AccessDenied</Code></Error>").into_response();
        };
        let tag = format!("\"{}\"", reconcile_core::digest(body));
        if request.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
            return StatusCode::NOT_MODIFIED.into_response();
        }
        self.downloads += 1;
        ([(header::ETAG, tag)], body.clone()).into_response()
    }
}
