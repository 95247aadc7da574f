//! Reloading a config of 50,000 clusters, again and again.

use std::time::Instant;

use serde_json::json;

use super::peaks::{LIMIT_MIB, Peaks, row};
use crate::harness::{Idp, Setup};

const CLUSTERS: usize = 50_000;
const RELOADS: usize = 10;
/// What is kept free for a million revocations.
const REVOCATIONS_MIB: f64 = 170.0;

pub async fn run() {
    println!(
        "\n{RELOADS} reloads of {CLUSTERS} clusters, with {REVOCATIONS_MIB} MiB of the limit kept for revocations"
    );
    let idp = Idp::start().await;
    let member = |number: usize| json!({"name": format!("member-{number}")});
    let setup =
        (1..CLUSTERS).map(member).fold(Setup::new(&idp).without_tls(), |setup, new| setup.with("clusters", new));
    let mut brevet = setup.start().await;
    let token = brevet.token(&idp.jwt(json!({})), "team-a/deployer").await;
    row("anonymous memory after the start", brevet.process.memory_mib("RssAnon"), "MiB", None);

    let (mut peaks, started) = (Peaks::default(), Instant::now());
    for reload in 1..=RELOADS {
        brevet.setup.config["clusters"].as_array_mut().unwrap().push(member(CLUSTERS + reload));
        brevet.setup.save();
        let loaded = brevet.process.audited("config.loaded", |line| line["clusters"] == CLUSTERS + reload);
        peaks.during(&brevet.process, loaded).await;
        assert!(brevet.accepts("karmada", &token).await);
    }
    row("from a change until it is in force, mean", started.elapsed().as_secs_f64() / RELOADS as f64, "s", None);
    peaks.print_memory(&brevet.process, LIMIT_MIB - REVOCATIONS_MIB);
}
