//! `/healthz`, `/readyz` and `/metrics`, the same for every long-running command.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric, text},
    metrics::{counter::ConstCounter, gauge::ConstGauge},
    registry::Registry,
};
use tokio_util::sync::CancellationToken;

use super::audit;
use crate::net::listener::Listener;

/// A registry whose metrics are named `brevet_…`, with those of the audit log in it.
pub fn registry() -> Registry {
    let mut registry = Registry::with_prefix("brevet");
    registry.register_collector(Box::new(AuditMetrics));
    registry
}

/// The three routes. `ready` gives the reason why the process is not, which becomes the body of the 503.
pub fn router(registry: Registry, ready: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static) -> Router {
    let registry = Arc::new(registry);
    let readyz = move || async move {
        match ready() {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        }
    };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(readyz))
        .route("/metrics", get(move || async move { metrics(&registry) }))
}

/// Serves the routes in plain HTTP, in the background, for as long as the process lives.
pub async fn spawn(address: SocketAddr, routes: Router) -> Result<()> {
    let listener = Listener::bind(address, None)?;
    tracing::info!(address = %listener.address(), "serving health and metrics");
    tokio::spawn(listener.serve(routes, CancellationToken::new()));
    Ok(())
}

fn metrics(registry: &Registry) -> Response {
    let mut body = String::new();
    match text::encode(&mut body, registry) {
        Ok(()) => {
            ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body).into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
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
        encode(&mut encoder, "audit_lost_lines", "Audit lines dropped.", ConstCounter::new(audit::lost_lines()))
    }
}
