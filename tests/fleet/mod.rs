//! Several replicas, rotation, reloads and faults.

mod checker;
mod clocks;
mod connections;
mod database;
#[path = "../../loadtest/drill/mod.rs"]
mod drill;
mod floods;
mod hangs;
mod outages;
mod pressure;
mod redis;
mod reloads;
mod replicas;

use futures_util::future::join_all;

use crate::harness::{Brevet, Setup};

/// Starts replicas all at once.
async fn start_replicas<const N: usize>(setup: &Setup) -> [Brevet; N] {
    let mut replicas = std::array::from_fn(|_| setup.replica().spawn());
    join_all(replicas.iter_mut().map(Brevet::wait_ready)).await;
    replicas
}

#[tokio::test]
#[ignore = "needs Postgres and Redis: tests/run"]
async fn the_fault_drill_finds_no_broken_promise() {
    drill::run(drill::Args { rounds: 1, answers: 0, seed: 1, untimed: true, pgbouncer: false, binary: None }).await;
}
