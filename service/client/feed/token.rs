//! The token for `brevet/follow@cluster`, for a follower that has a company JWT.

use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use crate::{
    client::{Client, Issued, Source, Upstream},
    domain::{targets::BREVET, tokens::FOLLOW},
};

pub struct FollowToken {
    client: Client,
    source: Source,
    target: String,
    held: Mutex<Option<Issued>>,
}

impl FollowToken {
    pub fn new(upstream: &Upstream, source: Source) -> Result<Self> {
        let target = format!("{BREVET}/{FOLLOW}@{}", upstream.cluster);
        Ok(Self { client: upstream.client()?, source: source.repeatable()?, target, held: Mutex::default() })
    }

    pub async fn get(&self) -> Result<Zeroizing<String>> {
        let is_alive = |held: &&Issued| held.lease.left() > Duration::from_secs(1);
        let held = self.held.lock().as_ref().filter(is_alive).map(|held| held.token.clone());
        if let Some(token) = held { Ok(token) } else { self.renew().await }
    }

    /// At half life, and beside an open feed, so that a slow IdP holds up nothing.
    pub async fn renew_if_due(&self) {
        let is_due = self.held.lock().as_ref().is_some_and(|held| held.lease.until_renewal().left().is_zero());
        if is_due && let Err(why) = self.renew().await {
            tracing::warn!("the old token still works, but {why:#}");
        }
    }

    /// For one that the server has refused.
    pub fn forget(&self) {
        *self.held.lock() = None;
    }

    async fn renew(&self) -> Result<Zeroizing<String>> {
        let issued = self.client.obtain(&self.source, &self.target, None).await;
        let issued = issued.with_context(|| format!("there is no new token for {}", self.target))?;
        Ok(self.held.lock().insert(issued).token.clone())
    }
}
