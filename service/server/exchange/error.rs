//! Why an exchange gives no token.

use std::time::Duration;

use crate::{
    domain::{
        revocation::Refusal,
        targets::TargetError,
        text::{oauth_text, quoted},
        time::rfc3339,
        tokens::company::{JwtError, SIGN_IN_AGAIN},
    },
    infra::observe::audit::AuditStalled,
    server::{config::values::Rate, mirror::Stale, store::StoreError},
};

/// What the caller is told. The audit log may be told more.
#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    /// The request is not a token exchange that Brevet can read.
    #[error("{description}")]
    Malformed { code: &'static str, description: String },
    #[error("too many exchanges are in progress: try again")]
    Shed,
    #[error(transparent)]
    Jwt(#[from] JwtError),
    #[error("the company JWT has been exchanged already, and its issuer is singleUse: get a fresh one")]
    Spent,
    #[error("the company JWT is refused: {0}")]
    Cutoff(Refusal),
    #[error("the company JWT's subject {SIGN_IN_AGAIN}, at {} or later", rfc3339(.0 + 1))]
    SignInAgain(i64),
    #[error(transparent)]
    Target(#[from] TargetError),
    #[error("{0}")]
    Denied(String),
    #[error("no token is issued: {0}")]
    Blocked(Refusal),
    #[error("over the limit of {rate} for this subject and namespace: reuse a token until it nears its end")]
    RateLimited { rate: Rate, wait: Duration },
    #[error(
        "the namespace {namespace} has its quota of {most} audiences, and this one is new: use a name that it has \
         already, or ask an administrator to run `brevet audiences release` or to raise maxAudiencesPerNamespace"
    )]
    OverQuota { namespace: String, most: usize },
    #[error("too many of this subject's exchanges are being refused, so wait before the next; this one too: {refusal}")]
    TooManyRefusals { refusal: Box<Self>, wait: Duration },
    #[error("too many exchanges of this subject or namespace are waiting for the database: send fewer at once")]
    OverShare,
    #[error("{0}")]
    Unavailable(String),
}

impl ExchangeError {
    /// OAuth's `error`.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Malformed { code, .. } => code,
            Self::Jwt(_) | Self::Spent | Self::Cutoff(_) | Self::SignInAgain(_) => "invalid_request",
            Self::Target(_) | Self::Denied(_) | Self::Blocked(_) | Self::OverQuota { .. } => "invalid_target",
            Self::Shed
            | Self::RateLimited { .. }
            | Self::TooManyRefusals { .. }
            | Self::OverShare
            | Self::Unavailable(_) => "temporarily_unavailable",
        }
    }

    /// Whether it counts against the limit on a subject's refusals: it is the caller's fault, and a retry will not help.
    pub(super) fn is_limited(&self) -> bool {
        matches!(
            self,
            Self::Spent
                | Self::Cutoff(_)
                | Self::SignInAgain(_)
                | Self::Denied(_)
                | Self::Blocked(_)
                | Self::OverQuota { .. }
        )
    }

    /// OAuth's `error_description`.
    pub fn description(&self) -> String {
        oauth_text(&self.to_string())
    }

    /// The `result` label of `brevet_exchanges_total`.
    pub(super) fn label(&self) -> &'static str {
        match self {
            Self::Malformed { .. } | Self::Target(_) => "invalid",
            Self::Shed => "shed",
            Self::Jwt(_) | Self::Spent => "jwt_refused",
            Self::Cutoff(_) | Self::SignInAgain(_) | Self::Blocked(_) => "revoked",
            Self::Denied(_) => "denied",
            Self::OverQuota { .. } => "over_quota",
            Self::RateLimited { .. } | Self::TooManyRefusals { .. } | Self::OverShare => "rate_limited",
            Self::Unavailable(_) => "unavailable",
        }
    }
}

pub(super) fn audience_taken(audience: &str) -> ExchangeError {
    ExchangeError::Denied(format!("the audience {} belongs to another target: rename the Secret", quoted(audience)))
}

impl From<Stale> for ExchangeError {
    fn from(stale: Stale) -> Self {
        Self::Unavailable(stale.to_string())
    }
}

impl From<AuditStalled> for ExchangeError {
    fn from(stalled: AuditStalled) -> Self {
        Self::Unavailable(stalled.to_string())
    }
}

impl From<StoreError> for ExchangeError {
    /// The cause may name hosts and roles, so it goes to the log and not to the caller.
    fn from(error: StoreError) -> Self {
        tracing::warn!("an exchange needed the database: {error}");
        let state = match error {
            StoreError::Timeout | StoreError::Unreachable(_) | StoreError::Lost(_) => "is not answering",
            StoreError::ReadOnly(_) => "is read-only",
            StoreError::Busy | StoreError::Locked(_) | StoreError::TooManyConnections(_) => "is busy",
            _ => "cannot be used now: the server's log says why",
        };
        Self::Unavailable(format!("this exchange needs the database, which {state}"))
    }
}
