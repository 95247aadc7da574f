//! The config's `maxInFlight`: how many of one caller's requests may be waiting for a signature to be checked.

use super::context::Context;
use crate::infra::shares::{Place, Shares, network_of};

#[derive(Default)]
pub struct InFlight(Shares);

impl InFlight {
    /// `None` if the request must be shed.
    pub async fn enter(&self, context: &Context) -> Option<Place> {
        // One caller gets half of the places, which is `maxInFlight`, and the other half are left for the rest.
        let places = context.config().settings.max_in_flight.saturating_mul(2);
        let place = self.0.take((network_of(context.address), context.account.owner()), places)?;
        // Checking a signature never waits, so without this each request would be finished before the next is counted.
        // The count would stay at one however long the scheduler's queue grew.
        tokio::task::yield_now().await;
        Some(place)
    }
}
