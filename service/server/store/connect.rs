//! Opening one connection.
//!
//! sqlx's pool is not used. It reports a refused connection as its own timeout, and
//! replaces a connection that the server is still working on.

use std::{
    fs::OpenOptions,
    io::ErrorKind,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use sqlx::{
    ConnectOptions, PgConnection, SqliteConnection,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous},
};
use tokio::{sync::Mutex, time::sleep};

use super::{Access, LOCK_TIMEOUT, Result, StoreError};
use crate::{
    infra::{files, postgres::Dialer},
    server::config::Database,
};

/// A refusal is retried for a second, so that a quick restart of the database or of a pooler fails no request.
const RETRIES: usize = 4;
const RETRY_EVERY: Duration = Duration::from_millis(250);

pub enum Connection {
    Postgres(PgConnection),
    /// With the queue of this store's writers.
    Sqlite(SqliteConnection, Arc<Mutex<()>>),
}

/// Where the database is, and how it may be used.
pub struct Connector {
    place: Place,
    pub access: Access,
}

enum Place {
    Postgres(Box<Dialer>),
    Sqlite { path: PathBuf, writers: Arc<Mutex<()>> },
    Nowhere,
}

impl Connector {
    /// Checks the URL, or creates a missing SQLite file. It connects to nothing yet.
    pub fn new(database: &Database, access: Access) -> Result<Self> {
        let place = match database {
            Database::Postgres(url) => {
                let dialer = Dialer::new(&url.0).map_err(|why| StoreError::Incompatible(format!("database: {why:#}")));
                Place::Postgres(Box::new(if access == Access::ReadOnly { dialer?.for_verifier() } else { dialer? }))
            }
            Database::Sqlite(path) => {
                if access == Access::ReadWrite {
                    create_private_file(path)?;
                }
                Place::Sqlite { path: path.clone(), writers: Arc::default() }
            }
            Database::None => Place::Nowhere,
        };
        Ok(Self { place, access })
    }

    /// `None` with SQLite.
    pub fn postgres(&self) -> Option<&Dialer> {
        match &self.place {
            Place::Postgres(dialer) => Some(dialer),
            Place::Sqlite { .. } | Place::Nowhere => None,
        }
    }

    pub async fn connect(&self) -> Result<Connection> {
        match &self.place {
            Place::Postgres(dialer) => connect_to_postgres(dialer).await.map(Connection::Postgres),
            Place::Sqlite { path, writers } => match sqlite_options(path, self.access).connect().await {
                Ok(connection) => Ok(Connection::Sqlite(connection, Arc::clone(writers))),
                Err(error) => Err(StoreError::while_opening(error)),
            },
            Place::Nowhere => Err(StoreError::Incompatible("a follower has no database".to_owned())),
        }
    }
}

async fn connect_to_postgres(dialer: &Dialer) -> Result<PgConnection> {
    let connect = || dialer.connect(|options| async move { options.connect().await });
    for _ in 0..RETRIES {
        match connect().await {
            Err(failure) if failure.may_pass() => sleep(RETRY_EVERY).await,
            outcome => return Ok(outcome?),
        }
    }
    Ok(connect().await?)
}

fn sqlite_options(path: &Path, access: Access) -> SqliteConnectOptions {
    let options = SqliteConnectOptions::new().filename(path).disable_statement_logging().busy_timeout(LOCK_TIMEOUT);
    match access {
        Access::ReadOnly => options.read_only(true),
        Access::ReadWrite => options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full),
    }
}

/// SQLite would make the file readable by all, and it gives its journal the file's mode. A file that exists must not
/// be opened here, since closing it would drop the locks that this process holds on it.
fn create_private_file(path: &Path) -> Result<()> {
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(StoreError::Incompatible(format!("cannot create the database {}: {error}", files::shown(path))))
        }
        _ => Ok(()),
    }
}
