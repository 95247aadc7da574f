//! Black-box tests of the `brevet` binary. Those that need a real component are `#[ignore]`d: `tests/run` runs them.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../loadtest/abuse/floods.rs"]
mod floods;
mod harness;
#[allow(dead_code, reason = "the drill uses a part of it")]
#[path = "../loadtest/latency.rs"]
mod latency;

mod authorization;
mod certificates;
mod delivery;
mod fleet;
mod followers;
mod gate;
mod inputs;
mod install;
mod inventory;
mod joining;
mod kms;
mod layers;
mod manual;
mod members;
mod people;
mod placement;
mod portability;
mod release;
mod server;
mod tenants;
