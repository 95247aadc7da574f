//! The layers that every request passes through.

use std::{sync::Arc, time::Instant};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use http::{HeaderValue, StatusCode};
use tower::ServiceBuilder;
use tower_http::request_id::{MakeRequestId, PropagateRequestIdLayer, RequestId, SetRequestIdLayer};

use super::{Shared, body, call::REQUEST_ID};
use crate::{
    infra::net::listener::CloseConnection,
    server::{Server, metrics::Metrics},
};

/// From the outside in.
pub fn apply(routes: Router, server: &Arc<Server>) -> Router {
    routes.layer(
        ServiceBuilder::new()
            .map_request(drop_unsafe_id)
            .layer(SetRequestIdLayer::new(REQUEST_ID, RandomId))
            .layer(PropagateRequestIdLayer::new(REQUEST_ID))
            .layer(from_fn_with_state(Arc::clone(server), observe))
            .layer(body::deadline()),
    )
}

/// A caller's own id goes into the audit log, so it is kept only if it is short and plain.
fn drop_unsafe_id(mut request: Request) -> Request {
    let is_plain = |id: &HeaderValue| {
        (1..=64).contains(&id.len())
            && id.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
    };
    if request.headers().get(REQUEST_ID).is_some_and(|id| !is_plain(id)) {
        request.headers_mut().remove(REQUEST_ID);
    }
    request
}

#[derive(Clone)]
struct RandomId;

impl MakeRequestId for RandomId {
    fn make_request_id<B>(&mut self, _: &http::Request<B>) -> Option<RequestId> {
        HeaderValue::try_from(format!("{:016x}", fastrand::u64(..))).ok().map(RequestId::new)
    }
}

/// Times and counts the request. If this replica turned it away for being stale, its connection is closed too, so that
/// the caller's next one reaches another replica.
async fn observe(State(server): Shared, request: Request, next: Next) -> Response {
    let (started, route) = (Instant::now(), Metrics::route_of(request.uri().path()));
    let mut response = next.run(request).await;
    // A cluster's own maxStaleness may be shorter than the server's.
    let is_stale = || server.mirror.problem().is_some() || server.snapshot(&server.live().config).is_err();
    if response.status() == StatusCode::SERVICE_UNAVAILABLE && is_stale() {
        response.extensions_mut().insert(CloseConnection);
    }
    server.metrics.observe(route, response.status().as_u16(), started.elapsed());
    response
}
