//! Accepting HTTP connections: TLS, HTTP/1.1 with upgrades, HTTP/2, time limits, and a stop that drops no request.

use std::{
    convert::Infallible,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use axum::response::Response;
use http::{HeaderValue, Request, StatusCode, header::CONNECTION};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::pki_types::CertificateDer;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::{Service, ServiceExt};

use super::tls::SharedTls;

/// For the TLS handshake, and for a request's headers.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// An HTTP/2 connection that starts no request for this long is asked to leave; its open streams go on.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// At a stop, how long an idle connection stays open for a request that may already be on the wire.
const LAST_CALL: Duration = Duration::from_secs(1);
/// At a stop, how long requests in progress may take.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
/// A younger connection ignores [`MoveOn`]. When every replica is stale, each request must not cost a handshake.
const SHORTEST_STAY: Duration = Duration::from_secs(2);
/// Descriptors that connections may not take, so that the database and the config can still be opened.
const SPARE_DESCRIPTORS: u64 = 128;
const MOST_CONNECTIONS: u64 = 50_000;

/// The other end of a connection. Every request carries an `Arc<Peer>` as an extension.
#[derive(Debug)]
pub struct Peer {
    pub address: SocketAddr,
    /// The chain that the caller showed, not checked against any CA.
    pub certificates: Vec<CertificateDer<'static>>,
    /// Lets whoever checks the chain remember, for this connection, that it passed.
    pub verified: AtomicU64,
    /// The connection ignores [`MoveOn`].
    pub stays: AtomicBool,
}

/// As an extension of a response, ends its connection gracefully. A Service moves only new connections to another
/// replica, and a busy caller never opens one by itself.
#[derive(Clone)]
pub struct MoveOn;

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
}

impl Listener {
    pub fn bind(address: SocketAddr, tls: Option<SharedTls>) -> Result<Self> {
        let bind = || -> std::io::Result<Self> {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let socket = socket.listen(4096)?;
            Ok(Self { address: socket.local_addr()?, socket, tls })
        };
        bind().with_context(|| format!("cannot listen on {address}"))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`, then returns once the requests in progress have been answered.
    pub async fn serve(self, handler: impl Handler, stop: CancellationToken) {
        let most = connection_limit();
        let connections = TaskTracker::new();
        let start = |stream: TcpStream, address: SocketAddr| {
            // Past the limit the connection is closed at once, so its caller can try another replica.
            if connections.len() < most {
                connections.spawn(handshake(stream, address, self.tls.clone(), handler.clone(), stop.child_token()));
            }
        };
        while let Some(accepted) = stop.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok((stream, address)) => start(stream, address),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        // The kernel has already said yes to the connections in its queue.
        if let Ok(socket) = self.socket.into_std() {
            while let Ok((stream, address)) = socket.accept() {
                if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)) {
                    start(stream, address);
                }
            }
        }
        connections.close();
        if timeout(DRAIN_TIMEOUT, connections.wait()).await.is_err() {
            tracing::warn!(connections = connections.len(), "stopping with requests still in progress after 20 s");
        }
    }
}

/// Raises the soft limit on open files, as Go programs do, and keeps some in reserve.
fn connection_limit() -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard });
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    descriptors.saturating_sub(SPARE_DESCRIPTORS).clamp(SPARE_DESCRIPTORS, MOST_CONNECTIONS) as usize
}

async fn handshake(
    stream: TcpStream,
    address: SocketAddr,
    tls: Option<SharedTls>,
    handler: impl Handler,
    stop: CancellationToken,
) {
    let _ = stream.set_nodelay(true);
    let mut peer =
        Peer { address, certificates: Vec::new(), verified: AtomicU64::new(0), stays: AtomicBool::new(false) };
    let Some(tls) = tls else {
        return converse(stream, peer, false, handler, stop).await;
    };
    let Ok(Ok(stream)) = timeout(HEADER_TIMEOUT, TlsAcceptor::from(tls.load_full()).accept(stream)).await else {
        return;
    };
    let session = stream.get_ref().1;
    peer.certificates = session.peer_certificates().map(<[_]>::to_vec).unwrap_or_default();
    let is_http2 = session.alpn_protocol() == Some(b"h2");
    converse(Box::new(stream), peer, is_http2, handler, stop).await;
}

struct Activity {
    peer: Arc<Peer>,
    opened: Instant,
    asked: AtomicBool,
    /// This connection's own.
    stop: CancellationToken,
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    is_http2: bool,
    handler: impl Handler,
    stop: CancellationToken,
) {
    let (peer, opened) = (Arc::new(peer), Instant::now());
    let activity = Arc::new(Activity { peer, opened, asked: AtomicBool::new(false), stop: stop.clone() });
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(Arc::clone(&activity.peer));
        activity.asked.store(true, Relaxed);
        let (answer, activity) = (handler.clone().oneshot(request), Arc::clone(&activity));
        async move {
            let Ok(mut response) = answer.await;
            if response.extensions().get::<MoveOn>().is_some()
                && activity.opened.elapsed() > SHORTEST_STAY
                && !activity.peer.stays.load(Relaxed)
            {
                activity.stop.cancel();
            }
            if !is_http2 && activity.stop.is_cancelled() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<Response, Infallible>(response)
        }
    });
    if is_http2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(30)).max_header_list_size(64 << 10);
        // An apiserver cancels a review whenever its own client hangs up. By default twenty of those at once would end
        // the connection, and with it other reviews, which RBAC would then decide.
        builder.max_pending_accept_reset_streams(100_000);
        let mut connection =
            Box::pin(builder.max_concurrent_streams(1000).serve_connection(TokioIo::new(stream), service));
        // hyper has no header timeout for HTTP/2, so silence is measured here.
        let mut patience = HEADER_TIMEOUT;
        while !stop.is_cancelled() {
            if ended(connection.as_mut(), timeout(patience, stop.cancelled())).await {
                return;
            }
            match (activity.asked.swap(false, Relaxed), patience) {
                (true, _) => patience = IDLE_TIMEOUT,
                (false, HEADER_TIMEOUT) if !stop.is_cancelled() => return,
                (false, _) => break,
            }
        }
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    } else {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(128 << 10);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
        if ended(connection.as_mut(), stop.cancelled()).await {
            return;
        }
        if !ended(connection.as_mut(), sleep(LAST_CALL)).await {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }
}

/// Drives the connection until `until`, and says whether it ended first.
async fn ended(connection: Pin<&mut impl Future>, until: impl Future) -> bool {
    tokio::select! {
        biased;
        _ = connection => true,
        _ = until => false,
    }
}
