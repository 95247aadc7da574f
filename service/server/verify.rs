//! Whether a token is Brevet's, and whether it still works.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use quick_cache::{Weighter, sync::Cache};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Semaphore;

use super::{Server, mirror::Stale};
use crate::{
    config::Config,
    revocation::{Refusal, SWEEP_MARGIN},
    support::{clock, text::quoted},
    tokens::{
        self, Claims, Facts,
        jws::{Parts, decode_json},
    },
};

const CACHE_BYTES: u64 = 32 << 20;
/// How many reviews may wait for the store to show a key that this replica does not know, and for how long.
const MOST_WAITING: usize = 256;
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Remembers signatures that verified, and nothing else: a hit skips no other check.
pub struct Verifier {
    cache: Cache<Box<str>, Arc<Authentic>, BySize>,
    waiting: Semaphore,
}

/// A token that one of Brevet's keys signed. It may be dead.
pub struct Authentic {
    pub claims: Claims,
    /// The `user` of a TokenReview, written once.
    pub user: Box<RawValue>,
    key: String,
}

/// Why a token that is, or claims to be, Brevet's does not work.
#[derive(Debug, thiserror::Error)]
pub enum Dead {
    #[error("it expired at {}", clock::rfc3339(*.0))]
    Expired(i64),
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
    Dead(#[from] Dead),
    #[error(transparent)]
    Stale(#[from] Stale),
    #[error("the token's key is not known here, and the database cannot be asked about it now")]
    Unsure,
}

impl Server {
    /// A token that works now, at whichever cluster accepts it.
    pub async fn verify(&self, config: &Config, token: &str) -> Result<Arc<Authentic>, Rejection> {
        let token = self.authenticate(config, token).await?;
        self.check(config, &token.facts())?;
        Ok(token)
    }

    /// A token whose signature was verified earlier, for which [`Server::authenticate`] has nothing left to do.
    pub fn recall(&self, token: &str) -> Option<Arc<Authentic>> {
        self.verifier.cache.get(token.trim())
    }

    /// Checks the signature alone.
    pub async fn authenticate(&self, config: &Config, token: &str) -> Result<Arc<Authentic>, Rejection> {
        if let Some(known) = self.recall(token) {
            return Ok(known);
        }
        let token = token.trim();
        let parts = Parts::split(token).filter(|_| token.len() <= tokens::LARGEST).ok_or(Rejection::Foreign)?;
        if self.keys.ring().with_header(parts.header).is_none() {
            Box::pin(self.look_for_key(config, parts)).await?;
        }
        let ring = self.keys.ring();
        let key = ring.with_header(parts.header).ok_or(Dead::UnknownKey)?;
        if !key.verifies(parts) {
            return Err(Dead::Forged.into());
        }
        let is_ours = |claims: &Claims| claims.iss == config.settings.issuer && claims.brevet.v == tokens::VERSION;
        let claims = decode_json(parts.payload).filter(is_ours).ok_or(Rejection::Foreign)?;
        let user = user_of(&claims, key.id()).ok_or(Rejection::Foreign)?;
        let authentic = Arc::new(Authentic { claims, user, key: key.id().to_owned() });
        self.verifier.cache.insert(token.into(), Arc::clone(&authentic));
        Ok(authentic)
    }

    /// Everything but the signature: expiry, revocation, and whether the token's trust and key still exist.
    pub fn check(&self, config: &Config, token: &Facts<'_>) -> Result<(), Rejection> {
        let snapshot = self.snapshot(config)?;
        // By the store's clock too: past the margin its revocation may have been swept.
        if clock::now() >= token.expires || snapshot.store_time >= token.expires.saturating_add(SWEEP_MARGIN) {
            return Err(Dead::Expired(token.expires).into());
        }
        snapshot.check(token).map_err(Dead::Revoked)?;
        if !config.has_trust(token.trust) {
            return Err(Dead::TrustGone(token.trust.to_owned()).into());
        }
        if self.keys.ring().get(token.key).is_none() {
            return Err(Dead::UnknownKey.into());
        }
        Ok(())
    }

    /// For a token that another replica reviewed: what [`Server::authenticate`] would have done about an unknown key.
    pub async fn catch_up_with(&self, config: &Config, token: &Facts<'_>) -> Result<(), Rejection> {
        if self.keys.ring().get(token.key).is_some() {
            return Ok(());
        }
        Box::pin(self.ask_store_for(config, token.key, token.expires)).await
    }

    async fn look_for_key(&self, config: &Config, parts: Parts<'_>) -> Result<(), Rejection> {
        #[derive(Deserialize)]
        struct Header {
            kid: String,
        }
        let is_ours = |claims: &Claims| claims.iss == config.settings.issuer;
        let claims: Claims = decode_json(parts.payload).filter(is_ours).ok_or(Rejection::Foreign)?;
        let Header { kid } = decode_json(parts.header).ok_or(Dead::Forged)?;
        self.ask_store_for(config, &kid, claims.exp).await
    }

    /// Another replica may have rotated twice since this one last looked, so the store gets the last word.
    async fn ask_store_for(&self, config: &Config, key: &str, expires: i64) -> Result<(), Rejection> {
        // Nothing is verified yet, so the answer must tell nothing of whoever the token names.
        if let Err(refusal) = self.snapshot(config)?.check_key(key) {
            return Err(Dead::Revoked(refusal).into());
        }
        if clock::now() >= expires {
            return Err(Dead::Expired(expires).into());
        }
        let _place = self.verifier.waiting.try_acquire().map_err(|_| Rejection::Unsure)?;
        if self.mirror.refresh(LONGEST_WAIT).await { Ok(()) } else { Err(Rejection::Unsure) }
    }
}

impl Authentic {
    pub fn facts(&self) -> Facts<'_> {
        self.claims.facts(&self.key)
    }
}

impl Default for Verifier {
    fn default() -> Self {
        Self { cache: Cache::with_weighter(16_000, CACHE_BYTES, BySize), waiting: Semaphore::new(MOST_WAITING) }
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<Box<str>, Arc<Authentic>> for BySize {
    /// The token, its claims and its `user` each hold about the same text; every string has its overhead.
    fn weight(&self, token: &Box<str>, authentic: &Arc<Authentic>) -> u64 {
        (2 * token.len() + authentic.user.get().len() + 48 * authentic.claims.groups.len() + 400) as u64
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
