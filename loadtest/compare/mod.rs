//! This build beside the released build and Vault, beside itself with a large fleet, or a deployment that the user
//! names.

mod brevet;
mod floor;
mod remote;
mod report;
mod vault;

use std::{
    path::PathBuf,
    process::{Command, Stdio},
    time::Instant,
};

use serde_json::json;

pub use self::brevet::{REVOCATIONS, add_revocations};
use self::{
    brevet::{Deployment, Fleet},
    report::{Round, Side, Table},
};
use crate::{
    harness::Idp,
    latency::verdict,
    load::{Cores, Protocol},
};

/// Each has its own subject and its own namespace.
const TEAMS: usize = 1000;
const WORKS: [&str; 3] = ["exchange", "review, new token", "review, token seen before"];

// The least that this build's rate may be, as a multiple of the other server's, in the order of `WORKS`.
const RELEASED_TARGETS: [f64; 3] = [0.90, 0.90, 0.75];
const VAULT_TARGETS: [f64; 3] = [8.0, 3.0, 12.0];
const GROWTH_TARGETS: [f64; 3] = [0.85; 3];

#[derive(clap::Args)]
pub struct Args {
    /// Measure this `brevet` binary in place of the one just built
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    binary: Option<PathBuf>,
    /// The released `brevet` binary. By default `tests/released --release` builds it from git history, once
    #[arg(long, value_name = "FILE", value_parser = existing_file)]
    released: Option<PathBuf>,
    /// Leave Vault out
    #[arg(long)]
    no_vault: bool,
    /// Measure only this protocol. The default is both, or http1 with --growth
    #[arg(long)]
    protocol: Option<Protocol>,
    /// Compare this build with itself when it has 1,000,000 revocations, 1,000 rules and 5,000 clusters
    #[arg(long, conflicts_with_all = ["released", "no_vault"])]
    growth: bool,
    /// With --growth: give all the rules the same target pattern, so that only `when` tells them apart
    #[arg(long, requires = "growth")]
    one_pattern: bool,
    /// Each round starts every server anew. Each work's fastest round is printed
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The exchanges that Brevet does in a round. Vault does a tenth
    #[arg(long, default_value_t = 15_000, value_parser = clap::value_parser!(u32).range(1000..))]
    exchanges: u32,
    #[command(flatten)]
    remote: remote::Args,
}

/// Company JWTs that no server has seen. The one at `index` is of the team `index % TEAMS`.
struct Jwts {
    warm_up: Vec<String>,
    measured: Vec<String>,
}

pub async fn run(args: Args) {
    if args.remote.is_named() {
        remote::run(args.remote).await;
    } else if args.growth {
        as_it_grows(&args).await;
    } else {
        beside_the_release_and_vault(&args).await;
    }
}

async fn beside_the_release_and_vault(args: &Args) {
    // Before the cores are claimed, or the build would have only one.
    let released = args.released.clone().unwrap_or_else(build_released);
    let binary = args.binary();
    println!("this build: {}\nreleased:   {}", binary.display(), released.display());
    let idp = Idp::start().await;
    let jwts = Jwts::sign(&idp, args.exchanges as usize);
    let cores = Cores::claim();
    let deployments = [
        Deployment::prepare(&idp, &binary, Fleet::Small).await,
        Deployment::prepare(&idp, &released, Fleet::Small).await,
    ];
    let table = |protocol| {
        let mut others = vec![(Side::new("released"), RELEASED_TARGETS)];
        if !args.no_vault {
            others.push((Side::new("Vault, tuned"), VAULT_TARGETS));
        }
        Table { protocol, ours: Side::new("this build"), others }
    };
    let protocols = args.protocol.map_or(vec![Protocol::Http1, Protocol::Http2], |only| vec![only]);
    let mut tables: Vec<Table> = protocols.into_iter().map(table).collect();

    for round in 1..=args.rounds {
        eprintln!("round {round} of {}", args.rounds);
        for table in &mut tables {
            let mut rounds = brevet::round(&cores, &idp, &deployments, table.protocol, &jwts).await;
            if !args.no_vault {
                rounds.push(vault::round(&cores, &idp, table.protocol, &jwts).await);
            }
            table.add(rounds);
        }
    }

    tables.iter().for_each(Table::print);
    println!();
    for (work, rate) in WORKS.iter().zip(floor::rates()) {
        println!("{work}, its signatures alone with no server: {rate:.0} a second");
    }
    let is_small = tables.iter().all(|table| table.ours.median(|round| round.idle_mib) <= 30.0);
    println!("\nthis build idle within 30 MiB: {}", verdict(is_small));
}

async fn as_it_grows(args: &Args) {
    let (binary, idp) = (args.binary(), Idp::start().await);
    let jwts = Jwts::sign(&idp, args.exchanges as usize);
    let cores = Cores::claim();
    let large = if args.one_pattern { Fleet::LargeOnOnePattern } else { Fleet::Large };
    let deployments =
        [Deployment::prepare(&idp, &binary, large).await, Deployment::prepare(&idp, &binary, Fleet::Small).await];
    let protocol = args.protocol.unwrap_or(Protocol::Http1);
    let mut table = Table { protocol, ours: Side::new("large"), others: vec![(Side::new("small"), GROWTH_TARGETS)] };

    for round in 1..=args.rounds {
        eprintln!("round {round} of {}", args.rounds);
        table.add(brevet::round(&cores, &idp, &deployments, protocol, &jwts).await);
    }

    table.print();
    let (peak, start) = (table.ours.median(|round| round.peak_mib), table.ours.median(|round| round.start_seconds));
    println!(
        "\nlarge: {peak:.0} MiB at most, within 200: {}; ready in {start:.1} s, within 10: {}",
        verdict(peak <= 200.0),
        verdict(start <= 10.0)
    );
}

impl Args {
    fn binary(&self) -> PathBuf {
        self.binary.clone().unwrap_or_else(|| env!("CARGO_BIN_EXE_brevet").into())
    }
}

fn existing_file(path: &str) -> Result<PathBuf, String> {
    let file = std::fs::canonicalize(path).ok().filter(|file| file.is_file());
    file.ok_or_else(|| "there is no such file; a relative path starts at the repository's root".to_owned())
}

fn build_released() -> PathBuf {
    let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released"));
    let built = script.arg("--release").stderr(Stdio::inherit()).output().expect("cannot run tests/released");
    assert!(built.status.success(), "cannot build the released Brevet: name a copy with --released FILE");
    String::from_utf8(built.stdout).unwrap().trim_end().into()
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
