//! The config file, read at start and again when it changes or on SIGHUP.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, timeout},
};

use super::{back_end::BackEnd, metrics::Metrics};
use crate::infra::{
    files,
    seal::{self, Seal},
};

const POLL: Duration = Duration::from_secs(1);
/// A refused config is tried again this often, because even a good one fails while its back end is down or does not
/// have the key yet.
const RETRY: Duration = Duration::from_secs(10);

pub struct ConfigFile {
    path: PathBuf,
    ca_file: Option<PathBuf>,
    /// The fingerprints of `path` and `ca_file`, taken before they were last read.
    seen: [Vec<u8>; 2],
    hangups: Signal,
}

impl ConfigFile {
    pub fn new(path: PathBuf) -> Result<Self> {
        let hangups = signal(SignalKind::hangup()).context("cannot listen for SIGHUP")?;
        Ok(Self { path, ca_file: None, seen: Default::default(), hangups })
    }

    pub fn open(&mut self) -> Result<Arc<dyn Seal>> {
        self.seen = self.fingerprints();
        let config = seal::load_file(&self.path)?;
        self.ca_file = config.ca_file().map(ToOwned::to_owned);
        self.seen[1] = files::fingerprint(&self.ca_file);
        config.open()
    }

    /// Reloads the config when it changes. The last good seal stays in use until the new one has encrypted and
    /// decrypted a test value.
    pub async fn follow(mut self, back_end: Arc<BackEnd>, metrics: Metrics) {
        let mut failed_at: Option<Instant> = None;
        loop {
            let asked = timeout(POLL, self.hangups.recv()).await.is_ok();
            if !asked && self.seen == self.fingerprints() && failed_at.is_none_or(|at| at.elapsed() < RETRY) {
                continue;
            }
            let outcome: Result<()> = async { Ok(back_end.replace(self.open()?).await?) }.await;
            metrics.count_reload(outcome.is_ok());
            failed_at = outcome.is_err().then(Instant::now);
            match outcome {
                Ok(()) => tracing::info!("loaded the new config"),
                Err(error) => tracing::warn!("keeping the last good config: {error:#}"),
            }
        }
    }

    fn fingerprints(&self) -> [Vec<u8>; 2] {
        [files::fingerprint([&self.path]), files::fingerprint(&self.ca_file)]
    }
}
