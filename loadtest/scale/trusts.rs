//! 5,000 trusts of one issuer, each with keys of its own to fetch.

use std::time::Instant;

use super::peaks::{LIMIT_MIB, Peaks, row};
use crate::harness::{
    Idp, Setup, claims_of,
    members::{self, Members},
    until,
};

const TRUSTS: usize = 5000;
const LAST: usize = TRUSTS - 1;

pub async fn run() {
    println!("\n{TRUSTS} trusts with fetched keys, over plain HTTP, with 20 ms for each answer");
    let (idp, members) = (Idp::start().await, Members::start(TRUSTS).await);
    let mut setup = members.trusted_by(Setup::new(&idp).without_tls()).with("rules", Members::rule(LAST));
    // This makes every trust refresh its keys after 16 to 20 s, and not after five minutes.
    setup.config["trust"].as_array_mut().unwrap().iter_mut().for_each(|trust| trust["maxKeyAge"] = "60s".into());
    let (brevet, started, mut peaks) = (setup.spawn(), Instant::now(), Peaks::default());

    let first_fetches = async {
        until("every trust's fetch", async || members.fetches() >= TRUSTS).await;
        until("every trust's keys", async || members::with_keys(&brevet.get("/metrics").await.text) == TRUSTS).await;
    };
    peaks.during(&brevet.process, first_fetches).await;
    let all_have_keys = started.elapsed();
    peaks.during(&brevet.process, until("a refresh of them all", async || members.fetches() >= 2 * TRUSTS)).await;

    let exchange = async || claims_of(&brevet.token(&members.jwt(LAST), "team-a/deployer").await);
    assert_eq!(exchange().await["brevet"]["trust"], format!("member-{LAST}"));
    members.rotate(LAST);
    let rotated = Instant::now();
    assert_eq!(exchange().await["brevet"]["trust"], format!("member-{LAST}"));
    let new_key_works = rotated.elapsed();

    let cores = std::thread::available_parallelism().unwrap().get();
    row("from the start until all have keys", all_have_keys.as_secs_f64(), "s", Some(30.0));
    row("from a member's new key to its first token", new_key_works.as_secs_f64(), "s", Some(1.0));
    row("most fetches at once", members.most_fetches_at_once() as f64, "", Some(64.0));
    row("most threads", peaks.threads as f64, "", Some((cores + 16) as f64));
    peaks.print_memory(&brevet.process, LIMIT_MIB);
}
