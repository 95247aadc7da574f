//! An exchange's audit line.

use serde::Serialize;
use serde_json::{Map, Value};

use super::{ExchangeError, Issued};
use crate::{
    domain::{roles::share_of, targets::Target},
    infra::observe::audit,
    server::context::Context,
};

/// What is known of an exchange, filled in as far as it gets. Nothing in it is taken from an unverified JWT.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct AuditRecord<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trust: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject_jti: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'a str>,
    /// Why rules did not match, which the caller is never told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Granted<'a> {
    #[serde(flatten)]
    record: &'a AuditRecord<'a>,
    cluster: Option<&'a str>,
    username: &'a str,
    audience: &'a str,
    jti: &'a str,
    kid: &'a str,
    exp: i64,
    groups: &'a [String],
    #[serde(skip_serializing_if = "Map::is_empty")]
    claims: &'a Map<String, Value>,
    subject_fingerprint: &'a str,
}

#[derive(Serialize)]
struct Refused<'a> {
    #[serde(flatten)]
    record: &'a AuditRecord<'a>,
    error: &'static str,
    reason: String,
}

impl AuditRecord<'_> {
    /// The trust, the subject and the namespace that it named, once the JWT's signature has verified.
    pub fn caller(&self) -> Option<[&str; 3]> {
        Some([self.trust?, self.subject.as_deref()?, self.target.as_ref().map_or("", Target::namespace)])
    }

    /// Returns the token only if its line could be written.
    pub fn write_granted(&self, context: &Context, issued: Issued) -> Result<Issued, ExchangeError> {
        let origin = &issued.claims.brevet;
        context.require_audit(
            share_of(&origin.namespace, &origin.secret),
            "exchange.granted",
            self.granted(&issued),
        )?;
        Ok(issued)
    }

    /// Returns false if the line was left out, because the caller has been refused too often.
    pub fn write_refused(&self, context: &Context, error: &ExchangeError) -> bool {
        const EVENT: &str = "exchange.refused";
        if let ExchangeError::TooManyRefusals { .. } = error {
            audit::suppress(EVENT);
            return false;
        }
        // Whoever finds an expired JWT can name any namespace with it, and must not get more lines that way.
        let name_parts = if matches!(error, ExchangeError::Jwt(_)) { 2 } else { 3 };
        let (caller, line) =
            (self.caller(), Refused { record: self, error: error.code(), reason: error.description() });
        context.audit_refusal(caller.as_ref().map_or(&[], |caller| &caller[..name_parts]), EVENT, line)
    }

    fn granted<'s>(&'s self, Issued { claims, key_id, fingerprint, recorded, .. }: &'s Issued) -> Granted<'s> {
        Granted {
            record: self,
            cluster: claims.brevet.cluster.as_deref(),
            username: &claims.sub,
            audience: &claims.aud,
            jti: &claims.jti,
            kid: key_id,
            exp: claims.exp,
            groups: &claims.groups,
            claims: recorded,
            subject_fingerprint: fingerprint,
        }
    }
}
