//! Rate limits in memory, in a table of bounded size that no one caller can flush.
//!
//! They use the generic cell rate algorithm. A bucket is one number, the time at which it is empty again. An event adds
//! its share of the period to that, and fits if the result is no more than one period away.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;

/// `count` events in each `period`, all of which may come at once.
#[derive(Clone, Copy)]
pub struct Limit {
    pub count: u32,
    pub period: Duration,
}

/// Names a bucket by who acts and where, such as a subject and a namespace. Both are hashed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    who: u64,
    scope: u64,
}

pub struct Buckets {
    table: Mutex<Table>,
    hasher: RandomState,
    started: Instant,
}

struct Table {
    empty_at: HashMap<Key, Duration>,
    capacity: usize,
    /// The size at which empty buckets are next removed.
    prune_at: usize,
}

impl Limit {
    pub const fn new(count: u32, seconds: u64) -> Self {
        Self { count, period: Duration::from_secs(seconds) }
    }
}

impl Buckets {
    /// Holds at most about `capacity` buckets.
    pub fn new(capacity: usize) -> Self {
        Self { table: Mutex::new(Table::new(capacity)), hasher: RandomState::new(), started: Instant::now() }
    }

    pub fn key(&self, who: impl Hash, scope: impl Hash) -> Key {
        Key { who: self.hasher.hash_one(who), scope: self.hasher.hash_one(scope) }
    }

    /// The key of a bucket that has only one name.
    pub fn key_of(&self, name: impl Hash) -> Key {
        self.key(&name, &name)
    }

    /// Counts one event in every one of these buckets. If one is full it counts nothing, and says how long to wait.
    pub fn take(&self, buckets: &[(Key, Limit)]) -> Result<(), Duration> {
        self.table.lock().take(buckets, self.started.elapsed())
    }

    /// Whether [`Self::take`] would succeed.
    pub fn has_room(&self, buckets: &[(Key, Limit)]) -> bool {
        self.table.lock().wait(buckets, self.started.elapsed()).is_zero()
    }
}

impl Table {
    fn new(capacity: usize) -> Self {
        Self { empty_at: HashMap::default(), capacity, prune_at: 0 }
    }

    fn take(&mut self, buckets: &[(Key, Limit)], now: Duration) -> Result<(), Duration> {
        let wait = self.wait(buckets, now);
        if !wait.is_zero() {
            return Err(wait);
        }
        if self.empty_at.len() >= self.prune_at {
            self.prune(now);
        }
        for (key, limit) in buckets {
            let empty_at = self.empty_at.entry(*key).or_default();
            *empty_at = now.max(*empty_at) + limit.period / limit.count;
        }
        Ok(())
    }

    fn wait(&self, buckets: &[(Key, Limit)], now: Duration) -> Duration {
        let wait = |(key, limit): &(Key, Limit)| {
            let empty_at = self.empty_at.get(key).map_or(now, |empty_at| now.max(*empty_at));
            (empty_at + limit.period / limit.count).saturating_sub(now + limit.period)
        };
        buckets.iter().map(wait).max().unwrap_or_default()
    }

    fn prune(&mut self, now: Duration) {
        self.empty_at.retain(|_, empty_at| *empty_at > now);
        if self.empty_at.len() > self.capacity / 2 {
            self.keep_least_crowded(self.capacity / 2);
        }
        self.prune_at = (2 * self.empty_at.len()).max(1024).min(self.capacity);
    }

    /// Forgetting a bucket lifts its limit. So those go first whose caller, or whose scope, has the most buckets, and
    /// among them the emptiest: whoever fills the table resets neither a neighbour's limit nor its own used-up one.
    fn keep_least_crowded(&mut self, count: usize) {
        let (mut by_who, mut by_scope) = (HashMap::<u64, u32>::default(), HashMap::<u64, u32>::default());
        for key in self.empty_at.keys() {
            *by_who.entry(key.who).or_default() += 1;
            *by_scope.entry(key.scope).or_default() += 1;
        }
        let crowd = |key: &Key| by_who.get(&key.who).max(by_scope.get(&key.scope)).copied();
        let mut buckets: Vec<_> = self.empty_at.drain().map(|(key, empty_at)| (crowd(&key), empty_at, key)).collect();
        buckets.select_nth_unstable_by_key(count, |(crowd, empty_at, _)| (*crowd, std::cmp::Reverse(*empty_at)));
        self.empty_at.extend(buckets.into_iter().take(count).map(|(_, empty_at, key)| (key, empty_at)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_burst_passes_and_then_one_for_each_share_of_the_period() {
        let mut table = Table::new(100);
        let mut wait = |who, millis| {
            let taken = table.take(&[(Key { who, scope: 0 }, Limit::new(4, 1))], Duration::from_millis(millis));
            taken.err().unwrap_or_default().as_millis()
        };
        assert_eq!([0; 5].map(|at| wait(1, at)), [0, 0, 0, 0, 250]);
        assert_eq!([wait(2, 0), wait(1, 100), wait(1, 250), wait(1, 250)], [0, 150, 0, 250]);
    }

    #[test]
    fn an_event_that_one_bucket_refuses_costs_the_others_nothing() {
        let buckets = Buckets::new(100);
        let (narrow, wide) = ((buckets.key_of("a"), Limit::new(1, 3600)), (buckets.key_of("b"), Limit::new(2, 3600)));
        assert_eq!([(); 5].map(|()| buckets.take(&[wide, narrow]).is_ok()), [true, false, false, false, false]);
        assert_eq!([(); 2].map(|()| buckets.take(&[wide]).is_ok()), [true, false]);
    }

    #[test]
    fn filling_the_table_resets_no_limit_that_was_used_up() {
        let (buckets, limit) = (Buckets::new(200), Limit::new(2, 3600));
        let take = |who: u32, scope: u32| buckets.take(&[(buckets.key(who, scope), limit)]).is_ok();
        assert!(take(1, 1) && take(2, 2) && take(2, 2));
        // The caller 2 acts in many scopes, and then the scope 2 has many callers.
        assert!((10..2000).all(|other| take(2, other)) && (10..2000).all(|other| take(other, 2)));
        assert!(buckets.table.lock().empty_at.len() <= 200);
        assert_eq!([take(1, 1), take(1, 1), take(2, 2)], [true, false, false]);
    }
}
