//! Brevet beside Vault, Brevet beside itself with a large fleet, or a deployment that the user names.

mod brevet;
mod floor;
mod remote;
mod vault;

use std::time::Instant;

use serde_json::json;

use self::brevet::Fleet;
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
    /// Each round starts both servers anew. Each work's fastest round is printed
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
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 1..=args.rounds.max(1) {
        eprintln!("round {round} of {}", args.rounds);
        let small = brevet::round(&cores, &idp, &plain, Fleet::Small, &jwts).await;
        let (first, second) = match &grown {
            Some(grown) => {
                let fleet = if args.one_pattern { Fleet::LargeOnOnePattern } else { Fleet::Large };
                (brevet::round(&cores, &idp, grown, fleet, &jwts).await, small)
            }
            None => (small, vault::round(&cores, &idp, &jwts).await),
        };
        ours.push(first);
        theirs.push(second);
    }
    println!(
        "\nOne core for the server, {CONNECTIONS} connections, plain HTTP, the fastest of {} rounds.\n",
        ours.len()
    );
    if args.growth {
        report(["large", "small"], [&ours, &theirs], [0.85; 3]);
        let (peak, start) = (median(&ours, |round| round.peak_mib), median(&ours, |round| round.start_seconds));
        println!(
            "\nlarge: {peak:.0} MiB at most, within 200: {}; ready in {start:.1} s, within 10: {}",
            verdict(peak <= 200.0),
            verdict(start <= 10.0)
        );
    } else {
        report(["Brevet", "Vault"], [&ours, &theirs], [12.0, 8.0, 30.0]);
        println!();
        for (work, rate) in floor::rates().into_iter().enumerate() {
            let ratio = rate / fastest(&theirs, work).per_cpu_second;
            println!("{}, its signatures alone with no server: {rate:.0} a second, ratio {ratio:.2}", WORKS[work]);
        }
        println!("\nBrevet idle within 30 MiB: {}", verdict(median(&ours, |round| round.idle_mib) <= 30.0));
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

fn report(names: [&str; 2], rounds: [&[Round]; 2], targets: [f64; 3]) {
    println!("{:<28}{:<8}{:>14}{:>9}{:>9}   ratio", "work", "server", "per CPU-second", "p50 ms", "p99 ms");
    for (work, (title, target)) in WORKS.iter().zip(targets).enumerate() {
        let best = rounds.map(|rounds| fastest(rounds, work));
        let ratio = best[0].per_cpu_second / best[1].per_cpu_second;
        for (side, Measured { per_cpu_second, p50, p99 }) in best.into_iter().enumerate() {
            let (title, ratio) = match side {
                0 => (*title, format!("{ratio:.2}, target {target}: {}", verdict(ratio >= target))),
                _ => ("", String::new()),
            };
            println!("{title:<28}{:<8}{per_cpu_second:>14.0}{p50:>9.2}{p99:>9.2}   {ratio}", names[side]);
        }
    }
    println!("\n{:<8}{:>10}{:>10}{:>10}", "server", "idle MiB", "peak MiB", "start s");
    for (name, rounds) in names.into_iter().zip(rounds) {
        let (idle, peak) = (median(rounds, |round| round.idle_mib), median(rounds, |round| round.peak_mib));
        println!("{name:<8}{idle:>10.1}{peak:>10.1}{:>10.1}", median(rounds, |round| round.start_seconds));
    }
}

/// On a shared machine other tenants only ever slow a round down, by up to half, so the fastest is the truest.
fn fastest(rounds: &[Round], work: usize) -> Measured {
    rounds.iter().map(|round| round.works[work]).max_by(|a, b| a.per_cpu_second.total_cmp(&b.per_cpu_second)).unwrap()
}

fn median(rounds: &[Round], figure: impl Fn(&Round) -> f64) -> f64 {
    let mut figures: Vec<f64> = rounds.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
