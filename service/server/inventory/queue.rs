//! The records that wait to be written, and the gaps that wait to be admitted.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use crate::domain::inventory::{Cause, Gap, TokenRecord};

const MOST_BYTES: usize = 16 << 20;
const MOST_BATCH_BYTES: usize = 4 << 20;
/// Past this many, a gap is admitted for all namespaces.
const MOST_GAPS: usize = 1000;
/// While the inventory is off, one write admits the tokens of this many seconds.
const OFF_AHEAD: i64 = 60;
/// A writer that is further behind is not waited for.
const STALLED_AFTER: Duration = Duration::from_secs(6);

pub struct Inventory {
    /// Names this run of the replica in the database.
    pub(super) writer: i64,
    pub(super) started: Instant,
    /// The database has a record or a gap for every token that was handed out before this.
    pub(super) complete_at: watch::Sender<Instant>,
    pub(super) arrived: Notify,
    pub(super) wanted_now: Notify,
    pub(super) has_grown: Notify,
    pub(super) is_closing: AtomicBool,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    tokens: VecDeque<(Instant, TokenRecord)>,
    bytes: usize,
    by_namespace: HashMap<String, usize>,
    gaps: HashMap<(String, Cause), Gap>,
    off_until: i64,
}

pub(super) struct Batch {
    pub tokens: Vec<TokenRecord>,
    pub gaps: Vec<(String, Gap)>,
    /// With it, nothing from before this moment is left in the queue.
    pub complete_at: Instant,
    pub is_full: bool,
}

impl Default for Inventory {
    fn default() -> Self {
        let started = Instant::now();
        Self {
            writer: fastrand::i64(1..),
            started,
            complete_at: watch::Sender::new(started),
            arrived: Notify::new(),
            wanted_now: Notify::new(),
            has_grown: Notify::new(),
            is_closing: AtomicBool::new(false),
            queue: Mutex::default(),
        }
    }
}

impl Inventory {
    /// Returns false if the record was dropped. A namespace may add one only while its records take less room than is
    /// left, so a flood loses only its own.
    pub fn add(&self, token: TokenRecord, now: i64) -> bool {
        let (size, mut queue) = (token.size(), self.queue.lock());
        let held = queue.by_namespace.get(token.share()).copied().unwrap_or(0);
        if held + size > MOST_BYTES - queue.bytes {
            queue.admit(token.share(), Gap::at(Cause::Dropped, now));
            return false;
        }
        match queue.by_namespace.get_mut(token.share()) {
            Some(held) => *held += size,
            None => drop(queue.by_namespace.insert(token.share().to_owned(), size)),
        }
        queue.bytes += size;
        queue.tokens.push_back((Instant::now(), token));
        if queue.tokens.len() == 1 {
            self.arrived.notify_one();
        }
        true
    }

    /// For a token that is handed out while the inventory is off. Other replicas may have it on, now or later.
    pub fn skip(&self, now: i64) {
        let mut queue = self.queue.lock();
        if !(queue.off_until - OFF_AHEAD..=queue.off_until).contains(&now) {
            queue.off_until = now + OFF_AHEAD;
            queue.admit("", Gap { cause: Cause::Off, from: now, until: now + OFF_AHEAD });
            self.arrived.notify_one();
        }
    }

    /// `namespace` is empty for all.
    pub(super) fn admit(&self, namespace: &str, gap: Gap) {
        self.queue.lock().admit(namespace, gap);
    }

    /// How long ago the database was last known to have all that this replica had handed out.
    pub fn lag(&self) -> Duration {
        self.complete_at.borrow().elapsed()
    }

    /// Waits until all that is queued now has been written, and says whether it was in time.
    pub(super) async fn flush(&self, time_limit: Duration) -> bool {
        let (asked, mut progress) = (Instant::now(), self.complete_at.subscribe());
        self.wanted_now.notify_one();
        self.lag() < STALLED_AFTER
            && timeout(time_limit, progress.wait_for(|complete| *complete >= asked)).await.is_ok()
    }

    /// Writes what is left, and tells the database that this replica has stopped and not crashed.
    pub async fn close(&self) {
        self.is_closing.store(true, SeqCst);
        self.flush(Duration::from_secs(3)).await;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.lock().tokens.is_empty()
    }

    pub(super) fn take(&self, most: usize) -> Batch {
        let mut guard = self.queue.lock();
        let (queue, mut tokens, mut bytes) = (&mut *guard, Vec::new(), 0);
        while tokens.len() < most
            && bytes < MOST_BATCH_BYTES
            && let Some((_, token)) = queue.tokens.pop_front()
        {
            let size = token.size();
            queue.by_namespace.get_mut(token.share()).into_iter().for_each(|held| *held -= size);
            bytes += size;
            tokens.push(token);
        }
        queue.bytes -= bytes;
        queue.by_namespace.retain(|_, held| *held > 0);
        let next = queue.tokens.front().map(|(queued, _)| *queued);
        let gaps = queue.gaps.drain().map(|((namespace, _), gap)| (namespace, gap)).collect();
        Batch { tokens, gaps, complete_at: next.unwrap_or_else(Instant::now), is_full: next.is_some() }
    }
}

impl Queue {
    fn admit(&mut self, namespace: &str, gap: Gap) {
        let mut key = (namespace.to_owned(), gap.cause);
        if self.gaps.len() >= MOST_GAPS && !self.gaps.contains_key(&key) {
            key.0.clear();
        }
        self.gaps.entry(key).or_insert(gap).widen(gap);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_fills_half_of_the_queue_and_only_its_own_namespace_gets_a_gap() {
        let inventory = Inventory::default();
        let token = |namespace: &str| TokenRecord { namespace: namespace.into(), ..TokenRecord::default() };
        let kept = (0..50_000).filter(|now| inventory.add(token("flood"), *now)).count();
        assert_eq!(kept, MOST_BYTES / 2 / token("flood").size());
        assert!(inventory.add(token("quiet"), 0));

        let first = inventory.take(100);
        assert_eq!(first.gaps, [("flood".to_owned(), Gap { cause: Cause::Dropped, from: kept as i64, until: 49_999 })]);
        let rest: usize = (0..10).map(|_| inventory.take(usize::MAX).tokens.len()).sum();
        assert!(first.is_full && first.tokens.len() + rest == kept + 1);
        let queue = inventory.queue.lock();
        assert!(queue.bytes == 0 && queue.by_namespace.is_empty());
    }
}
