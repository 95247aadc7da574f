//! Releasing an audience while a released replica, which knows nothing of that, serves the same database.

use serde_json::json;

use super::{Build, admin};
use crate::harness::{Idp, Link, Postgres, Relay, Setup, until};

#[tokio::test]
#[ignore = "needs Postgres and the released binary: tests/run"]
async fn a_released_replica_gives_no_live_token_to_an_audiences_former_owner() {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let mut setup = Setup::new(&idp).set("database", postgres.url());
    setup.config["rules"][0]["targets"] = json!(["*/*"]);
    setup.config["clusters"][0]["accepts"] = json!(["*/*"]);
    let relay = Relay::start(postgres.port).await;
    let old = setup.replica().set("database", Postgres::url_at(relay.port)).run_by(Build::Released.program());
    let (current, old) = (setup.start().await, old.start().await);
    let jwt = idp.jwt(json!({"groups": ["team", "team-a"]}));
    let before = old.token(&jwt, "team/a-db").await;

    // Cut off, the released replica goes on believing in the former owner.
    relay.set(Link::Cut);
    admin(&current, &current.admin_token(&idp).await, "DELETE", "/audiences/team-a-db", None).await.expect(200);
    let (new, meanwhile) = (current.token(&jwt, "team-a/db").await, old.token(&jwt, "team/a-db").await);
    relay.set(Link::Up);
    until("it to hear of the release", async || !old.accepts("karmada", &before).await).await;
    for server in [&current, &old] {
        assert!(server.accepts("karmada", &new).await && !server.accepts("karmada", &meanwhile).await);
        until("the refusal", async || server.exchange(&jwt, "team/a-db").await.status == 400).await;
    }
}
