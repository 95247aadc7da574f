//! Loading the config and the CA, and loading them again when they change.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

use super::{
    config::{Config, Loaded},
    metrics::Metrics,
};
use crate::infra::{clock, files};

/// The config in force, and a channel that tells of each new one. A bad one is logged, and the last good one stays.
pub fn watch(path: PathBuf, metrics: Arc<Metrics>) -> Result<(Arc<ArcSwap<Loaded>>, watch::Receiver<()>)> {
    let mut hangup = signal(SignalKind::hangup()).context("cannot listen for SIGHUP")?;
    let mut seen = fingerprint(&path);
    let shared = Arc::new(ArcSwap::new(load(&path, &metrics)?));
    let (current, (changed, changes)) = (Arc::clone(&shared), watch::channel(()));
    tokio::spawn(async move {
        loop {
            let is_asked = tokio::time::timeout(Duration::from_secs(1), hangup.recv()).await.is_ok();
            if std::mem::replace(&mut seen, fingerprint(&path)) == seen && !is_asked {
                continue;
            }
            match load(&path, &metrics) {
                Ok(loaded) => {
                    current.store(loaded);
                    changed.send_replace(());
                    tracing::info!("loaded the new config");
                }
                Err(error) => {
                    metrics.reload_failures.inc();
                    tracing::error!("keeping the last good config: {error:#}");
                }
            }
        }
    });
    Ok((shared, changes))
}

fn load(path: &Path, metrics: &Metrics) -> Result<Arc<Loaded>> {
    let loaded = Loaded::from_file(path, clock::now())?;
    loaded.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    metrics.describe(&loaded);
    Ok(Arc::new(loaded))
}

/// Covers the config file and the files that it names now, even if that config was refused. A new config may arrive
/// before its CA does, and must be tried again when the CA comes.
fn fingerprint(path: &Path) -> Vec<u8> {
    let config = path.is_file().then(|| Config::read(path).ok()).flatten();
    files::fingerprint(config.iter().flat_map(Config::files).chain([path]))
}
