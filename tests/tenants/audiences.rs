//! The cache of audiences' owners, and the command that releases one.

use serde_json::{Value, json};

use super::{member, setup};
use crate::harness::{Idp, Link, Postgres, Relay, assert_contains, brevet, run};

#[tokio::test]
#[ignore = "needs Postgres: tests/run"]
async fn a_neighbours_audiences_outlast_an_outage_however_many_a_tenant_has() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let relay = Relay::start(postgres.port).await;
    let mut server = setup(&idp).set("database", Postgres::url_at(relay.port)).start().await;
    // They are read in the order of their names, so one neighbour's come before the flood and one's after it.
    let rows = "(VALUES ('a', 20), ('m', 160000), ('z', 20)) AS n (name, most), generate_series(1, most) AS i";
    postgres.sql(&format!("INSERT INTO audiences SELECT name || '-s' || i, name, 's' || i, 0 FROM {rows}")).await;
    server.restart().await;
    let jwt = idp.jwt(json!({"groups": ["a", "m", "z"]}));
    // The default quota is 150,000. What exists beyond it goes on working.
    server.exchange(&jwt, "m/new").await.says(400, "quota of 150000");
    for n in (1..=160_000).step_by(10_000) {
        server.token(&jwt, &format!("m/s{n}")).await;
    }

    relay.set(Link::Cut);
    for n in 1..=20 {
        server.token(&jwt, &format!("a/s{n}")).await;
        server.token(&jwt, &format!("z-s{n}")).await;
    }
}

#[tokio::test]
async fn an_operator_releases_an_audience() {
    let idp = Idp::start().await;
    let server = setup(&idp).start().await;
    let admin = server.setup.folder.write("admin", server.admin_token(&idp).await);
    let flags = ["--server", &server.url, "--ca-file", &server.ca_file(), "--token-file", &admin];
    let call = async |words: &[&str]| run(brevet().arg("audiences").args(words).args(flags)).await;
    for target in ["a/db", "a/db.old"] {
        server.token(&member(&idp, "ci", "a"), target).await;
    }

    assert_contains(
        &call(&["release", "a-db", "--reason", "gone"]).await.ok(),
        "released a-db; the tokens of a/db are dead",
    );
    let listed = call(&[]).await.ok();
    assert!(listed.contains("a-db.old") && !listed.contains("a-db "), "{listed}");
    let released: Value = serde_json::from_str(&call(&["release", "a-db.old", "-o", "json"]).await.ok()).unwrap();
    assert_eq!(released["target"], "a/db.old");
    assert_contains(&call(&["release", "a/db"]).await.failed(), "no target owns the audience 'a/db'");
    assert_contains(&call(&["release"]).await.failed(), "required");
}
