//! The few ways in which the two databases differ, so that every statement is written once.
//!
//! Nothing here outlives a transaction on the server: no named statement, session lock or session setting. That is
//! what lets it run behind PgBouncer in transaction mode.

use std::{fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use sqlx::{
    AssertSqlSafe, ConnectOptions, Decode, PgPool, Postgres, Row as _, Sqlite, SqlitePool, Type,
    pool::{PoolConnection, PoolOptions},
    postgres::{PgConnectOptions, PgRow},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteRow, SqliteSynchronous},
};

use super::{Access, PATIENCE, Result, StoreError};
use crate::{config::Database, support::files};

pub const CHANNEL: &str = "brevet";

pub enum Pool {
    Postgres(PgPool),
    Sqlite(SqlitePool),
}

/// One connection. Dropped before [`Session::finish`], it is closed rather than reused, since its state is unknown.
pub struct Session {
    connection: Option<Connection>,
    in_transaction: bool,
}

enum Connection {
    Postgres(PoolConnection<Postgres>),
    Sqlite(PoolConnection<Sqlite>),
}

pub enum Row {
    Postgres(PgRow),
    Sqlite(SqliteRow),
}

#[derive(Clone, Copy)]
pub enum Arg<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(&'a [u8]),
}

/// Binds the arguments and runs a statement on either kind of connection.
macro_rules! statement {
    ($connection:expr, $sql:expr, $args:expr, $is_cached:expr) => {{
        let query = $args.iter().fold(sqlx::query($sql).persistent($is_cached), |query, arg| match *arg {
            Arg::Int(value) => query.bind(value),
            Arg::Text(value) => query.bind(value),
            Arg::Bytes(value) => query.bind(value),
        });
        query.fetch_all(&mut **$connection).await?.into_iter()
    }};
}

impl Pool {
    pub fn new(database: &Database, access: Access, size: u32) -> Result<Self> {
        fn options<D: sqlx::Database>(size: u32) -> PoolOptions<D> {
            PoolOptions::new()
                .max_connections(size)
                .max_lifetime(None)
                .acquire_timeout(PATIENCE - Duration::from_secs(2))
                .idle_timeout(Duration::from_secs(60))
        }
        Ok(match database {
            Database::Postgres(url) => Self::Postgres(options(size).connect_lazy_with(postgres_options(&url.0)?)),
            Database::Sqlite(path) => Self::Sqlite(options(size).connect_lazy_with(sqlite_options(path, access)?)),
        })
    }

    pub async fn session(&self) -> Result<Session> {
        let connection = match self {
            Self::Postgres(pool) => Connection::Postgres(pool.acquire().await?),
            Self::Sqlite(pool) => Connection::Sqlite(pool.acquire().await?),
        };
        Ok(Session { connection: Some(connection), in_transaction: false })
    }
}

impl Session {
    pub fn is_postgres(&self) -> bool {
        matches!(self.connection, Some(Connection::Postgres(_)))
    }

    /// An SQL expression for the store's time in microseconds.
    pub fn clock(&self) -> &'static str {
        if self.is_postgres() {
            "(extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
        } else {
            "CAST(unixepoch('subsec') * 1000000 AS INTEGER)"
        }
    }

    /// Starts a transaction in which every statement sees the same data.
    pub async fn begin_reading(&mut self) -> Result<()> {
        self.begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "BEGIN").await
    }

    /// Starts a transaction whose commit is on disk before it is acknowledged, whatever the server's default.
    ///
    /// A replica that freezes in the middle is thrown out, or its locks would stop every other's revocations.
    pub async fn begin_writing(&mut self) -> Result<()> {
        let postgres = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; \
            SET LOCAL idle_in_transaction_session_timeout = '3s'; SET LOCAL lock_timeout = '4s'";
        self.begin(postgres, "BEGIN IMMEDIATE").await
    }

    /// Like `begin_writing`, but one at a time across all replicas, and each is told of the commit.
    pub async fn begin_locked(&mut self) -> Result<()> {
        self.begin_writing().await?;
        if self.is_postgres() {
            // The number is "brevet" in ASCII.
            self.script(format!("SELECT pg_advisory_xact_lock(108243762242932); NOTIFY {CHANNEL}")).await?;
        }
        Ok(())
    }

    /// Runs one statement. It must be inside a transaction: sqlx sends it in two steps, and between transactions a
    /// pooler may hand the second to another server.
    pub async fn run(&mut self, sql: &'static str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        debug_assert!(self.in_transaction);
        Ok(match self.connection()? {
            Connection::Postgres(connection) => statement!(connection, sql, args, false).map(Row::Postgres).collect(),
            Connection::Sqlite(connection) => statement!(connection, sql, args, true).map(Row::Sqlite).collect(),
        })
    }

    /// Runs statements in one round trip. The text may hold only constants and integers.
    pub async fn script(&mut self, sql: impl Into<String>) -> Result<Vec<Row>> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql.into()));
        Ok(match self.connection()? {
            Connection::Postgres(connection) => {
                script.fetch_all(&mut **connection).await?.into_iter().map(Row::Postgres).collect()
            }
            Connection::Sqlite(connection) => {
                script.fetch_all(&mut **connection).await?.into_iter().map(Row::Sqlite).collect()
            }
        })
    }

    /// The one row of a script.
    pub async fn row(&mut self, sql: String) -> Result<Row> {
        self.script(sql).await?.pop().ok_or_else(|| StoreError::Sql("a query returned no row".to_owned()))
    }

    /// The store's time in microseconds.
    pub async fn now(&mut self) -> Result<i64> {
        self.row(format!("SELECT {}", self.clock())).await?.get(0)
    }

    /// Commits, and hands the connection back.
    pub async fn finish(mut self) -> Result<()> {
        if self.in_transaction {
            self.script("COMMIT").await?;
        }
        self.connection = None;
        Ok(())
    }

    async fn begin(&mut self, postgres: &str, sqlite: &str) -> Result<()> {
        self.in_transaction = true;
        self.script(if self.is_postgres() { postgres } else { sqlite }).await.map(drop)
    }

    fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.as_mut().ok_or_else(|| StoreError::Sql("the connection is closed".to_owned()))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        match self.connection.take() {
            Some(Connection::Postgres(connection)) => drop(connection.detach()),
            Some(Connection::Sqlite(connection)) => drop(connection.detach()),
            None => {}
        }
    }
}

impl Row {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T>
    where
        T: Decode<'r, Postgres> + Type<Postgres> + Decode<'r, Sqlite> + Type<Sqlite>,
    {
        Ok(match self {
            Self::Postgres(row) => row.try_get(column)?,
            Self::Sqlite(row) => row.try_get(column)?,
        })
    }
}

impl From<i64> for Arg<'_> {
    fn from(value: i64) -> Self {
        Self::Int(Some(value))
    }
}

impl<'a> From<&'a str> for Arg<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value))
    }
}

pub fn postgres_options(url: &str) -> Result<PgConnectOptions> {
    let options: PgConnectOptions =
        url.parse().map_err(|_| StoreError::Incompatible("the database URL is not valid".to_owned()))?;
    let name = options.get_application_name().unwrap_or("brevet").to_owned();
    // PgBouncer refuses a client that sets `extra_float_digits`, as sqlx does by default.
    Ok(options.application_name(&name).extra_float_digits(None).statement_cache_capacity(0).disable_statement_logging())
}

fn sqlite_options(path: &Path, access: Access) -> Result<SqliteConnectOptions> {
    let options = SqliteConnectOptions::new().filename(path).disable_statement_logging().busy_timeout(PATIENCE);
    if access == Access::ReadOnly {
        return Ok(options.read_only(true));
    }
    // Made here so that it is private; SQLite gives its journal the same mode. Opening a file that exists would be
    // wrong, since closing it drops the locks that this process holds on it.
    match OpenOptions::new().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
            Err(StoreError::Incompatible(format!("cannot create the database {}: {error}", files::shown(path))))
        }
        _ => Ok(options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full)),
    }
}
