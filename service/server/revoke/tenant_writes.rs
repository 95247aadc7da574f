//! The queue and the pace of all who write to the log without being administrators: tokens' holders, and tenants.

use std::time::Duration;

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::{sleep, timeout},
};

use super::{LONGEST_WAIT, RevokeError};
use crate::{
    domain::revocation::{HORIZON, SWEEP_MARGIN},
    infra::buckets::{Buckets, Key, Limit},
    server::fair_queue::{FairQueue, Tenant, Ticket},
};

/// How many entries a namespace can keep in the log by revoking without pause through one replica.
const MOST_ENTRIES: i64 = 50_000;
/// It may use this many seconds of that pace at once.
const BURST: i64 = 600;

pub struct TenantWrites {
    queue: FairQueue,
    /// Fewer than the connections that they share with the administrators.
    writers: Semaphore,
    pace: Buckets,
}

impl Default for TenantWrites {
    fn default() -> Self {
        Self { queue: FairQueue::new(1536, 1), writers: Semaphore::new(2), pace: Buckets::new(50_000) }
    }
}

impl TenantWrites {
    /// Waits for the namespace's turn, in which its subjects alternate.
    pub(super) async fn join(&self, tenant: Tenant<'_>) -> Result<Ticket<'_>, RevokeError> {
        let mut ticket = self.queue.join(tenant).ok_or(RevokeError::OverShare)?;
        timeout(LONGEST_WAIT, ticket.wait_in_namespace()).await.map_err(|_| RevokeError::OverShare)?;
        Ok(ticket)
    }

    /// The same for the role `tenant`. Its entries need no token to name, and its namespaces may be hundreds of groups,
    /// so its subject keeps the pace of one namespace over all of them.
    pub(super) async fn join_as_tenant(&self, tenant: Tenant<'_>) -> Result<Ticket<'_>, RevokeError> {
        let ticket = self.join(tenant).await?;
        let pace = self.keep_pace(self.pace.key_of((tenant.trust, tenant.subject)), HORIZON);
        timeout(LONGEST_WAIT, pace).await.map(|()| ticket).map_err(|_| RevokeError::OverShare)
    }

    /// Waits until one entry may be written, whose tokens have `seconds_left` to live.
    ///
    /// A namespace that has added many entries is slowed down, by two seconds at most, and never refused: this may be
    /// the token that leaked.
    pub(super) async fn proceed(
        &self,
        ticket: &mut Ticket<'_>,
        namespace: &str,
        seconds_left: i64,
    ) -> Result<SemaphorePermit<'_>, RevokeError> {
        self.keep_pace(self.pace.key_of(namespace), seconds_left).await;
        let turn = async {
            ticket.wait().await;
            self.writers.acquire().await.ok()
        };
        timeout(LONGEST_WAIT, turn).await.ok().flatten().ok_or(RevokeError::OverShare)
    }

    async fn keep_pace(&self, bucket: Key, seconds_left: i64) {
        while let Err(wait) = self.pace.take(&[(bucket, pace_for(seconds_left))]) {
            sleep(wait).await;
        }
    }
}

/// An entry stays in every replica's memory until its token has expired, so a token with longer to live costs more.
fn pace_for(seconds_left: i64) -> Limit {
    let kept_for = seconds_left.clamp(0, HORIZON) + SWEEP_MARGIN;
    Limit { count: (MOST_ENTRIES * BURST / kept_for) as u32, period: Duration::from_secs(BURST as u64) }
}
