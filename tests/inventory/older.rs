//! Beside 0.1.0, which keeps no inventory and stops at a kind of revocation that it does not know.

use serde_json::{Value, json};

use super::rig::{Rig, id};
use crate::{
    harness::{Idp, Postgres, Process, Setup, assert_contains, until},
    release::RELEASED,
};

#[tokio::test]
#[ignore = "needs Postgres and the released binary: tests/run"]
async fn a_released_replica_is_admitted_as_a_gap_and_is_never_stopped_by_surprise() {
    let rig = Rig::on_postgres(|setup| setup).await;
    let admin = rig.admin().await;
    rig.postgres().sql(include_str!("../../helm/karmada-operator/verifier.sql")).await;
    let released = |role: &str| {
        let plain = Setup::new(&rig.idp).run_by(&*RELEASED).set("issuer", rig.brevet.setup.config["issuer"].clone());
        plain.set("database", rig.postgres().url().replace("brevet@", &format!("{role}@")))
    };
    let sidecar = |setup: Setup| {
        let process = Process::spawn(&mut setup.command(&["serve", "--verify-only"]));
        setup.attach(process)
    };
    let is_refused = async || rig.ask(&admin, "POST /revocations", json!({"rule": "none"})).await.status == 409;

    let mut old_sidecar = sidecar(released("brevet_verifier"));
    old_sidecar.wait_ready().await;
    assert_contains(&rig.run("platform", "revoke --cluster karmada").await.failed(), "0.1.0 is connected");
    drop(old_sidecar);

    let old = released("brevet").start().await;
    let token = old.token(&rig.idp.jwt(json!({})), "team-a/deployer").await;
    assert!(!rig.admits(&admin, "", "olderReplica").await.to_string().contains(&id(&token)));
    assert!(is_refused().await && old.accepts("karmada", &token).await);

    let entry =
        json!({"id": 1, "kind": "rule", "rule": "a", "by": "b", "createdAt": jiff::Timestamp::now().to_string()});
    rig.ask(&admin, "POST /refilings", entry).await.says(409, "0.1.0 is connected");

    let forced = rig.run("platform", "revoke --cluster karmada --force").await;
    assert!(forced.code == Some(0) && forced.stderr.contains("stops accepting every token"), "{forced:#?}");
    assert!(!rig.works(&token).await);
    old.process.logged("needs a newer Brevet").await;
    drop(old);

    let mut new_sidecar = sidecar(released("brevet_verifier").run_by(&rig.brevet.setup.program));
    new_sidecar.wait_ready().await;
    assert!(is_refused().await, "one that was seen a moment ago may be hidden by a pooler");
    until("the released replica to be forgotten", async || {
        rig.sql("DELETE FROM token_inventory_gaps").await;
        !is_refused().await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Postgres and the released binary: tests/run"]
async fn a_dry_run_at_a_released_server_revokes_nothing_and_an_upgrade_admits_its_tokens() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let brevet = Setup::new(&idp).set("database", postgres.url()).run_by(&*RELEASED).start().await;
    let mut rig = Rig { idp, brevet, postgres: Some(postgres) };
    let token = rig.token("ci", "team-a/deployer").await;
    assert_contains(
        &rig.run("platform", "revoke --namespace team-a --dry-run").await.failed(),
        "too old for a dry run",
    );
    assert_contains(&rig.run("platform", "revoke --namespace team-b").await.stderr, "keeps no inventory");

    // A sidecar may be upgraded first.
    let setup = rig.brevet.setup.replica().run_by(crate::harness::brevet().get_program());
    let process = Process::spawn(&mut setup.command(&["serve", "--verify-only"]));
    let mut sidecar = setup.attach(process);
    sidecar.wait_ready().await;
    assert!(sidecar.accepts("karmada", &token).await);

    rig.brevet.setup.program = sidecar.setup.program.clone();
    rig.brevet.restart().await;
    let answer =
        rig.ask(&rig.admin().await, "GET /tokens?namespace=team-a", Value::Null).await.says(200, "olderReplica");
    assert_eq!(answer["items"], json!([]));
}
