//! Sharing a database with other programs, whose tables may have the same names as Brevet's.

use super::{Result, StoreError, sql::Session};
use crate::domain::text::quoted;

const CURRENT_SCHEMA: &str = "(SELECT oid FROM pg_namespace WHERE nspname = current_schema())";

/// Many frameworks keep a table `migrations`. Brevet's is known by its columns.
pub async fn check_migrations_table(session: &mut Session) -> Result<()> {
    let sql = if session.is_postgres() {
        format!(
            "SELECT attname::text FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid \
             WHERE relname = 'migrations' AND relnamespace = {CURRENT_SCHEMA} AND attnum > 0"
        )
    } else {
        "SELECT name FROM pragma_table_info('migrations')".to_owned()
    };
    let columns = texts(session, sql).await?;
    let is_ours = ["version", "digest", "oldest_reader"].iter().all(|ours| columns.iter().any(|column| column == ours));
    if columns.is_empty() || is_ours { Ok(()) } else { Err(clash(session, "migrations")) }
}

/// Fails if a table, an index or a type has a name that this migration is about to create.
pub async fn check_names_are_free(session: &mut Session, migration: &str) -> Result<()> {
    let created = |line: &str| {
        let rest = line.strip_prefix("CREATE TABLE ").or_else(|| line.strip_prefix("CREATE INDEX "))?;
        Some(format!("'{}'", rest.split(' ').next()?))
    };
    let names = migration.lines().filter_map(created).collect::<Vec<_>>();
    if names.is_empty() {
        return Ok(());
    }
    let existing = if session.is_postgres() {
        format!(
            "SELECT relname::text AS name FROM pg_class WHERE relnamespace = {CURRENT_SCHEMA} \
             UNION SELECT typname::text FROM pg_type WHERE typnamespace = {CURRENT_SCHEMA}"
        )
    } else {
        "SELECT lower(name) AS name FROM sqlite_master".to_owned()
    };
    let sql = format!("SELECT name FROM ({existing}) AS existing WHERE name IN ({}) ORDER BY name", names.join(", "));
    let taken = texts(session, sql).await?;
    if taken.is_empty() { Ok(()) } else { Err(clash(session, &taken.join(", "))) }
}

/// Two installations may share a database, so this is no error. But it may also be a `search_path` that has changed.
pub async fn warn_of_tables_elsewhere(session: &mut Session) -> Result<()> {
    if !session.is_postgres() {
        return Ok(());
    }
    let sql = "SELECT nspname::text FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace \
        WHERE relname = 'keys_version' AND nspname <> current_schema() ORDER BY nspname LIMIT 1";
    for schema in texts(session, sql.to_owned()).await? {
        tracing::warn!(
            "starting with new, empty tables, although the schema {} holds Brevet's tables too: if those are this \
             installation's keys and revocations, see \"Schemas\" in the database manual",
            quoted(&schema)
        );
    }
    Ok(())
}

fn clash(session: &Session, names: &str) -> StoreError {
    let fix = if session.is_postgres() {
        "give Brevet a database of its own, or a schema: run `CREATE SCHEMA brevet AUTHORIZATION <Brevet's role>`, and \
         add options=-csearch_path%3Dbrevet to the URL's parameters"
    } else {
        "give Brevet a SQLite file of its own"
    };
    StoreError::Incompatible(format!(
        "another program's table or other object in the database has a name that Brevet needs ({names}): {fix}"
    ))
}

async fn texts(session: &mut Session, sql: String) -> Result<Vec<String>> {
    session.script(sql).await?.iter().map(|row| row.get(0)).collect()
}
