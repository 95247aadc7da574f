//! Black-box tests of the `brevet` binary. Those that need a real component are `#[ignore]`d: `tests/run` runs them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod harness;
#[allow(dead_code, reason = "the drill uses a part of it")]
#[path = "../loadtest/latency.rs"]
mod latency;

mod authorization;
mod certificates;
mod delivery;
mod fleet;
mod gate;
mod install;
mod kms;
mod server;
