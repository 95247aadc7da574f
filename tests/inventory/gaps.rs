//! Whatever keeps a token out of the inventory stops nothing else, and is admitted.

use serde_json::{Value, json};

use super::rig::{Rig, ask, field_of_each, id};
use crate::harness::{assert_contains, process::Signal, until};

pub async fn a_crash_is_admitted_and_a_clean_stop_loses_nothing(mut rig: Rig) {
    rig.settle().await;
    let token = rig.token("ci", "team-a/deployer").await;
    rig.stop().await;
    rig.brevet.restart().await;
    let admin = rig.admin().await;
    assert_eq!(rig.ids(&admin, "namespace=team-a").await, [id(&token)]);
    // A writer that had not said goodbye would count as silent by now.
    rig.sql("UPDATE token_inventory_writers SET complete_until = complete_until - 60").await;
    until("a whole answer", async || !rig.list(&admin, "").await["incomplete"].to_string().contains("silent")).await;

    rig.brevet.restart().await;
    rig.admits(&admin, "", "silent").await;
    assert!(!rig.list(&admin, "state=all&until=1h").await["incomplete"].to_string().contains("silent"));
}

#[tokio::test]
async fn with_the_inventory_off_all_works_and_answers_say_so_also_after_it_is_on_again() {
    // YAML 1.1 reads `off` as false.
    for off in [json!("off"), json!(false)] {
        let mut rig = Rig::on_sqlite(|setup| setup.set("inventory", off)).await;
        let (token, admin) = (rig.token("ci", "team-a/deployer").await, rig.admin().await);
        assert_eq!(rig.admits(&admin, "", "off").await["items"], json!([]));
        let said = rig.run("platform", "revoke --namespace team-a").await;
        assert!(said.stderr.contains("may be incomplete") && said.stderr.contains("`inventory: off`"), "{said:#?}");
        assert!(said.code == Some(0) && !rig.works(&token).await);

        rig.brevet.setup.config["inventory"] = json!({"keep": "1d"});
        rig.brevet.setup.save();
        until("records", async || rig.ids(&rig.admin().await, "").await.len() > 1).await;
        rig.admits(&admin, "", "off").await;
    }
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_stalled_inventory_stops_no_exchange_or_revocation_and_catches_up() {
    let rig = Rig::on_postgres(|setup| setup).await;
    let (other, admin) = (rig.brevet.setup.replica().start().await, rig.admin().await);
    rig.settle().await;

    // First it takes no writes, and another replica must know that of this one.
    let lock = rig.postgres().hold("LOCK TABLE token_inventory IN SHARE MODE").await;
    let token = rig.token("ci", "team-a/deployer").await;
    assert_eq!(rig.admits(&admin, "namespace=team-a", "silent").await["items"], json!([]));
    until("the other replica", async || ask(&other, &admin, "GET /tokens", Value::Null).await.text.contains("silent"))
        .await;
    assert!(rig.brevet.metric("brevet_inventory_lag_seconds").await > 1.0);

    // Then it cannot be read either.
    drop(lock);
    let lock = rig.postgres().hold("LOCK TABLE token_inventory").await;
    let later = rig.token("ci", "team-a/deployer").await;
    let answer = rig.brevet.revoke(&admin, json!({"namespace": "team-a"})).await;
    assert_contains(&answer["incomplete"].to_string(), "unread");
    assert!(!rig.works(&token).await && !rig.works(&later).await);

    drop(lock);
    until("a whole answer", async || {
        let page = rig.ask(&admin, "GET /tokens?state=revoked", Value::Null).await;
        page.json["incomplete"] == json!([])
            && field_of_each(&page.json["items"], "tokenId") == [id(&later), id(&token)]
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn records_that_a_restore_took_or_the_database_refuses_are_admitted() {
    let mut rig = Rig::on_postgres(|setup| setup).await;
    rig.settle().await;
    let backup = rig.postgres().dump().await;
    rig.token("ci", "team-a/deployer").await;
    rig.settle().await;
    // A restore locks one table after another, and may deadlock with a replica that runs.
    rig.brevet.process.signal(Signal::STOP);
    rig.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'brevet'").await;
    rig.postgres().restore(&backup).await;
    rig.brevet.process.signal(Signal::CONT);
    until("a sign-in", async || rig.brevet.exchange(&rig.jwt("a", "platform"), "brevet/admin").await.status == 200)
        .await;
    let admin = rig.admin().await;
    assert_eq!(rig.admits(&admin, "namespace=team-a", "lost").await["items"], json!([]));

    rig.sql("ALTER TABLE token_inventory ADD CHECK (subject <> 'refused')").await;
    rig.token("refused", "team-b/deployer").await;
    rig.admits(&admin, "", "dropped").await;
    rig.settle().await;
}

#[tokio::test]
async fn an_idle_replica_admits_a_restore_and_a_new_one_a_long_time_with_no_report() {
    let mut rig = Rig::on_sqlite(|setup| setup).await;
    let admin = rig.admin().await;
    rig.settle().await;
    rig.sql("UPDATE token_inventory_writers SET seen_at = seen_at - 3600, complete_until = complete_until - 3600")
        .await;
    rig.admits(&admin, "state=all&until=30m", "lost").await;

    // A replica that has only just started finds that nobody has reported for a day.
    rig.stop().await;
    rig.sql("UPDATE token_inventory_writers SET seen_at = seen_at - 86400").await;
    rig.brevet.restart().await;
    rig.admits(&admin, "state=all&until=12h", "unrecorded").await;
}
