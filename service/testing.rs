//! What the unit tests share.

/// The settings of every property test: the same cases on every run.
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 512, rng_seed: RngSeed::Fixed(8693), failure_persistence: None, ..Config::default() }
}

/// Fails if a generated file under `openapi/` differs from the committed one; `BREVET_UPDATE_SPECS=1` rewrites it.
pub fn assert_spec_is_current(name: &str, spec: &impl serde::Serialize) {
    let (path, generated) = (format!("openapi/{name}"), serde_json::to_string_pretty(spec).unwrap() + "\n");
    if std::env::var_os("BREVET_UPDATE_SPECS").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|committed| committed == generated);
    assert!(is_current, "{path} is out of date: run `BREVET_UPDATE_SPECS=1 cargo test --lib`");
}
