//! Look-ups, pages and previews in a large inventory, through the admin API.

use std::time::Instant;

use serde_json::{Value, json};

use super::{fill::LIVE, get};
use crate::{
    harness::{Answer, Brevet, Idp},
    latency::{Latencies, verdict},
};

const TRIES: usize = 20;

pub async fn measure(idp: &Idp, brevet: &Brevet) {
    let admin = brevet.admin_token(idp).await;
    let tenant_of = async |count: usize| {
        let groups: Vec<_> = (0..count).map(|team| format!("team-{team}")).collect();
        brevet.token(&idp.jwt(json!({ "groups": groups })), "brevet/tenant").await
    };
    let (tenant, large_tenant) = (tenant_of(1).await, tenant_of(50).await);
    let mut ids = Vec::new();
    for number in 0..TRIES {
        let page = get(brevet, &admin, &format!("/tokens?state=all&limit=1&until={}h", 8 * number + 2)).await;
        ids.push(page["items"][0]["tokenId"].as_str().unwrap().to_owned());
    }

    // Each try asks for other rows: `N` stands for its number, and `ID` for a token of its own age.
    for (what, bearer, query, items) in [
        ("a token by its id", &admin, "state=all&tokenId=ID", 1),
        ("the live tokens", &admin, "", 100),
        ("a page deep in the past", &admin, "state=all&cursor=ID", 100),
        ("a subject's", &admin, "state=all&subject=ci-1N", 100),
        ("a user name's", &admin, "state=all&username=corp:ci-2N", 100),
        ("a target's", &admin, "state=all&target=team-3N/deployer", 100),
        ("a member's", &admin, "state=all&cluster=member-N1", 100),
        ("a rule's, which has none", &admin, "state=all&rule=none&cursor=ID", 0),
        ("a target's, which has none", &admin, "state=all&target=team-4N/none", 0),
        ("the revoked tokens, of which there are none", &admin, "state=revoked", 0),
        ("a tenant's", &tenant, "state=all&cursor=ID", 10),
        ("that of a tenant with 50 namespaces", &large_tenant, "state=all&cursor=ID", 100),
    ] {
        time(what, 100.0, async |number| {
            let query = query.replace("ID", &ids[number]).replace('N', &(number + 1).to_string());
            let found = get(brevet, bearer, &format!("/tokens?{query}")).await["items"].as_array().unwrap().len();
            assert!(found >= items && (items > 0 || found == 0), "{query}: {found}");
        })
        .await;
    }

    let preview = async |body: Value| {
        Answer::to(brevet.post("/admin/v1/revocations?dryRun=true").bearer_auth(&admin).json(&body)).await.expect(200)
    };
    for (field, name) in [("namespace", "big"), ("cluster", "karmada"), ("rule", "teams")] {
        time(&format!("a preview of {LIVE} live tokens, by {field}"), 1000.0, async |_| {
            assert_eq!(preview(json!({ field: name })).await["matched"], LIVE);
        })
        .await;
    }
    time("a preview that matches none of them, with its suggestion", 1000.0, async |_| {
        assert_eq!(preview(json!({"namespace": "bgi"})).await["suggestions"][0]["selection"]["namespace"], "big");
    })
    .await;
}

async fn time(what: &str, target: f64, ask: impl AsyncFn(usize)) {
    let mut latencies = Latencies::default();
    for number in 0..TRIES {
        let started = Instant::now();
        ask(number).await;
        latencies.record(started.elapsed());
    }
    let (median, slowest) = (latencies.percentile(50.0), latencies.percentile(100.0));
    println!(
        "  {what}: p50 {median:.0} ms, slowest of {TRIES} {slowest:.0} ms; under {target} ms: {}",
        verdict(slowest < target)
    );
}
