//! The revocation log in memory, and how recently the store has confirmed it.

use std::{
    ops::Deref,
    time::{Duration, Instant},
};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};

use crate::revocation::{Entry, Index};

#[derive(Default)]
pub struct Mirror {
    state: RwLock<State>,
    last_turn: watch::Sender<Turn>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    index: Index,
    /// When the question was asked whose answer showed the index to be whole, and the store's time in that answer.
    confirmed: Option<(Instant, i64)>,
    /// Rises when the log is read anew.
    generation: u64,
}

/// The outcome of one look at the store.
#[derive(Clone, Default)]
struct Turn {
    started: Option<Instant>,
    problem: Option<String>,
}

/// One state of the log. It holds a lock, so it cannot be kept across a wait.
pub struct Snapshot<'a> {
    state: RwLockReadGuard<'a, State>,
    /// The store's time now, in seconds, reckoned without this machine's wall clock.
    pub store_time: i64,
    /// The store's time when it last confirmed the log. Every entry that is missing here is later.
    pub confirmed_at: i64,
}

/// Differs between two snapshots if an audience may have changed hands between them.
pub type Epoch = (u64, i64);

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Stale {
    #[error("this replica has not read the database yet")]
    Starting,
    #[error("this replica has not heard from the database within maxStaleness, so it cannot know what is revoked")]
    CutOff,
}

impl Mirror {
    pub fn snapshot(&self, max_staleness: Duration) -> Result<Snapshot<'_>, Stale> {
        let state = self.state.read();
        let (confirmed, store_time) = state.confirmed.ok_or(Stale::Starting)?;
        let age = confirmed.elapsed();
        if age > max_staleness {
            return Err(Stale::CutOff);
        }
        Ok(Snapshot { state, store_time: store_time + age.as_secs() as i64, confirmed_at: store_time })
    }

    /// Reads the index however old it is: for what can only refuse, and for reports.
    pub fn peek<T>(&self, read: impl FnOnce(&Index) -> T) -> T {
        read(&self.state.read().index)
    }

    pub fn epoch(&self) -> Epoch {
        self.state.read().epoch()
    }

    pub fn age(&self) -> Option<Duration> {
        self.state.read().confirmed.map(|(confirmed, _)| confirmed.elapsed())
    }

    /// Why the last look at the store failed.
    pub fn problem(&self) -> Option<String> {
        self.last_turn.borrow().problem.clone()
    }

    /// Waits for a look at the store that starts after this call, and says whether it worked in time.
    pub async fn refresh(&self, patience: Duration) -> bool {
        let (asked, mut turns) = (Instant::now(), self.last_turn.subscribe());
        self.wake();
        let turn = timeout(patience, turns.wait_for(|turn| turn.started >= Some(asked))).await;
        turn.is_ok_and(|turn| turn.is_ok_and(|turn| turn.problem.is_none()))
    }

    /// Waits until the mirror holds the entry at this position, and says whether it did in time.
    pub async fn reach(&self, position: i64, patience: Duration) -> bool {
        let mut turns = self.last_turn.subscribe();
        self.wake();
        timeout(patience, turns.wait_for(|_| self.peek(Index::position) >= position)).await.is_ok()
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub(super) async fn rest(&self, longest: Duration) {
        let _ = timeout(longest, self.wake.notified()).await;
    }

    pub(super) fn apply(&self, entries: &[Entry]) {
        let mut state = self.state.write();
        entries.iter().for_each(|entry| state.index.apply(entry));
    }

    /// Puts a log that was read from its start in the place of the old one.
    pub(super) fn replace(&self, index: Index) {
        let mut state = self.state.write();
        (state.index, state.generation) = (index, state.generation + 1);
    }

    pub(super) fn sweep(&self) {
        let mut state = self.state.write();
        if let Some((_, store_time)) = state.confirmed {
            state.index.sweep(store_time);
        }
    }

    pub(super) fn confirm(&self, asked: Instant, store_time: i64) {
        self.state.write().confirmed = Some((asked, store_time));
    }

    pub(super) fn end_turn(&self, started: Instant, problem: Option<String>) {
        self.last_turn.send_replace(Turn { started: Some(started), problem });
    }
}

impl State {
    fn epoch(&self) -> Epoch {
        (self.generation, self.index.last_takeover())
    }
}

impl Snapshot<'_> {
    pub fn epoch(&self) -> Epoch {
        self.state.epoch()
    }
}

impl Deref for Snapshot<'_> {
    type Target = Index;

    fn deref(&self) -> &Index {
        &self.state.index
    }
}
