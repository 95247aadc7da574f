//! Refused exchanges, and those that wait for the database.

use futures_util::{StreamExt, stream::FuturesUnordered};
use serde_json::json;
use sqlx::{Connection, PgConnection};

use super::{connections, count, member, repeat_until, setup};
use crate::harness::{Answer, Idp, Link, Postgres, Relay, brevet::exchange_form, until};

#[tokio::test]
async fn one_tenants_refusals_are_limited_and_stop_no_other_exchange_of_the_projector() {
    let idp = Idp::start().await;
    let server = setup(&idp).start().await;
    let projector = member(&idp, "projector", "good");
    let answers = repeat_until(429, async |n| server.exchange(&projector, &format!("bad/s{n}")).await).await;
    let (refused, limited) = (count(&answers, 400), count(&answers, 429));
    assert!(refused >= 300 && refused + limited == answers.len());
    let answer = answers.into_iter().find(|answer| answer.status == 429).unwrap();
    assert_eq!(answer.headers["retry-after"], "1");
    answer.says(429, "this one too: policy gives 'projector' no token for bad/s");

    server.token(&projector, "good/db").await;
    server.exchange(&projector, "other/db").await.expect(400);
    // Nor has it cost the namespace that was named anything.
    let owner = member(&idp, "owner", "bad");
    server.token(&owner, "bad/db").await;
    server.exchange(&owner, "bad/db@mars").await.expect(400);

    server.process.audited("audit.suppressed", |line| line["events"]["exchange.refused"].is_u64()).await;
    until("the lines", async || server.process.audit("exchange.refused").len() == refused + 2).await;
    assert_eq!(server.metric("brevet_audit_suppressed_lines_total").await, limited as f64);
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_flat_audience_that_policy_cannot_grant_is_refused_without_the_database() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let relay = Relay::start(postgres.port).await;
    let server = setup(&idp).set("database", Postgres::url_at(relay.port)).start().await;
    relay.set(Link::Cut);
    let jwt = member(&idp, "ci", "a");
    server.exchange(&jwt, "no-such").await.says(400, "names none of your targets");
    server.exchange(&jwt, "a-new").await.says(503, "needs the database");
}

#[tokio::test]
async fn a_rules_own_audience_means_its_owner_at_a_replica_that_has_not_seen_it() {
    let idp = Idp::start().await;
    let cloud = json!({"name": "cloud", "trust": "corp", "targets": ["x/aws"], "when": true, "username": "'u'", "audience": "'my-cloud'"});
    let setup = setup(&idp).with("rules", cloud);
    let database = format!("sqlite:{}", setup.folder.path("brevet.db"));
    let one = setup.set("database", database).start().await;
    let (other, jwt) = (one.setup.replica().start().await, member(&idp, "ci", "a"));
    other.exchange(&jwt, "my-cloud").await.expect(400);
    one.token(&jwt, "x/aws").await;
    other.token(&jwt, "my-cloud").await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_tenant_with_many_subjects_gets_only_its_share_of_the_database() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let mut setup = setup(&idp).set("database", postgres.url());
    setup.config["trust"][0]["singleUse"] = true.into();
    let server = setup.start().await;
    // An open transaction holds up every claim to this one audience, as a slow database would.
    let mut holder = PgConnection::connect(&postgres.url()).await.unwrap();
    sqlx::raw_sql("BEGIN; INSERT INTO audiences VALUES ('a-db', 'a', 'db', 0)").execute(&mut holder).await.unwrap();

    let (jwts, neighbour) =
        ([0, 1, 2, 3, 4, 5].map(|n| member(&idp, &format!("ci-{n}"), "a")), member(&idp, "ci-0", "b"));
    let clients = connections(&server, 12).await;
    let request =
        |n: usize| clients[n % 12].post(format!("{}/token", server.url)).form(&exchange_form(&jwts[n % 6], "a/db"));
    let mut flood: FuturesUnordered<_> = (0..600).map(|n| Answer::to(request(n))).collect();
    while flood.next().await.expect("the flood was never over its share").status != 429 {}
    server.token(&neighbour, "b/db").await;
    let waiting = postgres.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'").await;
    assert!(waiting.parse::<u8>().unwrap() <= 4, "the flood holds {waiting} connections");
}
