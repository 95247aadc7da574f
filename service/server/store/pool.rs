//! A few connections, a bounded queue for them, and a time limit on their work.
//!
//! Closing a socket does not stop Postgres: a backend that waits for a lock or a standby stays, and keeps its place in
//! `max_connections`. So a connection whose caller has given up still counts here until the server has let go of it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    DB_TIMEOUT, Result, StoreError,
    connect::{Connection, Connector},
    sql::Session,
    watchdog::Watchdog,
};

const MOST_WAITING: usize = 512;
const CLOSE_IDLE_AFTER: Duration = Duration::from_secs(60);

pub struct BoundedPool {
    connector: Arc<Connector>,
    watchdog: Arc<Watchdog>,
    /// With the time of their last use, the most recent at the end.
    idle: Mutex<Vec<(Session, Instant)>>,
    /// One permit for each connection that is in use, or that the server has not let go of.
    connections: Arc<Semaphore>,
    /// Each abandoned connection holds a clone, so the reference count says whether there is any.
    abandoned: Arc<()>,
    queue: Semaphore,
}

/// The right to one connection. Whatever is still in it when it is dropped is abandoned.
struct Slot<'a> {
    pool: &'a BoundedPool,
    permit: Option<OwnedSemaphorePermit>,
    connecting: Option<BoxFuture<'static, Result<Connection>>>,
    session: Option<Session>,
}

impl BoundedPool {
    pub fn new(connector: &Arc<Connector>, watchdog: &Arc<Watchdog>, size: usize) -> Self {
        Self {
            connector: Arc::clone(connector),
            watchdog: Arc::clone(watchdog),
            idle: Mutex::default(),
            connections: Arc::new(Semaphore::new(size)),
            abandoned: Arc::default(),
            queue: Semaphore::new(MOST_WAITING),
        }
    }

    /// Runs work, and commits whatever transaction it began.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.run_within(DB_TIMEOUT, work).await
    }

    pub async fn run_within<T>(
        &self,
        time_limit: Duration,
        work: impl AsyncFnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let _place = self.queue.try_acquire().map_err(|_| StoreError::Busy)?;
        let Ok(Ok(permit)) = timeout(DB_TIMEOUT, Arc::clone(&self.connections).acquire_owned()).await else {
            return Err(if Arc::strong_count(&self.abandoned) > 1 { StoreError::Timeout } else { StoreError::Busy });
        };
        let mut slot = Slot { pool: self, permit: Some(permit), connecting: None, session: None };
        let attempt = async {
            let session = slot.open().await?;
            session.limit_statements(time_limit);
            let result = work(session).await;
            match &result {
                Ok(_) => session.end("COMMIT").await?,
                // These say nothing against the connection. After any other error a new one may do better: it may
                // reach the new primary, or be writable again.
                Err(StoreError::Locked(_) | StoreError::Clock(_)) => session.end("ROLLBACK").await?,
                Err(_) => return result,
            }
            slot.release();
            result
        };
        let Ok(result) = timeout(time_limit, attempt).await else {
            // After a failover every idle connection may be as silent as this one. Trying each would take minutes.
            self.close_idle(Duration::ZERO);
            return Err(match slot.connecting {
                Some(_) => StoreError::Unreachable("it did not answer in time".to_owned()),
                None => StoreError::Timeout,
            });
        };
        result
    }

    pub fn close_unused(&self) {
        self.close_idle(CLOSE_IDLE_AFTER);
    }

    pub fn close_idle(&self, idle_for: Duration) {
        for (session, _) in self.idle.lock().extract_if(.., |(_, since)| since.elapsed() >= idle_for) {
            tokio::spawn(session.close());
        }
    }
}

impl Slot<'_> {
    /// An idle connection that still works, or else a new one.
    async fn open(&mut self) -> Result<&mut Session> {
        loop {
            self.session = self.pool.idle.lock().pop().map(|(session, _)| session);
            let Some(session) = &mut self.session else { break };
            if session.ping().await.is_ok() {
                break;
            }
        }
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                let connector = Arc::clone(&self.pool.connector);
                let connection = self.connecting.insert(Box::pin(async move { connector.connect().await })).await;
                self.connecting = None;
                Session::new(connection?)
            }
        };
        Ok(self.session.insert(session))
    }

    fn release(&mut self) {
        if let Some(session) = self.session.take_if(|session| session.is_reusable) {
            self.pool.idle.lock().push((session, Instant::now()));
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let (connecting, session) = (self.connecting.take(), self.session.take());
        if connecting.is_none() && session.is_none() {
            return;
        }
        let Ok(runtime) = Handle::try_current() else { return };
        let (watchdog, held) =
            (Arc::clone(&self.pool.watchdog), (self.permit.take(), Arc::clone(&self.pool.abandoned)));
        runtime.spawn(async move {
            if let Some(connecting) = connecting {
                watchdog.outwait(connecting, None).await;
            }
            if let Some(mut session) = session {
                let tag = session.tag().to_owned();
                // The answer to a ping comes after the answers to all that was sent before it.
                watchdog.outwait(session.ping(), Some(&tag)).await;
                session.close().await;
            }
            drop(held);
        });
    }
}
