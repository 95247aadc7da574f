//! How many fetches of keys run at once, and how fast they follow each other.
//!
//! Each reason for a fetch has a queue of its own, so that neither strangers nor issuers that hang can hold up the
//! refreshing of the others. No one issuer can take all the places of a queue.

use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

#[derive(Clone, Copy)]
pub enum Reason {
    /// The first fetch, or the regular one.
    Schedule,
    /// The last fetch gave no keys.
    Retry,
    /// No known key verifies a JWT, which anybody could have sent.
    UnknownKey,
    /// The same, at a trust whose last fetch hung.
    UnknownKeyAfterHang,
    /// The same, and the JWT names a caller that this trust has lately signed for.
    KnownCaller,
}

struct Limit {
    in_all: usize,
    for_one_issuer: usize,
    /// A fetch keeps its place at least this long, which bounds the fetches in a second.
    shortest_hold: Duration,
}

/// In the order of [`Reason`].
const LIMITS: [Limit; 5] = [
    Limit { in_all: 64, for_one_issuer: 48, shortest_hold: Duration::ZERO },
    Limit { in_all: 16, for_one_issuer: 8, shortest_hold: Duration::from_millis(250) },
    Limit { in_all: 16, for_one_issuer: 8, shortest_hold: Duration::from_millis(500) },
    Limit { in_all: 4, for_one_issuer: 2, shortest_hold: Duration::from_millis(500) },
    Limit { in_all: 8, for_one_issuer: 4, shortest_hold: Duration::from_millis(500) },
];

pub struct Queues([Semaphore; 5]);

/// The right to fetch, until it is dropped.
pub struct Turn<'a> {
    pub shortest_hold: Duration,
    _places: [Option<SemaphorePermit<'a>>; 2],
}

impl Queues {
    pub fn for_all_issuers() -> Self {
        Self(LIMITS.map(|limit| Semaphore::new(limit.in_all)))
    }

    pub fn for_one_issuer() -> Self {
        Self(LIMITS.map(|limit| Semaphore::new(limit.for_one_issuer)))
    }

    /// Waits in the issuer's queue first, so that thousands of its trusts do not stand in front of another issuer's.
    pub async fn wait<'a>(&'a self, issuers_own: &'a Self, reason: Reason) -> Turn<'a> {
        let queue = reason as usize;
        // Only a closed semaphore fails, and these are never closed.
        let places = [issuers_own.0[queue].acquire().await.ok(), self.0[queue].acquire().await.ok()];
        Turn { shortest_hold: LIMITS[queue].shortest_hold, _places: places }
    }
}
