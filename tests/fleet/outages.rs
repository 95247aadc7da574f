//! When the database or Redis is away.

use serde_json::json;

use super::start_replicas;
use crate::{
    harness::{Answer, Brevet, Idp, Link, Postgres, Redis, Relay, Setup, until},
    server::TARGET,
};

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_replica_waits_for_its_database_serves_from_memory_and_then_fails_closed() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let relay = Relay::start(postgres.port).await;
    relay.set(Link::Cut);
    let mut brevet = Setup::new(&idp).set("database", Postgres::url_at(relay.port).replace('@', ":hunter2@")).spawn();
    brevet.process.logged("not ready, and trying again").await;
    brevet.get("/healthz").await.expect(200);
    brevet.get("/readyz").await.says(503, "has not read the database yet");
    let jwt = idp.jwt(json!({"groups": ["team-a", "team-b"]}));
    brevet.exchange(&jwt, TARGET).await.says(503, "temporarily_unavailable");
    relay.set(Link::Up);
    brevet.wait_ready().await;
    let (token, admin) = (brevet.token(&jwt, TARGET).await, brevet.admin_token(&idp).await);

    // A usual exchange or review touches no database; a new audience and a revocation do.
    relay.set(Link::Cut);
    assert!(brevet.accepts("karmada", &brevet.token(&jwt, TARGET).await).await);
    brevet.exchange(&jwt, "team-b/deployer").await.says(503, "needs the database");
    Answer::to(brevet.post("/admin/v1/revocations").bearer_auth(&admin).json(&json!({"target": TARGET})))
        .await
        .says(503, "may not have been stored");
    brevet.revoke_held(&token).await.says(503, "may still work");

    brevet.setup.config["maxStaleness"] = "3s".into();
    brevet.setup.save();
    until("the mirror to go stale", async || brevet.get("/readyz").await.status == 503).await;
    brevet.review("karmada", &token).await.says(503, "maxStaleness");
    brevet.exchange(&jwt, TARGET).await.says(503, "maxStaleness");
    Answer::to(brevet.post("/introspect").bearer_auth(&token).form(&[("token", &token)])).await.expect(503);
    assert!(brevet.metric("brevet_mirror_age_seconds").await > 3.0 && brevet.metric("brevet_ready").await == 0.0);

    relay.set(Link::Up);
    until("recovery", async || brevet.review("karmada", &token).await.json["status"]["authenticated"] == true).await;
    assert!(!brevet.process.stderr().contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_standby_confirms_nothing() {
    let (idp, mut postgres) = tokio::join!(Idp::start(), Postgres::start());
    let brevet = Setup::new(&idp).set("database", postgres.url()).set("maxStaleness", "3s").start().await;
    let token = brevet.token(&idp.jwt(json!({})), TARGET).await;
    postgres.demote().await;
    until("the refusal", async || brevet.get("/readyz").await.text.contains("the database is a standby")).await;
    brevet.review("karmada", &token).await.says(503, "maxStaleness");
    postgres.sql("SELECT pg_promote()").await;
    until("recovery", async || brevet.review("karmada", &token).await.json["status"]["authenticated"] == true).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_replica_that_has_missed_a_lift_does_not_take_a_new_token_for_dead() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let (relay, setup) = (Relay::start(postgres.port).await, Setup::new(&idp).set("database", postgres.url()));
    let behind = setup.replica().set("database", Postgres::url_at(relay.port)).start().await;
    let (current, jwt) = (setup.start().await, idp.jwt(json!({})));
    let (admin, old) = (behind.admin_token(&idp).await, behind.token(&jwt, TARGET).await);
    let block = behind.revoke(&admin, json!({"target": TARGET, "block": true})).await;
    relay.set(Link::Cut);
    let lift = current.http.delete(format!("{}/admin/v1/revocations/{}", current.url, block["id"]));
    Answer::to(lift.bearer_auth(&admin)).await.expect(200);
    let new = current.token(&jwt, TARGET).await;

    let revoke = async |token: &str| behind.revoke_held(token).await;
    revoke(&old).await.expect(200);
    revoke(&new).await.says(503, "may still work");
}

pub async fn granted(replicas: &[&Brevet], idp: &Idp, subject: &str, target: &str) -> usize {
    let (jwt, mut granted) = (idp.jwt(json!({"sub": subject, "groups": ["team-a", "team-b"]})), 0);
    for replica in replicas.iter().cycle().take(10) {
        let answer = replica.exchange(&jwt, target).await;
        if answer.status == 200 {
            granted += 1;
        } else {
            assert!((1..=1200).contains(&answer.headers["retry-after"].to_str().unwrap().parse::<u32>().unwrap()));
            answer.says(429, "over the limit of 3 in 1h");
        }
    }
    granted
}

#[tokio::test]
async fn the_rate_limit_is_for_each_subject_and_namespace() {
    let idp = Idp::start().await;
    let brevet = Setup::new(&idp).set("rateLimit", json!({"perSubject": "3/h"})).start().await;
    for (subject, target) in [("a", TARGET), ("b", TARGET), ("a", "team-b/deployer")] {
        assert_eq!(granted(&[&brevet], &idp, subject, target).await, 3);
    }
    assert_eq!(brevet.metric(r#"brevet_exchanges_total{result="rate_limited"}"#).await, 21.0);
    a_raised_limit_holds_at_once(brevet, &idp, "a").await;
}

/// The subject has used up the old limit.
async fn a_raised_limit_holds_at_once(mut brevet: Brevet, idp: &Idp, subject: &str) {
    brevet.setup.config["rateLimit"] = json!({"perSubject": "100/s"});
    brevet.setup.save();
    until("the reload", async || brevet.process.audit("config.loaded").len() > 1).await;
    assert_eq!(granted(&[&brevet], idp, subject, TARGET).await, 10);
}

#[tokio::test]
#[ignore = "needs Redis: tests/run"]
async fn the_rate_limit_is_shared_through_redis_and_kept_by_each_replica_without_it() {
    let (idp, mut redis) = tokio::join!(Idp::start(), Redis::start());
    let setup = Setup::new(&idp).set("rateLimit", json!({"perSubject": "3/h"})).set("redis", redis.url());
    let database = format!("sqlite:{}", setup.folder.path("brevet.db"));
    let setup = setup.set("database", database);
    let [one, two] = start_replicas(&setup).await;
    let is_shared = async || granted(&[&one, &two], &idp, &format!("s{}", fastrand::u64(..)), TARGET).await == 3;
    until("a shared limit", is_shared).await;

    redis.process.kill();
    assert_eq!(granted(&[&one, &two], &idp, "without", TARGET).await, 6);
    assert_eq!((one.metric("brevet_redis_up").await, one.get("/readyz").await.status), (0.0, 200));
    redis.restart().await;
    until("a shared limit again", is_shared).await;
    granted(&[&one], &idp, "busy", TARGET).await;
    a_raised_limit_holds_at_once(one, &idp, "busy").await;
}
