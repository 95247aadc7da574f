//! Auditors and tenants read one at a time at each replica, so they never hold the connections that administrators need.

use std::time::Duration;

use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::AdminError;
use crate::server::fair_queue::{FairQueue, Tenant, Ticket};

const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Readers {
    queue: FairQueue,
    reading: Semaphore,
}

/// The right to read. Drop it before asking for another. An administrator's holds nothing.
#[derive(Default)]
pub struct Turn<'a> {
    _held: Option<(SemaphorePermit<'a>, Ticket<'a>)>,
}

impl Default for Readers {
    fn default() -> Self {
        Self { queue: FairQueue::new(192, 1), reading: Semaphore::new(1) }
    }
}

impl Readers {
    pub(super) async fn wait(&self, reader: Tenant<'_>) -> Result<Turn<'_>, AdminError> {
        let mut ticket = self.queue.join(reader).ok_or(AdminError::OverShare)?;
        let turn = async {
            ticket.wait().await;
            self.reading.acquire().await
        };
        let Ok(Ok(permit)) = timeout(LONGEST_WAIT, turn).await else { return Err(AdminError::OverShare) };
        Ok(Turn { _held: Some((permit, ticket)) })
    }
}
