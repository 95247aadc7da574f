//! Followers while the database, a replica or the link is away.

use serde_json::json;

use super::{TARGET, as_admin, catch_up, reload, verdict};
use crate::{
    authorization::rig,
    harness::{Answer, Idp, Link, Postgres, Relay, Setup, assert_contains, claims_of, until},
};

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn karmadas_credentials_outlast_the_database_and_a_block_in_the_config_still_ends_one() {
    let (idp, mut postgres) = tokio::join!(Idp::start(), Postgres::start());
    let own = json!({"name": "own", "trust": "corp", "targets": ["karmada-cluster/member1"], "when": "claims.sub == 'projector'"});
    let mut setup =
        rig::setup(&idp, json!({"agentMaxStaleness": "1h"})).with("rules", own).with("rules", super::follow_rule());
    setup.config["clusters"][1]["maxStaleness"] = "1h".into();
    let mut server = setup.set("database", postgres.url()).set("maxStaleness", "5s").with_followers().start().await;
    let tenant = server.token(&idp.jwt(json!({})), TARGET).await;
    rig::agent_token(&server, &idp, "member2").await;
    postgres.crash();
    until("the server's maxStaleness", async || verdict(&server, "karmada", &tenant).await.is_none()).await;
    server.exchange(&idp.jwt(json!({})), TARGET).await.expect(503);
    server.get("/readyz").await.expect(200);

    // All of this starts during the outage.
    let jwt = server.setup.folder.write("jwt", idp.jwt(json!({"sub": "node"})));
    let mut control_plane = server.spawn_follower("karmada", server.port(), &["--from-file", &jwt]);
    let (member, ()) = tokio::join!(server.follower("member1"), control_plane.wait_ready());
    let push = server.token(&idp.jwt(json!({"sub": "projector"})), "karmada-cluster/member1").await;
    let agent = rig::agent_token(&server, &idp, "member2").await;
    assert_eq!(verdict(&member, "member1", &push).await, Some(true));
    assert_eq!(
        [verdict(&control_plane, "karmada", &agent).await, verdict(&control_plane, "karmada", &tenant).await],
        [Some(true), None]
    );

    let refusal = as_admin(
        &server,
        &idp,
        &["revoke", "--trust", "corp", "--subject", "projector", "--reason", "it \"leaked\": see #1"],
    )
    .await
    .failed();
    let lines: Vec<_> = refusal.lines().skip_while(|line| *line != "blocks:").take(2).collect();
    server.setup.folder.write("emergency.yaml", lines.join("\n"));
    server.setup.config["include"] = json!(["emergency.yaml"]);
    reload(&server).await;
    until("the block", async || verdict(&member, "member1", &push).await == Some(false)).await;
    server
        .exchange(&idp.jwt(json!({"sub": "projector"})), "karmada-cluster/member1")
        .await
        .says(400, "in Brevet's config");
    assert_eq!(verdict(&control_plane, "karmada", &agent).await, Some(true));

    postgres.restart().await;
    until("tenants' tokens", async || verdict(&control_plane, "karmada", &tenant).await == Some(true)).await;
}

#[tokio::test]
async fn a_silent_feed_stops_the_yeses_and_the_follower_recovers_by_itself() {
    let idp = Idp::start().await;
    let mut server = Setup::new(&idp).set("maxStaleness", "3s").with_followers().start().await;
    let relay = Relay::start(server.port()).await;
    let follower = server.follower_at("karmada", relay.port).await;
    let jwt = idp.jwt(json!({}));
    let [good, leaked] = [server.token(&jwt, TARGET).await, server.token(&jwt, TARGET).await];
    relay.set(Link::Frozen);
    server.revoke(&server.admin_token(&idp).await, json!({"tokenId": claims_of(&leaked)["jti"]})).await;
    until("maxStaleness", async || verdict(&follower, "karmada", &good).await.is_none()).await;
    follower.get("/readyz").await.says(503, "no current feed within maxStaleness");
    server.restart().await;
    relay.set(Link::Up);
    until("the feed", async || verdict(&follower, "karmada", &good).await == Some(true)).await;
    assert_ne!(verdict(&follower, "karmada", &leaked).await, Some(true));
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn it_never_goes_back_on_a_lagging_replica_and_starts_anew_after_a_restore() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let server = Setup::new(&idp).set("database", postgres.url()).with_followers().start().await;
    let database = Relay::start(postgres.port).await;
    let mut lagging = server.setup.replica().set("database", Postgres::url_at(database.port)).start().await;
    let feed = Relay::start(server.port()).await;
    let follower = server.follower_at("karmada", feed.port).await;
    let jwt = idp.jwt(json!({"groups": ["team-a", "team-b"]}));
    let [leaked, other] = [server.token(&jwt, TARGET).await, server.token(&jwt, "team-b/deployer").await];
    let backup = postgres.dump().await;

    database.set(Link::Cut);
    server.revoke(&server.admin_token(&idp).await, json!({"tokenId": claims_of(&leaked)["jti"]})).await;
    catch_up(&follower, &server, &idp).await;
    feed.set(Link::Cut);
    feed.lead_to(lagging.port());
    follower.process.logged("cannot follow").await;
    feed.set(Link::Up);
    follower.process.logged("this replica is behind the follower").await;
    assert!(lagging.accepts("karmada", &leaked).await && !follower.accepts("karmada", &leaked).await);

    // Even so it gets that replica's new blocks.
    lagging.setup.config["blocks"] = json!([{"namespace": "team-b"}]);
    reload(&lagging).await;
    until("the block", async || !follower.accepts("karmada", &other).await).await;

    // Only the database can say that the end of the log is lost, and then the follower agrees with the servers.
    postgres.restore(&backup).await;
    database.set(Link::Up);
    until("the restore", async || follower.accepts("karmada", &leaked).await).await;
    assert_contains(&follower.process.stderr(), "again");
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_long_log_arrives_whole_and_a_restore_reaches_an_open_feed() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let server = Setup::new(&idp).set("database", postgres.url()).with_followers().start().await;
    let token = server.token(&idp.jwt(json!({})), TARGET).await;
    let filler = "INSERT INTO revocations (id, kind, scope, name, effect, created_at, actor) \
                  SELECT n, 'token', '', md5(n::text), 'kill', 0, 'test' FROM generate_series(1, 3000) n";
    postgres.sql(filler).await;
    let block = server.revoke(&server.admin_token(&idp).await, json!({"namespace": "team-a", "block": true})).await;
    let follower = server.follower("karmada").await;
    assert!(!follower.accepts("karmada", &token).await);
    assert_eq!(follower.metric("brevet_mirror_entries").await, 3001.0);

    postgres.sql(&format!("DELETE FROM revocations WHERE id = {}", block["id"])).await;
    until("the loss", async || follower.accepts("karmada", &token).await).await;
    assert_eq!(follower.metric("brevet_mirror_entries").await, 3000.0);
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_replica_with_an_older_config_takes_no_block_away() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let mut older = Setup::new(&idp).set("database", postgres.url()).with_followers().start().await;
    let token = older.token(&idp.jwt(json!({})), TARGET).await;
    let newer = older.setup.replica().set("blocks", json!([{"namespace": "team-a"}])).start().await;
    let feed = Relay::start(newer.port()).await;
    let follower = older.follower_at("karmada", feed.port).await;
    feed.lead_to(older.port());
    drop(newer);
    catch_up(&follower, &older, &idp).await;
    assert!(older.accepts("karmada", &token).await && !follower.accepts("karmada", &token).await);

    older.setup.config["blocks"] = json!([{"namespace": "team-b"}]);
    reload(&older).await;
    until("the latest config", async || follower.accepts("karmada", &token).await).await;
}

#[tokio::test]
async fn a_follower_that_is_turned_away_or_stale_vouches_for_no_token_and_no_agent() {
    let idp = Idp::start().await;
    let mut server = rig::setup(&idp, json!({"maxStaleness": "1h"})).with_followers().start().await;
    let (follower, token) = (server.follower("karmada").await, server.token(&idp.jwt(json!({})), TARGET).await);
    let with_certificate = json!({"user": rig::agent_name("member1"), "groups": ["system:karmada:agents"]});
    let review = rig::access_review(&with_certificate, &rig::recorded_requests()[0]);
    let status = async || {
        Answer::to(follower.post("/clusters/karmada/subjectaccessreview").json(&review)).await.expect(200)["status"]
            .take()
    };
    assert_ne!(status().await["denied"], true);

    let hashes = std::mem::replace(&mut server.setup.config["clusters"][0]["followerTokenHashes"], json!([]));
    reload(&server).await;
    until("it to give up", async || verdict(&follower, "karmada", &token).await.is_none()).await;
    assert_eq!(status().await["denied"], true);

    server.setup.config["clusters"][0]["followerTokenHashes"] = hashes;
    reload(&server).await;
    until("the feed", async || verdict(&follower, "karmada", &token).await == Some(true)).await;
}

#[tokio::test]
async fn a_new_issuer_ends_the_tokens_that_a_follower_has_seen() {
    let idp = Idp::start().await;
    let mut server = Setup::new(&idp).with_followers().start().await;
    let (follower, token) = (server.follower("karmada").await, server.token(&idp.jwt(json!({})), TARGET).await);
    assert_eq!(verdict(&follower, "karmada", &token).await, Some(true));
    server.setup.config["issuer"] = "https://renamed.example.com".into();
    server.restart().await;
    until("the end", async || verdict(&follower, "karmada", &token).await == Some(false)).await;
}
