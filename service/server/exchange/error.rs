//! Why an exchange gives no token.

use std::time::Duration;

use crate::{
    config::values::Rate, observe::audit::Stalled, revocation::Refusal, server::mirror::Stale, store::StoreError,
    support::text::quoted, targets::TargetError, tokens::company::Flaw,
};

/// What the caller is told. The audit log may be told more.
#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error(transparent)]
    Jwt(#[from] Flaw),
    #[error("the company JWT has bought a token already, and its issuer is singleUse: get a fresh one")]
    Spent,
    #[error("the company JWT is refused: {0}")]
    Cutoff(Refusal),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error("{0}")]
    Denied(String),
    #[error("no token is issued: {0}")]
    Blocked(Refusal),
    #[error("over the limit of {rate} for this subject and namespace: reuse a token until it nears its end")]
    RateLimited { rate: Rate, wait: Duration },
    #[error("{0}")]
    Unavailable(String),
}

pub(super) fn taken(audience: &str) -> ExchangeError {
    ExchangeError::Denied(format!("the audience {} belongs to another target: rename the Secret", quoted(audience)))
}

impl From<Stale> for ExchangeError {
    fn from(stale: Stale) -> Self {
        Self::Unavailable(stale.to_string())
    }
}

impl From<Stalled> for ExchangeError {
    fn from(stalled: Stalled) -> Self {
        Self::Unavailable(stalled.to_string())
    }
}

impl From<StoreError> for ExchangeError {
    /// The cause may name hosts and roles, so it goes to the log and not to the caller.
    fn from(error: StoreError) -> Self {
        tracing::warn!("an exchange needed the database: {error}");
        Self::Unavailable("this exchange needs the database, which is not answering".to_owned())
    }
}
