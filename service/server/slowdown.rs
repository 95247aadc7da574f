//! Slowing down callers that go on sending although they are refused.
//!
//! A refusal that is answered at once is sent again at once, and a thousand connections that do so take all of the CPU.
//! Every other request then waits in the scheduler, at each of its steps. So such answers leave at a fixed pace.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// 2,000 answers a second.
const GAP: Duration = Duration::from_micros(500);
const LONGEST_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Slowdown {
    last_answer: Mutex<Option<Instant>>,
}

impl Slowdown {
    /// How long to hold back one more answer.
    pub fn next_delay(&self) -> Duration {
        let (now, mut last) = (Instant::now(), self.last_answer.lock());
        let delay = last.map_or(Duration::ZERO, |last| (last + GAP).saturating_duration_since(now)).min(LONGEST_DELAY);
        *last = Some(now + delay);
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_answer_is_not_delayed_and_a_flood_is_but_only_so_far() {
        let slowdown = Slowdown::default();
        assert_eq!(slowdown.next_delay(), Duration::ZERO);
        assert_eq!((0..100_000).map(|_| slowdown.next_delay()).max(), Some(LONGEST_DELAY));
    }
}
