//! Reading a million revocations anew, as a replica does when it finds that the database has been restored.

use std::time::Instant;

use serde_json::json;

use super::peaks::{LIMIT_MIB, Peaks, row};
use crate::{
    compare::{REVOCATIONS, add_revocations},
    harness::{Idp, Postgres, Setup, claims_of, until},
};

const RESTORES: usize = 3;

pub async fn run() {
    println!("\nReading {REVOCATIONS} revocations anew, after each of {RESTORES} restores");
    let idp = Idp::start().await;
    let postgres = Postgres::start().await;
    // The first start makes the tables.
    let mut brevet = Setup::new(&idp).without_tls().set("database", postgres.url()).start().await;
    brevet.process.kill();
    add_revocations(&postgres).await;
    brevet.restart().await;
    let (admin, revoked) = (brevet.admin_token(&idp).await, brevet.token(&idp.jwt(json!({})), "team-a/deployer").await);
    brevet.revoke(&admin, json!({"tokenId": claims_of(&revoked)["jti"]})).await;
    row("anonymous memory after the start", brevet.process.memory_mib("RssAnon"), "MiB", None);

    let (mut peaks, started) = (Peaks::default(), Instant::now());
    for restore in 0..RESTORES {
        // To a replica, a restore is the loss of the newest entry that it knows.
        let lost = brevet.revoke(&admin, json!({"namespace": format!("lost-{restore}")})).await;
        let restored = async {
            postgres.sql("DELETE FROM revocations WHERE id = (SELECT max(id) FROM revocations)").await;
            brevet.process.audited("mirror.reset", |line| line["lost"] == lost["id"]).await;
            until("readiness", async || brevet.get("/readyz").await.status == 200).await;
        };
        peaks.during(&brevet.process, restored).await;
        assert!(brevet.metric("brevet_mirror_entries").await >= REVOCATIONS as f64);
        assert!(!brevet.accepts("karmada", &revoked).await);
    }
    row("from a restore until all are read, mean", started.elapsed().as_secs_f64() / RESTORES as f64, "s", None);
    peaks.print_memory(&brevet.process, LIMIT_MIB);
}
