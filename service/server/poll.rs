//! The task that keeps the mirror and the keys the same as the store.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::{sleep, sleep_until, timeout};

use super::{Server, store::Head};
use crate::{
    domain::{
        revocation::Index,
        time::{CLOCK_TOLERANCE, rfc3339},
    },
    infra::{clock, observe::audit},
};

/// Bounds the lag where notifications do not arrive, as behind PgBouncer.
const POLL_EVERY: Duration = Duration::from_millis(200);
const SHORTEST_POLL: Duration = Duration::from_millis(4);

/// The database has lost the end of the log, as after a restore. This is kept until the log has been read anew.
#[derive(Clone, Copy)]
struct Loss {
    /// The last entry that this replica knew, and the last that the database had instead.
    lost: i64,
    last: i64,
}

impl Server {
    pub(super) async fn poll_store(&self) {
        let (mut loss, mut had_clock_fault) = (None, false);
        loop {
            let started = Instant::now();
            let problem = self.poll(started, &mut loss).await.err().map(|error| error.to_string());
            had_clock_fault = self.report_clocks(had_clock_fault);
            self.store.close_unused_connections();
            match (&problem, self.mirror.problem()) {
                (Some(problem), earlier) if earlier.as_ref() != Some(problem) => {
                    tracing::warn!(
                        "cannot confirm the revocations; answering from memory until maxStaleness: {problem}"
                    );
                }
                (None, Some(_)) => tracing::info!("the revocations and keys are confirmed by the database"),
                _ => {}
            }
            let has_failed = problem.is_some();
            self.mirror.record_poll(started, problem);
            // Strangers' requests can wake this loop, and must not make it hammer the database.
            if has_failed {
                sleep(POLL_EVERY).await;
            } else {
                let _ = timeout(POLL_EVERY, self.mirror.woken()).await;
                sleep_until((started + SHORTEST_POLL).into()).await;
            }
        }
    }

    async fn poll(&self, started: Instant, loss: &mut Option<Loss>) -> Result<()> {
        let known = self.mirror.peek(Index::position);
        let head = self.store.head(known).await?;
        self.metrics.clock_offset.set(clock::now() - head.now);
        if !head.has_known {
            loss.get_or_insert(Loss { lost: known, last: head.last });
        }
        if let Some(found) = *loss {
            self.read_again().await?;
            self.report_loss(found);
            *loss = None;
            // `head` is old by now, so the next poll confirms the log.
            self.mirror.wake();
            return Ok(());
        }
        self.catch_up(&head).await?;
        // Keys that were rotated while the clock was ahead carry times that must be corrected.
        if self.mirror.store_time().is_some_and(|expected| head.now < expected - CLOCK_TOLERANCE) {
            self.keys_due.notify_one();
        }
        self.mirror.confirm(started, head.now, head.swept);
        Ok(())
    }

    async fn catch_up(&self, head: &Head) -> Result<()> {
        while let position = self.mirror.peek(Index::position)
            && position < head.last
        {
            let entries = self.store.entries_after(position).await?;
            ensure!(!entries.is_empty(), "the revocation log grew shorter while it was read");
            self.mirror.apply(&entries);
        }
        if self.keys.ring().version != head.keys_version {
            let stored = self.keys.reload().await?;
            // New keys may need this replica's longest ttl, or a data key that only the seal can give.
            self.keys_due.notify_one();
            // A replica that cannot follow the keys would refuse good tokens, so it goes stale instead.
            ensure!(
                self.keys.ring().version == stored.version,
                "the keys were sealed anew, and this replica has not opened them yet"
            );
        }
        ensure!(!self.keys.ring().keys().is_empty(), "the database holds no signing keys yet");
        Ok(())
    }

    /// Reads the log from its start. The old index answers meanwhile, and goes on taking in new revocations and keys,
    /// since a long log takes seconds to read.
    async fn read_again(&self) -> Result<()> {
        let mut reread = self.mirror.start_reread();
        loop {
            let started = Instant::now();
            let head = self.store.head(reread.position()).await?;
            ensure!(head.has_known, "the revocation log changed while it was read anew");
            self.catch_up(&head).await?;
            self.mirror.record_poll(started, None);
            let entries = self.store.entries_after(reread.position()).await?;
            if entries.is_empty() {
                self.mirror.finish_reread(reread);
                return Ok(());
            }
            self.mirror.reread(&mut reread, &entries);
        }
    }

    /// Logs when a fault of the clocks begins or ends, and says whether there is one.
    pub(super) fn report_clocks(&self, had_fault: bool) -> bool {
        let fault = self.mirror.store_time().and_then(|store_time| self.store.clocks.check(store_time).err());
        match (fault, had_fault) {
            (Some(fault), false) => tracing::error!("not ready, and neither issuing nor accepting tokens: {fault}"),
            (None, true) => tracing::info!("the clocks can be trusted again"),
            _ => {}
        }
        fault.is_some()
    }

    fn report_loss(&self, Loss { lost, last }: Loss) {
        self.metrics.mirror_resets.inc();
        audit::note("mirror.reset", &json!({"lost": lost, "last": last}));
        tracing::error!(
            "the revocation {lost} has vanished from the database, as after a restore: revocations made since {} may be lost, \
             and their tokens work again; see \"After a restore\" in the operations manual",
            rfc3339(last / 1_000_000)
        );
    }
}
