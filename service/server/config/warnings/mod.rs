//! Warnings of what a config allows but probably does not mean.

mod exposure;

use std::collections::BTreeMap;

use super::Config;
use crate::domain::{
    authorization::{GROUP, USER_PREFIX},
    policy::Rule,
    roles::AdminRole,
    targets::Pattern,
    text::quoted,
};

const MOST_WARNINGS: usize = 20;

/// These compare every pattern with every other, so they are for `check`, not for each reload.
pub fn warnings(config: &Config) -> Vec<String> {
    let rules = config.policy.rules();
    let has_admin = rules.iter().any(|rule| rule.gives(AdminRole::Admin));
    let no_admin =
        (!has_admin).then(|| "no rule gives brevet/admin, so only `brevet admin-token` can revoke".to_owned());
    let by_rule = rules.iter().flat_map(|rule| [unknown_cluster(config, rule), unenforced_confinement(config, rule)]);
    no_admin
        .into_iter()
        .chain(config.settings.database.warning())
        .chain(exposure::of_server(&config.settings))
        .chain(rules.iter().flat_map(|rule| exposure::of_rule(config, rule)).take(MOST_WARNINGS))
        .chain(unguarded_agents(config).take(MOST_WARNINGS))
        .chain(audited_members(config).take(MOST_WARNINGS))
        .chain(by_rule.flatten().take(MOST_WARNINGS))
        .chain((0..rules.len()).filter_map(|at| confinement_in_doubt(&rules[at], &rules[at + 1..])).take(MOST_WARNINGS))
        .chain(collisions(rules))
        .collect()
}

/// The clusters where agents run, by `agents: true` or by a rule that names one, and nothing holds them to the guard.
fn unguarded_agents(config: &Config) -> impl Iterator<Item = String> {
    let names_agents = |rule: &&Rule| {
        rule.allow_system_names.iter().any(|name| name.matches(GROUP) || name.prefix().starts_with(USER_PREFIX))
    };
    // A fleet has a rule for each agent, and all of them have the same target.
    let targets = config.policy.rules().iter().filter(names_agents).flat_map(|rule| &rule.targets);
    let targets: BTreeMap<String, &Pattern> = targets.map(|pattern| (pattern.to_string(), pattern)).collect();
    config.clusters().filter_map(move |(cluster, settings)| {
        let is_for_here = |pattern: &&Pattern| {
            pattern.cluster().is_none_or(|at| at.matches(&cluster.name))
                && cluster.accepts.iter().any(|accepted| accepted.overlaps(pattern))
        };
        let fix = match &settings.guard {
            Some(guard) if !guard.via_gate => "send agents through the gate, and set `agentsViaGate: true`",
            Some(guard) if guard.audit_only => "agentsViaGate stops nothing until auditOnly is removed",
            None if targets.values().any(is_for_here) => {
                "send agents through the gate, and set authorizes, agents and agentsViaGate"
            }
            _ => return None,
        };
        Some(format!(
            "on the cluster {}, an agent can rewrite its Cluster and have Karmada send it another member's token: {fix}",
            cluster.name
        ))
    })
}

/// One key serves a member's list and its authorization webhook, so trying out a list also stops confinement there.
fn audited_members(config: &Config) -> impl Iterator<Item = String> {
    let authorizes = |name: &str| config.cluster(name).is_some_and(|(_, settings)| settings.audit_only);
    let audited = config.members.all().iter().filter(|member| member.audit_only && member.list.is_some());
    audited.filter(move |member| authorizes(&member.name)).map(|member| {
        format!(
            "auditOnly on the member {} also turns off the confinement of tokens there, not only its list",
            member.name
        )
    })
}

/// A confining rule that depends on a claim which a JWT may lack, above a rule that gives the same target unconfined.
fn confinement_in_doubt(rule: &Rule, later: &[Rule]) -> Option<String> {
    const IN_EVERY_JWT: [&str; 4] = ["iss", "sub", "aud", "exp"];
    let read = Some(rule.when.claims_read()).filter(|_| rule.confine)?;
    let named = read.names.iter().filter(|name| !IN_EVERY_JWT.contains(&name.as_str())).map(|name| quoted(name));
    let claims: Vec<String> = named.chain(read.has_unnamed.then(|| "a claim that it looks up".to_owned())).collect();
    let overlaps = |other: &Rule| rule.targets.iter().any(|ours| other.targets.iter().any(|its| its.overlaps(ours)));
    let is_wider = |other: &&Rule| !other.confine && other.trust == rule.trust && overlaps(other);
    let (name, wider) = (&rule.name, &later.iter().find(is_wider).filter(|_| !claims.is_empty())?.name);
    let claims = claims.join(" or ");
    Some(format!(
        "a JWT without {claims} can skip the confining rule {name}, and get an unconfined token from the rule {wider}: \
         make sure that {wider} matches nobody who must be confined"
    ))
}

fn collisions(rules: &[Rule]) -> Vec<String> {
    let plain = rules.iter().filter(|rule| rule.audience.is_none());
    let all: Vec<_> = plain.flat_map(|rule| rule.targets.iter().map(move |pattern| (&rule.name, pattern))).collect();
    let wild: Vec<_> = all.iter().copied().filter(|(_, pattern)| pattern.spelled().is_none()).collect();
    // Two that are spelled out cannot collide in a config that has loaded, and a fleet has thousands of those.
    let pairs = all.iter().flat_map(|short| {
        let others = if short.1.spelled().is_some() { &wild } else { &all };
        others.iter().map(move |long| (short, long))
    });
    let colliding = pairs.filter(|(short, long)| short.1.can_collide_with(long.1));
    let warnings = colliding.take(MOST_WARNINGS).map(|((a_rule, a), (b_rule, b))| {
        format!(
            "{a} (rule {a_rule}) and {b} (rule {b_rule}) can spell one audience, as team/a-db and team-a/db do; \
             a pair that is spelled out owns it, else the first to be issued"
        )
    });
    warnings.collect()
}

fn unknown_cluster(config: &Config, rule: &Rule) -> Option<String> {
    let clusters = &config.policy.clusters;
    let mut named = rule.targets.iter().filter_map(Pattern::cluster);
    let unknown = named.find(|pattern| match pattern.literal() {
        Some(name) => clusters.get(name).is_none(),
        None => !clusters.all().iter().any(|cluster| pattern.matches(&cluster.name)),
    })?;
    Some(format!("the rule {} names the cluster {unknown}, which the config does not have", rule.name))
}

fn unenforced_confinement(config: &Config, rule: &Rule) -> Option<String> {
    if !rule.confine {
        return None;
    }
    let mut clusters = config.clusters().filter(|(cluster, settings)| !cluster.authorizes || settings.audit_only);
    let (cluster, _) = clusters.find(|(cluster, _)| rule.reaches(cluster))?;
    let (name, tokens) = (&cluster.name, format!("the confined tokens of the rule {}", rule.name));
    Some(if cluster.authorizes {
        format!("the cluster {name} has auditOnly, so only RBAC limits {tokens} there")
    } else {
        format!("the cluster {name} will refuse {tokens} until it has `authorizes: true`")
    })
}
