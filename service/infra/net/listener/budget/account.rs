//! What one connection holds of the budget.

use std::{
    hash::{BuildHasher, Hash},
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Budget;
use crate::infra::shares::network_of;

/// Whose share a connection counts against.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Network(IpAddr),
    /// The hash of a name that a credential has proved.
    Identity(u64),
}

pub struct Account {
    pub(super) id: u64,
    budget: Arc<Budget>,
    pub(super) state: Mutex<State>,
    evicted: CancellationToken,
}

#[derive(Clone, Copy)]
pub(super) struct State {
    pub(super) owner: Owner,
    pub(super) bytes: usize,
    pub(super) last_answer: Instant,
    /// From then on its bytes no longer count: they are about to be freed.
    pub(super) is_evicted: bool,
    /// The pool that it was evicted from and what it held then, until its task ends.
    releasing: Option<(usize, usize)>,
    has_task: bool,
}

/// Bytes that count against an account until this is dropped.
pub struct Hold {
    pub(super) account: Arc<Account>,
    pub(super) bytes: usize,
}

impl Owner {
    pub(super) fn pool(self) -> usize {
        usize::from(matches!(self, Self::Identity(_)))
    }
}

impl State {
    /// Ranks one owner's connections. Behind a proxy a flood and an honest caller have the same address, and this tells
    /// them apart: an honest request holds little, and is answered at once.
    pub(super) fn waste(&self, now: Instant) -> u128 {
        self.bytes as u128 * now.saturating_duration_since(self.last_answer).as_millis().clamp(20, 2000)
    }
}

impl Account {
    pub(super) fn new(id: u64, budget: Arc<Budget>, address: IpAddr) -> Self {
        let owner = Owner::Network(network_of(address));
        let state =
            State { owner, bytes: 0, last_answer: Instant::now(), is_evicted: false, releasing: None, has_task: true };
        Self { id, budget, state: Mutex::new(state), evicted: CancellationToken::new() }
    }

    pub fn hold(self: &Arc<Self>, bytes: usize) -> Hold {
        let mut hold = Hold { account: Arc::clone(self), bytes: 0 };
        hold.set(bytes);
        hold
    }

    /// Moves the connection to the pool of authenticated callers, under this name. Only the first name counts.
    pub fn identify(&self, name: impl Hash) {
        if !self.is_identified() {
            let owner = Owner::Identity(self.budget.hasher.hash_one(name));
            self.change(|state| state.owner = owner);
        }
    }

    pub fn owner(&self) -> Owner {
        self.state.lock().owner
    }

    pub fn is_identified(&self) -> bool {
        matches!(self.owner(), Owner::Identity(_))
    }

    pub fn is_evicted(&self) -> bool {
        self.state.lock().is_evicted
    }

    /// Whoever has the socket must close it when this returns.
    pub async fn evicted(&self) {
        self.evicted.cancelled().await;
    }

    /// Whether to let evicted connections close before reading more. If a thousand connections are ready at once, each
    /// would otherwise fill its buffers before the first of them had freed any.
    pub fn must_wait(&self) -> bool {
        let pool = &self.budget.pools[self.owner().pool()];
        pool.releasing.load(Relaxed) > pool.limit.load(Relaxed) / 4
    }

    /// For when the connection's task has ended, and its buffers are gone. An upgraded stream may go on.
    pub fn note_task_ended(&self) {
        let mut state = self.state.lock();
        state.has_task = false;
        if let Some((pool, bytes)) = state.releasing.take() {
            self.budget.pools[pool].releasing.fetch_sub(bytes, Relaxed);
        }
    }

    pub fn note_answer(&self) {
        self.state.lock().last_answer = Instant::now();
    }

    pub(super) fn evict(&self) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.is_evicted, true) {
            let pool = state.owner.pool();
            self.budget.pools[pool].used.fetch_sub(state.bytes, Relaxed);
            if state.has_task {
                state.releasing = Some((pool, state.bytes));
                self.budget.pools[pool].releasing.fetch_add(state.bytes, Relaxed);
            }
            self.budget.open.fetch_sub(1, Relaxed);
            drop(state);
            self.evicted.cancel();
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let before = *state;
        change(&mut state);
        if !state.is_evicted {
            let pool = state.owner.pool();
            self.budget.pools[before.owner.pool()].used.fetch_sub(before.bytes, Relaxed);
            self.budget.pools[pool].used.fetch_add(state.bytes, Relaxed);
            drop(state);
            self.budget.keep_within_limit(pool);
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.note_task_ended();
        self.evict();
        self.budget.accounts.lock().remove(&self.id);
    }
}

impl Hold {
    pub fn set(&mut self, bytes: usize) {
        let before = std::mem::replace(&mut self.bytes, bytes);
        if before != bytes {
            self.account.change(|state| state.bytes = state.bytes - before + bytes);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The same bytes, which keep `guard` alive for as long as anybody has a part of them.
pub fn guarded(bytes: Bytes, guard: impl Send + 'static) -> Bytes {
    struct Guarded<G> {
        bytes: Bytes,
        _guard: G,
    }
    impl<G> AsRef<[u8]> for Guarded<G> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Guarded { bytes, _guard: guard })
}
