//! Replicas on one database.

use futures_util::future::join_all;
use serde_json::json;

use super::start_replicas;
use crate::{
    harness::{Brevet, Idp, Postgres, Setup, assert_contains, header_of, run, until},
    server::{TARGET, jti},
};

const NEW_SEAL: &str = "ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA=\n";

async fn share_keys_and_revocations(database: &str) {
    let idp = Idp::start().await;
    let replicas: [Brevet; 4] = start_replicas(&Setup::new(&idp).set("database", database)).await;
    let jwks = join_all(replicas.iter().map(|replica| replica.get("/jwks"))).await;
    assert!(
        jwks.iter().all(|answer| answer.json == jwks[0].json) && jwks[0].json["keys"].as_array().unwrap().len() == 4
    );

    let admin = replicas[0].admin_token(&idp).await;
    let issue_and_revoke = async |at: usize| {
        let (issuer, revoker) = (&replicas[at % 4], &replicas[(at + 1) % 4]);
        let token =
            issuer.token(&idp.jwt(json!({"groups": [format!("team-{at}")]})), &format!("team-{at}/deployer")).await;
        assert!(revoker.accepts("karmada", &token).await);
        revoker.revoke(&admin, json!({"namespace": format!("team-{at}")})).await;
        assert!(!revoker.accepts("karmada", &token).await);
        token
    };
    for token in join_all((0..24).map(issue_and_revoke)).await {
        for replica in &replicas {
            until("the revocation to spread", async || !replica.accepts("karmada", &token).await).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn replicas_that_start_at_once_on_an_empty_database_share_keys_and_revocations() {
    share_keys_and_revocations(&Postgres::start().await.url()).await;
}

#[tokio::test]
#[ignore = "needs Postgres and PgBouncer: tests/run"]
async fn they_do_so_behind_pgbouncer_in_transaction_mode_too() {
    let postgres = Postgres::start().await;
    let (_bouncer, port) = postgres.bouncer().await;
    share_keys_and_revocations(&Postgres::url_at(port)).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn keys_rotate_on_schedule_and_no_replica_refuses_a_token_for_it() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let setup = Setup::new(&idp).set("database", postgres.url()).set("keys", json!({"rotateEvery": "3s"}));
    let [one, two] = start_replicas(&setup).await;
    let (mut tokens, mut keys) = (Vec::new(), std::collections::HashSet::new());
    let issue = async || {
        let token = one.token(&idp.jwt(json!({})), TARGET).await;
        assert!(two.accepts("karmada", &token).await);
        keys.insert(header_of(&token)["kid"].to_string());
        tokens.push(token);
        keys.len() >= 3
    };
    until("two rotations", issue).await;
    for token in &tokens {
        assert!(one.accepts("karmada", token).await);
    }
    // Both replicas were due each time, and one of them acted.
    let too_soon = "SELECT count(*) FROM signing_keys WHERE retired_at - active_from < 3";
    assert_eq!(postgres.sql(too_soon).await, "0");
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn the_seal_key_rotates_with_no_token_lost_and_the_old_one_then_opens_nothing() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let setup = Setup::new(&idp).set("database", postgres.url());
    let [mut one, two] = start_replicas(&setup).await;
    let (token, old) = (one.token(&idp.jwt(json!({})), TARGET).await, setup.folder.read("seal.key"));
    for replica in [&one, &two] {
        replica.setup.folder.write("seal.key", format!("{NEW_SEAL}{old}"));
    }
    until("a copy under the new key", async || postgres.sql("SELECT count(*) FROM data_keys").await == "2").await;
    let data_key = postgres.sql("SELECT DISTINCT data_key_id FROM data_keys").await;
    assert_eq!(run(&mut one.setup.command(&["seal", "prune"])).await.ok().lines().count(), 2);
    assert_ne!(postgres.sql("SELECT data_key_id FROM data_keys").await, data_key);

    one.setup.folder.write("seal.key", NEW_SEAL);
    one.restart().await;
    two.revoke(&two.admin_token(&idp).await, json!({"tokenId": jti(&two.token(&idp.jwt(json!({})), TARGET).await)}))
        .await;
    assert!(one.accepts("karmada", &token).await && two.accepts("karmada", &token).await);
    assert_contains(&run(&mut setup.command(&["serve"])).await.failed(), "the seal does not open the signing keys");
}

#[tokio::test]
async fn a_replica_that_a_prune_has_left_behind_says_that_its_seal_is_at_fault() {
    let setup = Setup::new(&Idp::start().await);
    let database = format!("sqlite:{}", setup.folder.path("brevet.db"));
    let brevet = setup.set("database", database).start().await;
    let (operator, both) = (brevet.setup.replica(), format!("{NEW_SEAL}{}", brevet.setup.folder.read("seal.key")));
    operator.folder.write("seal.key", &both);
    run(&mut operator.command(&["seal", "prune"])).await.ok();
    until("the gauge to fall", async || brevet.metric("brevet_seal_up").await == 0.0).await;
    brevet.setup.folder.write("seal.key", both);
    until("the gauge to rise", async || brevet.metric("brevet_seal_up").await == 1.0).await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_restore_is_noticed_and_later_revocations_still_kill() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let [brevet] = start_replicas(&Setup::new(&idp).set("database", postgres.url())).await;
    let (admin, kept) = (brevet.admin_token(&idp).await, brevet.token(&idp.jwt(json!({})), TARGET).await);
    brevet.revoke(&admin, json!({"tokenId": jti(&kept)})).await;
    let backup = postgres.dump().await;
    // The database that is lost had a clock an hour ahead.
    postgres.sql("INSERT INTO revocations (id, kind, scope, name, effect, created_at, actor) SELECT max(id) + 3600000000, 'token', '', 'x', 'kill', 0, 'x' FROM revocations").await;
    let lost = brevet.revoke(&admin, json!({"namespace": "other"})).await;
    // Its stamp is a position that the restored log has never reached.
    let token = brevet.token(&idp.jwt(json!({})), TARGET).await;

    postgres.restore(&backup).await;
    brevet.process.audited("mirror.reset", |line| line["lost"] == lost["id"]).await;
    assert_eq!(brevet.metric("brevet_mirror_resets_total").await, 1.0);
    assert!(brevet.accepts("karmada", &token).await && !brevet.accepts("karmada", &kept).await);
    brevet.revoke(&admin, json!({"target": TARGET})).await;
    assert!(!brevet.accepts("karmada", &token).await);
    assert!(brevet.accepts("karmada", &brevet.token(&idp.jwt(json!({})), TARGET).await).await);
}
