//! The inventory: what it costs an exchange, and how it answers and sweeps when it is large.

pub mod fill;
mod rate;
mod searches;
mod sweep;

use serde_json::{Value, json};

use crate::harness::{Answer, Brevet, Idp, Postgres, Setup};

#[derive(clap::Args)]
pub struct Args {
    /// The rows of the large inventory. Each takes about 700 bytes of disk
    #[arg(long, default_value_t = 10_000_000)]
    rows: usize,
    /// The exchanges of each measurement of the rate
    #[arg(long, default_value_t = 100_000)]
    exchanges: usize,
}

pub async fn run(args: Args) {
    let (idp, postgres, unused) = tokio::join!(Idp::start(), Postgres::start(), Postgres::start());
    let mut brevet = setup(&idp, &postgres).start().await;
    let without = setup(&idp, &unused).set("inventory", "off").start().await;
    rate::compare("an empty inventory", &idp, [(&brevet, &postgres), (&without, &unused)], args.exchanges).await;

    brevet.process.kill();
    postgres.sql("TRUNCATE token_inventory, token_inventory_counts, token_inventory_writers").await;
    fill::fill(&postgres, args.rows).await;
    brevet.restart().await;
    searches::measure(&idp, &brevet).await;
    let large = format!("{} rows", args.rows);
    rate::compare(&large, &idp, [(&brevet, &postgres), (&without, &unused)], args.exchanges).await;
    sweep::measure(&idp, &postgres, &brevet).await;
}

/// Tokens last an hour, so those of the filler stay live while they are measured.
fn setup(idp: &Idp, postgres: &Postgres) -> Setup {
    let tenants = json!({"name": "tenants", "trust": "corp", "targets": ["brevet/tenant"], "when": true, "namespaces": "claims.groups"});
    let mut setup = Setup::new(idp).set("database", postgres.url()).set("inventory", json!({"maxMiB": 100_000}));
    setup.config["rules"][0]["ttl"] = "1h".into();
    setup.config["trust"][0]["record"] = json!(["repository", "run_id", "actor"]);
    setup.with("rules", tenants)
}

async fn get(brevet: &Brevet, bearer: &str, route: &str) -> Value {
    Answer::to(brevet.http.get(format!("{}/admin/v1{route}", brevet.url)).bearer_auth(bearer)).await.expect(200)
}
