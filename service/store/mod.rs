//! The store: Postgres or SQLite behind one set of statements.

mod audiences;
mod keys;
mod listen;
mod migrate;
mod revocations;
mod sql;
mod sweep;

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::{sync::Semaphore, time::timeout};

use self::sql::{Pool, Session};
pub use self::{
    audiences::Ownership,
    keys::{DataKeyCopy, StoredKey, StoredKeys},
    revocations::{Head, Lifting, NewEntry, Record},
};
use crate::config::Database;

/// No statement takes this long unless the connection has gone silent.
const PATIENCE: Duration = Duration::from_secs(5);
/// Connections that requests may hold. The pool has more, so that the mirror never waits behind them.
const SHARED_CONNECTIONS: usize = 8;
const MOST_WAITING: usize = 2048;

pub struct Store {
    database: Database,
    access: Access,
    pool: ArcSwap<Pool>,
    connections: Semaphore,
    places: Semaphore,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadWrite,
    ReadOnly,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database did not answer in time")]
    Timeout,
    #[error("too many requests are waiting for the database")]
    Busy,
    #[error("the database failed: {0}")]
    Sql(String),
    /// Waiting will not help.
    #[error("{0}")]
    Incompatible(String),
}

pub type Result<T> = std::result::Result<T, StoreError>;

impl Store {
    /// Connects to nothing yet.
    pub fn new(database: &Database, access: Access) -> Result<Self> {
        Ok(Self {
            pool: ArcSwap::from_pointee(Pool::new(database, access)?),
            database: database.clone(),
            access,
            connections: Semaphore::new(SHARED_CONNECTIONS),
            places: Semaphore::new(MOST_WAITING),
        })
    }

    pub fn is_read_only(&self) -> bool {
        self.access == Access::ReadOnly
    }

    /// Runs work for a request, behind a bounded queue.
    async fn run<T>(&self, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let _place = self.places.try_acquire().map_err(|_| StoreError::Busy)?;
        let _connection = timeout(PATIENCE, self.connections.acquire()).await.map_err(|_| StoreError::Busy)?;
        self.run_first(PATIENCE, work).await
    }

    /// Runs work without queueing, and commits whatever transaction it began.
    async fn run_first<T>(&self, patience: Duration, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let pool = self.pool.load_full();
        let attempt = async {
            let mut session = pool.session().await?;
            let result = work(&mut session).await?;
            session.finish().await?;
            Ok(result)
        };
        let result = timeout(patience, attempt).await.unwrap_or(Err(StoreError::Timeout));
        if matches!(result, Err(StoreError::Timeout)) {
            // After a failover every idle connection may be as silent as this one. Trying each would take minutes.
            self.pool.compare_and_swap(&pool, Arc::new(Pool::new(&self.database, self.access)?));
        }
        result
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolTimedOut => {
                Self::Sql("no connection could be made; is it running, and reachable?".to_owned())
            }
            sqlx::Error::Database(error) => Self::Sql(error.message().to_owned()),
            other => Self::Sql(other.to_string()),
        }
    }
}
