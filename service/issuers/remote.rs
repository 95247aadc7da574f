//! One issuer's keys, fetched by one task: on a schedule, and when a JWT names a key that is not among them.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::timeout,
};

use super::fetch::fetch;
use crate::{config::trust::Remote, tokens::jwks::KeySet};

/// Also how long a key that the issuer has withdrawn is still believed.
const REFRESH_EVERY: Duration = Duration::from_secs(300);
const RETRY_EVERY: Duration = Duration::from_secs(5);
/// Strangers can cause a fetch, so they can cause only one in this time.
const REFETCH_GAP: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// An issuer that hangs must not take up the places of exchanges with other issuers.
const MOST_WAITING: usize = 128;

pub struct RemoteKeys {
    origin: Remote,
    keys: ArcSwap<KeySet>,
    last: watch::Sender<Fetched>,
    last_asked: Mutex<Option<Instant>>,
    wake: Arc<Notify>,
    waiting: Semaphore,
}

#[derive(Clone)]
struct Fetched {
    started: Option<Instant>,
    problem: Option<String>,
}

impl RemoteKeys {
    /// The task ends once the last handle is dropped.
    pub fn start(trust: &str, origin: Remote) -> Arc<Self> {
        let keys = Arc::new(Self {
            origin,
            keys: ArcSwap::default(),
            last: watch::Sender::new(Fetched {
                started: None,
                problem: Some("the first fetch is under way".to_owned()),
            }),
            last_asked: Mutex::default(),
            wake: Arc::default(),
            waiting: Semaphore::new(MOST_WAITING),
        });
        tokio::spawn(keep_fresh(trust.to_owned(), Arc::downgrade(&keys), Arc::clone(&keys.wake)));
        keys
    }

    pub fn origin(&self) -> &Remote {
        &self.origin
    }

    /// The last good keys.
    pub fn current(&self) -> Arc<KeySet> {
        self.keys.load_full()
    }

    pub fn problem(&self) -> Option<String> {
        self.last.borrow().problem.clone()
    }

    /// Asks for a fetch unless one was asked for just now, and waits for it. Fails if it does.
    pub async fn refetch(&self) -> Result<(), String> {
        let asked = {
            let mut last_asked = self.last_asked.lock();
            last_asked.take_if(|asked| asked.elapsed() >= REFETCH_GAP);
            *last_asked.get_or_insert_with(|| {
                let now = Instant::now();
                self.wake.notify_one();
                now
            })
        };
        let slow = || "it is slow to answer".to_owned();
        let _place = self.waiting.try_acquire().map_err(|_| slow())?;
        let mut last = self.last.subscribe();
        let fetched = timeout(LONGEST_WAIT, last.wait_for(|fetched| fetched.started >= Some(asked))).await;
        let problem = fetched.map_err(|_| slow())?.map_err(|_| slow())?.problem.clone();
        problem.map_or(Ok(()), Err)
    }
}

async fn keep_fresh(trust: String, handle: Weak<RemoteKeys>, wake: Arc<Notify>) {
    while let Some(remote) = handle.upgrade() {
        let started = Instant::now();
        let problem = match fetch(&remote.origin).await {
            Ok(keys) => {
                if remote.problem().is_some() || keys.skipped != remote.current().skipped {
                    tracing::info!(trust, keys = keys.all().len(), "fetched the issuer's keys");
                    keys.skipped.iter().take(10).for_each(|why| tracing::info!(trust, "skipped: {why}"));
                }
                remote.keys.store(Arc::new(keys));
                None
            }
            Err(error) => Some(format!("{error:#}")),
        };
        if let Some(problem) = problem.as_ref().filter(|_| problem != remote.problem()) {
            tracing::warn!(trust, "cannot fetch the issuer's keys; the last good ones stay: {problem}");
        }
        let pause = if problem.is_some() { RETRY_EVERY } else { REFRESH_EVERY };
        remote.last.send_replace(Fetched { started: Some(started), problem });
        drop(remote);
        let _ = timeout(pause.mul_f64(0.8 + fastrand::f64() / 5.0), wake.notified()).await;
    }
}
