//! The `rules` section.

use foldhash::HashMap;

use super::{
    Problems,
    file::{ConfigFile, RuleEntry},
    problems::Names,
};
use crate::domain::{
    policy::{Clash, Rule, VARIABLES, expression::Expression, names},
    roles::AdminRole,
    targets::{Pattern, Target, glob::Glob},
    text::{nearest, quoted},
    tokens::LONGEST_TTL,
};

pub(super) fn compile(file: &ConfigFile, problems: &mut Problems) -> Vec<Rule> {
    let trusts: HashMap<&str, _> = file.trust.iter().map(|trust| (trust.name.as_str(), &trust.origin)).collect();
    let (mut names, mut shared, mut rules) = (Names::default(), HashMap::default(), Vec::new());
    for entry in &file.rules {
        let place = entry.origin.place("rule", &entry.name);
        names.claim(&place, problems);
        match trusts.get(entry.trust.as_str()) {
            None => problems.add(&place, unknown("trust", &entry.trust, trusts.keys().copied())),
            // Whoever runs the member can sign any claims, so no `when` could keep them from this rule's tokens.
            Some(trust) if trust.is_member && !entry.origin.is_member => problems.add(
                &place,
                format_args!(
                    "the trust {} belongs to {trust}, whose owner can sign any claims, so it serves only that member's \
                     agent: name another trust",
                    quoted(&entry.trust)
                ),
            ),
            Some(_) => {}
        }
        rules.extend(problems.keep(&place, rule(entry, &mut shared)));
    }
    rules
}

/// Says where each of two targets with one audience is spelled out.
pub(super) fn locate(clash: &Clash, file: &ConfigFile) -> String {
    let origin_of = |target: &Target| {
        let spells =
            |text: &String| text.parse().is_ok_and(|pattern: Pattern| pattern.spelled().as_ref() == Some(target));
        let rule = file.rules.iter().find(|rule| rule.targets.iter().any(spells)).map(|rule| &rule.origin);
        rule.or_else(|| Some(&file.clusters.iter().find(|cluster| cluster.accepted().iter().any(spells))?.origin))
    };
    let origins: Vec<String> = clash.0.iter().filter_map(origin_of).map(ToString::to_string).collect();
    format!("{clash}; see {}", origins.join(", and "))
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
    // `collect` would make room for four, in each of a fleet's tens of thousands of clusters.
    let mut patterns = Vec::with_capacity(texts.len());
    for text in texts {
        patterns.push(text.parse()?);
    }
    Ok(patterns)
}

fn rule<'a>(entry: &'a RuleEntry, shared: &mut HashMap<&'a str, Expression>) -> Result<Rule, String> {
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
    let mut compile = |key: &str, source: &'a str| {
        if let Some(compiled) = shared.get(source) {
            return Ok(compiled.clone());
        }
        let compiled = Expression::compile(source, &VARIABLES).map_err(|why| format!("{key}: {why}"))?;
        // Thousands of members have the same few expressions, and parsing them would be most of a load's time.
        if entry.origin.is_member {
            shared.insert(source, compiled.clone());
        }
        Ok::<_, String>(compiled)
    };
    let when = compile("when", &entry.when)?;
    let mut optional =
        |key: &str, source: &'a Option<String>| source.as_deref().map(|source| compile(key, source)).transpose();
    let rule = Rule {
        name: entry.name.clone(),
        trust: entry.trust.clone(),
        targets,
        when,
        username: optional("username", &entry.username)?,
        groups: optional("groups", &entry.groups)?,
        audience: optional("audience", &entry.audience)?,
        namespaces: optional("namespaces", &entry.namespaces)?,
        ttl,
        algorithm: entry.algorithm,
        outlive_subject: entry.outlive_subject,
        allow_system_names: entry.allow_system_names.iter().map(|pattern| Glob::new(pattern)).collect(),
        confine: entry.confine,
    };
    if rule.namespaces.is_some() && !rule.gives(AdminRole::Tenant) {
        return Err("namespaces is only for a rule whose targets include brevet/tenant".to_owned());
    }
    Ok(rule)
}
