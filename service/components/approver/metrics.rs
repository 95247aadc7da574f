//! The approver's metrics.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::config::Loaded;
use crate::infra::observe::LabeledCounter;

pub struct Metrics {
    requests: LabeledCounter,
    /// It has a label so that the series is absent when there is no CA. A plain gauge would show 0, which an alert
    /// would read as an expired CA.
    ca_expiry: Family<[(&'static str, String); 1], Gauge>,
    pub errors: Counter,
    pub reload_failures: Counter,
}

impl Metrics {
    pub fn register(registry: &mut Registry) -> Self {
        let metrics = Self {
            requests: LabeledCounter::new("outcome", &["approved", "denied", "signed", "failed"]),
            ca_expiry: Family::default(),
            errors: Counter::default(),
            reload_failures: Counter::default(),
        };
        let registry = registry.sub_registry_with_prefix("approver");
        registry.register("requests", "Requests that this replica moved on", metrics.requests.clone());
        registry.register("errors", "Failures to watch or to answer requests", metrics.errors.clone());
        registry.register("reload_failures", "Configs that were refused on reload", metrics.reload_failures.clone());
        registry.register("ca_expiry_timestamp_seconds", "When the signer's CA ends", metrics.ca_expiry.clone());
        metrics
    }

    /// Counts an audit event such as `csr.signed`.
    pub fn count(&self, event: &'static str) {
        self.requests.count(event.trim_start_matches("csr."));
    }

    pub fn describe(&self, loaded: &Loaded) {
        self.ca_expiry.clear();
        if let (Some(signer), Some(authority)) = (&loaded.policy.own_signer, &loaded.authority) {
            self.ca_expiry.get_or_create(&[("signer", signer.clone())]).set(authority.not_after);
        }
    }
}
