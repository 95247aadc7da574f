//! Moving from SQLite to Postgres.

use std::process::Command;

use serde_json::{Value, json};

use super::rig::{Rig, id};
use crate::{
    harness::{Idp, Postgres, Setup, assert_contains, run},
    release::RELEASED,
};

fn copy(setup: &Setup, from: &str, postgres: &Postgres) -> Command {
    let mut command = crate::harness::brevet();
    command.args(["database", "copy", "--config", &setup.save(), "--from", &setup.folder.path(from)]);
    command.env("BREVET_DATABASE_URL", postgres.url());
    command
}

/// Leaves the rig on Postgres, and returns a token from before the move.
async fn nothing_is_lost(rig: &mut Rig) -> String {
    let postgres = Postgres::start().await;
    rig.brevet.setup.config["trust"][0]["singleUse"] = true.into();
    rig.brevet.restart().await;
    let spent = rig.jwt("ci", "team-a");
    let (live, dead) = (rig.brevet.token(&spent, "team-a/deployer").await, rig.token("ci", "team-b/deployer").await);
    let admin = rig.admin().await;
    rig.brevet.revoke(&admin, json!({"tokenId": id(&dead)})).await;
    rig.brevet.revoke(&admin, json!({"trust": "corp", "subject": "thief", "block": true, "reason": "é'\"\\\t"})).await;
    let state = async |rig: &Rig| {
        let mut lists = Vec::new();
        for route in ["GET /revocations", "GET /keys", "GET /audiences"] {
            lists.push(rig.ask(&admin, route, Value::Null).await.expect(200));
        }
        lists
    };
    let before = state(rig).await;

    assert_contains(&run(&mut copy(&rig.brevet.setup, "brevet.db", &postgres)).await.failed(), "stop the server first");
    rig.stop().await;
    assert_contains(
        &run(&mut copy(&rig.brevet.setup, "brevet.db", &postgres)).await.ok(),
        "the config's seal opens the keys",
    );
    assert_contains(&run(&mut copy(&rig.brevet.setup, "brevet.db", &postgres)).await.failed(), "is not empty");
    // The file still serves its own Brevet.
    rig.brevet.restart().await;

    rig.brevet.setup.config["database"] = postgres.url().into();
    (rig.postgres, rig.brevet.setup.program) = (Some(postgres), crate::harness::brevet().get_program().into());
    rig.brevet.restart().await;
    assert_eq!(state(rig).await, before);
    assert!(rig.works(&live).await && !rig.works(&dead).await);
    rig.brevet.exchange(&rig.jwt("thief", "team-a"), "team-a/deployer").await.says(400, "blocked");
    rig.brevet.exchange(&spent, "team-a/deployer").await.says(400, "singleUse");
    live
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_store_is_copied_whole_with_its_inventory() {
    let mut rig = Rig::on_sqlite(|setup| setup).await;
    let live = nothing_is_lost(&mut rig).await;
    assert_eq!(rig.ids(&rig.admin().await, "namespace=team-a").await, [id(&live)]);
}

#[tokio::test]
#[ignore = "needs Postgres and the released binary: tests/run"]
async fn a_released_store_is_copied_whole_and_its_tokens_are_admitted_as_a_gap() {
    let idp = Idp::start().await;
    let mut rig = Rig { brevet: Setup::new(&idp).run_by(&*RELEASED).start().await, idp, postgres: None };
    nothing_is_lost(&mut rig).await;
    assert_contains(&rig.postgres().sql("SELECT cause, starts_at FROM token_inventory_gaps").await, "olderReplica|0");
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_wrong_file_copies_nothing_and_a_wrong_seal_is_named() {
    let (mut rig, postgres) = tokio::join!(Rig::on_sqlite(|setup| setup), Postgres::start());
    rig.stop().await;
    let setup = &rig.brevet.setup;
    setup.folder.write("empty.db", "");
    for (file, words) in
        [("missing.db", "there is no SQLite file"), ("empty.db", "nothing was copied"), ("ca.crt", "not a database")]
    {
        assert_contains(&run(&mut copy(setup, file, &postgres)).await.failed(), words);
    }
    let to_sqlite = run(copy(setup, "brevet.db", &postgres).env_remove("BREVET_DATABASE_URL")).await;
    assert_contains(&to_sqlite.failed(), "BREVET_DATABASE_URL");
    setup.folder.write("seal.key", "QUJDREVGR0hJSktMTU5PUFFSU1RVVldYWVphYmNkZWY=\n");
    assert_contains(&run(&mut copy(setup, "brevet.db", &postgres)).await.failed(), "give it the SQLite store's seal");
}
