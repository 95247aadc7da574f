//! Every flood at once, against a server and a gate on loopback, while a well-behaved caller goes about its work.

#[allow(dead_code, reason = "the tests use the rest")]
mod floods;
mod neighbour;
mod tenant;

use std::{cell::Cell, net::Ipv4Addr, time::Duration};

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{sleep, timeout};

use self::{
    floods::{Endpoint, Flood},
    neighbour::Neighbour,
    tenant::Tenant,
};
use crate::{
    gate::rig::Rig,
    harness::{Answer, Postgres, Setup, free_port, metric},
    latency::verdict,
};

const MEMORY_MIB: f64 = 200.0;
const P99_MS: f64 = 1000.0;
/// How long a stranger's flood keeps its connections before it starts again.
const HOLD: Duration = Duration::from_secs(3);
const ASSET: &str = "/docs/swagger-ui-bundle.js";

#[derive(clap::Args)]
pub struct Args {
    /// How long the floods last
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Send the floods from the well-behaved caller's own address, as behind a proxy, and not from 127.0.0.2
    #[arg(long)]
    one_address: bool,
}

/// Panics if a target is missed.
pub async fn run(args: Args) {
    let (mut rig, postgres, ops) = (Rig::start(&[]).await, Postgres::start().await, free_port());
    let mut setup = Setup::new(&rig.sts.idp)
        .set("database", postgres.url())
        .set("clusters", json!([{"name": "member1", "accepts": ["*/*"]}]));
    setup.config["rules"][0]["targets"] = json!(["*/*"]);
    setup.config["rules"].as_array_mut().unwrap().splice(..0, tenant::rules());
    setup.config["trust"].as_array_mut().unwrap().extend(tenant::trusts(&rig.sts.idp));
    rig.sts.brevet = setup.set("opsListen", format!("127.0.0.1:{ops}")).start().await;
    let (gate, brevet) = (rig.gate(&[]).await, &rig.sts.brevet);
    let neighbour = Neighbour { sts: &rig.sts, gate: &gate, admin_token: brevet.admin_token(&rig.sts.idp).await };

    let (from, ca_pem) = (Ipv4Addr::new(127, 0, 0, if args.one_address { 1 } else { 2 }), &brevet.setup.ca.cert_pem);
    let everywhere = [
        Flood::LargeHeaders,
        Flood::CompressedHeaders,
        Flood::PinnedBuffers,
        Flood::UnfinishedHttp1Headers,
        Flood::UnfinishedHttp2Headers,
        Flood::UnfinishedBodies("/clusters/member1/admissionreview"),
        Flood::RapidResets,
        Flood::IdleConnections,
        Flood::UnreadAnswers(ASSET),
        Flood::UnreadAnswers("/openapi.json"),
        Flood::UnreadPipeline(ASSET),
    ];
    let on_ops_ports = [Flood::UnreadPipeline("/metrics"), Flood::UnfinishedHttp1Headers];
    let plan = [
        (Endpoint::at(&brevet.url, Some(ca_pem), from), everywhere.to_vec()),
        (Endpoint::at(&gate.url, Some(&gate.ca.cert_pem), from), everywhere.to_vec()),
        (Endpoint::at(&ops.to_string(), None, from), on_ops_ports.to_vec()),
        (Endpoint::at(&gate.ops, None, from), on_ops_ports.to_vec()),
    ];
    let (tenant, duration) = (Tenant::new(&rig.sts.idp, &brevet.url, ca_pem, from), Duration::from_secs(args.seconds));

    // On threads of their own, so that the well-behaved caller's times are not those of a busy load generator.
    let strangers = on_thread(async move || flood(&plan, duration).await);
    let tenant = on_thread(async move || {
        let answers = Cell::new(0);
        let _ = timeout(duration, tenant.flood(&answers)).await;
        answers.get()
    });
    let (results, connections, requests) = tokio::join!(neighbour.work(duration), strangers, tenant);

    println!(
        "In {} s strangers opened {connections} connections, and a tenant made {requests} requests.\n",
        args.seconds
    );
    println!("{:<32}{:>9}{:>9}{:>9}{:>9}", "the well-behaved caller", "requests", "failed", "p50 ms", "p99 ms");
    let mut is_met = true;
    for (kind, (mut times, failures)) in results.0 {
        let [p50, p99] = [50.0, 99.0].map(|percent| times.percentile(percent));
        let is_good = failures.is_empty() && p99 < P99_MS;
        println!("{kind:<32}{:>9}{:>9}{p50:>9.0}{p99:>9.0}   {}", times.count(), failures.len(), verdict(is_good));
        failures.iter().take(3).for_each(|failure| println!("    {failure:.200}"));
        is_met &= is_good;
    }
    println!("(target: none fails, and p99 is under {P99_MS} ms)\n");
    let ops = format!("http://127.0.0.1:{ops}");
    for (name, process, ops) in [("server", &brevet.process, &ops), ("gate", &gate.process, &gate.ops)] {
        let (peak, metrics) = (process.memory_mib("VmHWM"), Answer::to(gate.http1.get(format!("{ops}/metrics"))).await);
        let evicted = metric(&metrics.text, r#"brevet_connections_evicted_total{pool="anonymous"}"#).unwrap();
        println!(
            "{name}: {peak:.0} MiB at most (target: under {MEMORY_MIB}, {}); {:.0} CPU-seconds; evicted {evicted} strangers' connections",
            verdict(peak < MEMORY_MIB),
            process.cpu_seconds()
        );
        is_met &= peak < MEMORY_MIB;
    }
    assert!(is_met, "a target was missed");
}

/// Repeats each flood for `duration`, and returns how many connections they opened.
async fn flood(plan: &[(Endpoint, Vec<Flood>)], duration: Duration) -> usize {
    let opened = Cell::new(0);
    let repeat = async |endpoint: &Endpoint, flood: Flood| {
        loop {
            let held = flood.send(endpoint).await;
            opened.set(opened.get() + held.len());
            sleep(HOLD).await;
        }
    };
    let all = plan.iter().flat_map(|(endpoint, floods)| floods.iter().map(|flood| repeat(endpoint, *flood)));
    let _ = timeout(duration, join_all(all)).await;
    opened.get()
}

async fn on_thread<T: Send + 'static>(work: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work());
    tokio::task::spawn_blocking(run).await.unwrap()
}
