//! Reading a company JWT and checking its claims. Whose key signed it is for `issuers` to say.

use serde::Deserialize;
use serde_json::{Number, Value};

use super::jws::{Parts, decode_json};
use crate::domain::{
    text::{looks_like_token, quoted},
    time::rfc3339,
};

pub const LARGEST: usize = 32 << 10;
const LONGEST_SUBJECT: usize = 1024;
pub const ALGORITHMS: [&str; 10] =
    ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"];

/// What is said of a discovery document whose issuer is a template, as that of Entra's `common` endpoint is.
pub const FOR_EVERY_TENANT: &str = "is for every Entra tenant at once: name one tenant's issuer, such as \
    https://login.microsoftonline.com/<the tenant's id>/v2.0";

/// By these words in a refusal, `brevet login` knows that a refresh will not do.
pub const SIGN_IN_AGAIN: &str = "was revoked, and must sign in again at the IdP";

/// A JWT that anybody could have written.
pub struct Unverified<'a> {
    pub parts: Parts<'a>,
    /// One of [`ALGORITHMS`].
    pub algorithm: &'static str,
    pub key_id: Option<String>,
    /// Entra signs such a JWT with another header than it sends.
    pub has_nonce_header: bool,
    claims: Value,
}

/// Why a company JWT is refused. The caller is told, so none of these may reveal a rule.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum JwtError {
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
    #[error(
        "the company JWT has an unknown issuer, {}; the same Entra tenant is trusted as {}, which is its other version \
         of token: trust the first, or change the app's requestedAccessTokenVersion",
        quoted(.0),
        quoted(.1)
    )]
    EntraVersion(String, String),
    #[error(
        "the company JWT has a nonce in its header, as Entra's tokens for Microsoft Graph do, and only Microsoft can \
         verify those: ask for a scope of Brevet's own app, such as api://brevet/.default"
    )]
    ForGraph,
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
    #[serde(default, deserialize_with = "is_present")]
    nonce: bool,
}

impl<'a> Unverified<'a> {
    pub fn parse(text: &'a str) -> Result<Self, JwtError> {
        Self::parse_up_to(LARGEST, text)
    }

    /// For a JWT with another limit than a company JWT's, such as one of Brevet's own tokens.
    pub fn parse_up_to(largest: usize, text: &'a str) -> Result<Self, JwtError> {
        let text = text.trim().trim_start_matches('\u{feff}');
        let text = text.strip_prefix("Bearer ").unwrap_or(text);
        if text.len() > largest {
            return Err(JwtError::TooLarge);
        }
        let not_a_jws = || if text.matches('.').count() == 4 { JwtError::Encrypted } else { JwtError::NotAJwt };
        let parts = Parts::split(text).ok_or_else(not_a_jws)?;
        let header: Header = decode_json(parts.header).ok_or(JwtError::Malformed("header"))?;
        let algorithm = match header.alg.as_deref().unwrap_or("none") {
            none if none.eq_ignore_ascii_case("none") => return Err(JwtError::Unsigned),
            hmac if hmac.starts_with("HS") => return Err(JwtError::Hmac),
            "Ed25519" => "EdDSA",
            other => {
                ALGORITHMS.into_iter().find(|known| *known == other).ok_or_else(|| JwtError::Algorithm(other.into()))?
            }
        };
        if header.crit {
            return Err(JwtError::Critical);
        }
        let kind = header.typ.as_ref().and_then(Value::as_str).unwrap_or_default();
        if kind.ends_with("logout+jwt") || kind.ends_with("secevent+jwt") {
            return Err(JwtError::Event);
        }
        let claims = decode_json(parts.payload).filter(Value::is_object).ok_or(JwtError::Malformed("payload"))?;
        Ok(Self { parts, algorithm, key_id: header.kid.and_then(key_id), has_nonce_header: header.nonce, claims })
    }

    pub fn issuer(&self) -> Result<&str, JwtError> {
        text_claim(&self.claims, "iss")
    }

    /// Whom the JWT says it is about. Members of a fleet use the same service-account names, but not the same uids.
    pub fn claimed_caller(&self) -> [Option<&str>; 3] {
        let (claims, audience) = (&self.claims, &self.claims["aud"]);
        let uid = &claims["kubernetes.io"]["serviceaccount"]["uid"];
        [&claims["sub"], audience.get(0).unwrap_or(audience), uid].map(Value::as_str)
    }

    /// For a JWT that has to wait. Parsed JSON can be a hundred times the size of its text, and anybody can send some.
    /// [`Self::into_claims`] then parses the claims again.
    pub fn drop_claims(&mut self) {
        self.claims = Value::Null;
    }

    /// The claims, for a caller that has verified the signature or has no need to.
    pub fn into_claims(self) -> Result<CompanyClaims, JwtError> {
        match self.claims {
            Value::Null => CompanyClaims::new(decode_json(self.parts.payload).ok_or(JwtError::Malformed("payload"))?),
            claims => CompanyClaims::new(claims),
        }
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
    pub fn new(mut claims: Value) -> Result<Self, JwtError> {
        let subject = text_claim(&claims, "sub")?;
        // The subject travels in HTTP headers, which trim it, and must be typed exactly to revoke it.
        if subject.len() > LONGEST_SUBJECT || subject.contains(char::is_control) || subject.trim() != subject {
            return Err(JwtError::Shape("sub", "at most 1024 bytes, with no control character and no space around it"));
        }
        // The admin API refuses to store a token, so such a subject could never be revoked.
        if looks_like_token(subject) {
            return Err(JwtError::Shape("sub", "a name, not something that looks like a token"));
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
    pub fn check(&self, audiences: &[String], clock_skew: i64, now: i64) -> Result<i64, JwtError> {
        let named = self.0.get("aud").filter(|aud| !aud.is_null()).ok_or(JwtError::Missing("aud"))?;
        let named = named.as_array().ok_or(JwtError::Shape("aud", "a string or a list of strings"))?;
        let named = || named.iter().filter_map(Value::as_str);
        if !named().any(|audience| audiences.iter().any(|ours| ours == audience)) {
            let wanted = audiences.first().cloned().unwrap_or_default();
            return Err(JwtError::Audience { got: named().collect::<Vec<_>>().join(", "), wanted });
        }
        // No skew here: a token ends no later than the JWT that was exchanged for it, so an expired one has nothing to give.
        let expires = self.time("exp")?.ok_or(JwtError::Missing("exp"))?;
        if expires <= now {
            return Err(JwtError::Expired(expires));
        }
        for name in ["nbf", "iat"] {
            if let Some(time) = self.time(name)?.filter(|time| *time > now + clock_skew) {
                return Err(JwtError::Early(name, time));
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

    /// When the subject last proved who it is to the IdP. A refresh changes `iat`, and leaves this as it was.
    pub fn signed_in_at(&self) -> Result<Option<i64>, JwtError> {
        self.time("auth_time")
    }

    /// Microsoft Entra leaves the groups out, and points at its Graph API, when there are over 200.
    pub fn has_groups_overage(&self) -> bool {
        let has_flag = !matches!(self.0["hasgroups"], Value::Null | Value::Bool(false));
        self.0.get("groups").is_none() && (has_flag || !self.0["_claim_names"]["groups"].is_null())
    }

    /// The claims that the subject has, and that the JWT only points at: OpenID Connect's distributed claims.
    pub fn withheld(&self) -> Vec<String> {
        let pointers = self.0["_claim_names"].as_object().into_iter().flat_map(|names| names.keys());
        let others = pointers.filter(|name| *name != "groups" && self.0.get(name).is_none()).cloned();
        self.has_groups_overage().then(|| "groups".to_owned()).into_iter().chain(others).collect()
    }

    /// Rounded down, which errs towards refusing both for `exp` and for an `iat` near a cutoff.
    fn time(&self, name: &'static str) -> Result<Option<i64>, JwtError> {
        match &self.0[name] {
            Value::Null => Ok(None),
            // A few issuers put the number in quotes, and Kubernetes accepts that.
            value => {
                let time = value.as_f64().or_else(|| value.as_str()?.parse::<Number>().ok()?.as_f64());
                time.map(|time| Some(time.floor() as i64)).ok_or(JwtError::Shape(name, "a number of seconds"))
            }
        }
    }
}

fn text_claim<'a>(claims: &'a Value, name: &'static str) -> Result<&'a str, JwtError> {
    match &claims[name] {
        Value::String(text) if !text.is_empty() => Ok(text),
        Value::Null | Value::String(_) => Err(JwtError::Missing(name)),
        _ => Err(JwtError::Shape(name, "a string")),
    }
}

fn is_present<'de, D: serde::Deserializer<'de>>(field: D) -> Result<bool, D::Error> {
    serde::de::IgnoredAny::deserialize(field).map(|_| true)
}
