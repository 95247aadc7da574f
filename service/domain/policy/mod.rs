//! Policy: which rule gives whom a token for what, at which cluster.

mod clusters;
mod cost;
#[cfg(test)]
mod cost_tests;
pub mod expression;
mod index;
mod meter;
pub mod names;
pub mod prefixes;
mod regexes;
mod rule;
mod sandbox;
mod spelled;
mod syntax;
#[cfg(test)]
mod tests;

pub use self::{
    clusters::{Cluster, Clusters},
    cost::Budget,
    rule::{Fault, Identity, Rule, VARIABLES},
    spelled::{Clash, SpelledTargets},
};
use self::{
    expression::{Demand, Failure, Scope},
    index::RuleIndex,
};
use crate::domain::{targets::Target, text::quoted, tokens::company::CompanyClaims};

/// What to tell a caller for whom [`CompanyClaims::has_groups_overage`] holds.
pub const GROUPS_OVERAGE: &str = "the company JWT has no groups, only Azure's pointer to them, which it sends for over 200 \
    groups and Brevet does not follow: have it send only the groups assigned to the application, or use app roles";

#[derive(Default)]
pub struct Policy {
    rules: Vec<Rule>,
    /// The rules of each trust.
    indexes: foldhash::HashMap<String, RuleIndex>,
    pub clusters: Clusters,
    spelled: SpelledTargets,
}

/// Who is asking.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub trust: &'a str,
    pub claims: &'a CompanyClaims,
    /// One for the whole exchange, however many questions that puts to policy.
    pub budget: &'a Budget,
}

/// A rule's consent to a token. Only [`Policy::decide`] makes one, and nothing is issued without one.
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
    #[error("the rule {rule} cannot be decided: {}", Failure::TooCostly)]
    TooCostly { rule: String },
    #[error("the rule {rule} confines, and its `when` failed: {why}; so the rule {wider} gives no unconfined token")]
    MayBeConfined { rule: String, why: Failure, wider: String },
    #[error("the audience {} belongs to {owner}, which the config spells out", quoted(.audience))]
    Spelled { audience: String, owner: Target },
}

/// What one rule makes of a request.
#[derive(Debug, PartialEq)]
pub enum Outcome {
    OtherTrust,
    OtherTargets,
    WhenFalse,
    WhenFailed(Failure),
    Matches,
}

impl Policy {
    /// Refuses two pairs that are spelled out and spell one audience.
    pub fn new(rules: Vec<Rule>, clusters: Clusters) -> Result<Self, Clash> {
        let accepted = clusters.all().iter().flat_map(|cluster| &cluster.accepts);
        let spelled = SpelledTargets::new(rules.iter().flat_map(|rule| &rule.targets).chain(accepted))?;
        let mut policy = Self { clusters, spelled, ..Self::default() };
        for (position, rule) in rules.iter().enumerate() {
            policy.indexes.entry(rule.trust.clone()).or_default().add(position, rule);
        }
        Ok(Self { rules, ..policy })
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Whether a rule of this trust sets `audience`.
    pub fn has_own_audiences(&self, trust: &str) -> bool {
        self.indexes.get(trust).is_some_and(|index| index.has_own_audiences)
    }

    pub fn spelled(&self) -> &SpelledTargets {
        &self.spelled
    }

    /// The target that an audience such as `team-a-db` stands for: its owner or, while it has none, the one target
    /// that spells it and that this caller may have. `owner` is what the store says.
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
        let mut granted = None;
        for target in Target::readings(audience) {
            match self.decide(caller, &target, named_cluster) {
                Ok(_) if granted.is_some() => return Err(Denial::Flat(audience.to_owned(), "more than one")),
                Ok(_) => granted = Some(target),
                // This may be the target that is meant, so no other may be given in its place.
                Err(doubt @ Denial::MayBeConfined { .. }) => return Err(doubt),
                Err(denial) if caller.budget.is_spent() => return Err(denial),
                Err(_) => {}
            }
        }
        granted.ok_or_else(|| Denial::Flat(audience.to_owned(), "none"))
    }

    /// The first rule that matches decides.
    pub fn decide(
        &self,
        caller: Caller<'_>,
        target: &Target,
        named_cluster: Option<&str>,
    ) -> Result<Permit<'_>, Denial> {
        let cluster = self.clusters.choose(target, named_cluster)?;
        let scope = scope(caller, target, cluster);
        let rule = first_match(self.candidates(caller, target, cluster).map(|position| &self.rules[position]), &scope)?;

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

    /// Each rule in turn, up to the one that decides, for saying why. It evaluates the same `when`s as
    /// [`Policy::decide`], so with the same budget the two agree.
    pub fn walk<'a>(
        &'a self,
        caller: Caller<'a>,
        target: &'a Target,
        named_cluster: Option<&str>,
    ) -> impl Iterator<Item = (&'a Rule, Outcome)> + use<'a> {
        let chosen = self.clusters.choose(target, named_cluster);
        let (mut is_over, cluster) = (chosen.is_err(), chosen.unwrap_or_default());
        let scope = scope(caller, target, cluster);
        let mut candidates = self.candidates(caller, target, cluster).peekable();
        self.rules.iter().enumerate().map_while(move |(position, rule)| {
            let outcome = match rule.when.demand() {
                _ if is_over => return None,
                _ if rule.trust != caller.trust => Outcome::OtherTrust,
                _ if candidates.next_if_eq(&position).is_some() => match rule.when.boolean(&scope) {
                    Ok(true) => Outcome::Matches,
                    Ok(false) => Outcome::WhenFalse,
                    Err(failure) => Outcome::WhenFailed(failure),
                },
                Some(demand) if rule.covers(target, cluster) => unmet(demand, caller.claims, &scope),
                _ => Outcome::OtherTargets,
            };
            is_over = matches!(outcome, Outcome::Matches | Outcome::WhenFailed(Failure::TooCostly));
            Some((rule, outcome))
        })
    }

    /// The positions of the rules that cover the target, and whose `when` has to be evaluated.
    fn candidates<'a>(
        &'a self,
        caller: Caller<'a>,
        target: &'a Target,
        cluster: Option<&'a str>,
    ) -> impl Iterator<Item = usize> + use<'a> {
        let index = self.indexes.get(caller.trust).into_iter();
        let positions = index.flat_map(move |index| index.candidates(caller.claims.json(), target, cluster));
        positions.filter(move |position| self.rules[*position].covers(target, cluster))
    }
}

/// A rule whose `when` fails does not match. A missing claim is an answer, since issuers leave out `groups` for a
/// member of none. Any other failure is doubt, which must not widen what a caller gets: the rule that failed may have
/// been the one to confine it.
fn first_match<'p>(rules: impl Iterator<Item = &'p Rule>, scope: &Scope<'_>) -> Result<&'p Rule, Denial> {
    let mut undecided: Option<(&Rule, Failure)> = None;
    for rule in rules {
        match rule.when.boolean(scope) {
            Ok(true) => {
                let Some((confining, why)) = undecided.filter(|_| !rule.confine) else { return Ok(rule) };
                return Err(Denial::MayBeConfined { rule: confining.name.clone(), why, wider: rule.name.clone() });
            }
            // A caller can cause this with large claims, and must not get to choose which rules are skipped.
            Err(Failure::TooCostly) => return Err(Denial::TooCostly { rule: rule.name.clone() }),
            Err(Failure::Missing(_)) => {}
            Err(why) if rule.confine && undecided.is_none() => undecided = Some((rule, why)),
            Ok(false) | Err(_) => {}
        }
    }
    Err(Denial::NoRule)
}

/// Why the index passed over a rule.
fn unmet(demand: &Demand, claims: &CompanyClaims, scope: &Scope<'_>) -> Outcome {
    match claims.json().get(&demand.claim) {
        None => Outcome::WhenFailed(scope.missing(&demand.claim)),
        Some(claim) if demand.is_membership && !claim.is_array() && !claim.is_object() => {
            Outcome::WhenFailed(Failure::Other(format!("{} is not a list", quoted(&demand.claim))))
        }
        Some(_) => Outcome::WhenFalse,
    }
}

fn scope<'a>(caller: Caller<'a>, target: &'a Target, cluster: Option<&'a str>) -> Scope<'a> {
    let mut scope = Scope::new(caller.budget);
    scope.bind("claims", caller.claims.json());
    scope.withhold(caller.claims.withheld());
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

    /// An audience that looks like `<namespace>-<secret>` belongs to one target. Any other, such as
    /// `sts.amazonaws.com`, may be shared.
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
