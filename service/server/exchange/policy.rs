//! Asking policy about an exchange, and telling a refused caller no more than it may know.

use super::{
    error::{ExchangeError, audience_taken},
    record::AuditRecord,
};
use crate::{
    domain::{
        policy::{Caller, Denial, Fault, GROUPS_OVERAGE, Outcome, Permit, Policy, expression::Failure},
        targets::{Name, Target, Wanted},
        text::quoted,
    },
    server::{Server, config::Config},
};

/// How many rules' outcomes go into the audit line of a refusal.
const MOST_RULES_LISTED: usize = 10;

impl Server {
    /// The permit of the first rule that gives this caller a token for the target.
    pub(super) async fn authorize<'a>(
        &self,
        config: &'a Config,
        caller: Caller<'_>,
        wanted: &Wanted,
        record: &mut AuditRecord<'a>,
    ) -> Result<Permit<'a>, ExchangeError> {
        let (policy, cluster) = (&config.policy, wanted.cluster.as_deref());
        let decision = match &wanted.name {
            Name::Pair(target) => policy.decide(caller, target, cluster),
            Name::Flat(audience) => {
                let owner = self.owner_of(config, caller, audience, cluster).await?;
                let target = policy.read_flat(caller, audience, cluster, owner.as_ref());
                target.and_then(|target| policy.decide(caller, record.target.insert(target), cluster))
            }
        };
        match decision {
            Ok(permit) => {
                record.rule = Some(&permit.rule().name);
                Ok(permit)
            }
            Err(denial) => {
                // Walking every rule is slow, and is of no use for a refusal that will get no audit line.
                let is_audited = |target: &&Target| {
                    self.refusals.has_room(caller.trust, caller.claims.subject(), target.namespace())
                };
                let misses = record
                    .target
                    .as_ref()
                    .filter(is_audited)
                    .map(|target| near_misses(policy, caller, target, cluster));
                record.detail = Some(format!("{denial}{}", misses.unwrap_or_default()));
                Err(for_the_caller(denial, caller, wanted))
            }
        }
    }
}

/// The rules that cover the target and still did not match, each with its reason.
fn near_misses(policy: &Policy, caller: Caller<'_>, target: &Target, cluster: Option<&str>) -> String {
    // This walk has only what the decision left of the budget, and running out here says nothing about a rule.
    let outcomes = policy.walk(caller, target, cluster);
    let outcomes = outcomes.take_while(|(_, outcome)| *outcome != Outcome::WhenFailed(Failure::TooCostly));
    let misses = outcomes.filter(|(_, outcome)| matches!(outcome, Outcome::WhenFalse | Outcome::WhenFailed(_)));
    misses.take(MOST_RULES_LISTED).map(|(rule, outcome)| format!("; rule {}: {outcome}", rule.name)).collect()
}

/// The rules are not the caller's to see, so this names none of them.
pub(super) fn for_the_caller(denial: Denial, caller: Caller<'_>, wanted: &Wanted) -> ExchangeError {
    let refused = format!("policy gives {} no token for {wanted}", quoted(caller.claims.subject()));
    ExchangeError::Denied(match denial {
        Denial::Spelled { audience, .. } => return audience_taken(&audience),
        Denial::Cluster(_) => denial.to_string(),
        Denial::Rule { why: Fault::Value(why), .. } => format!("{refused}: {why}"),
        Denial::TooCostly { .. } | Denial::Rule { why: Fault::Expression(_, Failure::TooCostly), .. } => {
            format!("{refused}: {}; a company JWT with fewer or shorter claims may pass", Failure::TooCostly)
        }
        Denial::MayBeConfined { why, .. } => {
            let cause = match why {
                Failure::Withheld(claim) if claim == "groups" => GROUPS_OVERAGE.to_owned(),
                Failure::Withheld(_) => why.to_string(),
                _ => "a claim does not have the form that it expects".to_owned(),
            };
            format!("{refused}: it cannot tell whether the token must be confined, since {cause}")
        }
        _ if caller.claims.has_groups_overage() => format!("{refused}: {GROUPS_OVERAGE}"),
        Denial::Flat(..) => denial.to_string(),
        _ if matches!(wanted.name, Name::Flat(_)) => {
            format!("{refused}; to name another pair, write it with a slash")
        }
        Denial::NoRule | Denial::Rule { .. } => {
            format!("{refused}; the audit log and `brevet explain` say why, and `brevet why` tells a tenant")
        }
    })
}
