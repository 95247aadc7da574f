//! Every replica knows every follower.

use serde_json::Value;

use super::as_admin;
use crate::harness::{Answer, Idp, Postgres, Setup, assert_contains, eventually, process::Signal, until};

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn any_replica_shows_each_followers_version_and_lag_and_misses_only_one_that_vanished() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let feeding = Setup::new(&idp).set("database", postgres.url()).set("console", true).with_followers().start().await;
    let asked = feeding.setup.replica().start().await;
    let (mut leaving, mut vanishing) = tokio::join!(feeding.follower("karmada"), feeding.follower("karmada"));
    let listed = async || {
        let list: Value =
            serde_json::from_str(&as_admin(&asked, &idp, &["followers", "-o", "json"]).await.ok()).unwrap();
        list["items"].as_array().unwrap().clone()
    };
    let both = eventually("both", async || {
        Some(listed().await).filter(|all| all.iter().filter(|one| one["lagSeconds"].is_number()).count() == 2)
    })
    .await;
    assert!(
        both.iter().all(|one| one["version"] == env!("CARGO_PKG_VERSION") && one["cluster"] == "karmada"),
        "{both:?}"
    );

    leaving.process.signal(Signal::TERM);
    assert!(leaving.process.exit().await.success());
    vanishing.process.kill();
    // As if five minutes had passed.
    let age = "UPDATE feed_followers SET seen_at = seen_at - 300000, started_at = started_at - 300000";
    until("the goodbye", async || postgres.sql("SELECT count(left_at) FROM feed_followers").await == "1").await;
    postgres.sql(age).await;
    until("the silence", async || matches!(&listed().await[..], [one] if one["state"] == "silent")).await;

    let name = format!("node-127.0.0.1{}", vanishing.port());
    assert_contains(&as_admin(&asked, &idp, &["followers", "--behind"]).await.ok(), &name);
    let labels =
        format!(r#"follows="karmada",kind="webhooks",follower="{name}",version="{}""#, env!("CARGO_PKG_VERSION"));
    assert!(asked.metric(&format!("brevet_follower_lag_seconds{{{labels}}}")).await >= 300.0);
    let cookie = format!("__Host-brevet-session={}", asked.admin_token(&idp).await);
    for (page, words) in [("/", "1 behind"), ("/", &name), ("/clusters", "silent"), ("/cluster?name=karmada", &name)] {
        Answer::to(asked.http.get(format!("{}/console{page}", asked.url)).header("cookie", &cookie))
            .await
            .says(200, words);
    }
}
