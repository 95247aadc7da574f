//! What callers notice while a replica sweeps two days of a large inventory.

use std::time::{Duration, Instant};

use serde_json::json;

use super::get;
use crate::{
    harness::{Brevet, Idp, Postgres, claims_of, now, until},
    latency::{Latencies, verdict},
};

pub async fn measure(idp: &Idp, postgres: &Postgres, other: &Brevet) {
    // A record outlasts the longest token, and its hour.
    let overdue = format!("FROM token_inventory WHERE id < '{:014x}'", (now() - 5 * 86_400 - 2 * 3600) * 1_000_000);
    let rows = postgres.sql(&format!("SELECT count(*) {overdue}")).await;
    let (admin, jwt) = (other.admin_token(idp).await, idp.jwt(json!({})));
    let sweeper = other.setup.replica().set("inventory", json!({"keep": "5d", "maxMiB": 100_000})).start().await;

    let (started, mut steps) = (Instant::now(), [(); 4].map(|()| Latencies::default()));
    while !postgres.sql(&format!("SELECT id {overdue} ORDER BY id DESC LIMIT 1")).await.is_empty() {
        assert!(started.elapsed() < Duration::from_secs(600), "the sweep does not end");
        let mut last = Instant::now();
        let mut lap = |step: usize| steps[step].record(std::mem::replace(&mut last, Instant::now()).elapsed());
        let token = sweeper.token(&jwt, "team-a/deployer").await;
        lap(0);
        let id = claims_of(&token)["jti"].take();
        let route = format!("/tokens?tokenId={}", id.as_str().unwrap());
        until("the token at the other replica", async || get(other, &admin, &route).await["items"] != json!([])).await;
        lap(1);
        assert!(sweeper.accepts("karmada", &token).await);
        lap(2);
        assert_eq!(sweeper.revoke(&admin, json!({ "tokenId": id })).await["matched"], 1);
        lap(3);
    }
    println!("\nWhile {rows} rows are swept, in {:.0?}:", started.elapsed());
    let names = [
        ("an exchange", 1000.0),
        ("until another replica lists it", 2000.0),
        ("a review", 1000.0),
        ("a revocation", 1000.0),
    ];
    for ((name, target), step) in names.into_iter().zip(&mut steps) {
        let (count, median, slowest) = (step.count(), step.percentile(50.0), step.percentile(100.0));
        println!(
            "  {name}: p50 {median:.0} ms, slowest of {count} {slowest:.0} ms; under {target} ms: {}",
            verdict(slowest < target)
        );
    }
}
