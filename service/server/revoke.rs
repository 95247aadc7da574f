//! Writing to the revocation log. Nothing is acknowledged before it is both durable and in this replica's mirror.

use std::time::Duration;

use tokio::{
    sync::{Mutex, Semaphore},
    time::timeout,
};

use super::{Server, verify::Authentic};
use crate::{
    keys::KeyError,
    revocation::{Effect, Refusal, SWEEP_MARGIN, Selector},
    store::{Lifting, NewEntry, Record, StoreError},
    support::clock,
};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum RevokeError {
    #[error("the revocation may not have been stored; try again, which is safe: {0}")]
    Store(#[from] StoreError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(
        "the revocation {0} is stored, but this replica could not read it back, so it may not act on it yet; try again"
    )]
    Unconfirmed(i64),
    #[error("there is no revocation {0}: `brevet revocations --blocks` lists the blocks")]
    Unknown(i64),
    #[error("the revocation {0} is not a block in force; only a block can be lifted, and a revoked token stays dead")]
    NotInForce(i64),
}

/// The callers of `/revoke`.
pub(super) struct Holders {
    places: Semaphore,
    turn: Mutex<()>,
}

impl Default for Holders {
    fn default() -> Self {
        Self { places: Semaphore::new(1024), turn: Mutex::default() }
    }
}

impl Server {
    /// `stored` is called once the entry is durable, even if it is then not acknowledged.
    pub async fn revoke(&self, entry: NewEntry, stored: impl FnOnce(&Record)) -> Result<Record, RevokeError> {
        let record = match entry.selector {
            Selector::Key(_) => self.keys.revoke(entry).await?,
            _ => self.store.append(entry).await?,
        };
        self.metrics.revocations.count(record.entry.selector.kind());
        stored(&record);
        self.acknowledge(record).await
    }

    /// Whoever holds a token may revoke it, so this is open to thieves. They take turns, which leaves the store to the
    /// administrators, and lets each see what the one before wrote: a token makes one entry however often it is sent.
    pub async fn revoke_held(&self, token: &Authentic, stored: impl FnOnce(&Record)) -> Result<(), RevokeError> {
        let claims = &token.claims;
        let is_dead = || match self.mirror.peek(|index| index.check(&token.facts())) {
            Err(Refusal::Revoked { .. }) => true,
            // A token from after a block shows that the block was lifted, and that this replica has not heard yet.
            Err(Refusal::Blocked { id, .. }) if claims.brevet.position < id => true,
            // Expired by this replica's clock is not enough: another's may be behind.
            _ => clock::now() >= claims.exp + SWEEP_MARGIN,
        };
        if is_dead() {
            return Ok(());
        }
        let _place = self.holders.places.try_acquire().map_err(|_| StoreError::Busy)?;
        let _turn = timeout(LONGEST_WAIT, self.holders.turn.lock()).await.map_err(|_| StoreError::Busy)?;
        if is_dead() {
            return Ok(());
        }
        let entry = NewEntry::new(
            Selector::Token(claims.jti.clone()),
            Effect::Kill,
            &claims.sub,
            Some("revoked by its holder".to_owned()),
        );
        self.revoke(NewEntry { expires: Some(claims.exp), ..entry }, stored).await.map(drop)
    }

    pub async fn lift(
        &self,
        block: i64,
        actor: &str,
        reason: Option<String>,
        stored: impl FnOnce(&Record),
    ) -> Result<Record, RevokeError> {
        match self.store.lift(block, actor, reason).await? {
            Lifting::Lifted(record) => {
                stored(&record);
                self.acknowledge(*record).await
            }
            Lifting::Unknown => Err(RevokeError::Unknown(block)),
            Lifting::NotInForce => Err(RevokeError::NotInForce(block)),
        }
    }

    async fn acknowledge(&self, record: Record) -> Result<Record, RevokeError> {
        let position = record.entry.position;
        if self.mirror.reach(position, LONGEST_WAIT).await {
            Ok(record)
        } else {
            Err(RevokeError::Unconfirmed(position))
        }
    }
}
