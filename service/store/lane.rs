//! A few connections, a bounded queue for them, and a time limit on their work.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::{sync::Semaphore, time::timeout};

use super::{
    Access, PATIENCE, Result, StoreError,
    sql::{Pool, Session},
};
use crate::config::Database;

const MOST_WAITING: usize = 512;

pub struct Lane {
    database: Database,
    access: Access,
    size: u32,
    pool: ArcSwap<Pool>,
    connections: Semaphore,
    places: Semaphore,
}

impl Lane {
    pub fn new(database: &Database, access: Access, size: u32) -> Result<Self> {
        Ok(Self {
            pool: ArcSwap::from_pointee(Pool::new(database, access, size)?),
            database: database.clone(),
            access,
            size,
            connections: Semaphore::new(size as usize),
            places: Semaphore::new(MOST_WAITING),
        })
    }

    /// Runs work, and commits whatever transaction it began.
    pub async fn run<T>(&self, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.run_within(PATIENCE, work).await
    }

    pub async fn run_within<T>(
        &self,
        patience: Duration,
        work: impl AsyncFnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let _place = self.places.try_acquire().map_err(|_| StoreError::Busy)?;
        let _connection = timeout(PATIENCE, self.connections.acquire()).await.map_err(|_| StoreError::Busy)?;
        let pool = self.pool.load_full();
        let attempt = async {
            let mut session = pool.session().await?;
            let result = work(&mut session).await?;
            session.finish().await?;
            Ok(result)
        };
        let result = timeout(patience, attempt).await.unwrap_or(Err(StoreError::Timeout));
        if matches!(result, Err(StoreError::Timeout | StoreError::Unreachable)) {
            // After a failover every idle connection may be as silent as this one. Trying each would take minutes.
            self.pool.compare_and_swap(&pool, Arc::new(Pool::new(&self.database, self.access, self.size)?));
        }
        result
    }
}
