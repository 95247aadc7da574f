//! Limits on the lines about refusals, which anybody can cause, and the count of those that are left out.

use std::{
    collections::BTreeMap,
    net::IpAddr,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use crate::infra::{
    buckets::{Buckets, Limit},
    shares::network_of,
};

/// Each limit holds for each event on its own, and for strangers apart from callers with a name.
const PER_CALLER: Limit = Limit::new(500, 10);
const PER_ADDRESS: Limit = Limit::new(2000, 10);
const IN_ALL: Limit = Limit::new(5000, 10);

/// Who was refused.
#[derive(Clone, Copy)]
pub struct Refused<'a> {
    pub address: IpAddr,
    /// What tells it from others at that address, such as a verified subject. Empty for a stranger.
    pub name: &'a [&'a str],
}

pub(super) struct RefusalLines {
    buckets: Buckets,
    /// By event, since the last `audit.suppressed` line.
    unreported: Mutex<BTreeMap<&'static str, u64>>,
    suppressed: AtomicU64,
}

impl Default for RefusalLines {
    fn default() -> Self {
        Self { buckets: Buckets::new(50_000), unreported: Mutex::default(), suppressed: AtomicU64::new(0) }
    }
}

impl RefusalLines {
    /// Counts one line against the limits, and says whether it is within them.
    pub fn admit(&self, event: &'static str, Refused { address, name }: Refused<'_>) -> bool {
        let (kind, network) = ((event, name.is_empty()), network_of(address));
        let buckets = [
            (self.buckets.key_of((kind, network, name)), PER_CALLER),
            (self.buckets.key_of((kind, network)), PER_ADDRESS),
            (self.buckets.key_of(kind), IN_ALL),
        ];
        self.buckets.take(&buckets).is_ok()
    }

    pub fn suppress(&self, event: &'static str) {
        *self.unreported.lock().entry(event).or_default() += 1;
        self.suppressed.fetch_add(1, Relaxed);
    }

    pub fn suppressed(&self) -> u64 {
        self.suppressed.load(Relaxed)
    }

    /// Hands the counts to `write`, if there are any. They are kept for the next time unless it returns true.
    pub fn report(&self, write: impl FnOnce(&BTreeMap<&'static str, u64>) -> bool) {
        let mut unreported = self.unreported.lock();
        if !unreported.is_empty() && write(&unreported) {
            unreported.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_uses_up_only_its_own_lines_whatever_names_and_addresses_it_takes() {
        let lines = RefusalLines::default();
        let admit = |address: &str, name: &[&str]| {
            lines.admit("exchange.refused", Refused { address: address.parse().unwrap(), name })
        };
        assert!((0..3000).filter(|n| admit(&format!("2001:db8::{n:x}"), &[])).count() < 1500);
        assert!(admit("2001:db8::1", &["ci"]) && admit("192.0.2.1", &[]));
        assert!((0..9000).filter(|n| admit("192.0.2.1", &[&n.to_string()])).count() < 4500);
        assert!(admit("192.0.2.1", &[]) && admit("192.0.2.2", &["ci"]));
        assert!((0..20_000).filter(|n| admit(&format!("2001:db8:{n:x}::1"), &[])).count() < 15_000);
        assert!(admit("192.0.2.2", &["ci"]));
    }
}
