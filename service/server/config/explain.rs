//! What policy makes of some claims and a target, and why: for `explain`, the admin API and the config's tests.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Config, unknown};
use crate::domain::{
    policy::{Budget, Caller, Denial, Outcome, Permit, Rule},
    targets::{Name, Target, Wanted},
    tokens::{Algorithm, company::CompanyClaims},
};

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub trust: String,
    /// The claims of a company JWT. Only `sub` is required.
    #[schema(value_type = Object)]
    pub claims: serde_json::Map<String, serde_json::Value>,
    #[schema(example = "team-a/deployer")]
    pub target: String,
}

#[derive(Serialize, ToSchema)]
pub struct Explanation {
    pub allowed: bool,
    pub reason: String,
    /// What the token would be.
    #[serde(flatten)]
    pub grant: Option<Grant>,
    /// The rules in order, up to the one that decided.
    pub rules: Vec<Step>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub rule: String,
    #[schema(value_type = String)]
    pub target: Target,
    pub cluster: Option<String>,
    pub username: String,
    pub groups: Vec<String>,
    pub audience: String,
    pub ttl_seconds: i64,
    pub algorithm: Algorithm,
    pub confined: bool,
}

#[derive(Serialize, ToSchema)]
pub struct Step {
    pub rule: String,
    pub outcome: String,
}

/// Fails only on a question that makes no sense. `owner` is who the store says owns a target in the flat form.
pub fn explain(config: &Config, question: &Question, owner: Option<&Target>) -> Result<Explanation, String> {
    answer(config, question, owner, true)
}

/// Like [`explain`], without the walk through every rule.
pub(super) fn decide(config: &Config, question: &Question, owner: Option<&Target>) -> Result<Explanation, String> {
    answer(config, question, owner, false)
}

fn answer(
    config: &Config,
    question: &Question,
    owner: Option<&Target>,
    with_steps: bool,
) -> Result<Explanation, String> {
    if config.trusts.named(&question.trust).is_none() {
        return Err(unknown("trust", &question.trust, config.trusts.all().iter().map(|trust| trust.name.as_str())));
    }
    let claims = CompanyClaims::new(question.claims.clone().into()).map_err(|flaw| flaw.to_string())?;
    let wanted = question.target.parse::<Wanted>().map_err(|error| error.to_string())?;
    let budget = Budget::default();
    let (caller, named) =
        (Caller { trust: &question.trust, claims: &claims, budget: &budget }, wanted.cluster.as_deref());
    let target = match &wanted.name {
        Name::Pair(target) => Ok(target.clone()),
        Name::Flat(audience) => config.policy.read_flat(caller, audience, named, owner),
    };
    let target = match target {
        Ok(target) => target,
        Err(denial) => {
            return Ok(Explanation { allowed: false, reason: denial.to_string(), grant: None, rules: Vec::new() });
        }
    };

    // The walk starts with the budget that the decision starts with, so both come to the same end.
    let walker = Caller { budget: &budget.clone(), ..caller };
    let decision = config.policy.decide(caller, &target, named);
    let step = |(rule, outcome): (&Rule, Outcome)| Step {
        rule: rule.name.clone(),
        outcome: describe(config, &outcome, &target, named),
    };
    let rules = if with_steps { config.policy.walk(walker, &target, named).map(step).collect() } else { Vec::new() };
    let reason = match &decision {
        Ok(permit) => format!("the rule {} matches", permit.rule().name),
        Err(denial @ (Denial::NoRule | Denial::MayBeConfined { .. })) if claims.has_groups_overage() => {
            format!("{denial}; {}", crate::domain::policy::GROUPS_OVERAGE)
        }
        Err(denial) => denial.to_string(),
    };
    Ok(Explanation { allowed: decision.is_ok(), reason, grant: decision.ok().map(Grant::from), rules })
}

fn describe(config: &Config, outcome: &Outcome, target: &Target, named_cluster: Option<&str>) -> String {
    if *outcome != Outcome::OtherTargets {
        return outcome.to_string();
    }
    let cluster = config.policy.clusters.choose(target, named_cluster).unwrap_or_default();
    let at = cluster.map(|cluster| format!("@{cluster}")).unwrap_or_default();
    let reserved = target.reserved_prefix().map(|prefix| format!(" (no wildcard namespace reaches {prefix}…)"));
    format!("{outcome} {target}{at}{}", reserved.unwrap_or_default())
}

impl From<Permit<'_>> for Grant {
    fn from(permit: Permit<'_>) -> Self {
        let (rule, target, cluster) = (permit.rule(), permit.target().clone(), permit.cluster().map(str::to_owned));
        let identity = permit.into_identity();
        Self {
            rule: rule.name.clone(),
            target,
            cluster,
            username: identity.username,
            groups: identity.groups,
            audience: identity.audience,
            ttl_seconds: rule.ttl,
            algorithm: rule.algorithm,
            confined: rule.confine,
        }
    }
}
