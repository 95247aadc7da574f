//! One connection: its TLS handshake, HTTP/1.1 with upgrades or HTTP/2, its time limits, and its graceful end.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use axum::response::Response;
use futures_util::future::BoxFuture;
use http::{HeaderValue, Request, StatusCode, header::CONNECTION};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::{ServerConfig, pki_types::CertificateDer};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::{
    CloseConnection, Peer, Traffic,
    answer::Answer,
    budget::Account,
    metered::{Metered, Stream},
    usage::{Usage, size_of_head},
};

/// For the TLS handshake, and for a request's headers. Silence is also measured in steps of this length.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that starts no request for this long is asked to leave; its open streams go on.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// Where answers are short, a connection that starts no request for this long must have read them all.
const UNREAD_TIMEOUT: Duration = Duration::from_secs(30);
/// At a stop, how long an idle HTTP/1.1 connection stays open for a request that may already be on the wire.
const LAST_CALL: Duration = Duration::from_secs(1);
/// A younger connection ignores [`CloseConnection`]. When every replica is stale, each request must not cost a handshake.
const SHORTEST_STAY: Duration = Duration::from_secs(2);
/// The most that rustls buffers of a handshake.
const HANDSHAKE: usize = 64 << 10;

pub type BoxedHandler = Arc<dyn Fn(Request<Incoming>) -> BoxFuture<'static, Response> + Send + Sync>;

pub struct Connection {
    pub address: SocketAddr,
    pub account: Arc<Account>,
    pub traffic: Traffic,
    pub handler: BoxedHandler,
    /// Ends this connection gracefully.
    pub goodbye: CancellationToken,
}

/// What a connection's requests share.
struct Session {
    connection: Connection,
    peer: Arc<Peer>,
    usage: Arc<Usage>,
    is_http2: bool,
    opened: Instant,
}

impl Connection {
    /// Serves until the peer leaves, a time limit passes, or the connection is evicted.
    pub async fn serve(self, stream: Box<dyn Stream>, tls: Option<Arc<ServerConfig>>) {
        // Also on a panic, or the other connections would wait for this one for ever.
        let account = scopeguard::guard(Arc::clone(&self.account), |account| account.note_task_ended());
        let serve = async {
            let Some(tls) = tls else {
                let is_http2 = self.traffic == Traffic::Grpc;
                return self.speak_http(stream, is_http2, Vec::new()).await;
            };
            let mut hold = self.account.hold(HANDSHAKE);
            // Boxed, or the connection would keep the memory of its handshake for life.
            let handshake = Box::pin(async { TlsAcceptor::from(tls).accept(stream).await.map(Box::new) });
            let Ok(Ok(stream)) = timeout(HEADER_TIMEOUT, handshake).await else { return };
            let session = stream.get_ref().1;
            let certificates = session.peer_certificates().map(<[_]>::to_vec).unwrap_or_default();
            // rustls keeps its own copy.
            hold.set(2 * certificates.iter().map(|certificate| certificate.len() + 64).sum::<usize>());
            let is_http2 = session.alpn_protocol() == Some(b"h2");
            self.speak_http(stream, is_http2, certificates).await;
        };
        tokio::select! {
            biased;
            () = account.evicted() => {}
            () = serve => {}
        }
    }

    async fn speak_http(self, stream: Box<dyn Stream>, is_http2: bool, certificates: Vec<CertificateDer<'static>>) {
        let usage = Usage::new(&self.account, is_http2);
        let stream = TokioIo::new(Metered::new(stream, is_http2, Arc::clone(&usage), self.goodbye.clone()));
        let peer = Arc::new(Peer::new(self.address, certificates, Arc::clone(&self.account)));
        let session = Arc::new(Session { connection: self, peer, usage, is_http2, opened: Instant::now() });
        let (service, goodbye) = (service_fn(|request| session.answer(request)), &session.connection.goodbye);
        let serve = async {
            if is_http2 {
                let mut connection =
                    Box::pin(http2_builder(session.connection.traffic).serve_connection(stream, service));
                if !ended(connection.as_mut(), goodbye.cancelled()).await {
                    connection.as_mut().graceful_shutdown();
                    let _ = connection.await;
                }
            } else {
                let mut connection = pin!(http1_builder().serve_connection(stream, service).with_upgrades());
                if !ended(connection.as_mut(), goodbye.cancelled()).await
                    && !ended(connection.as_mut(), sleep(LAST_CALL)).await
                {
                    connection.as_mut().graceful_shutdown();
                    let _ = connection.await;
                }
            }
        };
        let mut serve = pin!(serve);
        let in_turns = poll_fn(|cx| {
            session.usage.start_turn();
            serve.as_mut().poll(cx)
        });
        ended(pin!(in_turns), session.outstayed()).await;
    }
}

impl Session {
    /// The request is counted at once, before its task first runs.
    fn answer(
        self: &Arc<Self>,
        mut request: Request<Incoming>,
    ) -> impl Future<Output = io::Result<Response<Answer>>> + use<> {
        let (session, (unanswered, open)) = (Arc::clone(self), self.usage.note_request());
        let head = self.connection.account.hold(size_of_head(&request) + self.connection.traffic.body_buffer());
        request.extensions_mut().insert(Arc::clone(&self.peer));
        async move {
            let Connection { account, traffic, handler, .. } = &session.connection;
            // The tasks of an evicted connection may still be queued, and what they hold is no longer counted.
            if account.is_evicted() {
                return Err(io::ErrorKind::ConnectionAborted.into());
            }
            let mut response = handler(request).await;
            drop((head, unanswered));
            account.note_answer();
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                session.usage.note_upgrade();
            }
            session.close_if_asked(&mut response);
            Ok(response.map(|body| Answer::new(body, Arc::clone(account), open, traffic.read_ahead())))
        }
    }

    fn close_if_asked(&self, response: &mut Response) {
        let goodbye = &self.connection.goodbye;
        if response.extensions().get::<CloseConnection>().is_some()
            && self.opened.elapsed() > SHORTEST_STAY
            && !self.peer.stays.load(Relaxed)
        {
            goodbye.cancel();
        }
        if !self.is_http2 && goodbye.is_cancelled() && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }

    /// Returns when the connection must be closed for its silence. hyper has no such limit for HTTP/2, and none for a
    /// peer that stops reading.
    async fn outstayed(&self) {
        let Connection { traffic, goodbye, .. } = &self.connection;
        let (mut has_asked, mut silence) = (false, Duration::ZERO);
        loop {
            sleep(HEADER_TIMEOUT).await;
            if self.usage.take_recent().requests > 0 {
                (has_asked, silence) = (true, Duration::ZERO);
            } else {
                silence += HEADER_TIMEOUT;
            }
            let limit = match (self.usage.has_open_requests(), traffic) {
                (true, Traffic::Proxy { .. }) => Duration::MAX,
                (true, _) => UNREAD_TIMEOUT,
                // The peer has had time enough to answer the goodbye.
                (false, _) => IDLE_TIMEOUT + UNREAD_TIMEOUT,
            };
            if !has_asked || silence >= limit {
                return;
            }
            if silence >= IDLE_TIMEOUT && self.is_http2 {
                goodbye.cancel();
            }
        }
    }
}

fn http1_builder() -> http1::Builder {
    let mut builder = http1::Builder::new();
    // Vectored writes queue an answer's own bytes, which are counted until they are written. Otherwise hyper copies them.
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(128 << 10).writev(true);
    builder
}

fn http2_builder(traffic: Traffic) -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.timer(TokioTimer::new()).keep_alive_interval(Duration::from_secs(30));
    builder.max_concurrent_streams(traffic.most_streams()).max_header_list_size(64 << 10);
    // h2's table of earlier headers can hold megabytes that nothing shows. `Usage` counts it until the client drops it.
    builder.header_table_size(0);
    // An apiserver cancels a review whenever its own client hangs up. By default twenty of those at once would end the
    // connection, and with it other reviews, which RBAC would then decide. `Metered` reads fewer than this in one turn.
    builder.max_pending_accept_reset_streams(500);
    builder
}

/// Drives `work` until `until`, and says whether it ended first.
async fn ended(work: Pin<&mut impl Future>, until: impl Future) -> bool {
    tokio::select! {
        biased;
        _ = work => true,
        _ = until => false,
    }
}
