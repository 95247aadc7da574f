//! Several hosts in one URL, with a real standby.

use serde_json::json;

use super::{Rig, Verdict::*};
use crate::{
    harness::{Answer, Brevet, Idp, Link, Postgres, Relay, Setup, until},
    server::{TARGET, jti},
};

/// The listener's statements are the only ones with no `SET LOCAL`.
const LISTENERS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE query ~ '^/\\* brevet \\w+ \\*/ (LISTEN|SELECT 1 WHERE)'";

fn url(ports: [u16; 2], parameters: &str) -> String {
    format!("postgres://brevet@127.0.0.1:{},127.0.0.1:{}/postgres?{parameters}", ports[0], ports[1])
}

/// Revokes a token through one replica, and sees that the other follows and that both listen to this server.
async fn assert_follow(replicas: &[Brevet; 2], idp: &Idp, admin: &str, postgres: &Postgres) {
    let token = replicas[0].token(&idp.jwt(json!({})), TARGET).await;
    let revoke = || replicas[0].post("/admin/v1/revocations").bearer_auth(admin).json(&json!({"tokenId": jti(&token)}));
    until("a revocation", async || Answer::to(revoke()).await.status == 201).await;
    let stored = format!("SELECT count(*) > 0 FROM revocations WHERE name = '{}'", jti(&token).as_str().unwrap());
    assert_eq!(postgres.sql(&stored).await, "t");
    until("the other replica", async || !replicas[1].accepts("karmada", &token).await).await;
    until("both listeners", async || postgres.sql(LISTENERS).await == "2").await;
}

async fn start(idp: &Idp, url: String) -> ([Brevet; 2], String) {
    let setup = Setup::new(idp).set("database", url);
    let replicas = [setup.replica().start().await, setup.start().await];
    let admin = replicas[0].admin_token(idp).await;
    (replicas, admin)
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn the_pools_and_the_listener_follow_a_failover_that_leaves_the_old_primary_silent() {
    let (idp, primary) = tokio::join!(Idp::start(), Postgres::start());
    let (standby, relay) = tokio::join!(primary.standby(), Relay::start(primary.port));
    let (replicas, admin) = start(&idp, url([relay.port, standby.port], "target_session_attrs=primary")).await;
    assert_follow(&replicas, &idp, &admin, &primary).await;
    relay.set(Link::Frozen);
    standby.take_over_from(&primary).await;
    assert_follow(&replicas, &idp, &admin, &standby).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn they_follow_a_switchover_that_leaves_the_old_primary_read_only() {
    let (idp, primary) = tokio::join!(Idp::start(), Postgres::start());
    let standby = primary.standby().await;
    let (replicas, admin) = start(&idp, url([standby.port, primary.port], "target_session_attrs=read-write")).await;
    assert_follow(&replicas, &idp, &admin, &primary).await;
    primary.configure("default_transaction_read_only", "on").await;
    standby.take_over_from(&primary).await;
    assert_follow(&replicas, &idp, &admin, &standby).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_standby_is_passed_over_or_named() {
    let rig = Rig::start().await;
    // The standby must have the tables, or their absence would be the error.
    drop(Setup::new(&rig.idp).set("database", rig.postgres.url()).start().await);
    let standby = rig.postgres.standby().await;
    let (both, only) = (url([standby.port, rig.postgres.port], "connect_timeout=100&"), format!("{}?", standby.url()));
    rig.compare(
        &both,
        &[("target_session_attrs=read-write", BothConnect), ("target_session_attrs=primary", BothConnect)],
    )
    .await;
    rig.compare(&only, &[("target_session_attrs=primary", BothRefuse("it is a standby"))]).await;
    Setup::new(&rig.idp).set("database", format!("{both}target_session_attrs=any")).start().await;
    for wanted in ["prefer-standby", "read-only"] {
        let brevet = Setup::new(&rig.idp).set("database", format!("{both}target_session_attrs={wanted}")).spawn();
        brevet.process.logged("the database is a standby").await;
    }
}
