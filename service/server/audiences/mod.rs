//! Each audience's one owner. The store decides, and a cache lets every token but an audience's first do without it.
//!
//! An audience changes hands, by a takeover or a release, only together with an entry of the revocation log that kills
//! the old owner's tokens and starts a new epoch. An owner is cached with the epoch from before the store was asked,
//! and is believed only in that epoch. So a replica either knows of the change, or stamps its token before the entry,
//! which then kills the token.

mod cache;
mod release;

use parking_lot::RwLock;
use serde_json::json;

use self::cache::{OwnerCache, Quota};
pub use self::release::Released;
use super::mirror::Epoch;
use crate::{
    domain::targets::Target,
    infra::observe::audit,
    server::{
        config::Config,
        store::{Result, Store},
    },
};

/// Room for about 100,000 audiences, besides those that the config spells out.
const CACHE_BYTES: usize = 16 << 20;
const PAGE: i64 = 5000;

pub struct Audiences(RwLock<OwnerCache>);

/// What comes of a target's claim to an audience.
#[derive(Clone, Copy, PartialEq)]
pub enum Claim {
    Owned,
    /// Another target owns it.
    Taken,
    /// Nobody owns it, and the target's namespace may own no more.
    OverQuota,
}

/// Whether loading also moves each audience that the config spells out to the target that it names.
#[derive(Clone, Copy, PartialEq)]
pub enum Takeovers {
    Make,
    Skip,
}

impl Default for Audiences {
    fn default() -> Self {
        Self(RwLock::new(OwnerCache::new(CACHE_BYTES, Epoch::default())))
    }
}

impl Audiences {
    pub fn cached_owner(&self, audience: &str, epoch: Epoch) -> Option<Target> {
        let cache = self.0.read();
        let (namespace, secret) = cache.at(epoch)?.owner(audience)?;
        Target::new(namespace, secret).ok()
    }

    /// Asks the store.
    pub async fn owner(&self, store: &Store, audience: &str, epoch: Epoch) -> Result<Option<Target>> {
        let owner = store.owner_of(audience).await?;
        Ok(owner.inspect(|owner| self.update(epoch, |cache| cache.insert(audience, owner, false))))
    }

    /// `None` if only [`Self::claim`] can tell.
    pub fn cached_claim(&self, config: &Config, audience: &str, target: &Target, epoch: Epoch) -> Option<Claim> {
        if self.0.read().at(epoch)?.owner(audience)? == (target.namespace(), target.secret()) {
            return Some(Claim::Owned);
        }
        (!is_spelled(config, audience, target)).then_some(Claim::Taken)
    }

    /// Asks the store, which gives the target an audience that nobody owns or that the config gives it.
    pub async fn claim(
        &self,
        store: &Store,
        config: &Config,
        audience: &str,
        target: &Target,
        epoch: Epoch,
    ) -> Result<Claim> {
        let (most, is_spelled) = (config.settings.max_audiences_per_namespace, is_spelled(config, audience, target));
        let quota = self.0.read().at(epoch).map_or(Quota::MustCount, |cache| cache.quota(target.namespace(), most));
        let (mut owner, rows) = match if is_spelled { Quota::Ample } else { quota } {
            Quota::Ample => (Some(store.claim_audience(audience, target).await?), None),
            Quota::MustCount => store.claim_audience_within(most, audience, target).await?,
            // Another replica may have stored it while there was room.
            Quota::UsedUp => (store.owner_of(audience).await?, None),
        };
        if is_spelled && owner.as_ref() != Some(target) {
            take(store, audience, target).await?;
            // The audience may have been released in between, and then there was nothing to take.
            owner = Some(store.claim_audience(audience, target).await?);
        }
        self.update(epoch, |cache| {
            if let Some(owner) = &owner {
                cache.insert(audience, owner, is_spelled && owner == target);
            }
            if let Some(rows) = rows {
                cache.set_rows(target.namespace(), rows);
            }
        });
        Ok(owner.map_or(Claim::OverQuota, |owner| if owner == *target { Claim::Owned } else { Claim::Taken }))
    }

    /// Reads every owner into memory, so that known audiences outlast an outage of the store.
    pub async fn load_all(&self, store: &Store, config: &Config, takeovers: Takeovers, epoch: Epoch) -> Result<()> {
        self.update(epoch, OwnerCache::start_loading);
        let mut after = String::new();
        while let page = store.audiences_after(&after, PAGE).await?
            && let Some(last) = page.last()
        {
            after.clone_from(&last.audience);
            for row in &page {
                match config.policy.spelled().get(&row.audience) {
                    Some(target) if *target != row.owner && takeovers == Takeovers::Make => {
                        take(store, &row.audience, target).await?;
                    }
                    spelled => self.update(epoch, |cache| cache.load(&row.audience, &row.owner, spelled.is_some())),
                }
            }
        }
        self.update(epoch, OwnerCache::finish_loading);
        Ok(())
    }

    fn update(&self, epoch: Epoch, change: impl FnOnce(&mut OwnerCache)) {
        if let Some(cache) = self.0.write().at_mut(epoch) {
            change(cache);
        }
    }
}

pub(super) fn is_spelled(config: &Config, audience: &str, target: &Target) -> bool {
    config.policy.spelled().get(audience) == Some(target)
}

async fn take(store: &Store, audience: &str, target: &Target) -> Result<()> {
    if let Some(record) = store.take_audience(audience, target).await? {
        let revoked = record.entry.selector.to_string();
        audit::note(
            "audience.taken",
            &json!({"audience": audience, "target": target, "revoked": revoked, "id": record.entry.position}),
        );
        tracing::warn!("the audience {audience} goes to {target}, which the config spells out; revoked {revoked}");
    }
    Ok(())
}
