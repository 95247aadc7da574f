//! Accepting HTTP connections, for every command that listens: within a memory budget, and with a stop that drops no
//! request.
//!
//! `connection` serves one connection. `metered` and `answer` see what passes through it, `usage` turns that into an
//! estimate of its memory, and `budget` closes connections when the estimates add up to too much.

mod answer;
mod budget;
mod connection;
mod frames;
mod metered;
mod usage;

use std::{
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::response::Response;
use futures_util::FutureExt;
use http::Request;
use hyper::body::Incoming;
use rustix::{
    io::Errno,
    net::sockopt::set_ipv6_v6only,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use rustls::{ServerConfig, pki_types::CertificateDer};
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream, UnixListener},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::{Service, ServiceExt};

pub use self::budget::{Account, Budget, Buffer, Owner, guarded};
use self::{
    connection::{BoxedHandler, Connection},
    metered::Stream,
};
use super::tls::SharedTls;

/// At a stop, how long requests in progress may take.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
/// The kernel's buffer for answers that are short. It counts against a container's memory, and would grow to megabytes.
const SEND_BUFFER: u32 = 64 << 10;

/// The other end of a connection. Every request carries an `Arc<Peer>` as an extension.
pub struct Peer {
    pub address: SocketAddr,
    /// The chain that the caller showed, not checked against any CA.
    pub certificates: Vec<CertificateDer<'static>>,
    /// A handler counts here what it buffers, and says here who the caller has proved to be.
    pub account: Arc<Account>,
    /// Lets whoever checks the chain remember, for this connection, that it passed.
    pub verified: AtomicU64,
    /// The connection ignores [`CloseConnection`].
    pub stays: AtomicBool,
}

/// As an extension of a response, ends its connection gracefully. A Service moves only new connections to another
/// replica, and a busy caller never opens one by itself.
#[derive(Clone)]
pub struct CloseConnection;

/// What a listener carries.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    /// Short requests and answers.
    Api,
    /// The same, for health and metrics: a second listener, which leaves most of the open files to the first.
    Operations,
    /// Answers that may go on for ever, each from a source that buffers up to `read_ahead` bytes.
    Proxy { read_ahead: usize },
    /// HTTP/2 with no TLS, and messages of up to [`LARGEST_GRPC_MESSAGE`].
    Grpc,
}

pub const LARGEST_GRPC_MESSAGE: usize = 64 << 10;

/// What a listener serves: an axum `Router`, or any `tower` service that cannot fail.
pub trait Handler:
    Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static
{
}

impl<S> Handler for S where
    S: Service<Request<Incoming>, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<SharedTls>,
    traffic: Traffic,
}

impl Listener {
    /// `[::]` means every address, of IPv4 and IPv6 alike. `0.0.0.0` means IPv4 alone.
    pub fn bind(address: SocketAddr, tls: Option<SharedTls>, traffic: Traffic) -> Result<Self> {
        let bind = || -> io::Result<Self> {
            let (socket, address) = socket_for(address)?;
            socket.set_reuseaddr(true)?;
            if !matches!(traffic, Traffic::Proxy { .. }) {
                socket.set_send_buffer_size(SEND_BUFFER)?;
            }
            socket.bind(address)?;
            let socket = socket.listen(4096)?;
            Ok(Self { address: socket.local_addr()?, socket, tls, traffic })
        };
        bind().with_context(|| format!("cannot listen on {address}"))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`, then returns once the requests in progress have been answered.
    pub async fn serve(self, handler: impl Handler, budget: Arc<Budget>, stop: CancellationToken) {
        let connections = Connections::new(handler, self.traffic, budget, stop);
        let start = |(stream, address): (TcpStream, SocketAddr)| {
            let _ = stream.set_nodelay(true);
            connections.start(Box::new(stream), address, self.tls.as_ref().map(|tls| tls.load_full()));
        };
        connections.accept_until_stop(|| self.socket.accept(), start).await;
        // The kernel has already said yes to the connections in its queue.
        if let Ok(socket) = self.socket.into_std() {
            while let Ok((stream, address)) = socket.accept() {
                if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)) {
                    start((stream, address));
                }
            }
        }
        connections.drain().await;
    }
}

/// A socket that can serve `address`, and the address to bind it to. A manifest cannot know which families its pod will
/// have, so `[::]` must work whatever the node's kernel is set to.
fn socket_for(address: SocketAddr) -> io::Result<(TcpSocket, SocketAddr)> {
    if address.is_ipv4() {
        return Ok((TcpSocket::new_v4()?, address));
    }
    if !address.ip().is_unspecified() {
        return Ok((TcpSocket::new_v6()?, address));
    }
    match TcpSocket::new_v6() {
        Ok(socket) => {
            // Or the sysctl net.ipv6.bindv6only would decide.
            set_ipv6_v6only(&socket, false)?;
            Ok((socket, address))
        }
        // The kernel has no IPv6, as after booting with ipv6.disable=1.
        Err(error) if Errno::from_io_error(&error) == Some(Errno::AFNOSUPPORT) => {
            Ok((TcpSocket::new_v4()?, (Ipv4Addr::UNSPECIFIED, address.port()).into()))
        }
        Err(error) => Err(error),
    }
}

/// Like [`Listener::serve`], for gRPC on a Unix socket. Its callers have no address, so they all share one.
pub async fn serve_grpc(socket: UnixListener, handler: impl Handler, budget: Arc<Budget>, stop: CancellationToken) {
    let connections = Connections::new(handler, Traffic::Grpc, budget, stop);
    let start = |(stream, _)| connections.start(Box::new(stream), (Ipv4Addr::UNSPECIFIED, 0).into(), None);
    connections.accept_until_stop(|| socket.accept(), start).await;
    connections.drain().await;
}

/// The open connections of one listener.
struct Connections {
    handler: BoxedHandler,
    traffic: Traffic,
    budget: Arc<Budget>,
    most: usize,
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl Connections {
    fn new(handler: impl Handler, traffic: Traffic, budget: Arc<Budget>, stop: CancellationToken) -> Self {
        let handler = Arc::new(move |request| handler.clone().oneshot(request).map(|Ok(response)| response).boxed());
        // The rest of the open files are for the database, the config, and evicted connections that have yet to close.
        let most = if traffic == Traffic::Operations { open_files_limit() / 16 } else { open_files_limit() / 4 * 3 };
        Self { handler, traffic, budget, most, tasks: TaskTracker::new(), stop }
    }

    async fn accept_until_stop<T, F: Future<Output = io::Result<T>>>(&self, accept: impl Fn() -> F, start: impl Fn(T)) {
        let mut logged: Option<Instant> = None;
        while let Some(accepted) = self.stop.run_until_cancelled(accept()).await {
            match accepted {
                Ok(accepted) => start(accepted),
                Err(error) => {
                    if logged.is_none_or(|logged| logged.elapsed() > Duration::from_secs(10)) {
                        logged = Some(Instant::now());
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    fn start(&self, stream: Box<dyn Stream>, address: SocketAddr, tls: Option<Arc<ServerConfig>>) {
        // A socket for both families shows an IPv4 caller as ::ffff:10.0.0.1, which no IPv4 network contains.
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        let connection = Connection {
            address,
            account: self.budget.open(address.ip(), self.most),
            traffic: self.traffic,
            handler: Arc::clone(&self.handler),
            goodbye: self.stop.child_token(),
        };
        self.tasks.spawn(connection.serve(stream, tls));
    }

    async fn drain(&self) {
        self.tasks.close();
        if timeout(DRAIN_TIMEOUT, self.tasks.wait()).await.is_err() {
            tracing::warn!(connections = self.tasks.len(), "stopping with requests still in progress after 20 s");
        }
    }
}

impl Peer {
    fn new(address: SocketAddr, certificates: Vec<CertificateDer<'static>>, account: Arc<Account>) -> Self {
        Self { address, certificates, account, verified: AtomicU64::new(0), stays: AtomicBool::new(false) }
    }
}

impl Traffic {
    fn most_streams(self) -> u32 {
        if self == Self::Grpc { 128 } else { 1000 }
    }

    /// What a handler may buffer of a request's body without counting it itself.
    fn body_buffer(self) -> usize {
        if self == Self::Grpc { LARGEST_GRPC_MESSAGE } else { 0 }
    }

    fn read_ahead(self) -> usize {
        if let Self::Proxy { read_ahead } = self { read_ahead } else { 0 }
    }
}

/// First raises the soft limit to the hard one, as Go programs do.
fn open_files_limit() -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
