//! Which token a holder has sent to `/revoke`, and whether there is anything left to revoke.
//!
//! `/revoke` answers 200 for a token that needs no revoking. So the question here is not whether this replica accepts
//! the token, but whether any could: one of a newer version, one with another `issuer`, or one whose clock differs.

use serde::Deserialize;

use crate::{
    domain::{
        revocation::Refusal,
        roles::share_of,
        tokens::{
            self, Claims, Provenance,
            jws::{Parts, decode_json},
        },
    },
    server::{
        Server,
        context::Context,
        fair_queue::Tenant,
        verify::{Envelope, Rejection, key_id_of},
    },
};

/// A token that one of Brevet's keys signed, without its groups, so that it takes little memory while it waits.
pub(super) struct HeldToken {
    pub claims: Claims,
    key: String,
}

impl Server {
    /// `None` if no replica can take it for a token of Brevet's.
    pub(super) async fn identify(&self, context: &Context, token: String) -> Result<Option<HeldToken>, Rejection> {
        if let Some(known) = self.recall(&token) {
            return Ok(Some(HeldToken::new(known.claims.clone(), known.facts().key)));
        }
        let Some(parts) = Parts::split(token.trim()) else { return Ok(None) };
        let Some(key_id) = key_id_of(parts) else { return Ok(None) };
        if self.keys.ring().get(&key_id).is_none() {
            let may_be_ours = |envelope: &Envelope| {
                (envelope.brevet.is_some() || envelope.iss == context.config().settings.issuer)
                    && !self.mirror.peek(|index| index.is_key_revoked(&key_id))
            };
            if decode_json(parts.payload).filter(may_be_ours).is_none() {
                return Ok(None);
            }
            self.refresh_keys(context).await?;
        }
        let ring = self.keys.ring();
        match ring.get(&key_id) {
            Some(key) if key.verifies(parts) => Ok(Some(HeldToken::new(read(parts).ok_or(Rejection::Newer)?, &key_id))),
            None if ring.cannot_use(&key_id) => Err(Rejection::Newer),
            _ => Ok(None),
        }
    }

    /// Whether no replica will ever accept the token again.
    pub(super) fn is_dead_for_good(&self, token: &HeldToken) -> bool {
        match self.mirror.peek(|index| index.check(&token.claims.facts(&token.key))) {
            Err(Refusal::Revoked { .. }) => true,
            // A token issued after a block shows that the block was lifted, and that this replica has not heard yet.
            Err(Refusal::Blocked { id, .. }) if token.claims.brevet.position < id => true,
            // That it has expired is not enough: the clock may be ahead.
            _ => false,
        }
    }
}

impl HeldToken {
    fn new(claims: Claims, key: &str) -> Self {
        Self { claims: Claims { groups: Vec::new(), ..claims }, key: key.to_owned() }
    }

    pub fn tenant(&self) -> Tenant<'_> {
        let Provenance { trust, subject, namespace, secret, .. } = &self.claims.brevet;
        Tenant { trust, subject, namespace: share_of(namespace, secret) }
    }
}

/// Of a token of another version, only the claims that RFC 7519 defines are believed. They are enough to revoke it.
fn read(parts: Parts<'_>) -> Option<Claims> {
    #[derive(Deserialize)]
    struct Registered {
        jti: String,
        sub: String,
        exp: i64,
    }
    decode_json(parts.payload).filter(|claims: &Claims| claims.brevet.v == tokens::VERSION).or_else(|| {
        let Registered { jti, sub, exp } = decode_json(parts.payload)?;
        // With the last possible stamp, only a revocation of its id or its key counts as having killed it.
        let brevet = Provenance { position: i64::MAX, ..Provenance::default() };
        let (iss, aud, groups) = Default::default();
        Some(Claims { iss, sub, aud, iat: 0, nbf: 0, exp, jti, groups, brevet })
    })
}
