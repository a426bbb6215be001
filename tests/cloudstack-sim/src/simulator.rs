//! Starting a simulator, and looking into it.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use crate::log::Request;
use crate::state::Shared;
use crate::world::{Entry, Vm};
use crate::{schema, server};

/// How to start a [`Simulator`].
#[derive(Debug, Default)]
pub struct Options {
    /// The socket to serve on. The default is a free port on 127.0.0.1.
    pub listener: Option<TcpListener>,
    /// Serve HTTPS with a self-signed certificate.
    pub tls: bool,
    /// Print a line for each request to standard output.
    pub print_requests: bool,
}

/// A running CloudStack 4.22 with the plugin on, the world of [`seed`](crate::seed), and jobs that take
/// 100 ms.
///
/// It serves from a thread of its own, so it needs no runtime and a test may block. Dropping it closes its
/// port and every connection.
///
/// # Panics
///
/// A method that changes something panics when given an ID or a command that the simulator does not know,
/// since that is a mistake in the test.
pub struct Simulator {
    pub(crate) state: Shared,
    url: String,
    certificate: Option<String>,
    server: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Simulator {
    /// Starts on a free loopback port, with plain HTTP.
    pub fn start() -> Result<Self> {
        Self::start_with(Options::default())
    }

    /// Starts as `options` say.
    pub fn start_with(options: Options) -> Result<Self> {
        let listener = match options.listener {
            Some(listener) => listener,
            None => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("cannot listen on loopback")?,
        };
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let tls = options.tls.then(|| server::self_signed(address.ip().to_string())).transpose()?;
        let (acceptor, certificate) = tls.unzip();
        let state = Shared::new(options.print_requests);

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _inside = runtime.enter();
            tokio::net::TcpListener::from_std(listener)?
        };
        runtime.spawn(server::serve(listener, acceptor, state.clone()));
        let (stop, stopped) = oneshot::channel();
        let thread = thread::spawn(move || runtime.block_on(stopped).unwrap_or_default());

        let scheme = if options.tls { "https" } else { "http" };
        let url = format!("{scheme}://{address}{}", server::API_PATH);
        Ok(Self { state, url, certificate, server: Some((stop, thread)) })
    }

    /// The endpoint, such as `http://127.0.0.1:41234/client/api`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The self-signed certificate, when serving HTTPS.
    pub fn certificate_pem(&self) -> Option<&str> {
        self.certificate.as_deref()
    }

    /// The entries of all owners that are not deleted, oldest first.
    pub fn entries(&self) -> Vec<Entry> {
        self.state.lock().world.entries.iter().filter(|entry| !entry.deleted).cloned().collect()
    }

    /// An entry, unless it is deleted or never existed.
    pub fn entry(&self, id: &str) -> Option<Entry> {
        self.state.lock().world.live_entry(id).cloned()
    }

    /// Every VM there has been, oldest first.
    pub fn vms(&self) -> Vec<Vm> {
        self.state.lock().world.vms.clone()
    }

    /// A VM, even an expunged one.
    pub fn vm(&self, id: &str) -> Option<Vm> {
        self.state.lock().world.vm(id).cloned()
    }

    /// How many jobs have not finished.
    pub fn pending_jobs(&self) -> usize {
        self.state.lock().jobs.iter().filter(|job| job.is_pending()).count()
    }

    /// Every request so far, oldest first. What was done by hand is not among them.
    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().log.clone()
    }

    /// How many requests there have been.
    pub fn request_count(&self) -> usize {
        self.state.lock().log.len()
    }

    /// The requests for one command.
    pub fn requests_for(&self, command: &str) -> Vec<Request> {
        self.state.lock().log.iter().filter(|request| request.command == command).cloned().collect()
    }

    /// The requests that asked for a change, whether or not they got it.
    pub fn writes(&self) -> Vec<Request> {
        self.state.lock().log.iter().filter(|request| request.is_write()).cloned().collect()
    }

    /// Checks every request so far against CloudStack's API descriptions, and returns a sentence for each
    /// distinct unknown command, or parameter that is unknown, mistyped, too long or missing.
    ///
    /// `upstream` is a folder that holds `cloudstack/params-4.22.json` and `cloudstack/list-apis-4.18.json`.
    pub fn schema_violations(&self, upstream: impl AsRef<Path>) -> Result<Vec<String>> {
        schema::violations(&upstream.as_ref().join("cloudstack"), &self.requests())
    }

    /// Panics on any of [`schema_violations`](Self::schema_violations) for the folder that the environment
    /// variable `UPSTREAM_DATA` names. Does nothing when that is unset or empty.
    #[track_caller]
    pub fn assert_requests_conform(&self) {
        let Some(upstream) = std::env::var_os("UPSTREAM_DATA").filter(|folder| !folder.is_empty()) else {
            return;
        };
        match self.schema_violations(upstream) {
            Ok(found) => {
                assert!(found.is_empty(), "requests break the CloudStack API:\n{}", found.join("\n"))
            }
            Err(error) => panic!("UPSTREAM_DATA is set, but {error:#}"),
        }
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.server.take() {
            drop(stop);
            // The thread has already reported any panic of its own.
            let _ = thread.join();
        }
    }
}
