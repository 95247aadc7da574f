//! How fast the projector fills one namespace's Secrets, under the default rate limit, and how fast the plugin answers.

#[path = "../tests/delivery/secrets.rs"]
mod secrets;

use std::time::{Duration, Instant};

use futures_util::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};

use self::secrets::{Namespace, control_plane, rule, value};
use crate::{
    harness::{Brevet, Idp, Setup, brevet, claims_of, until},
    latency::Latencies,
};

/// Each is checked at its own moment, so the slowest of this many is near the worst case.
const REVOKED: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// Labelled Secrets, all in one namespace
    #[arg(long, default_value_t = 2000, value_parser = clap::value_parser!(u16).range(1..=8000))]
    secrets: u16,
    /// Runs of `brevet credential`
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
}

pub async fn run(args: Args) {
    let idp = Idp::start().await;
    let server = Setup::new(&idp)
        .with("rules", rule("projected", &["fleet/*"], "15m"))
        .with("clusters", json!({"name": "fleet", "accepts": ["fleet/*"]}))
        .start()
        .await;
    credential(&idp, &server, args.runs).await;
    projector(&idp, &server, args.secrets.into()).await;
}

async fn credential(idp: &Idp, server: &Brevet, runs: u16) {
    let jwt = server.setup.folder.write("ci", idp.jwt(json!({})));
    let mut command = brevet();
    command.args(["credential", "--server", &server.url, "--ca-file", &server.ca_file()]);
    let mut command = tokio::process::Command::from(command);
    command.args(["--target", "team-a/deployer", "--from-file", &jwt]);
    let mut latencies = Latencies::default();
    for _ in 0..runs {
        let started = Instant::now();
        let output = command.output().await.unwrap();
        latencies.record(started.elapsed());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(server.accepts("karmada", answer["status"]["token"].as_str().unwrap()).await);
        // Keeps under the rate limit, whose waits are not what is measured.
        tokio::time::sleep(Duration::from_millis(10).saturating_sub(started.elapsed())).await;
    }
    report(&format!("brevet credential over TLS, median of {runs}"), latencies.percentile(50.0), 20.0, "ms");
    report("brevet credential, p99", latencies.percentile(99.0), 20.0, "ms");
}

async fn projector(idp: &Idp, server: &Brevet, count: usize) {
    let cluster = control_plane().await;
    let namespace = &Namespace::new(&cluster, "fleet").await;
    let secret = &json!({"stringData": {"caBundle": cluster.ca.cert_pem}});
    let add = async |number| drop(namespace.add(&format!("s{number}"), secret.clone()).await);
    stream::iter(0..count).for_each_concurrent(32, add).await;

    let started = Instant::now();
    let projector = namespace.projector(idp, server).await;
    // In steps, so that a slow machine gives a figure that misses and only a stall gives none.
    for step in (0..count).step_by(100).chain([count]) {
        until("more Secrets to be filled", async || projector.secrets("fresh").await >= step).await;
    }
    report(&format!("projector fills {count} Secrets"), started.elapsed().as_secs_f64(), 60.0, "s");
    let (cpu, limited) = (projector.process.cpu_seconds(), projector.renewals("rate_limited").await);
    println!("  with {cpu:.1} s of its own CPU, and {limited} answers of 429");

    let listed = namespace.get("").await;
    let filled = listed["items"].as_array().unwrap().iter();
    let filled: Vec<_> =
        filled.map(|s| (s["metadata"]["name"].as_str().unwrap(), value(s, "token").unwrap())).collect();
    assert_eq!(filled.len(), count);
    for (name, token) in &filled {
        assert_eq!(claims_of(token)["aud"], format!("fleet-{name}"));
        assert!(server.accepts("fleet", token).await);
    }

    let admin = &server.admin_token(idp).await;
    let replacements = filled.iter().take(REVOKED).map(|(name, old)| async move {
        server.revoke(admin, json!({"target": format!("fleet/{name}")})).await;
        let revoked = Instant::now();
        let new = namespace.next_token(name, old).await;
        let took = revoked.elapsed();
        assert!(server.accepts("fleet", &new).await && !server.accepts("fleet", old).await);
        took
    });
    let slowest = join_all(replacements).await.into_iter().max().unwrap();
    report(
        &format!("a revoked token is replaced, slowest of {}", REVOKED.min(count)),
        slowest.as_secs_f64(),
        15.0,
        "s",
    );
    report("projector's peak memory", projector.process.memory_mib("VmHWM"), 60.0, "MiB");
}

fn report(what: &str, figure: f64, target: f64, unit: &str) {
    let verdict = crate::latency::verdict(figure < target);
    println!("{what:<48} {figure:>7.1} {unit:<3}  target: under {target} {unit}, {verdict}");
}
