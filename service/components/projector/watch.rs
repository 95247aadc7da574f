//! Following the labelled Secrets: one reconciler runs for each, from when it appears until it goes or loses its label.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    runtime::watcher::{self, Event, watcher},
};
use tokio::sync::watch::{Sender, channel};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Shared,
    reconciler::SecretReconciler,
    secret::{ObservedSecret, SELECTOR},
};
use crate::{
    client::schedule::{self, rounded},
    infra::kubernetes::{describe, managed_fields::WithoutManagedFields},
};

/// Bounds how long a watch that died silently goes unnoticed.
const WATCH_SECONDS: u32 = 60;
/// A Secret can hold 1 MiB, and a page is in memory whole.
const PAGE: u32 = 20;

pub async fn run(shared: &Arc<Shared>, index: usize, namespace: Option<&str>) {
    let cluster = shared.cluster.clone();
    let api = match namespace {
        Some(namespace) => Api::namespaced(cluster, namespace),
        None => Api::all(cluster),
    };
    let scope = namespace.unwrap_or("every namespace");
    let config = watcher::Config::default().labels(SELECTOR).timeout(WATCH_SECONDS).page_size(PAGE);
    let mut events = pin!(watcher::<WithoutManagedFields<Secret>>(api, config));
    let (mut reconcilers, mut listed, mut failures) = (Reconcilers::default(), HashSet::new(), 0u32);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(WithoutManagedFields(secret))) => {
                listed.insert(uid(&secret));
                reconcilers.apply(shared, &secret);
            }
            Ok(Event::InitDone) => {
                reconcilers.0.retain(|uid, _| listed.contains(uid));
                tracing::info!(secrets = listed.len(), "watching {scope}");
                shared.status.watch_works(index);
                (listed, failures) = (HashSet::new(), 0);
            }
            Ok(Event::Apply(WithoutManagedFields(secret))) => {
                reconcilers.apply(shared, &secret);
                shared.status.watch_works(index);
                failures = 0;
            }
            Ok(Event::Delete(WithoutManagedFields(secret))) => drop(reconcilers.0.remove(&uid(&secret))),
            Err(error) => {
                failures = failures.saturating_add(1);
                let wait = schedule::retry_in(failures, None, Duration::ZERO, fastrand::f64());
                // 410 is the apiserver's ordinary way to ask for a new list.
                if !matches!(&error, watcher::Error::WatchError(status) if status.code == 410) {
                    let why = format!("cannot watch the Secrets of {scope}: {}", cause(error));
                    tracing::warn!("{why}; trying again in {}", rounded(wait));
                    shared.status.watch_failed(index, why);
                }
                tokio::time::sleep(wait).await;
            }
        }
    }
}

/// By UID, since a Secret that is deleted and made again starts afresh.
#[derive(Default)]
struct Reconcilers(HashMap<String, (Sender<Arc<ObservedSecret>>, AbortOnDropHandle<()>)>);

impl Reconcilers {
    fn apply(&mut self, shared: &Arc<Shared>, secret: &Secret) {
        let observed = Arc::new(ObservedSecret::of(secret));
        match self.0.get(&uid(secret)) {
            // A new list repeats a version that the reconciler may have moved on from by its own write.
            Some((updates, _)) if updates.borrow().version == observed.version => {}
            Some((updates, _)) => drop(updates.send_replace(observed)),
            None => {
                let (updates, receiver) = channel(observed);
                let task = tokio::spawn(SecretReconciler::new(Arc::clone(shared), secret, receiver).run());
                self.0.insert(uid(secret), (updates, AbortOnDropHandle::new(task)));
            }
        }
    }
}

fn uid(secret: &Secret) -> String {
    secret.uid().unwrap_or_default()
}

fn cause(error: watcher::Error) -> String {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => describe(&error),
        WatchError(status) => status.message,
        NoResourceVersion => error.to_string(),
    }
}
