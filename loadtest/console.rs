//! How long the server takes for each page of the console, with a large inventory in Postgres.

use std::time::Instant;

use serde_json::json;

use crate::{
    harness::{Answer, Idp, Postgres, Setup, claims_of},
    inventory::fill::fill,
    latency::{Latencies, verdict},
};

const TARGET_MS: f64 = 300.0;

#[derive(clap::Args)]
pub struct Args {
    /// The rows of the inventory, of which the newest 100,000 are live
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1_000_000..=10_000_000))]
    rows: u32,
    /// How often each page is asked for
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    rounds: u32,
}

pub async fn run(args: Args) {
    let (idp, postgres) = tokio::join!(Idp::start(), Postgres::start());
    let mut setup = Setup::new(&idp).set("console", true).set("database", postgres.url());
    // The filler's tokens last an hour, and so must the sessions.
    (setup.config["rules"][0]["ttl"], setup.config["rules"][1]["ttl"]) = ("1h".into(), "1h".into());
    let tenants = json!({
        "name": "tenants", "trust": "corp", "targets": ["brevet/tenant"], "when": "true",
        "namespaces": "claims.groups", "ttl": "1h",
    });
    let server = setup.with("rules", tenants).set("inventory", json!({"maxMiB": 100_000})).start().await;
    fill(&postgres, args.rows as usize).await;
    let (admin, jwt) = (server.admin_token(&idp).await, idp.jwt(json!({"sub": "ci-7", "groups": ["team-7"]})));
    let (token, tenant) = (server.token(&jwt, "team-7/deployer").await, server.token(&jwt, "brevet/tenant").await);
    let own_page = format!("/token?id={}", claims_of(&token)["jti"].as_str().unwrap());

    println!("each page's p50, and the slowest of {} (target: under {TARGET_MS} ms)", args.rounds);
    for (role, page, words) in [
        ("admin", "/", "in the busiest hour"),
        ("admin", "/?hours=168", "in the busiest hour"),
        ("admin", "/tokens", "Older tokens"),
        ("admin", "/tokens?subject=ci-7&state=all", "Older tokens"),
        ("admin", "/tokens?target=team-7/deployer", "corp:ci-7"),
        ("admin", "/tokens?state=revoked", "records that were read so far"),
        ("admin", "/tokens?rule=unknown&state=all", "records that were read so far"),
        ("admin", &own_page, "brevet/tenant"),
        ("admin", "/revocations", "Nothing has been revoked"),
        ("admin", "/clusters", "karmada"),
        ("admin", "/cluster?name=karmada", "by the rule"),
        ("admin", "/explain", "Find the rule"),
        ("tenant", "/", "in the busiest hour"),
        ("tenant", "/tokens?state=all", "Older tokens"),
        ("admin", "/revoke?trust=corp&subject=ci-7", "would die"),
        // These two read every live token: to count them, and to look for a similar name.
        ("admin", "/revoke?namespace=big", "live tokens would die"),
        ("admin", "/revoke?namespace=bgi", "No live token matches"),
    ] {
        let cookie = format!("__Host-brevet-session={}", if role == "admin" { &admin } else { &tenant });
        let (mut latencies, url) = (Latencies::default(), format!("{}/console{page}", server.url));
        for _ in 0..args.rounds {
            let started = Instant::now();
            let answer = Answer::to(server.http.get(&url).header("cookie", &cookie)).await;
            latencies.record(started.elapsed());
            assert!(!answer.text.contains("Brevet cannot answer now"), "{}", answer.text);
            answer.says(200, words);
        }
        let (median, slowest) = (latencies.percentile(50.0), latencies.percentile(100.0));
        println!("  {role:<7}{page:<44}{median:>6.0} ms{slowest:>6.0} ms  {}", verdict(slowest < TARGET_MS));
    }
}
