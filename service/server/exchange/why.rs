//! Telling a caller why its own company JWT gets no token for a target, without showing it the rules.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ExchangeError, authenticate, draft, error::audience_taken, policy::for_the_caller};
use crate::{
    domain::{
        policy::{Budget, Caller, Denial, Fault, Outcome, expression::Failure},
        targets::{Name, Target, Wanted},
        text::quoted,
    },
    infra::clock,
    server::{
        Server,
        issuers::Signed,
        roles::{AdminError, Operator},
    },
};

const MOST_CLAIMS_NAMED: usize = 10;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WhyQuestion {
    /// A company JWT of the same subject as the bearer. It is not used up.
    pub jwt: String,
    #[schema(example = "team-a/deployer")]
    pub target: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WhyAnswer {
    pub allowed: bool,
    pub reason: String,
}

impl Server {
    /// Takes the steps of an exchange that change nothing.
    pub async fn why(&self, operator: &Operator, question: &WhyQuestion) -> Result<WhyAnswer, AdminError> {
        let wanted = question.target.parse::<Wanted>().map_err(|error| AdminError::Invalid(error.to_string()))?;
        let Name::Pair(target) = &wanted.name else {
            return Err(AdminError::Invalid("write the target with a slash, as namespace/secret".to_owned()));
        };
        // Before the turn, because this may wait for an issuer's keys.
        let signed = authenticate(&operator.context.live, &question.jwt).await;
        let _turn = self.begin_reading(operator, "why").await?;
        let outcome = match signed {
            Ok(signed) => {
                // With another's JWT, or with claims of its own choice, a tenant could map the rules.
                let own = &operator.token().claims.brevet;
                if signed.trust().name != own.trust || signed.claims().subject() != own.subject {
                    return Err(AdminError::Forbidden("the company JWT is not your own".to_owned()));
                }
                self.rehearse(operator, &signed, target, &wanted).await
            }
            Err(refusal) => Err(refusal),
        };
        match outcome {
            Ok(()) => Ok(WhyAnswer { allowed: true, reason: format!("policy gives you a token for {wanted}") }),
            Err(ExchangeError::Unavailable(why)) => Err(AdminError::Unavailable(why)),
            Err(refusal) => Ok(WhyAnswer { allowed: false, reason: refusal.to_string() }),
        }
    }

    async fn rehearse(
        &self,
        operator: &Operator,
        signed: &Signed<'_>,
        target: &Target,
        wanted: &Wanted,
    ) -> Result<(), ExchangeError> {
        let (config, trust, micros) = (operator.config(), signed.trust(), clock::micros());
        let expires = signed.claims().check(&trust.audiences, trust.clock_skew, micros / 1_000_000)?;
        let (needs_owner, claims) = {
            let caller = Caller { trust: &trust.name, claims: signed.claims(), budget: &Budget::default() };
            let permit = config.policy.decide(caller, target, wanted.cluster.as_deref());
            let permit = permit.map_err(|denial| describe(operator, denial, caller, target, wanted))?;
            let (needs_owner, algorithm) = (permit.needs_owner(), permit.rule().algorithm);
            let mut claims = draft(config, permit, signed, micros, expires)?;
            self.check_and_stamp(config, signed, &self.keys.ring_owned(), algorithm, &mut claims)?;
            (needs_owner, claims)
        };
        match self.store.owner_of(&claims.aud).await? {
            Some(owner) if needs_owner && owner != *target => Err(audience_taken(&claims.aud)),
            _ => Ok(()),
        }
    }
}

/// Names the claims that decided, and neither a rule nor a value that one demands.
fn describe(
    operator: &Operator,
    denial: Denial,
    caller: Caller<'_>,
    target: &Target,
    wanted: &Wanted,
) -> ExchangeError {
    let is_unexplained = match &denial {
        Denial::Rule { why: Fault::Expression(_, failure), .. } => *failure != Failure::TooCostly,
        other => *other == Denial::NoRule,
    };
    if !is_unexplained || caller.claims.has_groups_overage() {
        return for_the_caller(denial, caller, wanted);
    }
    // Otherwise the answer would tell which of a neighbour's targets have rules.
    if !operator.sees(target.namespace()) {
        return ExchangeError::Denied(operator.not_yours(target.namespace()));
    }
    if let Denial::Rule { why: Fault::Expression(key, failure), .. } = denial {
        return ExchangeError::Denied(match failure {
            Failure::Missing(claim) => {
                format!("a rule matches, but needs the claim {}, which your JWT lacks", quoted(&claim))
            }
            _ => format!("a rule matches, but cannot make the token's {key} from your claims: tell Brevet's operator"),
        });
    }

    let (mut is_covered, mut read) = (false, BTreeSet::new());
    let caller = Caller { budget: &Budget::default(), ..caller };
    for (rule, outcome) in operator.config().policy.walk(caller, target, wanted.cluster.as_deref()) {
        if matches!(outcome, Outcome::WhenFalse | Outcome::WhenFailed(_)) {
            is_covered = true;
            read.extend(&rule.when.claims_read().names);
        }
    }
    if !is_covered {
        let fix = "check its spelling, or ask Brevet's operator for a rule";
        return ExchangeError::Denied(format!("no rule gives {wanted} to any JWT of your issuer: {fix}"));
    }
    let mut reason = format!("there are rules for {wanted}, and your JWT meets none of them");
    let (present, missing): (Vec<_>, Vec<_>) =
        read.into_iter().partition(|name| caller.claims.json().get(name).is_some());
    for (claims, words) in [(missing, "it lacks claims that they read"), (present, "of its claims, they read")] {
        let names: Vec<_> = claims.into_iter().take(MOST_CLAIMS_NAMED).map(|name| quoted(name)).collect();
        reason.extend((!names.is_empty()).then(|| format!("; {words}: {}", names.join(", "))));
    }
    ExchangeError::Denied(reason)
}
