//! Many calls of `/revoke`.

use std::cell::Cell;

use futures_util::future::join_all;
use serde_json::json;

use super::{connections, count, member, repeat, setup};
use crate::harness::{Answer, Idp, Setup, until};

fn with_day_long_tokens(idp: &Idp) -> Setup {
    let mut setup = setup(idp);
    (setup.config["rules"][0]["ttl"], setup.config["rules"][0]["outliveSubject"]) = ("24h".into(), true.into());
    setup
}

#[tokio::test]
async fn a_tenants_backlog_of_revocations_keeps_nobody_else_waiting() {
    let idp = Idp::start().await;
    // Few tokens of this life use up the pace, so the backlog builds however slowly the requests arrive.
    let server = with_day_long_tokens(&idp).start().await;
    let (jwt, admin) = (member(&idp, "flood", "a"), server.admin_token(&idp).await);
    let tokens = repeat(800, async |_| server.token(&jwt, "a/db").await).await;
    // A neighbour, another subject of the same tenant, and the same subject acting for another tenant.
    let mut others = Vec::new();
    for (subject, namespace) in [("ci", "b"), ("ci", "a"), ("flood", "c")] {
        others.push(server.token(&member(&idp, subject, namespace), &format!("{namespace}/db")).await);
    }

    let (clients, revoked, is_full) = (connections(&server, 16).await, Cell::new(0), Cell::new(false));
    let flood = join_all(tokens.iter().zip(clients.iter().cycle()).map(async |(token, client)| {
        let answer = Answer::to(client.post(format!("{}/revoke", server.url)).form(&[("token", token)])).await;
        revoked.update(|count| count + usize::from(answer.status == 200));
        is_full.update(|is_full| is_full || answer.status == 503);
        answer
    }));
    let meanwhile = async {
        until("the flood to be over its share", async || is_full.get() || revoked.get() == tokens.len()).await;
        let before = revoked.get();
        let (answers, _) = tokio::join!(
            join_all(others.iter().map(|token| server.revoke_held(token))),
            server.revoke(&admin, json!({"namespace": "d"}))
        );
        assert_eq!(count(&answers, 200), 3);
        revoked.get() - before
    };
    let (answers, went_first) = tokio::join!(flood, meanwhile);
    assert!(went_first < 100, "{went_first} of the flood went first");
    for token in &others {
        assert!(!server.accepts("karmada", token).await);
    }
    answers
        .into_iter()
        .find(|answer| answer.status == 503)
        .unwrap()
        .says(503, "too many revocations of this namespace");
}

#[tokio::test]
async fn a_namespace_adds_entries_only_at_its_pace_and_its_tokens_still_die() {
    let idp = Idp::start().await;
    let (server, jwt) = (with_day_long_tokens(&idp).start().await, member(&idp, "flood", "a"));
    let tokens = repeat(345, async |_| server.token(&jwt, "a/db").await).await;
    for token in &tokens {
        server.revoke_held(token).await.expect(200);
    }
    assert!(!server.accepts("karmada", &tokens[344]).await);

    // A namespace may revoke 333 tokens of this life at once, and then one in 1.8 s. An id is a time in microseconds.
    until("the lines", async || server.process.audit("revocation.created").len() == tokens.len()).await;
    let ids: Vec<_> =
        server.process.audit("revocation.created").iter().map(|line| line["id"].as_i64().unwrap()).collect();
    assert!(ids[344] - ids[0] > 10 * 1_800_000, "345 entries in {} microseconds", ids[344] - ids[0]);
}

#[tokio::test]
async fn a_token_makes_one_entry_however_often_it_is_sent() {
    let idp = Idp::start().await;
    let server = setup(&idp).start().await;
    let token = server.token(&member(&idp, "ci", "a"), "a/db").await;
    assert_eq!(count(&repeat(100, async |_| server.revoke_held(&token).await).await, 200), 100);
    assert_eq!(server.metric(r#"brevet_revocations_total{kind="token"}"#).await, 1.0);
}
