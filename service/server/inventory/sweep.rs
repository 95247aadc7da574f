//! The task that keeps the inventory within `inventory.keep` and `inventory.maxMiB`.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::{
    domain::inventory::fair_size,
    infra::clock,
    server::{Role, Server, store::StoreError},
};

const SWEEP_EVERY: Duration = Duration::from_secs(300);
/// Between two batches, so that a long sweep leaves the database time for others.
const PAUSE: Duration = Duration::from_millis(20);

impl Server {
    pub(in crate::server) async fn sweep_inventory(&self) {
        if self.role != Role::Full {
            return;
        }
        loop {
            // `off` names no bounds, and the defaults could be tighter than those that the records were kept under.
            let is_on = self.live().config.settings.inventory.is_on;
            if is_on && let Err(error) = self.sweep_inventory_once().await {
                tracing::warn!("cannot sweep the inventory: {error}");
            }
            let _ = timeout(SWEEP_EVERY.mul_f64(0.5 + fastrand::f64()), self.inventory.has_grown.notified()).await;
        }
    }

    /// The age in seconds past which a record is deleted. A live token's never is.
    fn inventory_age(&self) -> i64 {
        let now = clock::now();
        self.live().config.settings.inventory.keep + now - self.oldest_unexpired(now)
    }

    async fn sweep_inventory_once(&self) -> Result<(), StoreError> {
        while self.store.sweep_inventory(self.inventory_age()).await? {
            sleep(PAUSE).await;
        }
        loop {
            let (most, (total, largest)) =
                (self.live().config.settings.inventory.most_bytes, self.store.inventory_sizes().await?);
            self.metrics.inventory_bytes.set(total);
            if total <= most {
                return Ok(());
            }
            // To an eighth below the bound, or the next batch would call for another round.
            let sizes: Vec<i64> = largest.iter().map(|(_, bytes)| *bytes).collect();
            let fair = fair_size(&sizes, total - most / 8 * 7);
            for (namespace, _) in largest.iter().take_while(|(_, bytes)| *bytes > fair) {
                while let trimmed @ 1.. = self.store.trim_inventory(namespace, fair).await? {
                    self.metrics.inventory_records.add("trimmed", trimmed as u64);
                    sleep(PAUSE).await;
                }
            }
            sleep(50 * PAUSE).await;
        }
    }
}
