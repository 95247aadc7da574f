//! Whether a token is Brevet's, and whether it still works.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use quick_cache::{Weighter, sync::Cache};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::value::{RawValue, to_raw_value};

use super::{LiveConfig, Role, Server, context::Context, mirror::Stale};
use crate::{
    domain::{
        revocation::Refusal,
        text::quoted,
        time::{CLOCK_TOLERANCE, rfc3339},
        tokens::{
            self, Claims, TokenFacts,
            jws::{Parts, decode_json},
        },
    },
    infra::{
        clock,
        shares::{Shares, network_of},
    },
    server::config::Config,
};

const CACHE_BYTES: u64 = 32 << 20;
/// How many reviews may wait for the store to show a key that this replica does not know, and for how long.
const MOST_WAITING: usize = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Remembers signatures that verified, and nothing else: a hit skips no other check.
pub struct Verifier {
    cache: Cache<Box<str>, Arc<VerifiedToken>, BySize>,
    /// By address, since nothing else is known of a caller whose token cannot be verified yet.
    waiting: Shares,
}

/// A token that one of Brevet's keys signed. It may be dead.
pub struct VerifiedToken {
    pub claims: Claims,
    /// The `user` of a TokenReview, written once.
    pub user: Box<RawValue>,
    key: String,
}

/// The claims that a token of any version has.
#[derive(Deserialize)]
pub(super) struct Envelope {
    pub iss: String,
    pub exp: i64,
    pub brevet: Option<IgnoredAny>,
}

/// Why a token that is, or claims to be, Brevet's does not work.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("it expired at {}", rfc3339(*.0))]
    Expired(i64),
    #[error("it is not valid before {}: the clock that issued it was ahead", rfc3339(*.0))]
    Early(i64),
    #[error(transparent)]
    Revoked(#[from] Refusal),
    #[error("its trust {} has left the config", quoted(.0))]
    TrustGone(String),
    #[error("its key is unknown: revoked, or never Brevet's")]
    UnknownKey,
    #[error("its signature does not verify")]
    Forged,
}

#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    /// Somebody else's credential: it is never logged.
    #[error("it is not a token of this Brevet")]
    Foreign,
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Stale(#[from] Stale),
    #[error("the token's key is not known here, and the database cannot be asked about it now")]
    Unsure,
    /// Never a no, since a newer replica may accept the token.
    #[error("the token is from a newer Brevet, so this replica cannot judge it: try again, or finish the upgrade")]
    Newer,
}

impl Server {
    /// A token that works now, at whichever cluster accepts it.
    pub async fn verify(&self, context: &Context, token: &str) -> Result<Arc<VerifiedToken>, Rejection> {
        let token = self.authenticate(context, token).await?;
        self.check_token(context.config(), &token)?;
        Ok(token)
    }

    /// A token whose signature was verified earlier, for which [`Server::authenticate`] has nothing left to do.
    pub fn recall(&self, token: &str) -> Option<Arc<VerifiedToken>> {
        self.verifier.cache.get(token.trim())
    }

    /// Checks the signature alone.
    pub async fn authenticate(&self, context: &Context, token: &str) -> Result<Arc<VerifiedToken>, Rejection> {
        if let Some(known) = self.recall(token) {
            return Ok(known);
        }
        let token = token.trim();
        let parts = Parts::split(token).filter(|_| token.len() <= tokens::LARGEST).ok_or(Rejection::Foreign)?;
        if self.keys.ring().with_header(parts.header).is_none() {
            Box::pin(self.look_for_key(context, parts)).await?;
        }
        let ring = self.keys.ring();
        let Some(key) = ring.with_header(parts.header) else {
            // A key of ours has signed a header that this version never writes.
            let is_signed = key_id_of(parts).and_then(|id| ring.get(&id)).is_some_and(|key| key.verifies(parts));
            return Err(if is_signed { unreadable(context, parts) } else { Invalid::UnknownKey.into() });
        };
        if !key.verifies(parts) {
            return Err(Invalid::Forged.into());
        }
        let is_ours =
            |claims: &Claims| claims.iss == context.config().settings.issuer && claims.brevet.v == tokens::VERSION;
        let claims = decode_json(parts.payload).filter(is_ours).ok_or_else(|| unreadable(context, parts))?;
        let user = user_of(&claims, key.id()).ok_or(Rejection::Foreign)?;
        self.note_issuer_of(&claims);
        let verified = Arc::new(VerifiedToken { claims, user, key: key.id().to_owned() });
        self.verifier.cache.insert(token.into(), Arc::clone(&verified));
        Ok(verified)
    }

    /// [`Server::check`], and that the token is not from the future, which would make it outlive its ttl.
    pub fn check_token(&self, config: &Config, token: &VerifiedToken) -> Result<(), Rejection> {
        self.check(config, &token.facts())?;
        // A follower's cache outlasts a change of the issuer.
        if token.claims.iss != config.settings.issuer {
            return Err(Rejection::Foreign);
        }
        // The issuing replica and this one may each be off from the database.
        if token.claims.nbf > clock::now() + 2 * CLOCK_TOLERANCE {
            return Err(Invalid::Early(token.claims.nbf).into());
        }
        Ok(())
    }

    /// Everything but the signature: expiry, revocation, and whether the token's trust and key still exist.
    pub fn check(&self, config: &Config, token: &TokenFacts<'_>) -> Result<(), Rejection> {
        let snapshot = self.snapshot_within(config.staleness_of(token))?;
        if clock::now() >= token.expires {
            return Err(Invalid::Expired(token.expires).into());
        }
        config.check_revocations(&snapshot, token).map_err(Invalid::Revoked)?;
        if !config.has_trust(token.trust) {
            return Err(Invalid::TrustGone(token.trust.to_owned()).into());
        }
        if self.keys.ring().get(token.key).is_none() {
            return Err(Invalid::UnknownKey.into());
        }
        Ok(())
    }

    /// A follower hears of a new trust a moment after its server, which may have issued a token for it by then. This is
    /// its config once it has caught up, or `None` if there was no need to.
    pub(super) async fn catch_up_with_trust(
        &self,
        context: &Context,
        token: &TokenFacts<'_>,
    ) -> Result<Option<Arc<LiveConfig>>, Rejection> {
        let config = context.config();
        let is_only_doubt = || matches!(self.check(config, token), Err(Rejection::Invalid(Invalid::TrustGone(_))));
        if self.role != Role::Follower || config.has_trust(token.trust) || !is_only_doubt() {
            return Ok(None);
        }
        let refreshed = Box::pin(self.refresh_keys(context)).await;
        let live = self.live_owned();
        if live.config.has_trust(token.trust) { Ok(Some(live)) } else { refreshed.map(|()| None) }
    }

    /// For a token that another replica reviewed: what [`Server::authenticate`] would have done about an unknown key.
    pub async fn catch_up_with(&self, context: &Context, token: &TokenFacts<'_>) -> Result<(), Rejection> {
        if self.keys.ring().get(token.key).is_some() {
            return Ok(());
        }
        Box::pin(self.ask_store_for(context, token.key, token.expires)).await
    }

    async fn look_for_key(&self, context: &Context, parts: Parts<'_>) -> Result<(), Rejection> {
        let is_ours =
            |envelope: &Envelope| envelope.iss == context.config().settings.issuer && envelope.brevet.is_some();
        let envelope = decode_json(parts.payload).filter(is_ours).ok_or(Rejection::Foreign)?;
        self.ask_store_for(context, &key_id_of(parts).ok_or(Invalid::Forged)?, envelope.exp).await
    }

    /// The next key is known in advance, but another replica may have rotated twice since this one last looked.
    async fn ask_store_for(&self, context: &Context, key: &str, expires: i64) -> Result<(), Rejection> {
        // Nothing is verified yet, so the answer must tell nothing of whoever the token names.
        if let Err(refusal) = self.snapshot_within(context.config().longest_staleness)?.check_key(key) {
            return Err(Invalid::Revoked(refusal).into());
        }
        if clock::now() >= expires {
            return Err(Invalid::Expired(expires).into());
        }
        self.refresh_keys(context).await
    }

    /// Waits until this replica has every key that the store has now.
    pub(super) async fn refresh_keys(&self, context: &Context) -> Result<(), Rejection> {
        let _place = self.verifier.waiting.take(network_of(context.address), MOST_WAITING).ok_or(Rejection::Unsure)?;
        if self.mirror.refresh(LONGEST_WAIT).await { Ok(()) } else { Err(Rejection::Unsure) }
    }
}

pub(super) fn key_id_of(parts: Parts<'_>) -> Option<String> {
    #[derive(Deserialize)]
    struct Header {
        kid: String,
    }
    decode_json(parts.header).map(|Header { kid }| kid)
}

/// What to make of a token that one of Brevet's keys signed, and that this replica would not have written.
fn unreadable(context: &Context, parts: Parts<'_>) -> Rejection {
    match decode_json::<Envelope>(parts.payload) {
        Some(envelope) if envelope.iss != context.config().settings.issuer => Rejection::Foreign,
        Some(envelope) if clock::now() >= envelope.exp => Invalid::Expired(envelope.exp).into(),
        _ => Rejection::Newer,
    }
}

/// Turns a definite no into `None`, and leaves as an error only "this replica cannot tell".
pub fn definite(outcome: Result<Arc<VerifiedToken>, Rejection>) -> Result<Option<Arc<VerifiedToken>>, Rejection> {
    match outcome {
        Ok(token) => Ok(Some(token)),
        Err(Rejection::Foreign | Rejection::Invalid(_)) => Ok(None),
        Err(unsure @ (Rejection::Stale(_) | Rejection::Unsure | Rejection::Newer)) => Err(unsure),
    }
}

impl VerifiedToken {
    pub fn facts(&self) -> TokenFacts<'_> {
        self.claims.facts(&self.key)
    }
}

impl Default for Verifier {
    fn default() -> Self {
        Self { cache: Cache::with_weighter(16_000, CACHE_BYTES, BySize), waiting: Shares::default() }
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<Box<str>, Arc<VerifiedToken>> for BySize {
    /// The token, its claims and its `user` each hold about the same text; every string has its overhead.
    fn weight(&self, token: &Box<str>, verified: &Arc<VerifiedToken>) -> u64 {
        (2 * token.len() + verified.user.get().len() + 48 * verified.claims.groups.len() + 400) as u64
    }
}

fn user_of(claims: &Claims, key: &str) -> Option<Box<RawValue>> {
    #[derive(Serialize)]
    struct User<'a> {
        username: &'a str,
        groups: &'a [String],
        extra: BTreeMap<&'static str, [String; 1]>,
    }
    let extra = claims.facts(key).to_extra().into_iter().map(|(name, value)| (name, [value])).collect();
    to_raw_value(&User { username: &claims.sub, groups: &claims.groups, extra }).ok()
}
