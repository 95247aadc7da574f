//! One trust's keys, fetched by one task: on a schedule, and when no known key verifies a JWT.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    fetch::Fetcher,
    log::{LONGEST_PROBLEM, LogLimits, TrustLog},
    queues::{Queues, Reason, Turn},
};
use crate::{domain::tokens::jwks::KeySet, server::config::trust::Remote};

/// Also how long a key that the issuer has withdrawn is still accepted.
const REFRESH_EVERY: Duration = Duration::from_secs(300);
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// Strangers can cause a fetch, so they can cause only one in this time.
pub const REFETCH_GAP: Duration = Duration::from_secs(3);
/// How long an exchange waits for a fetch. One that takes longer and fails counts as hanging.
pub const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// What all trusts share. It outlasts reloads, and so do its bounds.
pub struct SharedByAll {
    pub fetcher: Fetcher,
    queues: Queues,
    log: LogLimits,
}

/// What the trusts of one issuer share.
pub struct SharedByIssuer {
    /// Rises whenever the keys of one of them change.
    pub keys_version: AtomicU64,
    queues: Queues,
}

/// Dropping it ends the task.
pub struct RemoteKeys {
    state: Arc<State>,
    /// Hashes of a few callers whose JWTs these keys have verified.
    callers: [AtomicU64; 8],
    _task: AbortOnDropHandle<()>,
}

struct State {
    origin: Remote,
    keys: ArcSwap<KeySet>,
    progress: watch::Sender<Progress>,
}

/// The times are those at which a fetch started, since its answer is no older than that.
#[derive(Default)]
struct Progress {
    status: Status,
    /// Why the last fetch gave no keys.
    problem: Option<String>,
    last_finished: Option<Instant>,
    last_good: Option<Instant>,
    last_asked: Option<Instant>,
    /// Why a fetch has been asked for, until one starts.
    request: Option<Reason>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Status {
    #[default]
    NotFetchedYet,
    HasKeys,
    /// The issuer answered, and publishes no usable key.
    HasNoKeys,
    Failed,
    Hung,
}

impl Default for SharedByAll {
    fn default() -> Self {
        Self { fetcher: Fetcher::default(), queues: Queues::for_all_issuers(), log: LogLimits::default() }
    }
}

impl Default for SharedByIssuer {
    fn default() -> Self {
        Self { keys_version: AtomicU64::new(0), queues: Queues::for_one_issuer() }
    }
}

impl RemoteKeys {
    pub fn start(trust: &str, origin: Remote, all: &Arc<SharedByAll>, issuer: &Arc<SharedByIssuer>) -> Self {
        let state = Arc::new(State { origin, keys: ArcSwap::default(), progress: watch::Sender::default() });
        let task = Arc::clone(&state).keep_fresh(TrustLog::new(trust), Arc::clone(all), Arc::clone(issuer));
        Self { state, callers: Default::default(), _task: AbortOnDropHandle::new(tokio::spawn(task)) }
    }

    pub fn origin(&self) -> &Remote {
        &self.state.origin
    }

    /// The keys of the last fetch that worked, however long ago that was.
    pub fn current(&self) -> Arc<KeySet> {
        self.state.keys.load_full()
    }

    pub fn status(&self) -> Status {
        self.state.progress.borrow().status
    }

    /// Why the last fetch gave no keys. It names URLs and hosts of the fleet, so it is for administrators alone.
    pub fn problem(&self) -> Option<String> {
        self.state.progress.borrow().problem.clone()
    }

    /// Whether the keys are older than the trust's `maxKeyAge`.
    pub fn is_too_old(&self) -> bool {
        let is_over = |most| self.state.progress.borrow().last_good.is_none_or(|good| good.elapsed() > most);
        self.state.origin.max_key_age.is_some_and(is_over)
    }

    pub fn remember_caller(&self, caller: u64) {
        if !self.knows_caller(caller) {
            self.slot(caller).store(caller, Ordering::Relaxed);
        }
    }

    pub fn knows_caller(&self, caller: u64) -> bool {
        self.slot(caller).load(Ordering::Relaxed) == caller
    }

    /// Asks for a fetch, unless one was asked for just now. The future, which need not be awaited, ends with it.
    pub fn refetch(&self, is_known_caller: bool) -> impl Future<Output = ()> + use<> {
        let mut asked = Instant::now();
        self.state.progress.send_if_modified(|progress| {
            let is_new = progress.last_asked.is_none_or(|last| last.elapsed() >= REFETCH_GAP);
            asked = progress.last_asked.filter(|_| !is_new).unwrap_or(asked);
            progress.last_asked = Some(asked);
            progress.request = match progress.request {
                // A stranger who asked first must not keep a real caller in the strangers' queue.
                waiting if is_known_caller && (is_new || waiting.is_some()) => Some(Reason::KnownCaller),
                None if is_new && progress.status == Status::Hung => Some(Reason::UnknownKeyAfterHang),
                None if is_new => Some(Reason::UnknownKey),
                _ => return false,
            };
            true
        });
        let mut progress = self.state.progress.subscribe();
        async move { drop(progress.wait_for(|progress| progress.last_finished >= Some(asked)).await) }
    }

    fn slot(&self, caller: u64) -> &AtomicU64 {
        &self.callers[caller as usize % self.callers.len()]
    }
}

impl State {
    async fn keep_fresh(self: Arc<Self>, mut log: TrustLog, all: Arc<SharedByAll>, issuer: Arc<SharedByIssuer>) {
        // A third, so that one failed fetch does not let the keys get too old.
        let refresh_every = self.origin.max_key_age.map_or(REFRESH_EVERY, |most| REFRESH_EVERY.min(most / 3));
        let (mut pause, mut reason) = (Duration::ZERO, Reason::Schedule);
        loop {
            let turn = Box::pin(self.next_turn(pause, reason, &all.queues, &issuer.queues)).await;
            self.progress.send_modify(|progress| progress.request = None);
            let started = Instant::now();
            let fetched = Box::pin(all.fetcher.fetch(&self.origin)).await;
            let problem = match &fetched {
                Ok(keys) => keys.require_a_key().err().map(|why| why.to_string()),
                Err(error) => Some(format!("{error:#}")),
            };
            let status = match fetched {
                Ok(keys) => self.adopt(keys, &mut log, &all.log, &issuer),
                Err(error) => {
                    log.failed(
                        &all.log,
                        &format!("cannot fetch the issuer's keys; the last good ones stay: {error:#}"),
                    );
                    if started.elapsed() >= LONGEST_WAIT { Status::Hung } else { Status::Failed }
                }
            };
            self.progress.send_modify(|progress| {
                (progress.status, progress.last_finished) = (status, Some(started));
                progress.problem = problem.map(|text| text[..text.floor_char_boundary(LONGEST_PROBLEM)].to_owned());
                progress.last_good = status.has_answered().then_some(started).or(progress.last_good);
            });
            sleep_until(started + turn.shortest_hold).await;
            (pause, reason) = match status {
                Status::HasKeys => (refresh_every, Reason::Schedule),
                _ => (RETRY_EVERY.min(refresh_every), Reason::Retry),
            };
        }
    }

    /// Stands in every queue that it has a reason for. Leaving one for another would let a stranger's requests put
    /// the regular fetch off for ever, and with it the withdrawal of a key.
    async fn next_turn<'a>(&self, pause: Duration, reason: Reason, all: &'a Queues, issuer: &'a Queues) -> Turn<'a> {
        let on_schedule = async {
            sleep(pause.mul_f64(0.8 + fastrand::f64() / 5.0)).await;
            all.wait(issuer, reason).await
        };
        let on_request = async |is_wanted: fn(Reason) -> bool| {
            let mut progress = self.progress.subscribe();
            let is_asked = |progress: &Progress| progress.request.is_some_and(is_wanted);
            let asked = progress.wait_for(is_asked).await.ok().and_then(|progress| progress.request);
            all.wait(issuer, asked.unwrap_or(reason)).await
        };
        tokio::select! {
            turn = on_schedule => turn,
            turn = on_request(|reason| !matches!(reason, Reason::KnownCaller)) => turn,
            turn = on_request(|reason| matches!(reason, Reason::KnownCaller)) => turn,
        }
    }

    /// A set with no usable key replaces the old one too: the issuer has withdrawn those keys.
    fn adopt(&self, keys: KeySet, log: &mut TrustLog, limits: &LogLimits, issuer: &SharedByIssuer) -> Status {
        let status = if let Err(why) = keys.require_a_key() {
            log.failed(limits, &format!("the issuer's JWKS was fetched, and its JWTs are refused: {why}"));
            Status::HasNoKeys
        } else {
            log.fetched(limits, &keys);
            Status::HasKeys
        };
        if keys.all() != self.keys.load().all() {
            self.keys.store(Arc::new(keys));
            issuer.keys_version.fetch_add(1, Ordering::Release);
        }
        status
    }
}

impl Status {
    /// Whether the last fetch showed which keys the issuer has.
    pub fn has_answered(self) -> bool {
        matches!(self, Self::HasKeys | Self::HasNoKeys)
    }
}
