//! Each audience's one owner. The store decides; this remembers, so that only an audience's first token asks it.

use quick_cache::sync::Cache;
use serde_json::json;

use super::mirror::Epoch;
use crate::{
    config::Config,
    observe::audit,
    store::{Result, Store},
    targets::Target,
};

const REMEMBERED: usize = 100_000;
const PAGE: i64 = 5000;

/// An owner is remembered with the epoch from before the store was asked, and believed only in that epoch. So a
/// replica either sees a takeover, or stamps its token before the takeover's entry, which then kills the token.
pub struct Audiences(Cache<String, (Target, Epoch)>);

impl Default for Audiences {
    fn default() -> Self {
        Self(Cache::new(REMEMBERED))
    }
}

impl Audiences {
    pub async fn owner(&self, store: &Store, audience: &str, epoch: Epoch) -> Result<Option<Target>> {
        if let Some(owner) = self.remembered(audience, epoch) {
            return Ok(Some(owner));
        }
        let owner = Box::pin(store.owner_of(audience)).await?;
        Ok(owner.inspect(|owner| self.0.insert(audience.to_owned(), (owner.clone(), epoch))))
    }

    /// Says whether the pair owns the audience, after giving it one that nobody owns or that the config gives it.
    pub async fn claim(
        &self,
        store: &Store,
        config: &Config,
        audience: &str,
        pair: &Target,
        epoch: Epoch,
    ) -> Result<bool> {
        let is_spelled = || config.policy.spelled().get(audience) == Some(pair);
        if let Some(owner) = self.remembered(audience, epoch).filter(|owner| owner == pair || !is_spelled()) {
            return Ok(owner == *pair);
        }
        let mut owner = Box::pin(store.claim_audience(audience, pair)).await?;
        if owner != *pair && is_spelled() {
            Box::pin(take(store, audience, pair)).await?;
            owner = pair.clone();
        }
        self.0.insert(audience.to_owned(), (owner.clone(), epoch));
        Ok(owner == *pair)
    }

    /// Reads every owner into memory, so that known audiences outlast an outage of the store. With a config, it also
    /// gives each pair that the config spells out its audience.
    pub async fn survey(&self, store: &Store, config: Option<&Config>, epoch: Epoch) -> Result<()> {
        let mut after = String::new();
        loop {
            let page = store.audiences_after(&after, PAGE).await?;
            let Some(last) = page.last() else { return Ok(()) };
            after = last.audience.clone();
            for owned in page {
                match config
                    .and_then(|config| config.policy.spelled().get(&owned.audience))
                    .filter(|pair| **pair != owned.owner)
                {
                    Some(pair) => take(store, &owned.audience, pair).await?,
                    None => self.0.insert(owned.audience, (owned.owner, epoch)),
                }
            }
        }
    }

    fn remembered(&self, audience: &str, epoch: Epoch) -> Option<Target> {
        self.0.get(audience).filter(|(_, learned)| *learned == epoch).map(|(owner, _)| owner)
    }
}

async fn take(store: &Store, audience: &str, pair: &Target) -> Result<()> {
    if let Some(record) = store.take_audience(audience, pair).await? {
        let revoked = record.entry.selector.to_string();
        audit::note(
            "audience.taken",
            &json!({"audience": audience, "target": pair, "revoked": revoked, "id": record.entry.position}),
        );
        tracing::warn!("the audience {audience} goes to {pair}, which the config spells out; revoked {revoked}");
    }
    Ok(())
}
