//! A counter with one label whose values are all known.

use std::{fmt, sync::Arc};

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder},
    metrics::{MetricType, counter::Counter},
};

/// Each series is exposed from the start. One that began at its first event would hide that event from `increase`.
#[derive(Clone, Debug)]
pub struct LabeledCounter {
    label: &'static str,
    counters: Arc<[(&'static str, Counter)]>,
}

impl LabeledCounter {
    pub fn new(label: &'static str, values: &[&'static str]) -> Self {
        Self { label, counters: values.iter().map(|value| (*value, Counter::default())).collect() }
    }

    pub fn count(&self, value: &str) {
        self.add(value, 1);
    }

    pub fn add(&self, value: &str, count: u64) {
        let counter = self.counters.iter().find(|(known, _)| *known == value);
        debug_assert!(counter.is_some(), "{value} is not a value of {}", self.label);
        counter.map(|(_, counter)| counter.inc_by(count));
    }
}

impl EncodeMetric for LabeledCounter {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let mut series = self.counters.iter();
        series.try_for_each(|(value, counter)| counter.encode(encoder.encode_family(&[(self.label, *value)])?))
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Counter
    }
}
