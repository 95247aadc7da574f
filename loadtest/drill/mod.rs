//! The fault drill: three replicas, each with a follower, under steady work while things break, and a check of every answer afterwards.

mod faults;
pub mod history;
pub mod inventory;
mod traffic;

use std::{path::PathBuf, time::Duration};

use self::{
    faults::{Fault, Fleet},
    history::Bounds,
    inventory::Tally,
    traffic::Traffic,
};

pub const REPLICAS: usize = 3;
pub const MAX_STALENESS: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// How many times each kind of fault happens
    #[arg(long, default_value_t = 3)]
    pub rounds: usize,
    /// Review as fast as one core can, and go on with more rounds until this many answers are there to check
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=5_000_000))]
    pub answers: u32,
    /// Decides the order of the faults, and what the traffic does
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// For a machine that is overloaded: hold replicas only to maxStaleness, not to 1 s, and excuse every 503
    #[arg(long)]
    pub untimed: bool,
    /// Put PgBouncer, in transaction mode, before the database: no notification arrives, and replicas poll
    #[arg(long)]
    pub pgbouncer: bool,
    /// Drill this `brevet` binary in place of the one just built, with no followers and no failover
    #[arg(long, value_name = "FILE")]
    pub binary: Option<PathBuf>,
}

/// Panics if a promise is broken.
pub async fn run(args: Args) {
    let mut random = fastrand::Rng::with_seed(args.seed);
    let mut fleet = Fleet::start(args.binary, args.pgbouncer).await;
    let traffic = Traffic::new(&fleet.replicas, &fleet.followers, &fleet.idp, args.seed);
    let breaking = async {
        for _ in
            (0..args.rounds + 20).take_while(|round| *round < args.rounds || traffic.answers() < args.answers as usize)
        {
            let mut faults: Vec<Fault> = Fault::ALL.into_iter().filter(|fault| fleet.can_suffer(*fault)).collect();
            random.shuffle(&mut faults);
            for fault in faults {
                tokio::time::sleep(Duration::from_millis(random.u64(1000..2000))).await;
                let replica = random.usize(..REPLICAS);
                eprintln!("{fault:?}, replica {replica}");
                fleet.suffer(fault, replica, &traffic).await;
            }
        }
        traffic.stop();
    };
    tokio::join!(traffic.run(args.answers > 0), breaking);
    let stored = fleet.stored_revocations().await;
    traffic.last_look().await;

    let calm = if args.untimed { MAX_STALENESS } else { Duration::from_secs(1) };
    let mut history = traffic.into_history();
    let mut findings = history.check(Bounds { calm, troubled: MAX_STALENESS }, &stored);
    // On an overloaded machine a healthy replica can go stale.
    findings.surprises.extend(history.unexcused_outages().filter(|_| !args.untimed));
    println!("faults: {}, each recovered from with no restart", history.faults);
    history.print_counts();
    for (what, count) in findings.counts() {
        println!("{what}: {count}");
    }
    let (count, p50, p99) =
        (history.propagation.count(), history.propagation.percentile(50.0), history.propagation.percentile(99.0));
    let (slowest, target) = (history.propagation.percentile(100.0), if args.pgbouncer { 1000.0 } else { 100.0 });
    let verdict = crate::latency::verdict(p99 < target);
    println!(
        "propagation to another replica or a follower while the database is well: p50 {p50:.1} ms, p99 {p99:.1} ms, \
         slowest {slowest:.1} ms of {count}; p99 under {target} ms: {verdict}"
    );
    match inventory::check(&fleet, &history.tokens).await {
        Some(Tally { promised, broken, admitted_missing }) => {
            let missing = broken.len();
            println!(
                "the inventory lacks {missing} of {promised} tokens outside its gaps, and {admitted_missing} inside them"
            );
            assert!(broken.is_empty(), "the inventory lacks tokens and does not admit it, such as {}", broken[0]);
            assert!(promised >= 20, "the inventory's gaps cover nearly all tokens, so its check means nothing");
        }
        None => println!("this binary keeps no inventory"),
    }
    assert!(findings.examples().is_empty(), "promises were broken, such as:\n{}", findings.examples().join("\n"));
    assert!(history.is_thorough(), "too little happened for the checks to mean anything");
}
