//! What the gate counts. Every label's value is one of a few fixed words.

use prometheus_client::{
    metrics::{gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

use crate::infra::observe::LabeledCounter;

const RESULTS: [&str; 8] =
    ["forwarded", "bad_request", "unauthorized", "forbidden", "conflict", "crowded", "unavailable", "apiserver_error"];

#[derive(Clone)]
pub struct Metrics {
    pub requests: LabeledCounter,
    pub open_requests: Gauge,
    pub cut_requests: LabeledCounter,
    pub guard_objections: LabeledCounter,
    pub tokens: Gauge,
    pub reviews: LabeledCounter,
    pub review_seconds: Histogram,
    pub server_reachable: Gauge,
    pub following: Gauge,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            requests: LabeledCounter::new("result", &RESULTS),
            open_requests: Gauge::default(),
            cut_requests: LabeledCounter::new("cause", &["refused", "expired", "unconfirmed"]),
            guard_objections: LabeledCounter::new("result", &["refused", "would_refuse"]),
            tokens: Gauge::default(),
            reviews: LabeledCounter::new("result", &["accepted", "refused", "failed"]),
            review_seconds: Histogram::new([0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5]),
            server_reachable: Gauge::default(),
            following: Gauge::default(),
        };
        let all = metrics.clone();
        let registry = registry.sub_registry_with_prefix("gate");
        registry.register("requests", "Requests, by what the gate did with them", all.requests);
        registry.register("open_requests", "Requests in progress, streams included", all.open_requests);
        registry.register("cut_requests", "Open requests ended with their token, by cause", all.cut_requests);
        registry.register("guard_objections", "Agents' requests that break the guard's rules", all.guard_objections);
        registry.register("tokens", "Tokens that the gate remembers", all.tokens);
        registry.register("reviews", "Questions put to Brevet, by answer", all.reviews);
        registry.register("review_seconds", "How long Brevet took to answer", all.review_seconds);
        registry.register("server_reachable", "1 if Brevet answered the last question", all.server_reachable);
        registry.register(
            "following",
            "1 while the gate reads its feed, and 0 while it relies on reviews",
            all.following,
        );
        metrics
    }
}
