//! The config's own tests.

use super::{Config, Problems, explain, file::TestEntry};
use crate::domain::text::quoted;

pub(super) fn run_tests(config: &Config, tests: &[TestEntry], problems: &mut Problems) {
    for of_one_file in tests.chunk_by(|a, b| a.origin.file == b.origin.file) {
        for (number, test) in (1..).zip(of_one_file) {
            let named = |why: String| format!("test {number} ({}): {why}", quoted(&test.target));
            problems.keep(&test.origin, run_test(config, test).map_err(named));
        }
    }
}

fn run_test(config: &Config, test: &TestEntry) -> Result<(), String> {
    let question =
        explain::Question { trust: test.trust.clone(), claims: test.claims.clone(), target: test.target.clone() };
    let answer = explain::decide(config, &question, None)?;
    let (expected, got) = (quoted(&test.expect), answer.grant.as_ref().map_or("deny", |grant| &grant.rule));
    if got != test.expect {
        return Err(format!("expected {expected}, but {}; `brevet explain` shows each rule", answer.reason));
    }
    let username = answer.grant.as_ref().map_or("", |grant| &grant.username);
    match test.username.as_deref().filter(|wanted| *wanted != username) {
        Some(wanted) => Err(format!("expected the user name {}, but it is {}", quoted(wanted), quoted(username))),
        None => Ok(()),
    }
}
