//! The memory that a listener's connections may hold, and which of them is closed when they hold more.
//!
//! Refusing newcomers would let whoever filled the budget first lock everybody else out. So nothing is refused: the
//! caller that holds the most loses a connection, and with it everything that the connection held.

mod account;
mod buffer;
#[cfg(test)]
mod tests;

use std::{
    collections::{BinaryHeap, HashMap},
    hash::RandomState,
    net::IpAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

pub use self::{
    account::{Account, Hold, Owner, guarded},
    buffer::Buffer,
};

const LOG_EVERY: Duration = Duration::from_secs(60);

/// There is one pool for connections that have shown a credential and one for the rest, so that no number of strangers
/// can push out a caller who has signed in.
pub struct Budget {
    pools: [Pool; 2],
    accounts: Mutex<HashMap<u64, Weak<Account>>>,
    next_id: AtomicU64,
    /// The accounts that have not been evicted.
    open: AtomicUsize,
    /// Held while evicting. It holds the time of the last log line about that.
    evicting: Mutex<Option<Instant>>,
    evictions: Family<[(&'static str, &'static str); 1], Counter>,
    hasher: RandomState,
}

#[derive(Default)]
struct Pool {
    limit: AtomicUsize,
    used: AtomicUsize,
    /// What is held by connections that have been evicted, and whose tasks have not run since.
    releasing: AtomicUsize,
}

const POOL_NAMES: [&str; 2] = ["anonymous", "authenticated"];

impl Budget {
    /// The limits are in bytes.
    pub fn new(anonymous: usize, authenticated: usize) -> Arc<Self> {
        let budget = Self {
            pools: Default::default(),
            accounts: Mutex::default(),
            next_id: AtomicU64::new(0),
            open: AtomicUsize::new(0),
            evicting: Mutex::default(),
            evictions: Family::default(),
            hasher: RandomState::new(),
        };
        budget.set_limits(anonymous, authenticated);
        Arc::new(budget)
    }

    pub fn set_limits(&self, anonymous: usize, authenticated: usize) {
        self.pools.iter().zip([anonymous, authenticated]).for_each(|(pool, limit)| pool.limit.store(limit, Relaxed));
    }

    pub fn register(&self, registry: &mut Registry) {
        // A series that began at its first eviction would hide that one from `rate`.
        POOL_NAMES.into_iter().for_each(|pool| drop(self.evictions.get_or_create(&[("pool", pool)])));
        registry.register("connections_evicted", "Connections closed to make room for others", self.evictions.clone());
    }

    /// The account of a new connection. Past `most_connections`, it makes room in the pool that has more of them.
    pub(super) fn open(self: &Arc<Self>, address: IpAddr, most_connections: usize) -> Arc<Account> {
        if self.open.fetch_add(1, Relaxed) >= most_connections {
            let authenticated =
                self.accounts().iter().filter(|open| open.is_identified() && !open.is_evicted()).count();
            let pool = usize::from(authenticated > most_connections / 2);
            self.evict(pool, self.pools[pool].used.load(Relaxed) / 8 * 7);
        }
        let account = Arc::new(Account::new(self.next_id.fetch_add(1, Relaxed), Arc::clone(self), address));
        self.accounts.lock().insert(account.id, Arc::downgrade(&account));
        account
    }

    fn accounts(&self) -> Vec<Arc<Account>> {
        self.accounts.lock().values().filter_map(Weak::upgrade).collect()
    }

    fn keep_within_limit(&self, pool: usize) {
        let limit = self.pools[pool].limit.load(Relaxed);
        if self.pools[pool].used.load(Relaxed) > limit {
            // An eighth more than is needed, since finding whom to evict means looking at every connection.
            self.evict(pool, limit / 8 * 7);
        }
    }

    /// Closes connections of whichever owner holds the most, until the pool is down to `target` bytes.
    fn evict(&self, pool: usize, target: usize) {
        let mut last_logged = self.evicting.lock();
        let accounts = self.accounts();
        let (now, mut by_owner) = (Instant::now(), HashMap::<Owner, (usize, BinaryHeap<_>)>::new());
        for (index, account) in accounts.iter().enumerate() {
            let state = *account.state.lock();
            if state.owner.pool() == pool && !state.is_evicted {
                let (bytes, connections) = by_owner.entry(state.owner).or_default();
                *bytes += state.bytes;
                connections.push((state.waste(now), index, state.bytes));
            }
        }
        let (totals, mut connections): (Vec<usize>, Vec<_>) = by_owner.into_values().unzip();
        let mut largest: BinaryHeap<(usize, usize)> = totals.into_iter().zip(0..).collect();
        while self.pools[pool].used.load(Relaxed) > target
            && let Some((total, owner)) = largest.pop()
        {
            if let Some((_, index, bytes)) = connections[owner].pop() {
                accounts[index].evict();
                self.evictions.get_or_create(&[("pool", POOL_NAMES[pool])]).inc();
                largest.push((total - bytes, owner));
            }
        }
        if last_logged.is_none_or(|logged| logged.elapsed() > LOG_EVERY) {
            *last_logged = Some(now);
            tracing::warn!(pool = POOL_NAMES[pool], "connections are at their limit: closing those that hold the most");
        }
    }
}
