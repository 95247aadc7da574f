//! What an apiserver asks: whose token is this, may this user do that, may it create this, and may this go to that member.

pub mod access;
pub mod admission;
pub mod placement;
pub mod token;

use serde_json::json;

use super::{
    config::{Config, clusters::ClusterSettings},
    context::Context,
};
use crate::{
    domain::{
        authorization::{Agent, Request},
        policy::Cluster,
        text::quoted,
        tokens::TokenFacts,
    },
    infra::net::listener::Peer,
};

const UNKNOWN: &str = "this follower has no settings for the cluster: its server has not answered, or no longer has it";

/// A request from a caller that may ask about this cluster. Only [`Webhook::authenticate`] makes one.
pub struct Webhook<'c> {
    context: &'c Context,
    cluster: &'c Cluster,
    settings: &'c ClusterSettings,
}

#[derive(Debug, thiserror::Error)]
pub enum CallerError {
    #[error("the config has no cluster {}: check the webhook's URL", quoted(.0))]
    UnknownCluster(String),
    #[error("the caller is not the apiserver of {0}: {1}")]
    Unauthorized(String, String),
}

/// The user that an access or admission review is about.
pub struct User<'a> {
    pub name: &'a str,
    pub credential: Credential<'a>,
    /// What the gate put in the user's extras to show that the request passed its guard.
    pub mark: Option<&'a str>,
}

/// What a user shows of a Brevet token. The token itself is not in these reviews: a token review put its facts in the
/// user's extras, and the apiserver passes those on.
pub enum Credential<'a> {
    Token(TokenFacts<'a>),
    /// Extras of Brevet's that no token review of this version wrote.
    Unreadable,
    /// A token's group, but not its extras.
    GroupOnly,
    /// Nothing of Brevet's: a certificate or a service account, say.
    Other,
}

/// The answer to an access or admission review.
pub enum Verdict {
    Allowed,
    /// The next authorizer decides.
    NoOpinion,
    Denied(String),
    /// Denied but for the cluster's `auditOnly`.
    WouldDeny(String),
}

impl<'c> Webhook<'c> {
    /// Finds the cluster that the URL names, and checks the caller against its `callerTokenFile` and `callerCaFile`.
    pub fn authenticate(
        context: &'c Context,
        name: &str,
        bearer: Option<&str>,
        peer: &Peer,
    ) -> Result<Self, CallerError> {
        let check = || {
            let (cluster, settings) =
                context.config().cluster(name).ok_or_else(|| CallerError::UnknownCluster(name.to_owned()))?;
            settings.callers.check(bearer, peer).map_err(|why| CallerError::Unauthorized(name.to_owned(), why))?;
            // Without a credential to ask for, anybody may be calling in this cluster's name.
            if settings.callers.demands_credential() {
                context.account.identify(("cluster", name));
            }
            Ok(Self { context, cluster, settings })
        };
        check().inspect_err(|error: &CallerError| {
            context.audit_refusal(&[], "caller.refused", json!({"route": "webhook", "reason": error.to_string()}));
        })
    }

    /// Whether a live token works here. `config` is the request's own, or a later one that a follower has waited for.
    fn admit(&self, config: &Config, token: &TokenFacts<'_>) -> Result<(), String> {
        config.cluster(&self.cluster.name).map_or(self.cluster, |(cluster, _)| cluster).admit(token)
    }

    /// A follower that knows nothing of its cluster must not leave an agent to RBAC, nor a token unchecked.
    fn is_in_the_dark_about(&self, user: &User<'_>) -> bool {
        self.settings.is_unknown
            && (!matches!(user.credential, Credential::Other) || Agent::of(user.name, false).is_some())
    }

    /// A denial by policy, which `auditOnly` turns into a warning.
    fn deny(&self, reason: String) -> Verdict {
        if self.settings.audit_only { Verdict::WouldDeny(reason) } else { Verdict::Denied(reason) }
    }

    /// Writes the audit line of a request that is denied, or would be. `events` are the names for those two cases.
    fn audit(&self, events: [&'static str; 2], user: &User<'_>, request: &Request<'_>, verdict: &Verdict) {
        let (event, reason) = match verdict {
            Verdict::Allowed | Verdict::NoOpinion => return,
            Verdict::Denied(reason) => (events[0], reason),
            Verdict::WouldDeny(reason) => (events[1], reason),
        };
        let mut line = json!({
            "cluster": self.cluster.name, "username": user.name, "request": request.to_string(), "reason": reason,
        });
        if let Some(token) = user.token() {
            line["jti"] = token.id.into();
        }
        self.context.audit_refusal(&[user.name], event, line);
    }
}

impl<'a> User<'a> {
    fn token(&self) -> Option<&TokenFacts<'a>> {
        if let Credential::Token(facts) = &self.credential { Some(facts) } else { None }
    }
}

impl Verdict {
    /// The `result` label of its metric.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::NoOpinion => "no_opinion",
            Self::Denied(_) => "denied",
            Self::WouldDeny(_) => "would_deny",
        }
    }
}
