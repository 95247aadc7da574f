//! Exchanges for each second of CPU, of the server and its Postgres together, with the inventory and without.

use std::fs;

use serde_json::json;

use crate::{
    harness::{Brevet, Idp, Postgres, brevet::exchange_form, until},
    latency::verdict,
    load::{self, Client, Request, Server},
};

const TEAMS: usize = 1000;
const WRITTEN: &str = r#"brevet_inventory_records_total{result="written"}"#;

/// The first side has the inventory.
pub async fn compare(what: &str, idp: &Idp, sides: [(&Brevet, &Postgres); 2], count: usize) {
    let request = |team: usize| {
        let (subject, namespace) = (format!("ci-{team}"), format!("team-{team}"));
        let jwt = idp.jwt(
            json!({"sub": subject, "groups": [namespace], "repository": "acme/app", "run_id": "4711", "actor": "bot"}),
        );
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(exchange_form(&jwt, &format!("{namespace}/deployer")))
            .finish();
        Request::new("POST", "/token", &[("Content-Type", "application/x-www-form-urlencoded")], form)
    };
    let (requests, servers) =
        ((0..TEAMS).map(request).collect::<Vec<_>>(), sides.map(|(brevet, _)| Server::from(brevet)));
    let exchange = async |_: usize, client: &mut Client, index: usize| {
        load::field(client.send(&requests[index % TEAMS]).await, "access_token");
    };
    let (brevet, written) = (sides[0].0, sides[0].0.metric(WRITTEN).await as usize);
    // The work is done only once every row is written, and its pages are on disk.
    let run = async |count: usize, rows: usize| {
        load::measure_in_turns(&servers, count, exchange).await;
        until("a row for each token", async || brevet.metric(WRITTEN).await as usize >= written + rows).await;
        for (_, postgres) in sides {
            postgres.sql("CHECKPOINT").await;
        }
        sides.map(|(brevet, postgres)| [brevet.process.cpu_seconds(), cpu_seconds(postgres)])
    };
    let (before, after) = (run(TEAMS, TEAMS).await, run(count, TEAMS + count).await);

    let micros = [0, 1].map(|side| [0, 1].map(|part| (after[side][part] - before[side][part]) * 1e6 / count as f64));
    println!("\nExchanges by TLS and HTTP/2, with {what}:");
    for (name, [server, database]) in ["with the inventory", "without"].into_iter().zip(micros) {
        let rate = 1e6 / (server + database);
        println!("  {name}: {rate:.0} for each CPU-second; {server:.1} µs in Brevet and {database:.1} µs in Postgres");
    }
    let share = micros[1].iter().sum::<f64>() / micros[0].iter().sum::<f64>();
    println!("  it keeps {:.0} % of the rate; at least 70 %: {}", share * 100.0, verdict(share >= 0.7));
    println!("  the server's peak memory: {:.0} MiB", brevet.process.memory_mib("VmHWM"));
}

/// Of all its processes, with those that have ended.
fn cpu_seconds(postgres: &Postgres) -> f64 {
    let id = postgres.process.id().to_string();
    let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children")).unwrap();
    let ticks = |id: &str| {
        let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
        Some(times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>())
    };
    children.split_whitespace().chain([&*id]).filter_map(ticks).sum::<f64>()
        / rustix::param::clock_ticks_per_second() as f64
}
