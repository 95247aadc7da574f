//! Brevet beside Vault, Brevet beside itself with a large fleet, or a deployment that the user names.

mod brevet;
mod floor;
mod remote;
mod vault;

use std::time::Instant;

use serde_json::json;

use self::{brevet::Fleet, vault::Access};
use crate::latency::verdict;
use crate::{
    harness::{Idp, Postgres},
    load::{CONNECTIONS, Cores, Measured},
};

/// Each has its own subject and its own namespace.
const TEAMS: usize = 1000;
const WORKS: [&str; 3] = ["exchange", "review, new token", "review, token seen before"];

#[derive(clap::Args)]
pub struct Args {
    /// Compare with a Brevet that has 1,000,000 revocations, 1,000 rules and 5,000 clusters, in place of Vault
    #[arg(long)]
    growth: bool,
    /// With --growth: give all the rules the same target pattern, so that only `when` tells them apart
    #[arg(long, requires = "growth")]
    one_pattern: bool,
    /// Each round starts every server anew. Each work's fastest round is printed
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// The exchanges that Brevet does in a round. Vault does a tenth
    #[arg(long, default_value_t = 15_000, value_parser = clap::value_parser!(u32).range(1000..))]
    exchanges: u32,
    #[command(flatten)]
    remote: remote::Args,
}

/// What one server did in one round.
#[derive(Clone, Copy)]
struct Round {
    /// In the order of [`WORKS`].
    works: [Measured; 3],
    idle_mib: f64,
    peak_mib: f64,
    start_seconds: f64,
}

/// One of the servers that are compared.
struct Side {
    name: &'static str,
    rounds: Vec<Round>,
}

/// Company JWTs that no server has seen. The one at `index` is of the team `index % TEAMS`.
struct Jwts {
    warm_up: Vec<String>,
    measured: Vec<String>,
}

pub async fn run(args: Args) {
    if args.remote.is_named() {
        return remote::run(args.remote).await;
    }
    let idp = Idp::start().await;
    let jwts = Jwts::sign(&idp, args.exchanges as usize);
    let cores = Cores::claim();
    let plain = Postgres::start().await;
    let grown = if args.growth { Some(brevet::grown_database(&idp).await) } else { None };
    let names: &[&str] = if args.growth { &["large", "small"] } else { &["Brevet", "Vault", "Vault, tuned"] };
    let mut sides: Vec<Side> = names.iter().map(|name| Side { name, rounds: Vec::new() }).collect();
    for round in 1..=args.rounds.max(1) {
        eprintln!("round {round} of {}", args.rounds);
        let small = (&plain, Fleet::Small);
        let rounds = match &grown {
            Some(grown) => {
                let fleet = if args.one_pattern { Fleet::LargeOnOnePattern } else { Fleet::Large };
                brevet::round(&cores, &idp, &[(grown, fleet), small], &jwts).await
            }
            None => {
                let ours = brevet::round(&cores, &idp, &[small], &jwts).await[0];
                let usual = vault::round(&cores, &idp, Access::Usual, &jwts).await;
                vec![ours, usual, vault::round(&cores, &idp, Access::Tuned, &jwts).await]
            }
        };
        sides.iter_mut().zip(rounds).for_each(|(side, round)| side.rounds.push(round));
    }
    let (ours, others) = sides.split_first().unwrap();
    println!(
        "\nOne core for the server, {CONNECTIONS} connections, plain HTTP, the fastest of {} rounds.\n",
        ours.rounds.len()
    );
    if args.growth {
        report(ours, others, [0.85; 3]);
        let (peak, start) = (ours.median(|round| round.peak_mib), ours.median(|round| round.start_seconds));
        println!(
            "\nlarge: {peak:.0} MiB at most, within 200: {}; ready in {start:.1} s, within 10: {}",
            verdict(peak <= 200.0),
            verdict(start <= 10.0)
        );
    } else {
        report(ours, others, [12.0, 8.0, 30.0]);
        println!();
        for (work, rate) in floor::rates().into_iter().enumerate() {
            let ratio = |other: &Side| format!("{:.1} times {}", rate / other.fastest(work).per_cpu_second, other.name);
            let ratios = others.iter().map(ratio).collect::<Vec<_>>().join("; ");
            println!("{}, its signatures alone with no server: {rate:.0} a second; {ratios}", WORKS[work]);
        }
        println!("\nBrevet idle within 30 MiB: {}", verdict(ours.median(|round| round.idle_mib) <= 30.0));
    }
}

impl Jwts {
    fn sign(idp: &Idp, count: usize) -> Self {
        let started = Instant::now();
        let sign = |index: usize| {
            idp.jwt(json!({"sub": format!("ci-{}", index % TEAMS), "groups": [team(index), "engineering"]}))
        };
        let half = (count + TEAMS) / 2;
        let mut all: Vec<String> = std::thread::scope(|scope| {
            let halves =
                [0..half, half..count + TEAMS].map(|range| scope.spawn(move || range.map(sign).collect::<Vec<_>>()));
            halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
        });
        eprintln!("signed {} company JWTs in {:.0?}", all.len(), started.elapsed());
        Self { measured: all.split_off(TEAMS), warm_up: all }
    }
}

fn team(index: usize) -> String {
    format!("team-{}", index % TEAMS)
}

fn report(ours: &Side, others: &[Side], targets: [f64; 3]) {
    println!("{:<28}{:<14}{:>14}{:>9}{:>9}   ratio", "work", "server", "per CPU-second", "p50 ms", "p99 ms");
    for (work, (title, target)) in WORKS.iter().zip(targets).enumerate() {
        let row = |title: &str, side: &Side, ratio: &str| {
            let Measured { per_cpu_second, p50, p99 } = side.fastest(work);
            println!("{title:<28}{:<14}{per_cpu_second:>14.0}{p50:>9.2}{p99:>9.2}   {ratio}", side.name);
        };
        row(title, ours, "");
        for other in others {
            let ratio = ours.fastest(work).per_cpu_second / other.fastest(work).per_cpu_second;
            row("", other, &format!("{ratio:.2}, target {target}: {}", verdict(ratio >= target)));
        }
    }
    println!("\n{:<14}{:>10}{:>10}{:>10}", "server", "idle MiB", "peak MiB", "start s");
    for side in [ours].into_iter().chain(others) {
        let (idle, peak) = (side.median(|round| round.idle_mib), side.median(|round| round.peak_mib));
        println!("{:<14}{idle:>10.1}{peak:>10.1}{:>10.1}", side.name, side.median(|round| round.start_seconds));
    }
}

impl Side {
    /// On a shared machine other tenants only ever slow a round down, by up to half, so the fastest is the truest.
    fn fastest(&self, work: usize) -> Measured {
        let each = self.rounds.iter().map(|round| round.works[work]);
        each.max_by(|a, b| a.per_cpu_second.total_cmp(&b.per_cpu_second)).unwrap()
    }

    fn median(&self, figure: impl Fn(&Round) -> f64) -> f64 {
        let mut figures: Vec<f64> = self.rounds.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    }
}
