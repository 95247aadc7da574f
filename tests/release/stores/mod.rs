//! A SQLite file and a Postgres dump that each release wrote open whole.

mod clock;
mod record;
mod writer;

use std::{fs, path::Path};

use serde_json::Value;
use sqlx::{Connection, SqliteConnection};

use self::{
    clock::Clock,
    record::{Record, assert_includes, listings, token},
};
use super::{path_to_record, releases};
use crate::harness::{Folder, Idp, Postgres, header_of, run, tool, until};

const FIVE_YEARS: i64 = 5 * 365 * 86400;

#[tokio::test]
#[ignore = "needs faketime: tests/run"]
async fn a_released_sqlite_file_opens_whole() {
    if let Some(path) = path_to_record("store.sqlite").await {
        let folder = Folder::default();
        let url = format!("sqlite:{}", folder.path("brevet.db"));
        save(&writer::fill(&url).await, &path);
        // Moves the write-ahead log into the file.
        let mut connection = SqliteConnection::connect(&url).await.unwrap();
        sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        fs::write(path, fs::read(folder.path("brevet.db")).unwrap()).unwrap();
    }
    for path in releases().iter().map(|release| release.join("store.sqlite")) {
        let (record, folder) = (load(&path), Folder::default());
        let copy = |name: &str| format!("sqlite:{}", folder.write(name, fs::read(&path).unwrap()));
        opens_whole(&record, &copy("soon.db"), Clock::starting_at(record.written_at + 60)).await;
        keeps_what_lasts(&record, &copy("later.db"), Clock::starting_at(record.written_at + FIVE_YEARS)).await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres and faketime: tests/run"]
async fn a_released_postgres_dump_opens_whole() {
    if let Some(path) = path_to_record("postgres.sql").await {
        let postgres = Postgres::start().await;
        save(&writer::fill(&postgres.url()).await, &path);
        fs::write(path, run(tool("pg_dump").args(["--no-owner", &postgres.url()])).await.ok()).unwrap();
    }
    for path in releases().iter().map(|release| release.join("postgres.sql")) {
        let record = load(&path);
        let restore = async |time: i64| {
            let clock = Clock::starting_at(time);
            let postgres = clock.postgres().await;
            postgres.restore(&fs::read_to_string(&path).unwrap()).await;
            (postgres, clock)
        };
        let (postgres, clock) = restore(record.written_at + 60).await;
        opens_whole(&record, &postgres.url(), clock).await;
        let (postgres, clock) = restore(record.written_at + FIVE_YEARS).await;
        keeps_what_lasts(&record, &postgres.url(), clock).await;
    }
}

/// A minute after the release stopped, as in an upgrade.
async fn opens_whole(record: &Record, database: &str, clock: Clock) {
    let idp = Idp::start().await;
    let server = clock.serve(record.setup(&idp, database), &[]).await;
    assert_includes(&listings(&server, clock).await, &record.listings, "listings");
    record.check_reviews(&server).await;
    record.check_exchanges(&server, clock).await;
    for (algorithm, target) in [("ES256", "keys/deployer"), ("RS256", "keys/rsa")] {
        let token = token(&server, clock, "ci", target).await;
        assert_eq!(header_of(&token)["kid"], *kid(record, algorithm, "current"));
        assert!(server.accepts("karmada", &token).await);
    }
    // Without the seal, a replica reads the stored public keys, which a full one never does.
    record.check_reviews(&clock.serve(record.setup(&idp, database), &["--verify-only"]).await).await;
}

/// Long after, as from an old backup: the sweep and the rotation that are due must spare what is kept for good.
async fn keeps_what_lasts(record: &Record, database: &str, clock: Clock) {
    let idp = Idp::start().await;
    let recorded = record.listings["revocations"].as_array().unwrap();
    let sweeper = clock.serve(record.setup(&idp, database), &[]).await;
    let count = async || listings(&sweeper, clock).await["revocations"].as_array().unwrap().len();
    until("the sweep", async || count().await < recorded.len()).await;
    drop(sweeper);

    let server = clock.serve(record.setup(&idp, database), &[]).await;
    let listed = listings(&server, clock).await;
    for name in ["blocks", "audiences"] {
        assert_includes(&listed[name], &record.listings[name], name);
    }
    for entry in recorded.iter().filter(|entry| entry["kind"] == "key") {
        assert!(listed["revocations"].as_array().unwrap().iter().any(|kept| kept["id"] == entry["id"]), "{entry}");
    }
    record.check_exchanges(&server, clock).await;
    for (algorithm, target) in [("ES256", "keys/deployer"), ("RS256", "keys/rsa")] {
        assert_eq!(header_of(&token(&server, clock, "ci", target).await)["kid"], *kid(record, algorithm, "next"));
    }
}

fn kid<'a>(record: &'a Record, algorithm: &str, state: &str) -> &'a Value {
    let mut keys = record.listings["keys"].as_array().unwrap().iter();
    &keys.find(|key| key["algorithm"] == algorithm && key["state"] == state).unwrap()["kid"]
}

/// A store's record lies beside it.
fn load(store: &Path) -> Record {
    serde_json::from_slice(&fs::read(store.with_added_extension("json")).unwrap()).unwrap()
}

fn save(record: &Record, store: &Path) {
    fs::write(store.with_added_extension("json"), serde_json::to_string_pretty(record).unwrap() + "\n").unwrap();
}
