//! The token review: does this token work at this cluster, and whose is it?

use std::sync::Arc;

use serde_json::json;

use super::{UNKNOWN, Webhook};
use crate::{
    domain::{
        authorization::{Agent, guard::Guard},
        tokens,
    },
    server::{
        Server,
        verify::{Rejection, VerifiedToken},
    },
};

pub enum Verdict {
    Accepted(Arc<VerifiedToken>),
    /// It is, or claims to be, one of Brevet's tokens, and does not work here for this reason.
    Refused(String),
    /// Somebody else's credential. An apiserver sends every token that its other authenticators refused.
    Foreign,
    /// This replica cannot tell, for this reason.
    Unavailable(String),
    /// Too many reviews are in progress.
    Shed,
}

impl Server {
    /// Decides one token review, and audits a refusal.
    pub async fn review_token(&self, webhook: &Webhook<'_>, token: &str) -> Verdict {
        let config = webhook.context.config();

        if webhook.settings.is_unknown {
            return if tokens::claims_to_be_brevets(token) {
                Verdict::Unavailable(UNKNOWN.to_owned())
            } else {
                Verdict::Foreign
            };
        }

        // No apiserver sends an empty token. The gate does, to ask whether a real one could be judged.
        if token.is_empty()
            && let Err(stale) = self.snapshot_within(webhook.settings.staleness.longest())
        {
            return Verdict::Unavailable(stale.to_string());
        }

        // 1. Did one of Brevet's keys sign it? A cached token is never shed, since answering is cheaper.
        let verified = match self.recall(token) {
            Some(known) => Ok(known),
            None => match self.reviews_in_flight.enter(webhook.context).await {
                Some(_place) => self.authenticate(webhook.context, token).await,
                None => return Verdict::Shed,
            },
        };
        let token = match verified {
            Ok(token) => token,
            Err(rejection) => return reject(webhook, None, rejection),
        };

        // 2. Is it still good: not expired, not revoked, and from a trust and a key that still exist?
        let facts = token.facts();
        let newer = match self.catch_up_with_trust(webhook.context, &facts).await {
            Ok(newer) => newer,
            Err(rejection) => return reject(webhook, Some(&token), rejection),
        };
        let config = newer.as_ref().map_or(config, |live| &live.config);
        if let Err(rejection) = self.check_token(config, &token) {
            return reject(webhook, Some(&token), rejection);
        }

        // 3. Is it for this cluster?
        match webhook.admit(config, &facts) {
            Ok(()) => Verdict::Accepted(token),
            Err(reason) => refuse(webhook, Some(&token), reason),
        }
    }
}

impl Webhook<'_> {
    /// What a gate must do with the requests of this token's user, if that is an agent on a control plane.
    pub fn guard_for(&self, token: &VerifiedToken) -> Option<&Guard> {
        self.settings.guard.as_ref().filter(|_| Agent::of(&token.claims.sub, true).is_some())
    }
}

impl Verdict {
    /// The `result` label of `brevet_reviews_total`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Accepted(_) => "accepted",
            Self::Refused(_) => "refused",
            Self::Foreign => "foreign",
            Self::Unavailable(_) => "unavailable",
            Self::Shed => "shed",
        }
    }
}

fn reject(webhook: &Webhook<'_>, token: Option<&VerifiedToken>, rejection: Rejection) -> Verdict {
    match rejection {
        Rejection::Foreign => Verdict::Foreign,
        Rejection::Invalid(why) => refuse(webhook, token, why.to_string()),
        Rejection::Stale(_) | Rejection::Unsure | Rejection::Newer => Verdict::Unavailable(rejection.to_string()),
    }
}

/// Writes the audit line. It names the token's holder only if the signature verified, since anybody can write claims.
fn refuse(webhook: &Webhook<'_>, token: Option<&VerifiedToken>, reason: String) -> Verdict {
    let mut line = token.map(VerifiedToken::facts).map_or(json!({}), |token| {
        json!({
            "trust": token.trust, "subject": token.subject, "username": token.username, "target": token.target(),
            "jti": token.id,
        })
    });
    (line["cluster"], line["reason"]) = (webhook.cluster.name.as_str().into(), reason.as_str().into());
    let holder = token.map(VerifiedToken::facts).map(|token| [token.trust, token.subject, token.namespace]);
    webhook.context.audit_refusal(holder.as_ref().map_or(&[], |holder| holder), "review.refused", line);
    Verdict::Refused(reason)
}
