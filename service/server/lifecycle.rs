//! Starting up in whatever order the store and the seal appear, and the chores that run from then on.

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration, time::Instant};

use anyhow::Result;
use tokio::{
    signal::unix::Signal,
    time::{sleep, timeout},
};

use super::{Role, Server, key_terms, open_seal};
use crate::{config::Watch, keys::KeyError, store::StoreError};

const RETRY_EVERY: Duration = Duration::from_millis(500);
const CHECK_KEYS_EVERY: Duration = Duration::from_secs(60);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

/// Where the config came from, and what says to read it again.
pub struct ConfigSource {
    pub path: PathBuf,
    pub watch: Watch,
    pub hangup: Signal,
}

impl Server {
    /// Ends only on a fault that waiting cannot mend, such as a wrong seal key.
    pub async fn run(self: Arc<Self>, source: ConfigSource) -> Result<Infallible> {
        self.announce_config();
        self.patiently(async || Ok(self.store.migrate().await?)).await?;
        if self.role == Role::Full {
            self.patiently(async || self.take_up_seal().await).await?;
        }
        // From here on, so that a wrong address of the seal can be mended while the keys are waited for.
        tokio::select! {
            Err(error) = self.load_and_follow() => Err(error),
            () = self.reload_on_change(source) => anyhow::bail!("the config is no longer watched"),
        }
    }

    async fn load_and_follow(&self) -> Result<Infallible> {
        if self.role == Role::Full {
            self.patiently(async || Ok(self.open_keys().await?)).await?;
            self.patiently(async || {
                Ok(self.audiences.survey(&self.store, Some(&self.live_owned().config), self.mirror.epoch()).await?)
            })
            .await?;
        }
        tokio::join!(
            self.follow(),
            self.store.listen(|| self.mirror.wake()),
            self.tend_keys(),
            self.sweep(),
            self.announce_ready(),
        );
        anyhow::bail!("the background tasks ended")
    }

    async fn patiently(&self, step: impl AsyncFn() -> Result<()>) -> Result<()> {
        while let Err(error) = step().await {
            let is_passing = match (error.downcast_ref::<StoreError>(), error.downcast_ref::<KeyError>()) {
                (Some(error), _) => !matches!(error, StoreError::Incompatible(_)),
                (_, Some(error)) => !error.is_lasting(),
                _ => false,
            };
            if !is_passing {
                return Err(error);
            }
            let problem = Some(error.to_string());
            if problem != self.mirror.problem() {
                tracing::warn!("not ready, and trying again: {error}");
            }
            self.mirror.end_turn(Instant::now(), problem);
            sleep(RETRY_EVERY).await;
        }
        Ok(())
    }

    /// Asks nothing of the seal yet.
    async fn take_up_seal(&self) -> Result<()> {
        let live = self.live_owned();
        self.keys.reconfigure(Some(open_seal(&live.config, &self.store).await?), key_terms(&live.config));
        Ok(())
    }

    async fn open_keys(&self) -> Result<(), KeyError> {
        self.maintain_keys().await?;
        self.metrics.seal_up.set(1);
        Ok(())
    }

    async fn maintain_keys(&self) -> Result<i64, KeyError> {
        let due_in = self.keys.maintain().await;
        if let Err(KeyError::Seal(_) | KeyError::WrongSeal(_)) = due_in {
            self.metrics.seal_up.set(0);
        }
        due_in
    }

    async fn announce_ready(&self) {
        while self.mirror.age().is_none() {
            sleep(Duration::from_millis(20)).await;
        }
        self.warn_of_orphaned_blocks();
        tracing::info!(revocations = self.mirror.peek(|index| index.size()), "ready");
    }

    async fn tend_keys(&self) {
        if self.role != Role::Full {
            return;
        }
        loop {
            let due_in = match self.maintain_keys().await {
                Ok(seconds) => Duration::from_secs(seconds.max(1) as u64),
                Err(error) => {
                    tracing::warn!("cannot look after the keys; those in memory stay in use: {error}");
                    sleep(Duration::from_secs(2)).await;
                    continue;
                }
            };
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

    async fn sweep(&self) {
        loop {
            if self.role == Role::Full
                && let Err(error) = self.store.sweep().await
            {
                tracing::warn!("cannot sweep old revocations: {error}");
            }
            sleep(SWEEP_EVERY.mul_f64(0.5 + fastrand::f64())).await;
            self.mirror.sweep();
        }
    }
}
