//! Connections to the apiserver.
//!
//! Requests share HTTP/2 connections, which makes a watch cheap at both ends. An apiserver allows only so many streams
//! on each (100 by default), and an ordinary client queues the next behind watches that never end. This one opens
//! another connection.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use axum::{body::Body, response::Response};
use http::{Request, Uri, header::UPGRADE};
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::client::conn::http2;
use hyper_util::{
    client::legacy::{Client, connect::Connection as _},
    rt::{TokioExecutor, TokioTimer},
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tower::{Service, ServiceExt};

use crate::infra::{
    kubernetes::dial::{self, Dialer},
    net::tls::Identity,
};

/// How much the apiserver may send on a stream ahead of its reader. This is the memory that a stalled stream costs the
/// gate.
pub const STREAM_WINDOW: u32 = 256 << 10;
/// The largest window that HTTP/2 allows. Even [`MOST_STREAMS`] stalled streams cannot fill it, so they never hold back
/// the others.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
const MOST_STREAMS: usize = 250;
/// How often a request is tried when the connection closes under it.
const ATTEMPTS: usize = 3;

pub struct Pool {
    url: Uri,
    dialer: Dialer,
    shared: Mutex<Vec<Arc<Http2Connection>>>,
    /// Held while dialing, so that a burst opens the connections that it needs and no more.
    dialing: tokio::sync::Mutex<()>,
    /// Something in front of the apiserver has declined HTTP/2.
    http1_only: AtomicBool,
    http1: Client<Dialer, Body>,
    /// Never reuses a connection: after a failed upgrade, nobody knows who is at the other end of it.
    upgrades: Client<Dialer, Body>,
}

/// An HTTP/2 connection. The pool holds one reference to it, and each of its streams another.
struct Http2Connection {
    sender: http2::SendRequest<Body>,
    driver: Arc<Mutex<Option<Driver>>>,
}

type Driver = http2::Connection<<Dialer as Service<Uri>>::Response, Body, TokioExecutor>;

impl Pool {
    pub fn new(config: &kube::Config, identity: Option<&Identity>) -> Result<Self> {
        let (dialer, http1) = dial::dialers(config, identity)?;
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(Duration::from_secs(30));
        Ok(Self {
            url: config.cluster_url.clone(),
            dialer,
            shared: Mutex::default(),
            dialing: Default::default(),
            http1_only: AtomicBool::new(false),
            http1: builder.build(http1.clone()),
            upgrades: builder.pool_max_idle_per_host(0).build(http1),
        })
    }

    pub async fn send(&self, mut request: Request<Body>) -> Result<Response> {
        if request.headers().contains_key(UPGRADE) {
            return Ok(self.upgrades.request(request).await?.map(Body::new));
        }
        let mut attempts = 1..ATTEMPTS;
        loop {
            let Some(shared) = timeout(dial::TIMEOUT, self.stream()).await.context("no connection in 10 s")?? else {
                return Ok(self.http1.request(request).await?.map(Body::new));
            };
            // A read is safe to repeat even if it was sent, which happens when it crosses the apiserver's GOAWAY on the
            // wire.
            let spare = (request.method().is_safe() && request.body().is_end_stream()).then(|| copy_head(&request));
            let mut failure = match shared.sender.clone().try_send_request(request).await {
                Ok(response) => {
                    let hold_stream = move |frame| {
                        let _ = &shared;
                        frame
                    };
                    return Ok(response.map(|body| Body::new(body.map_frame(hold_stream))));
                }
                Err(failure) => failure,
            };
            match failure.take_message().or(spare) {
                Some(again) if attempts.next().is_some() => request = again,
                _ => return Err(failure.into_error().into()),
            }
        }
    }

    /// A connection with room for one more stream, or `None` if the other end speaks only HTTP/1.1.
    async fn stream(&self) -> Result<Option<Arc<Http2Connection>>> {
        if let Some(shared) = self.with_room() {
            return Ok(Some(shared));
        }
        let _dialing = self.dialing.lock().await;
        if self.http1_only.load(Relaxed) {
            return Ok(None);
        }
        if let Some(shared) = self.with_room() {
            return Ok(Some(shared));
        }
        let connection = self.dialer.clone().oneshot(self.url.clone()).await.map_err(|error| anyhow!(error))?;
        if !connection.connected().is_negotiated_h2() {
            self.http1_only.store(true, Relaxed);
            return Ok(None);
        }
        let shared = Arc::new(Http2Connection::start(connection).await?);
        self.shared.lock().push(Arc::clone(&shared));
        Ok(Some(shared))
    }

    fn with_room(&self) -> Option<Arc<Http2Connection>> {
        let mut all = self.shared.lock();
        all.retain(|shared| !shared.sender.is_closed());
        all.iter().rev().find(|shared| Arc::strong_count(shared) <= shared.most_streams()).cloned()
    }
}

impl Http2Connection {
    async fn start(connection: <Dialer as Service<Uri>>::Response) -> Result<Self> {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(1 << 20)
            // One revocation can reset every stream at once, with data for each of them still on its way.
            .max_concurrent_reset_streams(4 * MOST_STREAMS)
            .max_local_error_reset_streams(None)
            .keep_alive_interval(Duration::from_secs(30))
            .keep_alive_timeout(Duration::from_secs(15))
            .keep_alive_while_idle(true)
            .handshake(connection)
            .await?;
        // Only the driver knows the apiserver's limit, so its task shares it with the pool.
        let shared = Self { sender, driver: Arc::new(Mutex::new(Some(driver))) };
        let driver = Arc::clone(&shared.driver);
        tokio::spawn(async move {
            poll_fn(|cx| driver.lock().as_mut().map_or(().into(), |driver| Pin::new(driver).poll(cx).map(drop))).await;
            driver.lock().take();
        });
        // hyper has no way to wait for the settings, which follow the handshake at once.
        while shared.most_streams() == 0 {
            ensure!(!shared.sender.is_closed(), "it closed the connection at once");
            sleep(Duration::from_millis(1)).await;
        }
        Ok(shared)
    }

    fn most_streams(&self) -> usize {
        self.driver.lock().as_ref().map_or(0, Driver::current_max_send_streams).min(MOST_STREAMS)
    }
}

fn copy_head(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::default();
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}
