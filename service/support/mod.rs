//! Small things that every command needs: text, files, time, YAML and signals.

pub mod clock;
pub mod duration;
pub mod files;
pub mod signals;
pub mod text;
pub mod yaml;

/// The settings of every property test: the same cases on every run.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 512, rng_seed: RngSeed::Fixed(8693), failure_persistence: None, ..Config::default() }
}
