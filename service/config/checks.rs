//! The config's own tests, and warnings of what is allowed but probably not meant.

use super::{Config, Problems, explain, file::TestEntry};
use crate::{policy::Rule, support::text::quoted, targets::Pattern};

const MOST_WARNINGS: usize = 20;

pub(super) fn run_tests(config: &Config, tests: &[TestEntry], problems: &mut Problems) {
    for (number, test) in (1..).zip(tests) {
        problems.keep(&format!("test {number} ({})", quoted(&test.target)), run_test(config, test));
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

/// These compare every pattern with every other, so they are for `check`, not for each reload.
pub fn warnings(config: &Config) -> Vec<String> {
    let rules = config.policy.rules();
    let has_admin = rules.iter().flat_map(|rule| &rule.targets).any(Pattern::is_brevets);
    let no_admin =
        (!has_admin).then(|| "no rule gives brevet/admin, so only `brevet admin-token` can revoke".to_owned());
    let by_rule = rules.iter().flat_map(|rule| [unknown_cluster(config, rule), unenforced_confinement(config, rule)]);
    no_admin
        .into_iter()
        .chain(by_rule.flatten().take(MOST_WARNINGS))
        .chain(collisions(rules).take(MOST_WARNINGS))
        .collect()
}

fn collisions(rules: &[Rule]) -> impl Iterator<Item = String> {
    let patterns = move || {
        let plain = rules.iter().filter(|rule| rule.audience.is_none());
        plain.flat_map(|rule| rule.targets.iter().map(move |pattern| (&rule.name, pattern)))
    };
    let pairs = patterns().flat_map(move |short| patterns().map(move |long| (short, long)));
    pairs.filter(|(short, long)| short.1.can_collide_with(long.1)).map(|((a_rule, a), (b_rule, b))| {
        format!(
            "{a} (rule {a_rule}) and {b} (rule {b_rule}) can spell one audience, as team/a-db and team-a/db do; \
             a pair that is spelled out owns it, else the first to be issued"
        )
    })
}

fn unknown_cluster(config: &Config, rule: &Rule) -> Option<String> {
    let clusters = config.policy.clusters.all();
    let mut named = rule.targets.iter().filter_map(Pattern::cluster);
    let unknown = named.find(|pattern| !clusters.iter().any(|cluster| pattern.matches(&cluster.name)))?;
    Some(format!("the rule {} names the cluster {unknown}, which the config does not have", rule.name))
}

fn unenforced_confinement(config: &Config, rule: &Rule) -> Option<String> {
    let mut clusters =
        config.clusters().filter(|(cluster, settings)| rule.confine && (!cluster.authorizes || settings.audit_only));
    let (cluster, _) = clusters.find(|(cluster, _)| {
        let mut patterns =
            rule.targets.iter().filter(|pattern| pattern.cluster().is_none_or(|at| at.matches(&cluster.name)));
        patterns.any(|pattern| cluster.accepts.iter().any(|accepted| accepted.overlaps(pattern)))
    })?;
    let (name, tokens) = (&cluster.name, format!("the confined tokens of the rule {}", rule.name));
    Some(if cluster.authorizes {
        format!("the cluster {name} has auditOnly, so only RBAC limits {tokens} there")
    } else {
        format!("the cluster {name} will refuse {tokens} until it has `authorizes: true`")
    })
}
