//! The access review: may this user make this request?
//!
//! An apiserver takes an error as no opinion, and lets RBAC decide. So this review is never shed, and whatever it
//! cannot tell, it denies.

use super::{Credential, UNKNOWN, User, Verdict, Webhook};
use crate::{
    domain::{
        authorization::{self, Agent, Request},
        tokens::TokenFacts,
    },
    server::{Role, Server},
};

const UNREADABLE: &str = "the user's brevet.dev/ extras are not as a review gave them: a proxy must pass each on once";
const GROUP_ONLY: &str = "the user has a brevet: group but no token that can be checked. If this is Karmada's cluster \
    proxy, set proxied: true on the cluster; else let only the token webhook authenticate Brevet's tokens";

pub struct Decision {
    pub verdict: Verdict,
    /// Also true for a request that only `auditOnly` lets around the gate: its agent may have no RBAC to fall back on.
    pub is_allowed: bool,
}

impl Server {
    /// Decides one access review, and audits a denial.
    pub async fn review_access(&self, webhook: &Webhook<'_>, user: &User<'_>, request: &Request<'_>) -> Decision {
        // 1. If the user signed in with a Brevet token, does that still work? The apiserver may have cached its yes.
        //    `auditOnly` does not soften this.
        let denial = match &user.credential {
            _ if webhook.is_in_the_dark_about(user) => Some(Verdict::Denied(UNKNOWN.to_owned())),
            Credential::Token(token) => self.recheck(webhook, token).await.err().map(Verdict::Denied),
            Credential::Unreadable => Some(Verdict::Denied(UNREADABLE.to_owned())),
            Credential::GroupOnly if !may_be_proxied(webhook, user) => Some(webhook.deny(GROUP_ONLY.to_owned())),
            Credential::Other => self.why_agent_is_unjudged(webhook, user).map(|why| webhook.deny(why)),
            Credential::GroupOnly => None,
        };

        // 2. Is the request within a confined token's namespace, or among those that a karmada-agent may make?
        let agents = webhook.settings.agents.as_ref();
        let verdict = denial.unwrap_or_else(|| match authorization::decide(agents, user.name, user.token(), request) {
            authorization::Verdict::Allow(_) => Verdict::Allowed,
            authorization::Verdict::Deny(why) => webhook.deny(why),
            authorization::Verdict::NoOpinion => Verdict::NoOpinion,
        });

        // 3. Did an agent's request pass the gate, where it must?
        let is_granted = matches!(verdict, Verdict::Allowed);
        let guarded = webhook.settings.guard.as_ref().zip(Agent::of(user.name, user.token().is_some()));
        let verdict = match guarded.filter(|_| is_granted).map(|(guard, agent)| guard.check_mark(agent, user.mark)) {
            Some(Err(why)) => webhook.deny(why),
            Some(Ok(())) | None => verdict,
        };

        webhook.audit(["access.denied", "access.would_deny"], user, request, &verdict);
        Decision { is_allowed: is_granted && !matches!(verdict, Verdict::Denied(_)), verdict }
    }

    /// An agent with a certificate has no token to go stale. But a follower's rules for agents age with its feed.
    fn why_agent_is_unjudged(&self, webhook: &Webhook<'_>, user: &User<'_>) -> Option<String> {
        let is_judged = self.role == Role::Follower && webhook.settings.agents.is_some();
        Agent::of(user.name, false).filter(|_| is_judged)?;
        self.snapshot_within(webhook.settings.staleness.agents.0).err().map(|stale| stale.to_string())
    }

    /// Everything that can have changed since the token review: expiry, revocation, the trust, the key and the cluster.
    async fn recheck(&self, webhook: &Webhook<'_>, token: &TokenFacts<'_>) -> Result<(), String> {
        let check = async {
            self.catch_up_with(webhook.context, token).await.map_err(|why| why.to_string())?;
            let newer = self.catch_up_with_trust(webhook.context, token).await.map_err(|why| why.to_string())?;
            let config = newer.as_ref().map_or(webhook.context.config(), |live| &live.config);
            self.check(config, token).map_err(|why| why.to_string())?;
            webhook.admit(config, token)
        };
        check.await.map_err(|why| format!("the token is refused: {why}"))
    }
}

/// Karmada's cluster proxy passes on a user's groups but not its extras. An agent never comes that way, and one without
/// its extras would pass for an agent with a certificate.
fn may_be_proxied(webhook: &Webhook<'_>, user: &User<'_>) -> bool {
    webhook.settings.proxied && Agent::of(user.name, true).is_none()
}
