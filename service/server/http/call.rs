//! What a handler knows of a request, apart from its body: its headers, its connection and its caller's address.

use std::{
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use axum::extract::FromRequestParts;
use http::{HeaderMap, HeaderName, StatusCode, Uri, header::AUTHORIZATION, request::Parts};
use ipnet::IpNet;

use crate::{
    infra::net::listener::Peer,
    server::{Server, context::Context},
};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

pub struct Call {
    pub context: Context,
    pub peer: Arc<Peer>,
    pub uri: Uri,
    headers: HeaderMap,
}

impl FromRequestParts<Arc<Server>> for Call {
    type Rejection = StatusCode;

    /// Takes the headers, so it must be a handler's last extractor but for the body.
    async fn from_request_parts(parts: &mut Parts, server: &Arc<Server>) -> Result<Self, StatusCode> {
        let peer: Arc<Peer> = parts.extensions.remove().ok_or(StatusCode::INTERNAL_SERVER_ERROR)?;
        let (live, headers) = (server.live_owned(), std::mem::take(&mut parts.headers));
        let request_id = headers.get(REQUEST_ID).and_then(|id| id.to_str().ok()).unwrap_or_default().to_owned();
        let address = caller_address(peer.address.ip(), &headers, &live.config.settings.trusted_proxies);
        let context = Context { live, request_id, address, account: Arc::clone(&peer.account) };
        Ok(Self { context, peer, uri: parts.uri.clone(), headers })
    }
}

impl Call {
    pub fn bearer(&self) -> Option<&str> {
        let (scheme, token) = self.header(&AUTHORIZATION)?.trim().split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
    }

    pub fn header(&self, name: &HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Keeps this connection open even when the replica goes stale. If every replica is stale, the Service has none,
    /// so an apiserver that lost its connection could open no other, and would let RBAC decide alone.
    pub fn keep_connection(&self) {
        self.peer.stays.store(true, Relaxed);
    }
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
