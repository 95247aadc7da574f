//! Policy: which rule gives whom a token for what, at which cluster. Part of the pure core.

mod clusters;
pub mod expression;
mod index;
pub mod names;
mod rule;
mod sandbox;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use self::{
    clusters::{Cluster, Clusters},
    rule::{Fault, Identity, Rule, VARIABLES},
};
use self::{expression::Scope, index::RuleIndex};
use crate::{support::text::quoted, targets::Target, tokens::company::CompanyClaims};

/// What to tell a caller for whom [`CompanyClaims::has_groups_overage`] holds.
pub const GROUPS_OVERAGE: &str = "the company JWT has no groups, only Azure's pointer to them, which it sends for over 200 \
    groups and Brevet does not follow: have it send only the groups assigned to the application, or use app roles";

#[derive(Default)]
pub struct Policy {
    rules: Vec<Rule>,
    /// The rules of each trust.
    indexes: foldhash::HashMap<String, RuleIndex>,
    pub clusters: Clusters,
    /// The audiences of the pairs that the config spells out, which always own them.
    spelled: BTreeMap<String, Target>,
}

/// Who is asking.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub trust: &'a str,
    pub claims: &'a CompanyClaims,
}

/// A rule's yes. Only [`Policy::decide`] makes one, and nothing is issued without one.
pub struct Permit<'p> {
    rule: &'p Rule,
    target: Target,
    cluster: Option<&'p str>,
    identity: Identity,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("no rule matches")]
    NoRule,
    #[error("the cluster {} is unknown or does not accept this target", quoted(.0))]
    Cluster(String),
    #[error("{} names {} of your targets: write it with a slash, as namespace/secret", quoted(.0), .1)]
    Flat(String, &'static str),
    #[error("the rule {rule} matches, but {why}")]
    Rule { rule: String, why: Fault },
    #[error("the audience {} belongs to {owner}, which the config spells out", quoted(.audience))]
    Spelled { audience: String, owner: Target },
}

/// What one rule makes of a request.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    OtherTrust,
    OtherTargets,
    WhenFalse,
    WhenFailed(expression::Failure),
    Matches,
}

impl Policy {
    /// Refuses two pairs that are spelled out and spell one audience.
    pub fn new(rules: Vec<Rule>, clusters: Clusters) -> Result<Self, String> {
        let mut policy = Self { clusters, ..Self::default() };
        let accepted = policy.clusters.all().iter().flat_map(|cluster| &cluster.accepts);
        for target in
            rules.iter().flat_map(|rule| &rule.targets).chain(accepted).filter_map(|pattern| pattern.spelled())
        {
            let audience = target.audience();
            if let Some(other) =
                policy.spelled.insert(audience.clone(), target.clone()).filter(|other| *other != target)
            {
                return Err(format!("the targets {other} and {target} both spell the audience {audience}: rename one"));
            }
        }
        for (position, rule) in rules.iter().enumerate() {
            policy.indexes.entry(rule.trust.clone()).or_default().add(position, rule);
        }
        Ok(Self { rules, ..policy })
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn spelled(&self) -> &BTreeMap<String, Target> {
        &self.spelled
    }

    /// The pair that the flat form means: the audience's owner or, while it has none, the caller's one reading.
    /// `owner` is what the store says.
    pub fn read_flat(
        &self,
        caller: Caller<'_>,
        audience: &str,
        named_cluster: Option<&str>,
        owner: Option<&Target>,
    ) -> Result<Target, Denial> {
        if let Some(owner) = self.spelled.get(audience).or(owner) {
            return Ok(owner.clone());
        }
        let is_granted = |target: &Target| self.decide(caller, target, named_cluster).is_ok();
        let mut granted = Target::readings(audience).filter(is_granted);
        match (granted.next(), granted.next()) {
            (Some(target), None) => Ok(target),
            (None, _) => Err(Denial::Flat(audience.to_owned(), "none")),
            (Some(_), Some(_)) => Err(Denial::Flat(audience.to_owned(), "more than one")),
        }
    }

    /// The first rule that matches decides.
    pub fn decide(
        &self,
        caller: Caller<'_>,
        target: &Target,
        named_cluster: Option<&str>,
    ) -> Result<Permit<'_>, Denial> {
        let cluster = self.clusters.choose(target, named_cluster)?;
        let (scope, index) = (scope(caller, target, cluster), self.indexes.get(caller.trust).ok_or(Denial::NoRule)?);
        let mut candidates =
            index.candidates(caller.claims.json(), target, cluster).map(|position| &self.rules[position]);
        let rule = candidates.find(|rule| rule.covers(target, cluster) && rule.when.boolean(&scope) == Ok(true));
        let rule = rule.ok_or(Denial::NoRule)?;

        let refuse = |why: Fault| Denial::Rule { rule: rule.name.clone(), why };
        if rule.audience.is_some() && named_cluster.is_some() {
            return Err(refuse(Fault::Value(
                "its token has an audience of its own, and no cluster accepts such a token".to_owned(),
            )));
        }
        let identity = rule.identity(caller, target, &scope).map_err(refuse)?;
        if let Some(owner) = self.spelled.get(&identity.audience).filter(|owner| *owner != target) {
            return Err(Denial::Spelled { audience: identity.audience, owner: owner.clone() });
        }
        Ok(Permit { rule, target: target.clone(), cluster: cluster.filter(|_| rule.audience.is_none()), identity })
    }

    /// Each rule in turn, up to the one that decides. Slower than [`Policy::decide`], and for saying why.
    pub fn walk<'a>(
        &'a self,
        caller: Caller<'a>,
        target: &'a Target,
        named_cluster: Option<&str>,
    ) -> impl Iterator<Item = (&'a Rule, Outcome)> + use<'a> {
        let chosen = self.clusters.choose(target, named_cluster);
        let (mut is_over, cluster) = (chosen.is_err(), chosen.unwrap_or_default());
        let scope = scope(caller, target, cluster);
        self.rules.iter().map_while(move |rule| {
            let outcome = match rule {
                _ if is_over => return None,
                _ if rule.trust != caller.trust => Outcome::OtherTrust,
                _ if !rule.covers(target, cluster) => Outcome::OtherTargets,
                _ => rule.when.boolean(&scope).map_or_else(Outcome::WhenFailed, |holds| {
                    if holds { Outcome::Matches } else { Outcome::WhenFalse }
                }),
            };
            is_over = outcome == Outcome::Matches;
            Some((rule, outcome))
        })
    }
}

fn scope<'a>(caller: Caller<'a>, target: &'a Target, cluster: Option<&'a str>) -> Scope<'a> {
    let mut scope = Scope::default();
    scope.bind("claims", caller.claims.json());
    let fields =
        [("namespace", target.namespace()), ("secret", target.secret()), ("cluster", cluster.unwrap_or_default())];
    scope.bind_texts("target", &fields);
    scope
}

impl<'p> Permit<'p> {
    pub fn rule(&self) -> &'p Rule {
        self.rule
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    pub fn cluster(&self) -> Option<&'p str> {
        self.cluster
    }

    pub fn into_identity(self) -> Identity {
        self.identity
    }

    /// Whether the audience needs an owner. One that no pair could spell, like `sts.amazonaws.com`, is shared.
    pub fn needs_owner(&self) -> bool {
        self.rule.audience.is_none() || Target::readings(&self.identity.audience).next().is_some()
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::OtherTrust => f.write_str("it is for another trust"),
            Self::OtherTargets => f.write_str("its targets do not cover"),
            Self::WhenFalse => f.write_str("`when` is false"),
            Self::WhenFailed(failure) => write!(f, "`when` failed: {failure}"),
            Self::Matches => f.write_str("matches"),
        }
    }
}
