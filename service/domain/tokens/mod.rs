//! Brevet's own tokens, and the company JWTs that are exchanged for them.

pub mod company;
pub mod extra;
pub mod id;
pub mod jwks;
pub mod jws;
pub mod public_key;

use serde::{Deserialize, Serialize};

/// The trust of the tokens that `brevet admin-token` makes. No config may use the name.
pub const OWN_TRUST: &str = "brevet";
/// No token lives longer, which is what lets old revocations be swept.
pub const LONGEST_TTL: i64 = 24 * 3600;
pub const ADMIN_TOKEN_TTL: i64 = 15 * 60;
/// The largest token that Brevet issues: it still fits the body of `/revoke`.
pub const LARGEST: usize = 48 << 10;
/// With `brevet/` before it and `@cluster` after it, the target of a token that opens that cluster's feed.
pub const FOLLOW: &str = "follow";
/// The version of the `brevet` claim.
pub const VERSION: u32 = 1;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema, utoipa::ToSchema,
)]
pub enum Algorithm {
    #[default]
    ES256,
    RS256,
}

impl Algorithm {
    pub const ALL: [Self; 2] = [Self::ES256, Self::RS256];

    pub fn name(self) -> &'static str {
        match self {
            Self::ES256 => "ES256",
            Self::RS256 => "RS256",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|algorithm| algorithm.name().eq_ignore_ascii_case(name))
    }
}

/// The claims of a Brevet token.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Claims {
    pub iss: String,
    /// The user name.
    pub sub: String,
    pub aud: String,
    pub iat: i64,
    pub nbf: i64,
    pub exp: i64,
    pub jti: String,
    pub groups: Vec<String>,
    pub brevet: Provenance,
}

/// What the token is for, and how it came to be.
#[derive(Clone, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Provenance {
    /// The version of this object.
    pub v: u32,
    pub namespace: String,
    pub secret: String,
    /// The one cluster that accepts the token, or null.
    pub cluster: Option<String>,
    pub trust: String,
    /// The company JWT's `sub`.
    pub subject: String,
    pub rule: String,
    /// How far the revocation log had got when the token was issued.
    pub position: i64,
    /// The authorization webhook keeps the token inside its namespace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confined: bool,
    /// In a token for `brevet/tenant`: the namespaces that its holder looks after.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
}

/// All that decides whether a token still works. It comes from a token, or from what a review told an apiserver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TokenFacts<'a> {
    pub id: &'a str,
    pub key: &'a str,
    pub trust: &'a str,
    pub subject: &'a str,
    pub username: &'a str,
    pub namespace: &'a str,
    pub secret: &'a str,
    pub cluster: Option<&'a str>,
    /// Empty if the facts come from a review by 0.1.0, which does not pass the rule on.
    pub rule: &'a str,
    pub position: i64,
    pub expires: i64,
    pub confined: bool,
}

impl Claims {
    /// `key` is the id of the key that signs them.
    pub fn facts<'a>(&'a self, key: &'a str) -> TokenFacts<'a> {
        TokenFacts {
            id: &self.jti,
            key,
            trust: &self.brevet.trust,
            subject: &self.brevet.subject,
            username: &self.sub,
            namespace: &self.brevet.namespace,
            secret: &self.brevet.secret,
            cluster: self.brevet.cluster.as_deref(),
            rule: &self.brevet.rule,
            position: self.brevet.position,
            expires: self.exp,
            confined: self.brevet.confined,
        }
    }
}

impl TokenFacts<'_> {
    pub fn target(&self) -> String {
        [self.namespace, "/", self.secret].concat()
    }

    /// Whether the token is for `brevet/<secret>`.
    pub fn is_for_brevet(&self, secret: &str) -> bool {
        self.namespace == crate::domain::targets::BREVET && self.secret == secret
    }
}

/// Whether it has the `brevet` claim, which anybody could have written.
pub fn claims_to_be_brevets(token: &str) -> bool {
    #[derive(Deserialize)]
    struct Marked {
        #[serde(rename = "brevet")]
        _brevet: serde::de::IgnoredAny,
    }
    token.len() <= LARGEST && jws::unverified_claims::<Marked>(token.trim()).is_some()
}

/// The group that every token carries, so that one RoleBinding serves a tenant.
pub fn namespace_group(namespace: &str) -> String {
    ["brevet:namespace:", namespace].concat()
}
