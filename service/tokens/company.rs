//! Reading a company JWT and checking its claims. Whose key signed it is for `issuers` to say.

use serde::Deserialize;
use serde_json::Value;

use super::jws::{Parts, decode_json};
use crate::support::{
    clock::rfc3339,
    text::{looks_like_token, quoted},
};

pub const LARGEST: usize = 32 << 10;
const LONGEST_SUBJECT: usize = 1024;
pub const ALGORITHMS: [&str; 10] =
    ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"];

/// A JWT that anybody could have written.
pub struct Unverified<'a> {
    pub parts: Parts<'a>,
    /// One of [`ALGORITHMS`].
    pub algorithm: &'static str,
    pub key_id: Option<String>,
    claims: Value,
}

/// Why a company JWT buys nothing. The caller is told, so none of these may reveal a rule.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("the company JWT is over the limit of 32 KiB: have the IdP put fewer groups in it")]
    TooLarge,
    #[error("the company JWT is encrypted (a JWE): have the IdP issue a signed one")]
    Encrypted,
    #[error(
        "subject_token is not a JWT, which has three parts with dots between; an opaque access token cannot be used"
    )]
    NotAJwt,
    #[error("the company JWT's {0} is not a JSON object in base64url: was it cut short or wrapped?")]
    Malformed(&'static str),
    #[error("the company JWT is unsigned (alg none), which is never accepted")]
    Unsigned,
    #[error("the company JWT is signed with a shared secret (HMAC), which is never accepted: use RS, PS, ES or EdDSA")]
    Hmac,
    #[error("the company JWT's algorithm {} is not supported: use RS, PS, ES or EdDSA", quoted(.0))]
    Algorithm(String),
    #[error("the company JWT has a crit header, and Brevet knows no critical extension")]
    Critical,
    #[error("the company JWT is a logout or security event token, which proves no sign-in")]
    Event,
    #[error("the company JWT has no {0} claim, which is required")]
    Missing(&'static str),
    #[error("the company JWT's {0} claim must be {1}")]
    Shape(&'static str, &'static str),
    #[error("the company JWT is for the audience {}, not for Brevet: ask the IdP for one with the audience {}", quoted(.got), quoted(.wanted))]
    Audience { got: String, wanted: String },
    #[error("the company JWT expired at {}: get a fresh one", rfc3339(*.0))]
    Expired(i64),
    #[error("the company JWT is not valid yet: its {} is {}, further ahead than clockSkew; check the clocks", .0, rfc3339(*.1))]
    Early(&'static str, i64),
    #[error("a Brevet token cannot be exchanged again: send the company JWT")]
    OwnToken,
    #[error("the company JWT has an unknown issuer, {}", quoted(.0))]
    UnknownIssuer(String),
    #[error("the company JWT has an unknown issuer, {}; issuers are compared exactly, and {} is trusted", quoted(.0), quoted(.1))]
    NearIssuer(String, String),
    #[error("the company JWT's issuer publishes no {} signing key with the id {}", .1, quoted(.0))]
    UnknownKey(String, &'static str),
    #[error("the company JWT's signature does not verify")]
    Signature,
    #[error(
        "the key that signed the company JWT belongs to two trusts, so neither is believed: tell Brevet's operator"
    )]
    SharedKey,
}

/// The claims of a company JWT as policy sees them.
#[derive(Debug)]
pub struct CompanyClaims(Value);

/// The fields of the header that count. `jku`, `x5u` and `jwk` are not among them: a token never says where keys are.
#[derive(Deserialize)]
struct Header {
    alg: Option<String>,
    kid: Option<Value>,
    typ: Option<Value>,
    #[serde(default, deserialize_with = "is_present")]
    crit: bool,
}

impl<'a> Unverified<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Flaw> {
        let text = text.trim().trim_start_matches('\u{feff}');
        let text = text.strip_prefix("Bearer ").unwrap_or(text);
        if text.len() > LARGEST {
            return Err(Flaw::TooLarge);
        }
        let not_a_jws = || if text.matches('.').count() == 4 { Flaw::Encrypted } else { Flaw::NotAJwt };
        let parts = Parts::split(text).ok_or_else(not_a_jws)?;
        let header: Header = decode_json(parts.header).ok_or(Flaw::Malformed("header"))?;
        let algorithm = match header.alg.as_deref().unwrap_or("none") {
            none if none.eq_ignore_ascii_case("none") => return Err(Flaw::Unsigned),
            hmac if hmac.starts_with("HS") => return Err(Flaw::Hmac),
            "Ed25519" => "EdDSA",
            other => {
                ALGORITHMS.into_iter().find(|known| *known == other).ok_or_else(|| Flaw::Algorithm(other.into()))?
            }
        };
        if header.crit {
            return Err(Flaw::Critical);
        }
        let kind = header.typ.as_ref().and_then(Value::as_str).unwrap_or_default();
        if kind.ends_with("logout+jwt") || kind.ends_with("secevent+jwt") {
            return Err(Flaw::Event);
        }
        let claims = decode_json(parts.payload).filter(Value::is_object).ok_or(Flaw::Malformed("payload"))?;
        Ok(Self { parts, algorithm, key_id: header.kid.and_then(key_id), claims })
    }

    pub fn issuer(&self) -> Result<&str, Flaw> {
        text_claim(&self.claims, "iss")
    }

    /// The claims, for a caller that has verified the signature or has no need to.
    pub fn into_claims(self) -> Result<CompanyClaims, Flaw> {
        CompanyClaims::new(self.claims)
    }
}

/// A `kid` as text; a few issuers write a number.
pub fn key_id(value: Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

impl CompanyClaims {
    pub fn new(mut claims: Value) -> Result<Self, Flaw> {
        let subject = text_claim(&claims, "sub")?;
        // The subject travels in HTTP headers, which trim it, and must be typed exactly to revoke it.
        if subject.len() > LONGEST_SUBJECT || subject.contains(char::is_control) || subject.trim() != subject {
            return Err(Flaw::Shape("sub", "at most 1024 bytes, with no control character and no space around it"));
        }
        // The admin API refuses to store a token, so such a subject could never be revoked.
        if looks_like_token(subject) {
            return Err(Flaw::Shape("sub", "a name, not something that looks like a token"));
        }
        // Some IdPs write a list of one as a string. It must never turn membership into a substring test.
        for name in ["groups", "aud"] {
            if let Some(one) = claims.get_mut(name).filter(|value| value.is_string()) {
                *one = Value::Array(vec![one.take()]);
            }
        }
        Ok(Self(claims))
    }

    /// Checks the audience and the times, and returns when the JWT expires.
    pub fn check(&self, audiences: &[String], clock_skew: i64, now: i64) -> Result<i64, Flaw> {
        let named = self.0.get("aud").filter(|aud| !aud.is_null()).ok_or(Flaw::Missing("aud"))?;
        let named = named.as_array().ok_or(Flaw::Shape("aud", "a string or a list of strings"))?;
        let named = || named.iter().filter_map(Value::as_str);
        if !named().any(|audience| audiences.iter().any(|ours| ours == audience)) {
            let wanted = audiences.first().cloned().unwrap_or_default();
            return Err(Flaw::Audience { got: named().collect::<Vec<_>>().join(", "), wanted });
        }
        // No skew here: a token ends no later than the JWT that bought it, so an expired one has nothing to give.
        let expires = self.time("exp")?.ok_or(Flaw::Missing("exp"))?;
        if expires <= now {
            return Err(Flaw::Expired(expires));
        }
        for name in ["nbf", "iat"] {
            if let Some(time) = self.time(name)?.filter(|time| *time > now + clock_skew) {
                return Err(Flaw::Early(name, time));
            }
        }
        Ok(expires)
    }

    pub fn json(&self) -> &Value {
        &self.0
    }

    pub fn subject(&self) -> &str {
        self.0["sub"].as_str().unwrap_or_default()
    }

    pub fn id(&self) -> Option<&str> {
        self.0["jti"].as_str().filter(|id| !id.is_empty())
    }

    pub fn issued_at(&self) -> Option<i64> {
        self.time("iat").ok().flatten()
    }

    /// Microsoft Entra leaves the groups out, and points at its Graph API, when there are over 200.
    pub fn has_groups_overage(&self) -> bool {
        self.0.get("groups").is_none()
            && (!self.0["_claim_names"]["groups"].is_null() || !self.0["hasgroups"].is_null())
    }

    /// Rounded down, which errs towards refusing both for `exp` and for an `iat` near a cutoff.
    fn time(&self, name: &'static str) -> Result<Option<i64>, Flaw> {
        match &self.0[name] {
            Value::Null => Ok(None),
            value => {
                value.as_f64().map(|time| Some(time.floor() as i64)).ok_or(Flaw::Shape(name, "a number of seconds"))
            }
        }
    }
}

fn text_claim<'a>(claims: &'a Value, name: &'static str) -> Result<&'a str, Flaw> {
    match &claims[name] {
        Value::String(text) if !text.is_empty() => Ok(text),
        Value::Null | Value::String(_) => Err(Flaw::Missing(name)),
        _ => Err(Flaw::Shape(name, "a string")),
    }
}

fn is_present<'de, D: serde::Deserializer<'de>>(field: D) -> Result<bool, D::Error> {
    serde::de::IgnoredAny::deserialize(field).map(|_| true)
}
