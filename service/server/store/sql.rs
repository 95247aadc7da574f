//! The few ways in which the two databases differ, so that every statement is written once.
//!
//! Nothing here outlives a transaction on the server: no named statement, session lock or session setting. That is
//! what lets it run behind PgBouncer in transaction mode.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use sqlx::{AssertSqlSafe, Connection as _};
use tokio::{sync::OwnedMutexGuard, time::timeout};

pub use super::values::{Arg, Row};
use super::{LOCK_TIMEOUT, Result, StoreError, connect::Connection};

pub const CHANNEL: &str = "brevet";

/// One connection.
pub struct Session {
    connection: Connection,
    /// A comment that starts each statement, by which the watchdog finds the backend, also behind a pooler.
    tag: String,
    /// The `SET LOCAL` statements that make Postgres give up before the caller does.
    limits: String,
    in_transaction: bool,
    /// With SQLite, held from `begin_writing` until the transaction ends.
    turn: Option<OwnedMutexGuard<()>>,
    /// Whether the pool may keep the connection after this piece of work.
    pub is_reusable: bool,
}

/// Binds the arguments and runs a statement on either kind of connection.
macro_rules! statement {
    ($connection:expr, $sql:expr, $args:expr, $is_cached:expr) => {{
        let query = $args.iter().fold(sqlx::query($sql).persistent($is_cached), |query, arg| match *arg {
            Arg::Int(value) => query.bind(value),
            Arg::Text(value) => query.bind(value),
            Arg::Bytes(value) => query.bind(value),
        });
        query.fetch_all(&mut *$connection).await?.into_iter()
    }};
}

impl Session {
    pub fn new(connection: Connection) -> Self {
        Self { connection, tag: new_tag(), limits: String::new(), in_transaction: false, turn: None, is_reusable: true }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.connection, Connection::Postgres(_))
    }

    pub fn tag(&self) -> &str {
        &self.tag
    }

    /// `time_limit` is how long the caller will wait.
    pub fn limit_statements(&mut self, time_limit: Duration) {
        let (lock, statement) = (LOCK_TIMEOUT.min(time_limit * 8 / 10).as_millis(), (time_limit * 9 / 10).as_millis());
        self.limits = format!("SET LOCAL lock_timeout = {lock}; SET LOCAL statement_timeout = {statement}");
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
        let postgres =
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = '5s'";
        self.begin(postgres, "BEGIN").await
    }

    /// Starts a transaction whose commit is on disk before it is acknowledged, whatever the server's default.
    ///
    /// Postgres ends the session of a replica that freezes in the middle, or its locks would stop all revocations.
    pub async fn begin_writing(&mut self) -> Result<()> {
        // SQLite takes one writer at a time and keeps no queue: the others sleep and try again. A tenant that always
        // has another write ready could keep a revocation out for seconds, so writers go in the order of their coming.
        if let Connection::Sqlite(_, writers) = &self.connection {
            let turn = timeout(LOCK_TIMEOUT, Arc::clone(writers).lock_owned());
            self.turn = Some(turn.await.map_err(|_| StoreError::Busy)?);
        }
        let postgres = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL synchronous_commit = on; \
            SET LOCAL idle_in_transaction_session_timeout = '3s'";
        self.begin(postgres, "BEGIN IMMEDIATE").await
    }

    /// Like `begin_writing`, but under a lock that all replicas share. The commit notifies each of them.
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
        Ok(match &mut self.connection {
            Connection::Postgres(connection) => {
                let sql = AssertSqlSafe(format!("{} {sql}", self.tag));
                statement!(connection, sql, args, false).map(Row::Postgres).collect()
            }
            Connection::Sqlite(connection, _) => statement!(connection, sql, args, true).map(Row::Sqlite).collect(),
        })
    }

    /// Like [`Self::run`], for a statement that is put together from constants. All values must be in `args`.
    pub async fn run_built(&mut self, sql: &str, args: &[Arg<'_>]) -> Result<Vec<Row>> {
        debug_assert!(self.in_transaction);
        let sql = AssertSqlSafe(format!("{} {sql}", self.tag));
        Ok(match &mut self.connection {
            Connection::Postgres(connection) => statement!(connection, sql, args, false).map(Row::Postgres).collect(),
            Connection::Sqlite(connection, _) => statement!(connection, sql, args, false).map(Row::Sqlite).collect(),
        })
    }

    /// Inserts any number of rows with one statement, in their order. `into` is like `table (a, b)`, and `on_conflict`
    /// may be empty. Only Postgres takes bytes this way.
    pub async fn insert_all<'a>(
        &mut self,
        into: &str,
        rows: &[impl AsRef<[Arg<'a>]>],
        on_conflict: &str,
    ) -> Result<()> {
        let Some(first) = rows.first().map(AsRef::as_ref) else { return Ok(()) };
        let each_column = |write: fn(usize) -> String| (0..first.len()).map(write).collect::<Vec<_>>().join(", ");
        let Connection::Postgres(connection) = &mut self.connection else {
            let json = serde_json::to_string(&rows.iter().map(AsRef::as_ref).collect::<Vec<_>>());
            let json = json.map_err(|error| StoreError::Sql(error.to_string()))?;
            let values = each_column(|column| format!("value ->> {column}"));
            let sql = format!("INSERT INTO {into} SELECT {values} FROM json_each($1) WHERE TRUE {on_conflict}");
            return self.run_built(&sql, &[json.as_str().into()]).await.map(drop);
        };
        let arrays = each_column(|column| format!("${}", column + 1));
        let sql = format!("{} INSERT INTO {into} SELECT * FROM unnest({arrays}) {on_conflict}", self.tag);
        let mut query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
        for (column, kind) in first.iter().enumerate() {
            let values = rows.iter().map(|row| row.as_ref()[column]);
            query = match kind {
                Arg::Int(_) => query.bind(values.map(Arg::int).collect::<Vec<_>>()),
                Arg::Text(_) => query.bind(values.map(Arg::text).collect::<Vec<_>>()),
                Arg::Bytes(_) => query.bind(values.map(Arg::bytes).collect::<Vec<_>>()),
            };
        }
        Ok(query.execute(connection).await.map(drop)?)
    }

    /// Runs statements in one round trip. The text may hold only constants and integers.
    pub async fn script(&mut self, sql: impl Into<String>) -> Result<Vec<Row>> {
        let sql = sql.into();
        Ok(match &mut self.connection {
            Connection::Postgres(connection) => {
                // Statements that are sent together form a transaction, so `SET LOCAL` works without a `BEGIN`.
                let limits = if self.in_transaction { "" } else { &self.limits };
                let script = sqlx::raw_sql(AssertSqlSafe(format!("{} {limits}; {sql}", self.tag)));
                script.fetch_all(connection).await?.into_iter().map(Row::Postgres).collect()
            }
            Connection::Sqlite(connection, _) => {
                sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await?.into_iter().map(Row::Sqlite).collect()
            }
        })
    }

    /// The one row of a script.
    pub async fn row(&mut self, sql: String) -> Result<Row> {
        self.script(sql).await?.pop().ok_or_else(|| StoreError::Sql("a query returned no row".to_owned()))
    }

    /// The store's time in seconds.
    pub async fn now(&mut self) -> Result<i64> {
        let micros: i64 = self.row(format!("SELECT {}", self.clock())).await?.get(0)?;
        Ok(micros / 1_000_000)
    }

    /// Ends the transaction, if one was begun, with `COMMIT` or `ROLLBACK`.
    pub async fn end(&mut self, how: &str) -> Result<()> {
        if self.in_transaction {
            self.script(how).await?;
            self.in_transaction = false;
        }
        self.turn = None;
        Ok(())
    }

    pub async fn ping(&mut self) -> Result<()> {
        Ok(match &mut self.connection {
            Connection::Postgres(connection) => connection.ping().await,
            Connection::Sqlite(connection, _) => connection.ping().await,
        }?)
    }

    /// Says goodbye if that is quick, so that the server logs no lost connection.
    pub async fn close(self) {
        let goodbye = match self.connection {
            Connection::Postgres(connection) => connection.close().boxed(),
            Connection::Sqlite(connection, _) => connection.close().boxed(),
        };
        let _ = timeout(Duration::from_secs(1), goodbye).await;
    }

    async fn begin(&mut self, postgres: &str, sqlite: &str) -> Result<()> {
        let sql = if self.is_postgres() { format!("{postgres}; {}", self.limits) } else { sqlite.to_owned() };
        self.in_transaction = true;
        let begun = self.script(sql).await;
        // SQLite waits for its lock in `BEGIN`, and has nothing to roll back if that fails.
        self.in_transaction = begun.is_ok() || self.is_postgres();
        begun.map(drop)
    }
}

pub fn new_tag() -> String {
    format!("/* brevet {:016x} */", fastrand::u64(..))
}
