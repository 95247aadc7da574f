//! Taking turns, so that a namespace with thousands of Secrets cannot keep another waiting.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

/// Work waits first in its namespace's lane, and then in one line for all. Both are first come, first served, and a
/// lane lets only a few into the line, so a newcomer waits for a few jobs of each busy namespace and no more.
pub struct Queue {
    line: Arc<Semaphore>,
    lane_width: usize,
    lanes: Mutex<HashMap<String, Weak<Lane>>>,
}

impl Queue {
    pub fn new(width: usize, lane_width: usize) -> Self {
        Self { line: Arc::new(Semaphore::new(width)), lane_width, lanes: Mutex::default() }
    }

    /// A lane lasts while somebody holds it.
    pub fn lane(&self, namespace: &str) -> Arc<Lane> {
        let mut lanes = self.lanes.lock();
        if let Some(lane) = lanes.get(namespace).and_then(Weak::upgrade) {
            return lane;
        }
        lanes.retain(|_, lane| lane.strong_count() > 0);
        let (places, line) = (Semaphore::new(self.lane_width), Arc::clone(&self.line));
        let lane = Arc::new(Lane { places, line, paused_until: Mutex::new(Instant::now()) });
        lanes.insert(namespace.to_owned(), Arc::downgrade(&lane));
        lane
    }
}

pub struct Lane {
    places: Semaphore,
    line: Arc<Semaphore>,
    paused_until: Mutex<Instant>,
}

impl Lane {
    pub async fn turn(&self) -> Turn<'_> {
        // Acquiring fails only on a closed semaphore, and these are never closed.
        let mut turn = Turn { lane: self, _place: self.places.acquire().await.ok(), running: None };
        turn.again().await;
        turn
    }

    /// Holds back this namespace alone, as the server's rate limit does.
    pub fn pause(&self, wait: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Instant::now() + wait);
    }
}

/// The right to work, until it is dropped.
pub struct Turn<'a> {
    lane: &'a Lane,
    _place: Option<SemaphorePermit<'a>>,
    running: Option<SemaphorePermit<'a>>,
}

impl Turn<'_> {
    /// Makes way for other namespaces until the lane's pause is over, and stays at the head of its own.
    pub async fn again(&mut self) {
        self.running = None;
        loop {
            let until = *self.lane.paused_until.lock();
            if until <= Instant::now() {
                break;
            }
            sleep_until(until).await;
        }
        self.running = self.lane.line.acquire().await.ok();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn a_newcomer_does_not_wait_for_another_namespaces_backlog() {
        let (queue, order) = (&Queue::new(2, 2), &Mutex::new(Vec::new()));
        let jobs = std::iter::repeat_n("busy", 25).chain(["quiet"]).map(|namespace| async move {
            let lane = queue.lane(namespace);
            let _turn = lane.turn().await;
            order.lock().push(namespace);
            tokio::task::yield_now().await;
        });
        join_all(jobs).await;
        let ahead = order.lock().iter().position(|namespace| *namespace == "quiet").unwrap();
        assert!(ahead <= 4, "{ahead} of the 25 went first");
    }

    #[tokio::test]
    async fn a_paused_namespace_leaves_the_line_to_the_others() {
        let queue = Queue::new(1, 1);
        let (limited, other) = (queue.lane("limited"), queue.lane("other"));
        let mut turn = limited.turn().await;
        assert!(other.turn().now_or_never().is_none());
        limited.pause(Duration::from_secs(3600));
        assert!(turn.again().now_or_never().is_none());
        assert!(other.turn().now_or_never().is_some());
    }
}
