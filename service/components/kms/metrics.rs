//! The plugin's metrics.

use std::time::Instant;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::infra::observe::LabeledCounter;

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone)]
pub struct Metrics {
    pub back_end_up: Gauge,
    calls: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
    reloads: LabeledCounter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            back_end_up: Gauge::default(),
            calls: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 4.0, 8))),
            reloads: LabeledCounter::new("result", &["ok", "failed"]),
        };
        // As in a `LabeledCounter`, every series is there from the start.
        for call in ["status", "encrypt", "decrypt"] {
            drop(metrics.seconds.get_or_create(&[("call", call)]));
            for result in ["ok", "refused", "unavailable"] {
                drop(metrics.calls.get_or_create(&[("call", call), ("result", result)]));
            }
        }
        let registry = registry.sub_registry_with_prefix("kms");
        registry.register("back_end_up", "1 if the last round trip worked", metrics.back_end_up.clone());
        registry.register("calls", "Calls on the socket", metrics.calls.clone());
        registry.register("call_duration_seconds", "Time to answer, with the back end's", metrics.seconds.clone());
        registry.register("config_reloads", "Attempts to take up a changed config", metrics.reloads.clone());
        metrics
    }

    pub fn count_call(&self, call: &'static str, result: &'static str, started: Instant) {
        self.calls.get_or_create(&[("call", call), ("result", result)]).inc();
        self.seconds.get_or_create(&[("call", call)]).observe(started.elapsed().as_secs_f64());
    }

    pub fn count_reload(&self, worked: bool) {
        self.reloads.count(if worked { "ok" } else { "failed" });
    }
}
