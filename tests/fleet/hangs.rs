//! A replica holds at most fifteen of the database's connections, whatever its statements wait for.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use crate::{
    harness::{Answer, Brevet, Idp, Link, Postgres, Relay, Setup, assert_contains, until},
    server::TARGET,
};

const BACKENDS: &str = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'brevet'";
const EVERY_TABLE: &str = "LOCK revocations, audiences, used_jwts, keys_version, signing_keys, data_keys";

struct Rig {
    idp: Idp,
    brevet: Brevet,
    admin: String,
}

impl Rig {
    async fn start(database: String) -> Self {
        let idp = Idp::start().await;
        let mut setup = Setup::new(&idp).set("database", database);
        setup.config["trust"][0]["singleUse"] = true.into();
        let brevet = setup.start().await;
        brevet.token(&idp.jwt(json!({})), TARGET).await;
        Self { admin: brevet.admin_token(&idp).await, idp, brevet }
    }

    async fn revoke(&self) -> Answer {
        let request = self.brevet.post("/admin/v1/revocations").bearer_auth(&self.admin);
        Answer::to(request.json(&json!({"namespace": "other"}))).await
    }

    /// Keeps every pool busy through three time limits, with callers that wait and callers that hang up.
    async fn press(&self) {
        let exchange = async || self.brevet.exchange(&self.idp.jwt(json!({})), TARGET).await;
        let list = async || {
            let url = format!("{}/admin/v1/revocations", self.brevet.url);
            Answer::to(self.brevet.http.get(url).bearer_auth(&self.admin)).await
        };
        for _ in 0..3 {
            for _ in 0..3 {
                let hasty = join_all((0..4).map(|_| async { tokio::join!(exchange(), list()) }));
                let _ = tokio::time::timeout(Duration::from_millis(200), hasty).await;
            }
            let (exchanges, revocation) = tokio::join!(join_all((0..6).map(|_| exchange())), self.revoke());
            exchanges.into_iter().chain([revocation]).for_each(|answer| drop(answer.expect(503)));
        }
    }

    async fn assert_bounded(&self, postgres: &Postgres) {
        let watch = async {
            loop {
                let backends: usize = postgres.sql(BACKENDS).await.parse().unwrap();
                assert!(backends <= 15, "{backends} backends");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        tokio::select! {
            () = self.press() => {}
            () = watch => {}
        }
    }

    async fn assert_recovers(&self) {
        until("a revocation", async || self.revoke().await.status == 201).await;
        until("an exchange", async || self.brevet.exchange(&self.idp.jwt(json!({})), TARGET).await.status == 200).await;
    }
}

async fn a_lock_on_every_table_is_named_and_outlasted(postgres: &Postgres, database: String) {
    let rig = Rig::start(database).await;
    let holder = postgres.hold(EVERY_TABLE).await;
    rig.assert_bounded(postgres).await;
    rig.brevet.process.logged("holds a lock that Brevet needs").await;
    drop(holder);
    rig.assert_recovers().await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_lock_on_every_table_leaks_no_connection() {
    let postgres = Postgres::start().await;
    a_lock_on_every_table_is_named_and_outlasted(&postgres, postgres.url()).await;
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer: tests/run"]
async fn a_lock_leaks_none_behind_pgbouncer_either_and_no_setting_reaches_its_other_clients() {
    let postgres = Postgres::start().await;
    let (_bouncer, port) = postgres.bouncer().await;
    a_lock_on_every_table_is_named_and_outlasted(&postgres, Postgres::url_at(port)).await;
    let settings = "SELECT current_setting('lock_timeout'), current_setting('statement_timeout')";
    let mut psql = crate::harness::tool("psql");
    assert_eq!(crate::harness::run(psql.args(["-XAtc", settings, &Postgres::url_at(port)])).await.ok(), "0|0\n");
}

/// No timeout of Postgres ends this wait.
#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn commits_that_wait_for_a_missing_standby_leak_no_connection() {
    let postgres = Postgres::start().await;
    let rig = Rig::start(postgres.url()).await;
    postgres.configure("synchronous_standby_names", "missing").await;
    until("commits to hang", async || rig.revoke().await.status == 503).await;
    rig.assert_bounded(&postgres).await;
    rig.brevet.get("/readyz").await.expect(200);
    postgres.configure("synchronous_standby_names", "").await;
    rig.assert_recovers().await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_statement_that_never_ends_is_ended_by_the_database() {
    let postgres = Postgres::start().await;
    let rig = Rig::start(postgres.url()).await;
    let slow = "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
        CREATE TRIGGER slow BEFORE INSERT ON revocations FOR EACH ROW EXECUTE FUNCTION slow()";
    postgres.sql(slow).await;
    assert_contains(&rig.revoke().await.text, "may not have been stored");
    let sleepers = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until("the statement to end", async || postgres.sql(sleepers).await == "0").await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn connections_that_were_lost_in_silence_are_replaced() {
    let postgres = Postgres::start().await;
    let relay = Relay::start(postgres.port).await;
    let rig = Rig::start(Postgres::url_at(relay.port)).await;
    relay.set(Link::Frozen);
    // Enough to fill the pool with connections that will never answer.
    join_all((0..4).map(|_| rig.revoke())).await.into_iter().for_each(|answer| drop(answer.expect(503)));
    relay.set(Link::Up);
    rig.assert_recovers().await;
}
