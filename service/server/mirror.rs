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

use super::clocks::{ClockFault, Clocks};
use crate::domain::revocation::{Change, Entry, Index, Journal, Reread, Swept};

#[derive(Default)]
pub struct Mirror {
    state: RwLock<State>,
    last_poll: watch::Sender<Poll>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    index: Index,
    /// When the last poll started that found the index complete, and the store's time in that poll.
    confirmed: Option<(Instant, i64)>,
    /// Rises when the log is read anew.
    generation: u64,
    /// `None` on a replica that has no followers to feed.
    journal: Option<Journal>,
    /// The journal is being made anew, and lacks the end of the log.
    is_rereading: bool,
}

/// The journal, and what goes with it into a heartbeat.
pub struct Feedable<'a> {
    pub journal: &'a Journal,
    pub generation: u64,
    pub confirmed: Instant,
    pub store_time: i64,
    pub swept: Swept,
}

/// The outcome of one poll of the store.
#[derive(Clone, Default)]
struct Poll {
    started: Option<Instant>,
    problem: Option<String>,
}

/// One state of the log. It holds a lock, so it cannot be kept across a wait.
pub struct Snapshot<'a> {
    state: RwLockReadGuard<'a, State>,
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
    #[error("this follower has not read its server's feed yet, or is refused it")]
    Unfed,
    #[error("this follower has had no current feed within maxStaleness, so it cannot know what is revoked")]
    Starved,
    #[error(transparent)]
    Clock(#[from] ClockFault),
}

impl Mirror {
    pub fn new(feeds_followers: bool) -> Self {
        let state = State { journal: feeds_followers.then(Journal::default), ..State::default() };
        Self { state: RwLock::new(state), ..Self::default() }
    }

    pub fn snapshot(&self, max_staleness: Duration, clocks: &Clocks) -> Result<Snapshot<'_>, Stale> {
        let state = self.state.read();
        let (confirmed, confirmed_at) = state.confirmed.ok_or(Stale::Starting)?;
        let age = confirmed.elapsed();
        if age > max_staleness {
            return Err(Stale::CutOff);
        }
        clocks.check(confirmed_at + age.as_secs() as i64)?;
        Ok(Snapshot { state, confirmed_at })
    }

    /// The store's time now, counted on from the last poll by the monotonic clock.
    pub fn store_time(&self) -> Option<i64> {
        self.state.read().confirmed.map(|(polled, store_time)| store_time + polled.elapsed().as_secs() as i64)
    }

    /// Reads the index however old it is: for what can only refuse, and for reports.
    pub fn peek<T>(&self, read: impl FnOnce(&Index) -> T) -> T {
        read(&self.state.read().index)
    }

    /// `None` while the journal is not whole.
    pub fn read_journal<T>(&self, read: impl FnOnce(Feedable<'_>) -> T) -> Option<T> {
        let state = self.state.read();
        let (journal, (confirmed, store_time)) =
            state.journal.as_ref().zip(state.confirmed).filter(|_| !state.is_rereading)?;
        let mut swept = state.index.swept();
        swept.merge(journal.swept());
        Some(read(Feedable { journal, generation: state.generation, confirmed, store_time, swept }))
    }

    /// Changes with each poll of the store.
    pub async fn next_poll(&self) {
        let _ = self.last_poll.subscribe().changed().await;
    }

    pub fn epoch(&self) -> Epoch {
        self.state.read().epoch()
    }

    pub fn age(&self) -> Option<Duration> {
        self.state.read().confirmed.map(|(confirmed, _)| confirmed.elapsed())
    }

    /// Why the last poll of the store failed.
    pub fn problem(&self) -> Option<String> {
        self.last_poll.borrow().problem.clone()
    }

    /// Waits for a poll of the store that starts after this call, and says whether it worked in time.
    pub async fn refresh(&self, time_limit: Duration) -> bool {
        let (asked, mut polls) = (Instant::now(), self.last_poll.subscribe());
        self.wake();
        let poll = timeout(time_limit, polls.wait_for(|poll| poll.started >= Some(asked))).await;
        poll.is_ok_and(|poll| poll.is_ok_and(|poll| poll.problem.is_none()))
    }

    /// Waits until the mirror holds the entry at this position, and says whether it did in time.
    pub async fn reach(&self, position: i64, time_limit: Duration) -> bool {
        let mut polls = self.last_poll.subscribe();
        self.wake();
        timeout(time_limit, polls.wait_for(|_| self.peek(Index::position) >= position)).await.is_ok()
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub(super) async fn woken(&self) {
        self.wake.notified().await;
    }

    pub(super) fn apply(&self, entries: &[Entry]) {
        let state = &mut *self.state.write();
        entries.iter().for_each(|entry| state.index.apply(entry));
        if !state.is_rereading {
            state.add_to_journal(entries);
        }
    }

    /// For a follower: a page of its feed.
    pub(super) fn follow(&self, changes: &[Change], position: i64) {
        self.state.write().index.follow(changes, position);
    }

    /// For a follower: the whole log anew.
    pub(super) fn replace(&self, index: Index, confirmed: Instant, store_time: i64) {
        let mut state = self.state.write();
        (state.index, state.confirmed) = (index, Some((confirmed, store_time)));
    }

    /// For a follower: nothing counts as confirmed until the next heartbeat.
    pub(super) fn withdraw(&self) {
        self.state.write().confirmed = None;
    }

    pub(super) fn start_reread(&self) -> Reread {
        let mut state = self.state.write();
        (state.journal, state.is_rereading) = (state.journal.as_ref().map(|_| Journal::default()), true);
        state.index.start_reread()
    }

    pub(super) fn reread(&self, reread: &mut Reread, entries: &[Entry]) {
        let mut state = self.state.write();
        entries.iter().for_each(|entry| state.index.reread(reread, entry));
        state.add_to_journal(entries);
    }

    pub(super) fn finish_reread(&self, reread: Reread) {
        let mut state = self.state.write();
        state.index.finish_reread(reread);
        (state.generation, state.is_rereading) = (state.generation + 1, false);
    }

    pub(super) fn sweep(&self, clocks: &Clocks) {
        if let Some(store_time) = self.store_time().filter(|store_time| clocks.check(*store_time).is_ok()) {
            let mut state = self.state.write();
            state.index.sweep(store_time);
            state.journal.iter_mut().for_each(|journal| journal.sweep(store_time));
        }
    }

    pub(super) fn confirm(&self, polled: Instant, store_time: i64, swept: Swept) {
        let mut state = self.state.write();
        state.index.note_swept(swept);
        state.confirmed = Some((polled, store_time));
    }

    pub(super) fn record_poll(&self, started: Instant, problem: Option<String>) {
        self.last_poll.send_replace(Poll { started: Some(started), problem });
    }
}

impl State {
    fn add_to_journal(&mut self, entries: &[Entry]) {
        if let Some(journal) = &mut self.journal {
            entries.iter().for_each(|entry| journal.push(entry));
        }
    }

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
