//! The task that keeps the mirror and the keys the same as the store.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::{sleep, sleep_until};

use super::Server;
use crate::{observe::audit, revocation::Index, support::clock};

/// Bounds the lag where notifications do not arrive, as behind PgBouncer.
const POLL_EVERY: Duration = Duration::from_millis(200);
const SHORTEST_TURN: Duration = Duration::from_millis(4);

impl Server {
    pub(super) async fn follow(&self) {
        loop {
            let started = Instant::now();
            let problem = self.catch_up(started).await.err().map(|error| error.to_string());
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
            self.mirror.end_turn(started, problem);
            // Strangers' requests can wake this loop, and must not make it hammer the database.
            if has_failed {
                sleep(POLL_EVERY).await;
            } else {
                self.mirror.rest(POLL_EVERY).await;
                sleep_until((started + SHORTEST_TURN).into()).await;
            }
        }
    }

    async fn catch_up(&self, started: Instant) -> Result<()> {
        let known = self.mirror.peek(Index::position);
        let head = self.store.head(known).await?;
        self.metrics.clock_offset.set(clock::now() - head.now);
        if !head.has_known {
            self.read_again(known, head.last).await?;
        }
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
        self.mirror.confirm(started, head.now);
        Ok(())
    }

    /// After a restore or a failover that lost writes. The old index serves until the new one is whole.
    async fn read_again(&self, lost: i64, last: i64) -> Result<()> {
        let mut index = Index::default();
        while let entries = self.store.entries_after(index.position()).await?
            && !entries.is_empty()
        {
            entries.iter().for_each(|entry| index.apply(entry));
        }
        self.mirror.replace(index);
        self.metrics.mirror_resets.inc();
        audit::note("mirror.reset", &json!({"lost": lost, "last": last}));
        tracing::error!(
            "the revocation {lost} has vanished from the database, as after a restore: revocations made since {} may be lost, \
             and their tokens work again; see \"After a restore\" in the operations manual",
            clock::rfc3339(last / 1_000_000)
        );
        Ok(())
    }
}
