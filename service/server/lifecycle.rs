//! Starting up in whatever order the store and the seal appear, and the background tasks that run from then on.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration, time::Instant};

use anyhow::Result;
use tokio::{
    signal::unix::Signal,
    time::{sleep, timeout},
};

use super::{Role, Server, open_seal, rotation_rules};
use crate::server::{audiences::Takeovers, config::Watch, keys::KeyError, store::StoreError};

const RETRY_EVERY: Duration = Duration::from_millis(500);
const CHECK_KEYS_EVERY: Duration = Duration::from_secs(60);
const CHECK_WRITES_EVERY: Duration = Duration::from_secs(30);
const RETRY_WRITES_EVERY: Duration = Duration::from_secs(2);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

/// Where the config came from, and what says to read it again.
pub struct ConfigSource {
    pub path: PathBuf,
    pub watch: Watch,
    pub hangup: Signal,
}

impl Server {
    /// Ends only on a fault that waiting cannot fix, such as a wrong seal key.
    pub async fn run(self: Arc<Self>, source: ConfigSource) -> Result<Infallible> {
        self.announce_config();
        self.retry(async || Ok(self.store.migrate().await?)).await?;
        if self.role == Role::Full {
            self.retry(async || self.configure_seal().await).await?;
        }
        // From here on, so that a wrong address of the seal can be fixed while the keys are waited for.
        tokio::select! {
            Err(error) = self.load_and_follow() => Err(error),
            () = self.reload_on_change(source) => anyhow::bail!("the config is no longer watched"),
        }
    }

    async fn load_and_follow(&self) -> Result<Infallible> {
        if self.role == Role::Full {
            self.retry(async || Ok(self.open_keys().await?)).await?;
            self.retry(async || Ok(self.load_audiences().await?)).await?;
        }
        tokio::join!(
            self.poll_store(),
            self.run_feeds(),
            self.store.listen(|| self.mirror.wake()),
            self.maintain_keys_forever(),
            self.sweep(),
            self.write_inventory(),
            self.sweep_inventory(),
            self.check_writes_forever(),
            self.announce_ready(),
        );
        anyhow::bail!("the background tasks ended")
    }

    async fn retry(&self, step: impl AsyncFn() -> Result<()>) -> Result<()> {
        while let Err(error) = step().await {
            let is_temporary = match (error.downcast_ref::<StoreError>(), error.downcast_ref::<KeyError>()) {
                (Some(error), _) => !matches!(error, StoreError::Incompatible(_)),
                (_, Some(error)) => !error.is_lasting(),
                _ => false,
            };
            if !is_temporary {
                return Err(error);
            }
            let problem = Some(error.to_string());
            if problem != self.mirror.problem() {
                tracing::warn!("not ready, and trying again: {error}");
            }
            self.mirror.record_poll(Instant::now(), problem);
            sleep(RETRY_EVERY).await;
        }
        Ok(())
    }

    /// Makes no call to the seal yet.
    async fn configure_seal(&self) -> Result<()> {
        let live = self.live_owned();
        self.keys.reconfigure(Some(open_seal(&live.config, &self.store).await?), rotation_rules(&live.config));
        Ok(())
    }

    async fn open_keys(&self) -> Result<(), KeyError> {
        match self.maintain_keys().await {
            // A rotation that is due can wait. A fault of the clocks shows in /readyz once the mirror runs.
            Err(KeyError::Store(error))
                if (error.forbids_writing() || matches!(error, StoreError::Clock(_)))
                    && !self.keys.ring().keys().is_empty() => {}
            outcome => drop(outcome?),
        }
        self.metrics.seal_up.set(1);
        Ok(())
    }

    async fn load_audiences(&self) -> Result<(), StoreError> {
        let (live, epoch) = (self.live_owned(), self.mirror.epoch());
        match self.audiences.load_all(&self.store, &live.config, Takeovers::Make, epoch).await {
            // An audience that the config gives to another target is then taken at that target's first exchange.
            Err(error) if error.forbids_writing() => {
                self.audiences.load_all(&self.store, &live.config, Takeovers::Skip, epoch).await
            }
            outcome => outcome,
        }
    }

    /// A replica that cannot write stays ready, because reviews still work and every replica would drop out at once.
    /// So the log and a metric must say it.
    async fn check_writes_forever(&self) {
        if self.role != Role::Full {
            return;
        }
        let mut earlier = None;
        loop {
            let problem = self.store.check_writable().await.err().map(|error| error.to_string());
            self.metrics.database_writable.set(i64::from(problem.is_none()));
            match &problem {
                _ if problem == earlier => {}
                Some(problem) => tracing::warn!(
                    "cannot revoke, rotate keys, give an audience its first token or accept a singleUse JWT: {problem}"
                ),
                None => tracing::info!("the database takes writes again"),
            }
            sleep(if problem.is_some() { RETRY_WRITES_EVERY } else { CHECK_WRITES_EVERY }).await;
            earlier = problem;
        }
    }

    async fn maintain_keys(&self) -> Result<i64, KeyError> {
        let due_in = self.keys.maintain().await;
        if let Err(KeyError::Seal(_) | KeyError::WrongSeal(_)) = due_in {
            self.metrics.seal_up.set(0);
        }
        due_in
    }

    pub(super) async fn announce_ready(&self) {
        while self.snapshot(&self.live().config).is_err() {
            sleep(Duration::from_millis(20)).await;
        }
        self.warn_of_orphaned_blocks();
        tracing::info!(revocations = self.mirror.peek(|index| index.size()), "ready");
    }

    async fn maintain_keys_forever(&self) {
        if self.role != Role::Full {
            return;
        }
        let mut earlier = None;
        loop {
            let due_in = match self.maintain_keys().await {
                Ok(seconds) => Duration::from_secs(seconds.max(1) as u64),
                Err(error) => {
                    if earlier.replace(error.to_string()) != earlier {
                        tracing::warn!("cannot look after the keys; those in memory stay in use: {error}");
                    }
                    sleep(RETRY_WRITES_EVERY).await;
                    continue;
                }
            };
            earlier = None;
            // The seal may take long or be away, and rotation must not wait for it.
            let pause = due_in.min(CHECK_KEYS_EVERY) + Duration::from_millis(fastrand::u64(..250));
            let rest = timeout(pause, self.keys_due.notified());
            let _ = tokio::join!(self.follow_seal_key(), rest);
        }
    }

    async fn follow_seal_key(&self) {
        let result = self.keys.add_copy(None).await;
        if let Err(KeyError::Store(_)) = result {
            return;
        }
        self.metrics.seal_up.set(i64::from(result.is_ok()));
        if let Err(error) = result {
            tracing::warn!("the seal failed; this replica goes on, but could not start again now: {error}");
        }
    }

    pub(super) async fn sweep(&self) {
        loop {
            if self.role == Role::Full
                && let Err(error) = self.store.sweep().await
            {
                tracing::warn!("cannot sweep old revocations: {error}");
            }
            sleep(SWEEP_EVERY.mul_f64(0.5 + fastrand::f64())).await;
            self.mirror.sweep(&self.store.clocks);
        }
    }
}
