//! The task that writes the queue to the database, and reports that this replica is alive.

use std::{
    sync::atomic::Ordering::SeqCst,
    time::{Duration, Instant},
};

use tokio::time::{sleep, sleep_until, timeout};

use super::queue::Batch;
use crate::{
    domain::inventory::{Cause, Gap},
    infra::clock,
    server::{
        Role, Server,
        store::{Report, StoreError},
    },
};

/// Records that come within this time of a write share the next one.
const PAUSE: Duration = Duration::from_millis(500);
const HEARTBEAT: Duration = Duration::from_secs(2);
const LOOK_FOR_OLDER_EVERY: Duration = Duration::from_secs(5);
/// A batch that the database itself refuses this often is dropped, or it would hold up all that come after it.
const MOST_REFUSALS: usize = 5;

#[derive(Default)]
struct Writer {
    batches: i64,
    acknowledged_at: i64,
    /// The batch that failed. It is sent again as it is, since it may have been stored.
    pending: Option<Batch>,
    refusals: usize,
    /// Whether the database expects another report.
    is_expected: bool,
    looked_for_older: Option<Instant>,
    bytes_since_sweep: i64,
    problem: Option<String>,
}

impl Server {
    pub(in crate::server) async fn write_inventory(&self) {
        if self.role != Role::Full {
            return;
        }
        let (inventory, mut writer) = (&self.inventory, Writer::default());
        loop {
            let started = Instant::now();
            self.look_for_older_replicas(&mut writer).await;
            let batch = writer.pending.take().unwrap_or_else(|| inventory.take(self.store.inventory_batch()));
            let outcome = self.write_batch(&mut writer, &batch).await;
            writer.log(outcome.as_ref().err());
            if let Err(error) = outcome {
                self.keep_for_retry(&mut writer, batch, &error).await;
                sleep_until((started + HEARTBEAT).into()).await;
            } else if !batch.is_full {
                drop(batch);
                let rest = async {
                    sleep(PAUSE.saturating_sub(started.elapsed())).await;
                    timeout(HEARTBEAT - PAUSE, inventory.arrived.notified()).await
                };
                tokio::select! {
                    () = inventory.wanted_now.notified() => {}
                    _ = rest => {}
                }
            }
        }
    }

    async fn write_batch(&self, writer: &mut Writer, batch: &Batch) -> Result<(), StoreError> {
        let (inventory, settings) = (&self.inventory, self.live().config.settings.inventory);
        let goes_on = (settings.is_on && !inventory.is_closing.load(SeqCst)) || !inventory.is_empty();
        let has_content = !batch.tokens.is_empty() || !batch.gaps.is_empty();
        if goes_on || has_content || writer.is_expected {
            writer.acknowledged_at = self.store.report(&self.report(writer, batch, goes_on)).await?;
        }
        (writer.batches, writer.refusals, writer.is_expected) = (writer.batches + i64::from(has_content), 0, goes_on);
        inventory.complete_at.send_replace(batch.complete_at);
        self.metrics.inventory_records.add("written", batch.tokens.len() as u64);

        writer.bytes_since_sweep += batch.tokens.iter().map(|token| token.size() as i64).sum::<i64>();
        if writer.bytes_since_sweep > settings.most_bytes / 16 {
            writer.bytes_since_sweep = 0;
            inventory.has_grown.notify_one();
        }
        Ok(())
    }

    async fn keep_for_retry(&self, writer: &mut Writer, mut batch: Batch, error: &StoreError) {
        if batch.tokens.is_empty() && batch.gaps.is_empty() {
            return;
        }
        // If only the table of tokens is locked, other replicas still learn that this one goes on issuing.
        let complete_at = *self.inventory.complete_at.borrow();
        let heartbeat = Batch { tokens: Vec::new(), gaps: Vec::new(), complete_at, is_full: false };
        let _ = self.store.report(&self.report(writer, &heartbeat, true)).await;

        writer.refusals += usize::from(matches!(error, StoreError::Sql(_)));
        if writer.refusals >= MOST_REFUSALS {
            self.metrics.inventory_records.add("dropped", batch.tokens.len() as u64);
            let dropped = batch
                .tokens
                .drain(..)
                .map(|token| (token.share().to_owned(), Gap::at(Cause::Dropped, token.issued_at)));
            batch.gaps.extend(dropped);
        }
        writer.pending = Some(batch);
    }

    fn report<'a>(&self, writer: &Writer, batch: &'a Batch, goes_on: bool) -> Report<'a> {
        // A replica that is cut off from the database issues tokens until it is stale.
        let serves_for = self.live().config.settings.max_staleness.seconds() + 2 * HEARTBEAT.as_secs() as i64;
        Report {
            writer: self.inventory.writer,
            started: self.inventory.started,
            batches: writer.batches,
            acknowledged_at: writer.acknowledged_at,
            tokens: &batch.tokens,
            gaps: &batch.gaps,
            complete_at: batch.complete_at,
            serves_for: goes_on.then_some(serves_for),
        }
    }

    async fn look_for_older_replicas(&self, writer: &mut Writer) {
        let is_due = writer.looked_for_older.is_none_or(|last| last.elapsed() >= LOOK_FOR_OLDER_EVERY);
        if !is_due || writer.problem.is_some() || !self.live().config.settings.inventory.is_on {
            return;
        }
        writer.looked_for_older = Some(Instant::now());
        if self.store.has_older_issuer().await.unwrap_or(false) {
            let (now, unseen) = (clock::now(), (LOOK_FOR_OLDER_EVERY + HEARTBEAT).as_secs() as i64);
            self.inventory.admit("", Gap { cause: Cause::OlderReplica, from: now - unseen, until: now + unseen });
        }
    }
}

impl Writer {
    fn log(&mut self, error: Option<&StoreError>) {
        let problem = error.map(ToString::to_string);
        match &problem {
            _ if problem == self.problem => {}
            Some(problem) => tracing::warn!("cannot write the inventory; exchanges and revocations go on: {problem}"),
            None => tracing::info!("the inventory is written again"),
        }
        self.problem = problem;
    }
}
