//! Bringing the schema up to date.
//!
//! sqlx's migrator holds a session lock and uses named statements, and neither works behind PgBouncer. This one does
//! all its work in a single transaction, so any number of replicas may start at once.

use std::time::Duration;

use aws_lc_rs::digest;

use super::{
    Result, Store, StoreError, clashes,
    sql::{Arg, Session},
};

struct Migration {
    postgres: &'static str,
    sqlite: &'static str,
    /// The oldest schema version whose binaries still work after this migration. While it stays low, an upgrade can
    /// roll, and roll back.
    oldest_reader: i64,
}

/// In order: the first is version 1. A released migration is never edited.
const MIGRATIONS: [Migration; 3] = [
    Migration {
        postgres: include_str!("../../../migrations/postgres/0001_start.sql"),
        sqlite: include_str!("../../../migrations/sqlite/0001_start.sql"),
        oldest_reader: 1,
    },
    Migration {
        postgres: include_str!("../../../migrations/postgres/0002_inventory.sql"),
        sqlite: include_str!("../../../migrations/sqlite/0002_inventory.sql"),
        oldest_reader: 1,
    },
    Migration {
        postgres: include_str!("../../../migrations/postgres/0003_followers.sql"),
        sqlite: include_str!("../../../migrations/sqlite/0003_followers.sql"),
        oldest_reader: 1,
    },
];
pub(super) const KNOWN: usize = MIGRATIONS.len();
/// How many migrations it takes to read the revocations and the keys.
const NEEDED_TO_VERIFY: usize = 1;

const CREATE_TABLE: &str = "CREATE TABLE IF NOT EXISTS migrations \
    (version BIGINT PRIMARY KEY, digest TEXT NOT NULL, oldest_reader BIGINT NOT NULL)";

impl Store {
    /// Runs the migrations that are due. If none is, it writes nothing, so it works on a read-only database.
    pub async fn migrate(&self) -> Result<()> {
        match self.admin.run(async |session| applied(session).await).await {
            Ok(done) if done >= MIGRATIONS.len() => Ok(()),
            Ok(done) if self.is_read_only() && done >= NEEDED_TO_VERIFY => Ok(()),
            Ok(_) if self.is_read_only() => {
                Err(StoreError::Sql("its schema is older than this Brevet; upgrade the full servers first".to_owned()))
            }
            Ok(_) => self.run_migrations().await,
            // Either the database is new, or the table `migrations` is not ours.
            Err(StoreError::Sql(_)) if !self.is_read_only() => self.run_migrations().await,
            Err(error @ (StoreError::Sql(_) | StoreError::Denied(_))) => {
                self.admin.run(async |session| clashes::check_migrations_table(session).await).await?;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    async fn run_migrations(&self) -> Result<()> {
        self.admin
            .run_within(Duration::from_secs(60), async |session| {
                session.begin_locked().await?;
                clashes::check_migrations_table(session).await?;
                session.script(CREATE_TABLE).await?;
                let done = applied(session).await?;
                for (version, migration) in (1..).zip(&MIGRATIONS).skip(done) {
                    let sql = migration.sql(session);
                    clashes::check_names_are_free(session, sql).await?;
                    session.script(sql).await?;
                    let digest = digest_of(sql);
                    let args = [Arg::Int(Some(version)), digest.as_str().into(), migration.oldest_reader.into()];
                    session.run("INSERT INTO migrations VALUES ($1, $2, $3)", &args).await?;
                }
                if done == 0 {
                    clashes::warn_of_tables_elsewhere(session).await?;
                }
                Ok(())
            })
            .await
    }
}

pub(super) fn creates_table(name: &str) -> bool {
    let lines = MIGRATIONS.iter().flat_map(|migration| migration.sqlite.lines());
    lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next()).any(|created| created == name)
}

/// How many migrations have run.
pub(super) async fn applied(session: &mut Session) -> Result<usize> {
    let rows = session.script("SELECT version, digest, oldest_reader FROM migrations ORDER BY version").await?;
    for (index, row) in rows.iter().enumerate() {
        let version: i64 = row.get(0)?;
        let why = match MIGRATIONS.get(index) {
            Some(known) if digest_of(known.sql(session)) != row.get::<&str>(1)? => {
                "differs from this Brevet's: is it another program's database?"
            }
            None if row.get::<i64>(2)? > MIGRATIONS.len() as i64 => "needs a newer Brevet: upgrade this one",
            _ => continue,
        };
        return Err(StoreError::Incompatible(format!("the database's migration {version} {why}")));
    }
    Ok(rows.len())
}

impl Migration {
    fn sql(&self, session: &Session) -> &'static str {
        if session.is_postgres() { self.postgres } else { self.sqlite }
    }
}

fn digest_of(sql: &str) -> String {
    hex::encode(digest::digest(&digest::SHA256, sql.as_bytes()))
}
