//! The listening socket and its connections.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpSocket;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::world::Shared;
use crate::{Outage, wire};

const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(50);

/// Dropped by the server once it has done what was asked.
type Receipt = mpsc::Sender<()>;

/// The server's thread, which ends when this is dropped.
pub struct Server {
    restarts: UnboundedSender<Receipt>,
}

struct Port {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<TlsAcceptor>,
    world: Shared,
}

impl Server {
    pub fn start(socket: TcpListener, tls: Option<TlsAcceptor>, world: Shared) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let port = Port { address: socket.local_addr()?, socket, tls, world };
        let (restarts, requests) = unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::Builder::new()
            .name("proxmox-sim".into())
            .spawn(move || runtime.block_on(port.run(requests)))?;
        Ok(Self { restarts })
    }

    /// Closes every connection, and returns once the port is open or shut as the outage demands.
    pub fn restart(&self) {
        let (receipt, done) = mpsc::channel();
        if self.restarts.send(receipt).is_ok() {
            done.recv().ok();
        }
    }
}

impl Port {
    async fn run(self, mut restarts: UnboundedReceiver<Receipt>) {
        let world = self.world.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                world.tick();
            }
        });
        let (mut receipt, mut is_shut) = (None, false);
        loop {
            let refuses = self.world.lock().faults.outage == Some(Outage::Refused);
            // Shutting the socket twice would leave every later connection shut as well.
            is_shut = refuses && (is_shut || self.stop_listening().is_ok());
            let listener = (!is_shut).then(|| self.listen());
            drop(receipt);
            let mut connections = JoinSet::new();
            receipt = tokio::select! {
                () = self.accept(listener, &mut connections) => return,
                request = restarts.recv() => request,
            };
            connections.shutdown().await;
            if receipt.is_none() {
                return;
            }
        }
    }

    fn duplicate(&self) -> io::Result<TcpStream> {
        Ok(OwnedFd::from(self.socket.try_clone()?).into())
    }

    /// Works only on Linux. The socket is kept, since a new one might be in another network namespace.
    fn stop_listening(&self) -> io::Result<()> {
        self.duplicate()?.shutdown(Shutdown::Both)?;
        // Linux has now released a port that it chose itself. One chosen by the caller is still bound.
        TcpSocket::from_std_stream(self.duplicate()?).bind(self.address).ok();
        Ok(())
    }

    fn listen(&self) -> io::Result<tokio::net::TcpListener> {
        TcpSocket::from_std_stream(self.duplicate()?).listen(1024)
    }

    async fn accept(
        &self,
        listener: Option<io::Result<tokio::net::TcpListener>>,
        connections: &mut JoinSet<()>,
    ) {
        let listener = match listener {
            Some(Ok(listener)) => listener,
            Some(Err(error)) => return eprintln!("proxmox-sim cannot listen on {}: {error}", self.address),
            None => std::future::pending().await,
        };
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            stream.set_nodelay(true).ok();
            let (tls, world) = (self.tls.clone(), self.world.clone());
            connections.spawn(async move {
                let Some(tls) = tls else { return serve(stream, world).await };
                if let Ok(stream) = tls.accept(stream).await {
                    serve(stream, world).await;
                }
            });
        }
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, world: Shared) {
    let service = service_fn(|request| wire::answer(world.clone(), request));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).title_case_headers(true);
    // A connection that breaks is the client's concern, and often the point of the test.
    http.serve_connection(TokioIo::new(stream), service).await.ok();
}
