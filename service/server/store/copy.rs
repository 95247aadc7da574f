//! Copying a SQLite store into an empty Postgres, in one transaction.

use std::time::Duration;

use super::{
    Result, Store, StoreError,
    inventory::admit,
    migrate::{self, applied},
    sql::{Arg, Row, Session},
};
use crate::domain::{
    inventory::{Cause, Gap},
    text::quoted,
};

const BATCH: usize = 2000;
const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// Rows in these mean that a server has used the database.
const IN_USE: [&str; 4] = ["signing_keys", "data_keys", "revocations", "audiences"];

/// A column of the SQLite file, by its declared type.
struct Column {
    name: String,
    kind: String,
}

impl Store {
    /// Returns each table with the number of its rows. The source is not migrated, so its own Brevet can still open it.
    pub async fn copy_from(&self, source: &Self) -> Result<Vec<(String, usize)>> {
        let copy = async |from: &mut Session| {
            lock_out_servers(from).await?;
            if applied(from).await? > migrate::KNOWN {
                return Err(refusal("the SQLite file is from a newer Brevet: copy it with that one"));
            }
            self.migrate().await?;
            self.admin.run_within(TIME_LIMIT, async |to| copy_tables(from, to).await).await
        };
        source.admin.run_within(TIME_LIMIT, copy).await
    }
}

/// A server that went on with the file would store revocations that the copy lacks. Every open connection holds a
/// shared lock on the file, so this finds a server of any version, and keeps one from starting.
async fn lock_out_servers(sqlite: &mut Session) -> Result<()> {
    sqlite.is_reusable = false;
    match sqlite.script("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT").await {
        Err(StoreError::Locked(_)) => Err(refusal(
            "the SQLite file is in use: stop the server first, or what it stores from now on would be left behind",
        )),
        outcome => outcome.map(drop),
    }
}

async fn copy_tables(from: &mut Session, to: &mut Session) -> Result<Vec<(String, usize)>> {
    to.begin_locked().await?;
    to.script("SET LOCAL idle_in_transaction_session_timeout = '1min'").await?;
    for table in IN_USE {
        if !to.script(format!("SELECT 1 FROM {table} LIMIT 1")).await?.is_empty() {
            return Err(refusal(&format!(
                "the Postgres database is not empty, since {table} has rows: copy into a new one, before any server starts on it"
            )));
        }
    }
    let sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> 'migrations' \
        AND name NOT LIKE 'sqlite!_%' ESCAPE '!' ORDER BY name";
    let mut copied = Vec::new();
    for table in from.script(sql).await? {
        let table: String = table.get(0)?;
        // A name in a file that somebody else made must not reach a statement, nor another program's table.
        if !migrate::creates_table(&table) {
            tracing::warn!("the table {} is not Brevet's, and is not copied", quoted(&table));
            continue;
        }
        let rows = copy_table(from, to, &table).await?;
        copied.push((table, rows));
    }
    if !copied.iter().any(|(table, rows)| table == "signing_keys" && *rows > 0) {
        return Err(refusal("the SQLite file holds no signing key: is it the one that the server used?"));
    }
    // A file of 0.1.0 has live tokens and no inventory.
    if !copied.iter().any(|(table, _)| table == "token_inventory") {
        let gap = Gap { cause: Cause::OlderReplica, from: 0, until: to.now().await? };
        admit(to, &[(String::new(), gap)]).await?;
    }
    Ok(copied)
}

async fn copy_table(from: &mut Session, to: &mut Session, table: &str) -> Result<usize> {
    let column = |row: &Row| Ok(Column { name: row.get(0)?, kind: row.get(1)? });
    let columns = from.script(format!("SELECT name, type FROM pragma_table_info('{table}')")).await?;
    let columns = columns.iter().map(column).collect::<Result<Vec<_>>>()?;
    let names: Vec<_> = columns.iter().map(|column| format!("\"{}\"", column.name.replace('"', "\"\""))).collect();
    let names = names.join(", ");
    // `keys_version` starts with a row.
    to.script(format!("DELETE FROM {table}")).await?;
    let mut count = 0;
    loop {
        // Nothing else can write to the file, so its rows come in the same order each time.
        let rows = from.script(format!("SELECT {names} FROM {table} LIMIT {BATCH} OFFSET {count}")).await?;
        let values = rows.iter().map(|row| values(row, &columns)).collect::<Result<Vec<_>>>()?;
        to.insert_all(&format!("{table} ({names})"), &values, "").await?;
        count += rows.len();
        if rows.len() < BATCH {
            return Ok(count);
        }
    }
}

fn values<'r>(row: &'r Row, columns: &[Column]) -> Result<Vec<Arg<'r>>> {
    let value = |(index, column): (usize, &Column)| {
        Ok(match column.kind.as_str() {
            "TEXT" => Arg::Text(row.get(index)?),
            "BLOB" => Arg::Bytes(row.get(index)?),
            _ => Arg::Int(row.get(index)?),
        })
    };
    columns.iter().enumerate().map(value).collect()
}

fn refusal(why: &str) -> StoreError {
    StoreError::Incompatible(why.to_owned())
}
