//! The steps of an exchange that may wait for the database. Each waits in its tenant's share of one queue.

use std::time::Duration;

use aws_lc_rs::digest;
use tokio::time::timeout;

use super::error::{ExchangeError, audience_taken};
use crate::{
    domain::{policy::Caller, targets::Target},
    infra::observe::audit::{self, AuditStalled},
    server::{
        Server,
        audiences::{Claim, is_spelled},
        config::Config,
        fair_queue::{FairQueue, Tenant},
        issuers::Signed,
        mirror::Epoch,
        store::{self, StoreError},
    },
};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// One tenant may use four of the five connections that exchanges have.
pub fn database_queue() -> FairQueue {
    FairQueue::new(768, 4)
}

impl Server {
    /// The target that an audience such as `team-a-deployer` stands for, unless policy can tell that by itself.
    pub(super) async fn owner_of(
        &self,
        config: &Config,
        caller: Caller<'_>,
        audience: &str,
        cluster: Option<&str>,
    ) -> Result<Option<Target>, ExchangeError> {
        let (policy, trust, subject) = (&config.policy, caller.trust, caller.claims.subject());
        // A revoked JWT must not be able to make this ask the database.
        let epoch = {
            let snapshot = self.snapshot_within(config.longest_staleness)?;
            snapshot.check_cutoff(trust, subject, caller.claims.issued_at()).map_err(ExchangeError::Cutoff)?;
            snapshot.epoch()
        };
        let known = policy.spelled().get(audience).cloned().or_else(|| self.audiences.cached_owner(audience, epoch));
        if known.is_some() {
            return Ok(known);
        }

        // Through a rule's own `audience`, a target can own a string that it does not spell.
        let has_own_audiences = policy.has_own_audiences(trust);
        let only = policy.read_flat(caller, audience, cluster, None).ok();
        if only.is_some() && !has_own_audiences {
            // If another target owns the audience, the claim will find that out.
            return Ok(only);
        }
        let is_granted = |target: &Target| policy.decide(caller, target, cluster).is_ok();
        let granted = only.clone().or_else(|| Target::readings(audience).find(is_granted));
        let namespace = match &granted {
            Some(target) => target.namespace(),
            // Callers that policy has given no namespace share one queue, however many subjects they are.
            None if has_own_audiences && self.refusals.has_room(trust, subject, "") => "",
            None => return Ok(None),
        };
        let tenant = Tenant { trust, subject, namespace };
        Ok(Box::pin(self.in_turn(tenant, self.audiences.owner(&self.store, audience, epoch))).await?.or(only))
    }

    /// Succeeds if the audience is this target's own. Only an audience's first token asks the database.
    pub(super) async fn claim_audience(
        &self,
        config: &Config,
        tenant: Tenant<'_>,
        audience: &str,
        target: &Target,
        epoch: Epoch,
    ) -> Result<(), ExchangeError> {
        let claim = match self.audiences.cached_claim(config, audience, target, epoch) {
            Some(claim) => claim,
            None if self.is_own_in_an_outage(config, audience, target, epoch) => Claim::Owned,
            None => {
                let claim = Box::pin(self.audiences.claim(&self.store, config, audience, target, epoch));
                Box::pin(self.in_turn(tenant, claim)).await?
            }
        };
        match claim {
            Claim::Owned => Ok(()),
            Claim::Taken => Err(audience_taken(audience)),
            Claim::OverQuota => Err(ExchangeError::OverQuota {
                namespace: target.namespace().to_owned(),
                most: config.settings.max_audiences_per_namespace,
            }),
        }
    }

    /// Karmada's and followers' tokens must be renewed without the database, also at a replica that has never issued
    /// one. No wildcard reaches the platform's audiences, and a target that the config spells out always owns its own.
    fn is_own_in_an_outage(&self, config: &Config, audience: &str, target: &Target, epoch: Epoch) -> bool {
        target.reserved_prefix().is_some()
            && is_spelled(config, audience, target)
            && self.mirror.problem().is_some()
            && self.audiences.cached_owner(audience, epoch).is_none()
    }

    /// Records that a single-use JWT has been exchanged, and fails if it was before.
    pub(super) async fn mark_used(
        &self,
        tenant: Tenant<'_>,
        signed: &Signed<'_>,
        expires: i64,
    ) -> Result<(), ExchangeError> {
        // The token would be withheld for want of its audit line, with the JWT used up for nothing.
        if !audit::has_room_for(tenant.namespace) {
            return Err(AuditStalled.into());
        }
        let name = digest::digest(&digest::SHA256, [tenant.trust, "\0", signed.identity()].concat().as_bytes());
        let is_first = self.in_turn(tenant, self.store.spend_jwt(name.as_ref(), expires)).await?;
        if is_first { Ok(()) } else { Err(ExchangeError::Spent) }
    }

    async fn in_turn<T>(
        &self,
        tenant: Tenant<'_>,
        work: impl Future<Output = store::Result<T>>,
    ) -> Result<T, ExchangeError> {
        let mut ticket = self.database_queue.join(tenant).ok_or(ExchangeError::OverShare)?;
        timeout(LONGEST_WAIT, ticket.wait()).await.map_err(|_| StoreError::Busy)?;
        Ok(work.await?)
    }
}
