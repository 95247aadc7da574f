//! Percentiles of measured durations, and the word for a target.

use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn record(&mut self, duration: Duration) {
        self.0.push(duration);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// In milliseconds, by nearest rank: `percentile(100.0)` is the slowest.
    pub fn percentile(&mut self, percent: f64) -> f64 {
        assert!(!self.0.is_empty(), "nothing was measured");
        self.0.sort_unstable();
        let rank = (percent / 100.0 * self.0.len() as f64).ceil() as usize;
        self.0[rank.clamp(1, self.0.len()) - 1].as_secs_f64() * 1000.0
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}
