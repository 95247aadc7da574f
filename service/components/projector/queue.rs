//! Fair queueing by namespace, so that a namespace with thousands of Secrets cannot keep another waiting.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

/// A job needs two permits: first one of its namespace's, and then one of those that all namespaces share. Both are
/// given first come, first served. A namespace has only a few permits, so a job from a quiet namespace waits behind at
/// most that many jobs from each busy one.
pub struct Queue {
    total_permits: Arc<Semaphore>,
    namespace_limit: usize,
    namespaces: Mutex<HashMap<String, Weak<NamespaceQueue>>>,
}

impl Queue {
    pub fn new(total_limit: usize, namespace_limit: usize) -> Self {
        Self { total_permits: Arc::new(Semaphore::new(total_limit)), namespace_limit, namespaces: Mutex::default() }
    }

    /// The queue of one namespace. It is forgotten once nobody holds it.
    pub fn for_namespace(&self, namespace: &str) -> Arc<NamespaceQueue> {
        let mut namespaces = self.namespaces.lock();
        if let Some(namespace_queue) = namespaces.get(namespace).and_then(Weak::upgrade) {
            return namespace_queue;
        }
        namespaces.retain(|_, namespace_queue| namespace_queue.strong_count() > 0);
        let (own_permits, total_permits) = (Semaphore::new(self.namespace_limit), Arc::clone(&self.total_permits));
        let namespace_queue =
            Arc::new(NamespaceQueue { own_permits, total_permits, paused_until: Mutex::new(Instant::now()) });
        namespaces.insert(namespace.to_owned(), Arc::downgrade(&namespace_queue));
        namespace_queue
    }
}

pub struct NamespaceQueue {
    own_permits: Semaphore,
    total_permits: Arc<Semaphore>,
    paused_until: Mutex<Instant>,
}

impl NamespaceQueue {
    pub async fn acquire(&self) -> Permit<'_> {
        // Acquiring fails only on a closed semaphore, and these are never closed.
        let mut permit = Permit {
            namespace_queue: self,
            _namespace_permit: self.own_permits.acquire().await.ok(),
            total_permit: None,
        };
        permit.reacquire().await;
        permit
    }

    /// Holds back this namespace alone, as the server's rate limit does.
    pub fn pause(&self, wait: Duration) {
        let mut until = self.paused_until.lock();
        *until = (*until).max(Instant::now() + wait);
    }
}

/// Lets one job run, until it is dropped.
pub struct Permit<'a> {
    namespace_queue: &'a NamespaceQueue,
    _namespace_permit: Option<SemaphorePermit<'a>>,
    total_permit: Option<SemaphorePermit<'a>>,
}

impl Permit<'_> {
    /// Gives up the shared permit, waits until the namespace's pause is over, and takes a shared permit again. It keeps
    /// the namespace's permit, so the job stays ahead of the others in its namespace.
    pub async fn reacquire(&mut self) {
        self.total_permit = None;
        loop {
            let until = *self.namespace_queue.paused_until.lock();
            if until <= Instant::now() {
                break;
            }
            sleep_until(until).await;
        }
        self.total_permit = self.namespace_queue.total_permits.acquire().await.ok();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn a_newcomer_does_not_wait_for_another_namespaces_backlog() {
        let (queue, order) = (&Queue::new(2, 2), &Mutex::new(Vec::new()));
        let jobs = std::iter::repeat_n("busy", 25).chain(["quiet"]).map(|namespace| async move {
            let namespace_queue = queue.for_namespace(namespace);
            let _permit = namespace_queue.acquire().await;
            order.lock().push(namespace);
            tokio::task::yield_now().await;
        });
        join_all(jobs).await;
        let ahead = order.lock().iter().position(|namespace| *namespace == "quiet").unwrap();
        assert!(ahead <= 4, "{ahead} of the 25 went first");
    }

    #[tokio::test]
    async fn a_paused_namespace_does_not_hold_up_the_others() {
        let queue = Queue::new(1, 1);
        let (limited, other) = (queue.for_namespace("limited"), queue.for_namespace("other"));
        let mut permit = limited.acquire().await;
        assert!(other.acquire().now_or_never().is_none());
        limited.pause(Duration::from_secs(3600));
        assert!(permit.reacquire().now_or_never().is_none());
        assert!(other.acquire().now_or_never().is_some());
    }
}
