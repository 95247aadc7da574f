//! Why a request gets no certificate. The requester reads these, in the request's condition.

use crate::domain::{text::quoted, time::Span};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("spec.request cannot be read: {0}")]
    Malformed(&'static str),
    /// Another parser, or a verifier, could find a name in it that the rule did not see.
    #[error("{0}")]
    Unsupported(String),
    #[error("the request's signature does not verify")]
    BadSignature,
    #[error("{0}: use ECDSA P-256 or P-384, Ed25519, or RSA of 2048 to 8192 bits, and sign with SHA-256 or SHA-384")]
    WeakKey(&'static str),
    #[error("the request asks for a CA's powers, which no rule can give")]
    CaRequest,
    #[error("no rule permits this request from {}; `brevet approver explain` says why", quoted(.0))]
    NoRule(String),
    #[error("the rules need too many steps to decide this request: ask for fewer or shorter names")]
    TooCostly,
    #[error(
        "the requester signed in with a Brevet token, which can be revoked, and a certificate cannot: the rule needs allowTokenRequesters"
    )]
    TokenRequester,
    #[error("spec.expirationSeconds is required, and must be positive")]
    NoLifetime,
    #[error("the lifetime {asked} is over the rule's maxLifetime of {most}")]
    TooLong { asked: Span, most: Span },
    #[error("the rule does not list the usage {}", quoted(.0))]
    Usage(String),
    #[error("spec.usages needs 'server auth' or 'client auth': a certificate with neither is good for any purpose")]
    NoPurpose,
    #[error("the request names nothing")]
    NoNames,
    #[error("the rule does not allow {0}")]
    Field(&'static str),
    #[error("no rule can give the name {}", quoted(.0))]
    ForbiddenName(String),
    #[error("the name {} matches none of the rule's allowSystemNames", quoted(.0))]
    SystemName(String),
    #[error("the signer cannot sign: {0}")]
    Signer(String),
}

impl Refusal {
    /// A fixed word, for the condition's `reason` and the audit log.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Malformed(_) => "Malformed",
            Self::Unsupported(_) => "Unsupported",
            Self::BadSignature => "BadSignature",
            Self::WeakKey(_) => "WeakKey",
            Self::CaRequest => "CARequest",
            Self::NoRule(_) => "NoRule",
            Self::TooCostly => "TooCostly",
            Self::TokenRequester => "TokenRequester",
            Self::NoLifetime | Self::TooLong { .. } => "Lifetime",
            Self::Usage(_) | Self::NoPurpose => "Usage",
            Self::NoNames => "NoNames",
            Self::Field(_) => "NameField",
            Self::ForbiddenName(_) => "ForbiddenName",
            Self::SystemName(_) => "SystemName",
            Self::Signer(_) => "SignerUnusable",
        }
    }
}
