//! A bound on work in progress that no one caller can use up.

use std::{
    collections::hash_map::Entry,
    hash::{BuildHasher, Hash, RandomState},
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use parking_lot::Mutex;

/// Counts work in progress, in all and for each caller.
///
/// A caller may take another place only while it holds fewer than are free. So one caller gets half of the places at
/// most, two get a third each, and so on, and some always stay free for a caller that holds none.
#[derive(Default)]
pub struct Shares {
    taken: Arc<Mutex<Taken>>,
    hasher: RandomState,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_caller: foldhash::HashMap<u64, usize>,
}

/// One place, which is given back when it is dropped.
pub struct Place {
    taken: Arc<Mutex<Taken>>,
    caller: u64,
}

impl Shares {
    /// Takes one of `places` for this caller, unless it has its share already.
    pub fn take(&self, caller: impl Hash, places: usize) -> Option<Place> {
        self.take_below(caller, |total| places.saturating_sub(total))
    }

    /// Takes one of a caller's own `most` places, for where something else bounds the number of callers.
    pub fn take_own(&self, caller: impl Hash, most: usize) -> Option<Place> {
        self.take_below(caller, |_| most)
    }

    pub fn total(&self) -> usize {
        self.taken.lock().total
    }

    fn take_below(&self, caller: impl Hash, limit: impl FnOnce(usize) -> usize) -> Option<Place> {
        let caller = self.hasher.hash_one(caller);
        let mut taken = self.taken.lock();
        if taken.by_caller.get(&caller).copied().unwrap_or(0) >= limit(taken.total) {
            return None;
        }
        taken.total += 1;
        *taken.by_caller.entry(caller).or_default() += 1;
        Some(Place { taken: Arc::clone(&self.taken), caller })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut taken = self.taken.lock();
        taken.total -= 1;
        if let Entry::Occupied(mut held) = taken.by_caller.entry(self.caller) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }
}

/// What counts as one caller by its address. Whoever has one IPv6 address has the rest of its /64 too, except in a
/// private network, where all the pods of a node share one.
pub fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) if !address.is_unique_local() => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_ipv6_network_is_one_caller_and_each_pod_of_a_private_one_is_its_own() {
        let are_one = |a: &str, b: &str| network_of(a.parse().unwrap()) == network_of(b.parse().unwrap());
        assert!(are_one("2001:db8::1", "2001:db8::2") && !are_one("fd00:10:244::1", "fd00:10:244::2"));
    }

    #[test]
    fn each_greedy_caller_gets_half_of_what_is_left_and_gives_it_all_back() {
        let shares = Shares::default();
        let grab = |caller: &str| std::iter::from_fn(|| shares.take(caller, 16)).collect::<Vec<_>>();
        let held = ["a", "b", "c", "d", "e", "f"].map(grab);
        assert_eq!(held.each_ref().map(Vec::len), [8, 4, 2, 1, 1, 0]);
        drop(held);
        assert!(shares.taken.lock().by_caller.is_empty());
        assert_eq!(grab("f").len(), 8);
    }
}
