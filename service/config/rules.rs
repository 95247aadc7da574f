//! The `rules` section.

use std::collections::HashSet;

use super::{
    Problems,
    file::{ConfigFile, RuleEntry},
};
use crate::{
    policy::{Rule, VARIABLES, expression::Expression, names},
    support::text::{nearest, quoted},
    targets::{Pattern, glob::Glob},
    tokens::LONGEST_TTL,
};

pub(super) fn compile(file: &ConfigFile, problems: &mut Problems) -> Vec<Rule> {
    let trusts: HashSet<&str> = file.trust.iter().map(|trust| trust.name.as_str()).collect();
    let mut seen = HashSet::new();
    let compile = |entry: &RuleEntry| {
        let place = format!("rule {}", quoted(&entry.name));
        problems.require(seen.insert(entry.name.clone()), &place, "another rule has this name");
        if !trusts.contains(entry.trust.as_str()) {
            problems.add(&place, unknown("trust", &entry.trust, trusts.iter().copied()));
        }
        problems.keep(&place, rule(entry))
    };
    file.rules.iter().filter_map(compile).collect()
}

/// Names of trusts and rules end up in tokens, metrics and command lines.
pub(super) fn check_name(name: &str) -> Result<(), &'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let is_good =
        name.len() <= 128 && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_plain);
    if is_good { Ok(()) } else { Err("a name takes up to 128 letters, digits, dashes, dots and underscores") }
}

/// Says that the config has no such trust or cluster, and which one may be meant.
pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let hint = nearest(name, known).map(|nearest| format!("; did you mean {}?", quoted(nearest)));
    format!("the config has no {what} {}{}", quoted(name), hint.unwrap_or_default())
}

pub(super) fn patterns(texts: &[String]) -> Result<Vec<Pattern>, String> {
    texts.iter().map(|text| text.parse()).collect()
}

fn rule(entry: &RuleEntry) -> Result<Rule, String> {
    check_name(&entry.name)?;
    let targets = patterns(&entry.targets)?;
    let ttl = entry.ttl.map_or(15 * 60, |ttl| ttl.seconds());
    let has_audience = entry.audience.is_some();
    let faults = [
        (entry.name == "deny", "this name is reserved, since tests use it"),
        (targets.is_empty(), "targets must hold at least one pattern, like */deployer"),
        (!(1..=LONGEST_TTL).contains(&ttl), "ttl must be from 1s to 24h"),
        (
            has_audience && entry.username.is_none(),
            "with audience it must set username, which is all that a cloud can pin",
        ),
        (has_audience && targets.iter().any(Pattern::is_brevets), "a rule for a brevet/ target cannot set audience"),
        (has_audience && entry.confine, "confine has no effect with audience, since no cluster accepts the token"),
        (
            entry.allow_system_names.iter().any(|pattern| !pattern.starts_with("system:")),
            "each of allowSystemNames must start with system:",
        ),
        (
            entry.allow_system_names.iter().any(|pattern| names::NEVER.contains(&pattern.as_str())),
            "allowSystemNames cannot allow system:masters or the rbac-generator: bind a role to a group of your own",
        ),
    ];
    if let Some((_, why)) = faults.into_iter().find(|(is_fault, _)| *is_fault) {
        return Err(why.to_owned());
    }
    let compile =
        |key: &str, source: &str| Expression::compile(source, &VARIABLES).map_err(|why| format!("{key}: {why}"));
    let optional =
        |key: &str, source: &Option<String>| source.as_deref().map(|source| compile(key, source)).transpose();
    Ok(Rule {
        name: entry.name.clone(),
        trust: entry.trust.clone(),
        targets,
        when: compile("when", &entry.when)?,
        username: optional("username", &entry.username)?,
        groups: optional("groups", &entry.groups)?,
        audience: optional("audience", &entry.audience)?,
        ttl,
        algorithm: entry.algorithm,
        outlive_subject: entry.outlive_subject,
        allow_system_names: entry.allow_system_names.iter().map(|pattern| Glob::new(pattern)).collect(),
        confine: entry.confine,
    })
}
