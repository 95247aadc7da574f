//! The store: Postgres or SQLite behind one set of statements.

mod audiences;
mod clashes;
mod connect;
mod copy;
mod error;
mod followers;
mod inventory;
mod keys;
mod listen;
mod migrate;
mod pool;
mod records;
mod replicas;
mod revocations;
mod sql;
mod sweep;
mod values;
mod watchdog;

use std::{
    sync::{Arc, atomic::AtomicI64},
    time::Duration,
};

use self::{connect::Connector, pool::BoundedPool, watchdog::Watchdog};
pub use self::{
    error::{Result, StoreError},
    inventory::{Column, Detail, Report, TokenQuery},
    keys::{DataKeyCopy, StoredKey, StoredKeys},
    revocations::{Cutoff, Head, Lifting, NewEntry, Record},
};
use crate::server::{clocks::Clocks, config::Database};

/// No statement takes this long unless the connection has gone silent.
const DB_TIMEOUT: Duration = Duration::from_secs(5);
/// Shorter, so that the database can say that a lock is the cause.
const LOCK_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Store {
    pub clocks: Clocks,
    connector: Arc<Connector>,
    watchdog: Arc<Watchdog>,
    /// Each kind of work has connections of its own, so that no flood or stall of one holds up another.
    mirror: BoundedPool,
    admin: BoundedPool,
    exchanges: BoundedPool,
    /// For writing and sweeping the inventory, and for searches.
    inventory: BoundedPool,
    searches: BoundedPool,
    /// The highest position that this process has seen, even if a restore has taken it away since.
    high_water: AtomicI64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadWrite,
    ReadOnly,
}

impl Store {
    /// Connects to nothing yet.
    pub fn new(database: &Database, access: Access) -> Result<Self> {
        let connector = Arc::new(Connector::new(database, access)?);
        let watchdog = Arc::new(Watchdog::new(&connector));
        // With the listener's connection and the watchdog's, these make the fifteen that the manual promises.
        let [mirror, admin, exchanges, inventory, searches] =
            [2, 3, 5, 1, 2].map(|size| BoundedPool::new(&connector, &watchdog, size));
        let clocks = Clocks::new(matches!(database, Database::Sqlite(_)));
        Ok(Self {
            clocks,
            connector,
            watchdog,
            mirror,
            admin,
            exchanges,
            inventory,
            searches,
            high_water: AtomicI64::new(0),
        })
    }

    pub fn is_read_only(&self) -> bool {
        self.connector.access == Access::ReadOnly
    }

    /// Whether a revocation could be stored now. It writes nothing.
    ///
    /// The mirror's connection cannot tell: it only reads, and it stays open when new ones are refused.
    pub async fn check_writable(&self) -> Result<()> {
        self.admin
            .run(async |session| {
                session.is_reusable = false;
                session.begin_writing().await?;
                session.script("INSERT INTO revocations (id) SELECT 0 WHERE FALSE").await.map(drop)
            })
            .await
    }

    pub fn close_unused_connections(&self) {
        self.pools().into_iter().for_each(BoundedPool::close_unused);
    }

    fn pools(&self) -> [&BoundedPool; 5] {
        [&self.mirror, &self.admin, &self.exchanges, &self.inventory, &self.searches]
    }
}
