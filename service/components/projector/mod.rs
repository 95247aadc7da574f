//! The controller that keeps a token in each Secret labelled `brevet.dev/token=true`.
//!
//! A watch (`watch`) starts one task for each Secret (`reconciler`), and the tasks are queued fairly by namespace
//! (`queue`). There is no leader: a write names the version of the Secret that it replaces, and a replica that sees
//! another's token adopts it.

mod events;
mod fill;
mod queue;
mod reconciler;
mod secret;
mod status;
mod watch;

use std::sync::Arc;

use axum::Router;
use futures_util::future::join_all;

use self::{events::Events, queue::Queue, status::Status};
use crate::{
    client::{Client, Source},
    infra::observe::ops,
};

pub struct Projector {
    shared: Arc<Shared>,
    /// One for each watch. `None` is every namespace.
    scopes: Vec<Option<String>>,
}

struct Shared {
    brevet: Client,
    source: Source,
    cluster: kube::Client,
    renewals: Queue,
    /// The queue for revocation checks. It is separate from `renewals`, so that a namespace which is waiting out the
    /// rate limit still notices revocations.
    checks: Queue,
    events: Arc<Events>,
    status: Arc<Status>,
}

impl Projector {
    /// No `namespaces` means all of them.
    pub fn new(brevet: Client, source: Source, cluster: kube::Client, mut namespaces: Vec<String>) -> Self {
        namespaces.sort();
        namespaces.dedup();
        let scopes: Vec<_> =
            if namespaces.is_empty() { vec![None] } else { namespaces.into_iter().map(Some).collect() };
        let shared = Shared {
            brevet,
            source,
            renewals: Queue::new(16, 8),
            checks: Queue::new(32, 16),
            events: Arc::new(Events::new(cluster.clone())),
            status: Arc::new(Status::new(scopes.len())),
            cluster,
        };
        Self { shared: Arc::new(shared), scopes }
    }

    pub fn ops_routes(&self) -> Router {
        let (mut registry, status) = (ops::registry(), Arc::clone(&self.shared.status));
        status.register(registry.sub_registry_with_prefix("projector"));
        ops::router(registry, move || status.readiness())
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        let watches = self.scopes.iter().enumerate();
        join_all(watches.map(|(index, namespace)| watch::run(&self.shared, index, namespace.as_deref()))).await;
    }
}
