//! Runs each check on its seeds. A seed's name starts with `accepted-` or `refused-`, which is what its parser must do.

use std::{collections::BTreeSet, fs, panic::catch_unwind, path::Path};

macro_rules! replay {
    ($($target:ident),*) => {
        const TARGETS: &[&str] = &[$(stringify!($target)),*];

        mod every_seed_passes_the_check_of {
            $(
                #[test]
                fn $target() {
                    super::replay(stringify!($target), crate::fuzz::$target::check);
                }
            )*
        }
    };
}

replay!(company_jwt, csr, database_url, extras, form, gate_headers, jwks, kms_ciphertext, pattern, target);

/// CI does not build the cargo-fuzz project, so this is what keeps it in step with the checks.
#[test]
fn each_check_has_a_fuzz_target_that_calls_it() {
    let manifest = fs::read_to_string("fuzz/.targets/Cargo.toml").unwrap();
    assert_eq!(manifest.matches("[[bin]]").count(), TARGETS.len());
    assert_eq!(fs::read_dir("fuzz/seeds").unwrap().count(), TARGETS.len());
    for target in TARGETS {
        assert!(manifest.contains(&format!("name = \"{target}\"\npath = \"{target}.rs\"")), "{target}");
        let source = fs::read_to_string(format!("fuzz/.targets/{target}.rs")).unwrap();
        assert!(source.contains(&format!("brevet::fuzz::{target}::check(input)")), "{target}");
    }
}

fn replay(target: &str, check: fn(&[u8]) -> bool) {
    let mut outcomes = BTreeSet::new();
    for seed in fs::read_dir(Path::new("fuzz/seeds").join(target)).unwrap().map(Result::unwrap) {
        let (name, input) = (seed.file_name().into_string().unwrap(), fs::read(seed.path()).unwrap());
        let is_accepted = catch_unwind(|| check(&input)).unwrap_or_else(|_| panic!("{name} fails the check"));
        let outcome = if is_accepted { "accepted-" } else { "refused-" };
        assert!(name.starts_with(outcome), "the name of {name} should start with {outcome}");
        outcomes.insert(outcome);
    }
    assert_eq!(outcomes.len(), 2, "{target} needs a seed that is accepted and one that is refused");
}
