//! Watching CertificateSigningRequests.
//!
//! There is no leader. Every replica decides every request, and the apiserver takes the first write.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use arc_swap::ArcSwap;
use futures_util::{FutureExt, StreamExt, stream};
use kube::{
    Api, ResourceExt,
    runtime::{
        Controller,
        controller::{self, Action},
        reflector::Store,
        utils::Backoff,
        watcher,
    },
};
use tokio_util::sync::CancellationToken;

use super::{config::Loaded, metrics::Metrics, object::Object, reload, steps};
use crate::{
    domain::text::quoted,
    infra::{
        clock,
        kubernetes::{self, call::CallError},
        observe::{audit, ops},
    },
};

/// Enough to hide the apiserver's latency, and few enough that a burst of requests does not crowd it.
const CONCURRENCY: u16 = 16;
const RETRY: Duration = Duration::from_secs(5);
/// A watch that has silently died is replaced after about this long.
const WATCH_SECONDS: u32 = 60;

pub struct Options {
    pub config: PathBuf,
    pub kubeconfig: Option<PathBuf>,
    pub ops_listen: Option<SocketAddr>,
}

pub async fn run(options: Options, stop: CancellationToken) -> Result<()> {
    let mut registry = ops::registry();
    let metrics = Arc::new(Metrics::register(&mut registry));
    let (loaded, changes) = reload::watch(options.config, Arc::clone(&metrics))?;
    let api = Api::all(kubernetes::client(options.kubeconfig.as_deref()).await?);
    let reloads = stream::unfold(changes, |mut changes| async { changes.changed().await.ok().map(|()| ((), changes)) });
    let controller = Controller::new(api.clone(), watcher::Config::default().timeout(WATCH_SECONDS))
        .with_config(controller::Config::default().concurrency(CONCURRENCY))
        .trigger_backoff(ShortBackoff)
        .reconcile_all_on(reloads);

    let approver = Arc::new(Approver { api, loaded, metrics, store: controller.store() });
    if let Some(address) = options.ops_listen {
        let approver = Arc::clone(&approver);
        ops::spawn(address, ops::router(registry, move || approver.readiness())).await?;
    }
    tracing::info!("watching CertificateSigningRequests");
    let work = controller.run(reconcile, retry, Arc::clone(&approver)).for_each(async |result| {
        // A 410 only says that the watch is too old to resume, and the watcher lists again.
        if let Err(controller::Error::QueueError(error)) = result
            && !matches!(&error, watcher::Error::WatchError(status) if status.code == 410)
        {
            approver.metrics.errors.inc();
            tracing::warn!("cannot watch requests: {}", describe(&error));
        }
    });
    // Each step is one write, so stopping anywhere leaves nothing half done.
    stop.run_until_cancelled(work).await;
    Ok(())
}

struct Approver {
    api: Api<Object>,
    loaded: Arc<ArcSwap<Loaded>>,
    metrics: Arc<Metrics>,
    store: Store<Object>,
}

impl Approver {
    fn readiness(&self) -> Result<(), String> {
        if let Some(authority) = &self.loaded.load().authority {
            authority.check_time(clock::now()).map_err(|error| error.to_string())?;
        }
        if audit::is_stalled() {
            return Err(audit::AuditStalled.to_string());
        }
        match self.store.wait_until_ready().now_or_never() {
            Some(Ok(())) => Ok(()),
            _ => Err("the requests have not been listed yet".to_owned()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct StepError(anyhow::Error);

async fn reconcile(object: Arc<Object>, approver: Arc<Approver>) -> Result<Action, StepError> {
    let loaded = approver.loaded.load_full();
    steps::advance(&approver.api, &loaded, &approver.metrics, &object).await.map_err(StepError)?;
    Ok(Action::await_change())
}

fn retry(object: Arc<Object>, error: &StepError, approver: Arc<Approver>) -> Action {
    approver.metrics.errors.inc();
    tracing::warn!("cannot answer the request {}: {error}", quoted(&object.name_any()));
    Action::requeue(RETRY)
}

fn describe(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(cause) | WatchStartFailed(cause) | WatchFailed(cause) => CallError::from(cause).to_string(),
        WatchError(status) => status.message.clone(),
        NoResourceVersion => error.to_string(),
    }
}

/// Retries the watch every 1 to 3 s. kube's default backs off to half a minute, during which no pod that needs a
/// certificate could start.
struct ShortBackoff;

impl Iterator for ShortBackoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(Duration::from_millis(fastrand::u64(1000..3000)))
    }
}

impl Backoff for ShortBackoff {
    fn reset(&mut self) {}
}
