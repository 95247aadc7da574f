//! The store: Postgres or SQLite behind one set of statements.

mod audiences;
mod keys;
mod lane;
mod listen;
mod migrate;
mod revocations;
mod sql;
mod sweep;

use std::{sync::atomic::AtomicI64, time::Duration};

use self::lane::Lane;
pub use self::{
    keys::{DataKeyCopy, StoredKey, StoredKeys},
    revocations::{Lifting, NewEntry, Record},
};
use crate::config::Database;

/// No statement takes this long unless the connection has gone silent.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Store {
    database: Database,
    access: Access,
    /// Each kind of work has connections of its own, so that no flood or stall of one holds up another.
    mirror: Lane,
    admin: Lane,
    exchanges: Lane,
    /// The highest position that this process has seen, even if a restore has taken it away since.
    high_water: AtomicI64,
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
    #[error("no connection to the database could be made: is it running, and reachable?")]
    Unreachable,
    #[error("too many requests are waiting for the database")]
    Busy,
    #[error("the database is a standby, whose revocations may lag: the URL must lead to the primary")]
    Standby,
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
            database: database.clone(),
            access,
            mirror: Lane::new(database, access, 2)?,
            admin: Lane::new(database, access, 3)?,
            exchanges: Lane::new(database, access, 6)?,
            high_water: AtomicI64::new(0),
        })
    }

    pub fn is_read_only(&self) -> bool {
        self.access == Access::ReadOnly
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolTimedOut => Self::Unreachable,
            sqlx::Error::Database(error) => Self::Sql(error.message().to_owned()),
            other => Self::Sql(other.to_string()),
        }
    }
}
