//! What every route needs from a request: its id, its caller, and its body within limits.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    response::Response,
};
use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_TYPE},
    request::Parts,
};
use http_body_util::BodyExt;
use ipnet::IpNet;
use serde::Serialize;
use tokio::time::timeout;

use crate::{config::Config, net::listener::Peer};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// For OAuth and admin requests.
pub const SMALL_BODY: usize = 64 << 10;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// What all bodies that arrive in pieces may hold together, so that slow senders cannot fill the memory.
const UNFINISHED_BYTES: usize = 64 << 20;
/// Bodies up to this size are not counted, so that a usual request gets through whatever others send.
const USUAL_BODY: usize = 4 << 10;

/// A request without its body.
pub struct Call {
    pub parts: Parts,
    pub peer: Option<Arc<Peer>>,
}

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is over the limit of {} KiB", .0 >> 10)]
    TooLarge(usize),
    #[error("the body did not arrive whole within 10 s")]
    Unfinished,
    #[error("too many large bodies are arriving at once")]
    Crowded,
}

/// Counts the requests of one kind that are in progress.
#[derive(Default)]
pub struct Slots(AtomicUsize);

pub struct Slot<'a>(&'a Slots, usize);

/// The fields that start every audit line about a request.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin<'a> {
    pub request_id: &'a str,
    pub address: Option<IpAddr>,
    pub config: &'a str,
}

impl Call {
    pub fn split(request: Request) -> (Self, Body) {
        let (mut parts, body) = request.into_parts();
        (Self { peer: parts.extensions.remove(), parts }, body)
    }

    pub fn origin<'a>(&'a self, config: &'a Config) -> Origin<'a> {
        let request_id = self.header(&REQUEST_ID).unwrap_or_default();
        let address = self
            .peer
            .as_ref()
            .map(|peer| caller_address(peer.address.ip(), &self.parts.headers, &config.settings.trusted_proxies));
        Origin { request_id, address, config: &config.hash }
    }

    /// Writes an audit line about this request. `fields` must serialize as a map.
    pub fn audit(&self, config: &Config, event: &'static str, fields: impl Serialize) {
        #[derive(Serialize)]
        struct Line<'a, T> {
            #[serde(flatten)]
            origin: Origin<'a>,
            #[serde(flatten)]
            fields: T,
        }
        crate::observe::audit::note(event, &Line { origin: self.origin(config), fields });
    }

    pub fn bearer(&self) -> Option<&str> {
        let (scheme, token) = self.header(&AUTHORIZATION)?.trim().split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
    }

    pub fn header(&self, name: &HeaderName) -> Option<&str> {
        self.parts.headers.get(name)?.to_str().ok()
    }
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unfinished => StatusCode::REQUEST_TIMEOUT,
            Self::Crowded => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Slots {
    /// `None` if `most` are taken.
    ///
    /// It lets every other request that is ready come this far first. Otherwise work that never waits would be done
    /// one at a time, count as one, and queue unseen in the scheduler.
    pub async fn enter(&self, most: usize) -> Option<Slot<'_>> {
        let slot = self.take(1, most)?;
        tokio::task::yield_now().await;
        Some(slot)
    }

    fn take(&self, count: usize, most: usize) -> Option<Slot<'_>> {
        let (before, slot) = (self.0.fetch_add(count, Relaxed), Slot(self, count));
        (before + count <= most).then_some(slot)
    }
}

impl Slot<'_> {
    /// Lets the other requests that came this far finish their signatures first. Their answers then leave together,
    /// which wakes each caller once for all of them. A request that is alone does not wait.
    pub async fn leave(self) {
        if self.0.0.load(Relaxed) > self.1 {
            drop(self);
            tokio::task::yield_now().await;
        }
    }

    fn absorb(&mut self, mut other: Self) {
        self.1 += std::mem::take(&mut other.1);
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.0.fetch_sub(self.1, Relaxed);
    }
}

/// A body that is refused is still read to its end, and dropped. An apiserver that cannot finish sending would see a
/// broken connection in place of a denial, and let RBAC decide.
pub async fn read_body(mut body: Body, limit: usize) -> Result<Bytes, BodyError> {
    static UNFINISHED: Slots = Slots(AtomicUsize::new(0));
    let mut refusal = (body.size_hint().lower() > limit as u64).then_some(BodyError::TooLarge(limit));
    let read = async {
        let (mut whole, mut held) = (Vec::new(), Slot(&UNFINISHED, 0));
        while let Some(frame) = body.frame().await {
            let (Ok(piece), None) = (frame.ok()?.into_data(), &refusal) else { continue };
            let size = whole.len() + piece.len();
            if size <= limit && whole.is_empty() && body.is_end_stream() {
                return Some(piece);
            }
            let more = UNFINISHED.take(if size > USUAL_BODY { size - held.1 } else { 0 }, UNFINISHED_BYTES);
            match more {
                _ if size > limit => refusal = Some(BodyError::TooLarge(limit)),
                None if size > USUAL_BODY => refusal = Some(BodyError::Crowded),
                _ => whole.extend_from_slice(&piece),
            }
            more.into_iter().for_each(|more| held.absorb(more));
        }
        Some(whole.into())
    };
    let whole = timeout(BODY_TIMEOUT, read).await.ok().flatten();
    refusal.map_or(whole.ok_or(BodyError::Unfinished), Err)
}

/// A JSON answer that no cache may keep.
pub fn json(status: StatusCode, body: &impl Serialize) -> Response {
    let mut bytes = Vec::with_capacity(1024);
    let status =
        if serde_json::to_writer(&mut bytes, body).is_ok() { status } else { StatusCode::INTERNAL_SERVER_ERROR };
    let mut response = Response::new(Body::from(bytes));
    *response.status_mut() = status;
    *response.headers_mut() = HeaderMap::with_capacity(6);
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static("application/json") });
    response.headers_mut().insert(CACHE_CONTROL, const { HeaderValue::from_static("no-store") });
    response
}

/// Keeps the caller's id if it is short and plain, and makes one otherwise.
pub fn assign_id(headers: &mut HeaderMap) -> HeaderValue {
    let is_plain = |id: &&HeaderValue| {
        (1..=64).contains(&id.len())
            && id.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
    };
    if let Some(id) = headers.get(REQUEST_ID).filter(is_plain) {
        return id.clone();
    }
    let mut text = [0; 16];
    let _ = hex::encode_to_slice(fastrand::u64(..).to_le_bytes(), &mut text);
    let id = HeaderValue::from_bytes(&text).unwrap_or(const { HeaderValue::from_static("unknown") });
    headers.insert(REQUEST_ID, id.clone());
    id
}

/// Walks X-Forwarded-For from the right for as long as a trusted proxy wrote it; the rest is the caller's own text.
fn caller_address(peer: IpAddr, headers: &HeaderMap, trusted: &[IpNet]) -> IpAddr {
    let lines = headers.get_all(const { HeaderName::from_static("x-forwarded-for") }).into_iter().rev();
    let mut hops = lines.flat_map(|line| line.to_str().unwrap_or("?").rsplit(',')).map(str::trim);
    let mut address = peer.to_canonical();
    while trusted.iter().any(|network| network.contains(&address)) {
        let parse =
            |hop: &str| hop.parse().or_else(|_| hop.parse().map(|with_port: std::net::SocketAddr| with_port.ip())).ok();
        let Some(hop) = hops.next().and_then(parse) else { break };
        address = hop.to_canonical();
    }
    address
}
