//! A load generator lean enough to keep a server busy from one core: on loopback, with requests built beforehand.

mod client;
mod cores;

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use futures_util::future::join_all;

pub use self::{
    client::{Client, Protocol, Request},
    cores::Cores,
};
use crate::{
    harness::{Brevet, Process},
    latency::Latencies,
};

/// The requests that wait for an answer at any moment.
pub const IN_FLIGHT: usize = 32;
const TURNS: usize = 15;

/// A server on loopback.
pub struct Server<'a> {
    pub process: &'a Process,
    pub port: u16,
    /// The CA of its certificate. With one the load is HTTP/2 over TLS, and without one plain HTTP/1.1.
    pub ca_pem: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub struct Measured {
    /// Operations for each second of CPU that the server used, in all its threads and in the kernel.
    pub per_cpu_second: f64,
    /// The server's CPU time as a share of the time that it was under load. Well below 1, the load was the limit.
    pub busy: f64,
    pub p50: f64,
    pub p99: f64,
}

/// One server's part of a measurement.
struct Run {
    clients: Vec<Client>,
    latencies: RefCell<Latencies>,
    cpu_before: f64,
    under_load: Duration,
}

/// Runs `operation(client, index)` for each index below `count`, [`IN_FLIGHT`] at a time.
pub async fn measure(server: &Server<'_>, count: usize, operation: impl AsyncFn(&mut Client, usize)) -> Measured {
    measure_in_turns(std::slice::from_ref(server), count, async |_, client, index| operation(client, index).await).await
        [0]
}

/// The same for each of these servers, whose number `operation` gets first. They take short turns, and so meet the same
/// swings in the machine's speed.
pub async fn measure_in_turns(
    servers: &[Server<'_>],
    count: usize,
    operation: impl AsyncFn(usize, &mut Client, usize),
) -> Vec<Measured> {
    let mut runs = Vec::new();
    for server in servers {
        let clients = Client::connect_all(server).await;
        let cpu_before = server.process.cpu_seconds();
        runs.push(Run { clients, latencies: RefCell::default(), cpu_before, under_load: Duration::ZERO });
    }
    let turn = if servers.len() == 1 { count } else { count.div_ceil(TURNS) };
    for first in (0..count).step_by(turn) {
        for (side, run) in runs.iter_mut().enumerate() {
            let (next, turn_started) = (Cell::new(first), Instant::now());
            let work = async |client: &mut Client| {
                while let index = next.replace(next.get() + 1)
                    && index < count.min(first + turn)
                {
                    let started = Instant::now();
                    operation(side, client, index).await;
                    run.latencies.borrow_mut().record(started.elapsed());
                }
            };
            join_all(run.clients.iter_mut().map(&work)).await;
            run.under_load += turn_started.elapsed();
        }
    }
    let finish = |(server, run): (&Server, Run)| {
        let (cpu, mut latencies) = (server.process.cpu_seconds() - run.cpu_before, run.latencies.into_inner());
        Measured {
            per_cpu_second: count as f64 / cpu,
            busy: cpu / run.under_load.as_secs_f64(),
            p50: latencies.percentile(50.0),
            p99: latencies.percentile(99.0),
        }
    };
    servers.iter().zip(runs).map(finish).collect()
}

/// Sends these requests in turn, `count` in all. Every answer must hold `wanted`.
pub async fn repeat(server: &Server<'_>, count: usize, requests: &[Request], wanted: &str) -> Measured {
    let send = async |client: &mut Client, index: usize| {
        let answer = client.send(&requests[index % requests.len()]).await;
        assert!(answer.contains(wanted), "expected {wanted} in {answer}");
    };
    measure(server, count, send).await
}

/// The text of a JSON string field, found without parsing the rest.
pub fn field<'a>(body: &'a str, name: &str) -> &'a str {
    let rest = body.split_once(&format!("\"{name}\":\"")).unwrap_or_else(|| panic!("no {name} in {body}")).1;
    rest.split('"').next().unwrap()
}

impl<'a> From<&'a Brevet> for Server<'a> {
    fn from(brevet: &'a Brevet) -> Self {
        let url = url::Url::parse(&brevet.url).unwrap();
        let ca_pem = (url.scheme() == "https").then_some(brevet.setup.ca.cert_pem.as_str());
        Self { process: &brevet.process, port: url.port().unwrap(), ca_pem }
    }
}
