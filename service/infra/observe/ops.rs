//! `/healthz`, `/readyz` and `/metrics`, the same for every long-running command.

use std::{net::SocketAddr, sync::Arc, time::Instant};

use anyhow::Result;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use bytes::Bytes;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};
use tokio_util::sync::CancellationToken;

use super::audit;
use crate::infra::net::listener::{Budget, Listener, Traffic};

/// Room for some 300 connections.
const CONNECTION_MEMORY: usize = 8 << 20;

/// A registry whose metrics are named `brevet_…`, with those of the audit log in it.
pub fn registry() -> Registry {
    let mut registry = Registry::with_prefix("brevet");
    registry.register_collector(Box::new(AuditMetrics));
    registry
}

/// The three routes. `ready` gives the reason why the process is not, which becomes the body of the 503.
pub fn router(registry: Registry, ready: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static) -> Router {
    let metrics = Arc::new(Exposition { registry, latest: Mutex::default() });
    let readyz = move || async move {
        match ready() {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        }
    };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readyz))
        .route("/metrics", get(move || async move { metrics.answer().await }))
}

/// Serves the routes in plain HTTP, in the background, for as long as the process lives.
pub async fn spawn(address: SocketAddr, routes: Router) -> Result<()> {
    let listener = Listener::bind(address, None, Traffic::Operations)?;
    tracing::info!(address = %listener.address(), "serving health and metrics");
    tokio::spawn(listener.serve(routes, Budget::new(CONNECTION_MEMORY, 0), CancellationToken::new()));
    Ok(())
}

/// The metrics as text. With thousands of trusts writing them takes milliseconds, and anybody may ask, so requests that
/// arrive together share one copy.
struct Exposition {
    registry: Registry,
    /// The text, and when writing it began.
    latest: Mutex<Option<(Instant, Bytes)>>,
}

impl Exposition {
    async fn answer(&self) -> Response {
        let asked = Instant::now();
        // Lets the other requests that are ready come this far too.
        tokio::task::yield_now().await;
        let mut latest = self.latest.lock();
        if latest.as_ref().is_none_or(|(began, _)| *began <= asked) {
            let (began, mut body) = (Instant::now(), String::new());
            *latest = text::encode(&mut body, &self.registry).ok().map(|()| (began, body.into()));
        }
        let content_type = [(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
        let answer = latest.as_ref().map(|(_, body)| (content_type, body.clone()));
        answer.ok_or(StatusCode::INTERNAL_SERVER_ERROR).into_response()
    }
}

/// Writes one metric without labels, for a [`Collector`] that reads its values when it is scraped.
pub fn encode(encoder: &mut DescriptorEncoder, name: &str, help: &str, metric: impl EncodeMetric) -> std::fmt::Result {
    metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
}

#[derive(Debug)]
struct AuditMetrics;

impl Collector for AuditMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let stalled = ConstGauge::new(i64::from(audit::is_stalled()));
        encode(&mut encoder, "audit_stalled", "1 while the audit log's buffer is full.", stalled)?;
        encode(&mut encoder, "audit_lost_lines", "Audit lines dropped.", ConstCounter::new(audit::lost_lines()))?;
        let suppressed = ConstCounter::new(audit::suppressed_lines());
        encode(&mut encoder, "audit_suppressed_lines", "Lines left out of a flood of refusals.", suppressed)
    }
}
