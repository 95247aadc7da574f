//! The rounds' figures, and the tables that they are printed as.

use super::WORKS;
use crate::{
    latency::verdict,
    load::{Measured, Protocol},
};

/// All that was measured over one protocol.
pub struct Table {
    pub protocol: Protocol,
    pub ours: Side,
    /// Each with a target for each work: the least that our rate may be, as a multiple of its rate.
    pub others: Vec<(Side, [f64; 3])>,
}

/// One of the servers that are compared.
pub struct Side {
    name: &'static str,
    rounds: Vec<Round>,
}

/// What one server did in one round.
pub struct Round {
    /// In the order of [`WORKS`].
    pub works: [Measured; 3],
    pub idle_mib: f64,
    pub peak_mib: f64,
    pub start_seconds: f64,
}

impl Table {
    /// A round of each side, ours first.
    pub fn add(&mut self, rounds: Vec<Round>) {
        assert_eq!(rounds.len(), 1 + self.others.len());
        let sides = [&mut self.ours].into_iter().chain(self.others.iter_mut().map(|(side, _)| side));
        sides.zip(rounds).for_each(|(side, round)| side.rounds.push(round));
    }

    pub fn print(&self) {
        println!("\n{}. One core for the server, the fastest of {} rounds.\n", self.protocol, self.ours.rounds.len());
        self.print_rates();
        println!("\n{:<14}{:>10}{:>10}{:>10}", "server", "idle MiB", "peak MiB", "start s");
        for side in [&self.ours].into_iter().chain(self.others.iter().map(|(side, _)| side)) {
            let (idle, peak) = (side.median(|round| round.idle_mib), side.median(|round| round.peak_mib));
            println!("{:<14}{idle:>10.1}{peak:>10.1}{:>10.1}", side.name, side.median(|round| round.start_seconds));
        }
    }

    fn print_rates(&self) {
        println!(
            "{:<28}{:<14}{:>14}{:>8}{:>9}{:>9}   ratio (round by round)",
            "work", "server", "per CPU-second", "busy %", "p50 ms", "p99 ms"
        );
        for (work, title) in WORKS.iter().enumerate() {
            let row = |title: &str, side: &Side, ratio: &str| {
                let (name, Measured { per_cpu_second, busy, p50, p99 }) = (side.name, side.fastest(work));
                let busy = 100.0 * busy;
                println!("{title:<28}{name:<14}{per_cpu_second:>14.0}{busy:>8.0}{p50:>9.2}{p99:>9.2}   {ratio}");
            };
            row(title, &self.ours, "");
            for (other, targets) in &self.others {
                let ratio = self.ours.fastest(work).per_cpu_second / other.fastest(work).per_cpu_second;
                let ((least, most), target) = (self.ours.range_of_ratios(other, work), targets[work]);
                let verdict = verdict(ratio >= target);
                row("", other, &format!("{ratio:.2} ({least:.2} to {most:.2}), target {target}: {verdict}"));
            }
        }
    }
}

impl Side {
    pub fn new(name: &'static str) -> Self {
        Self { name, rounds: Vec::new() }
    }

    pub fn median(&self, figure: impl Fn(&Round) -> f64) -> f64 {
        let mut figures: Vec<f64> = self.rounds.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[figures.len() / 2]
    }

    /// On a shared machine other tenants only ever slow a round down, by up to half, so the fastest is the truest.
    fn fastest(&self, work: usize) -> Measured {
        let each = self.rounds.iter().map(|round| round.works[work]);
        each.max_by(|a, b| a.per_cpu_second.total_cmp(&b.per_cpu_second)).unwrap()
    }

    /// The least and the greatest ratio of the two sides' rates within one round, which shows how noisy the run was.
    fn range_of_ratios(&self, other: &Self, work: usize) -> (f64, f64) {
        let rate = |round: &Round| round.works[work].per_cpu_second;
        let ratios = self.rounds.iter().zip(&other.rounds).map(|(ours, theirs)| rate(ours) / rate(theirs));
        ratios.fold((f64::INFINITY, 0.0), |(least, most), ratio| (least.min(ratio), most.max(ratio)))
    }
}
