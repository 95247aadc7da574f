//! The owners that this replica knows, in bounded memory of which each namespace has a fair share.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;

use crate::{domain::targets::Target, server::mirror::Epoch};

/// What an entry, or a namespace, takes besides its text.
const OVERHEAD: usize = 130;
/// A replica adds at most this fraction of what is left of a quota before it counts the namespace's rows again.
const UNCOUNTED_FRACTION: usize = 16;

/// All that it holds was read from the store in one epoch, and is believed only in that epoch.
pub struct OwnerCache {
    capacity: usize,
    epoch: Epoch,
    /// Whether every row of the store has been read in this epoch.
    is_loaded: bool,
    owners: HashMap<Arc<str>, Owner>,
    namespaces: HashMap<Arc<str>, Namespace>,
    /// The namespaces by the bytes that they take.
    by_size: BTreeSet<(usize, Arc<str>)>,
    bytes: usize,
}

struct Owner {
    namespace: Arc<str>,
    /// `None` if the audience is `<namespace>-<secret>`, as nearly all are.
    secret: Option<Box<str>>,
    /// The config spells it out. It is never evicted, since the config bounds how many there are.
    is_pinned: bool,
}

#[derive(Default)]
struct Namespace {
    evictable: Vec<Arc<str>>,
    bytes: usize,
    /// Its rows in the store when they were last read or counted, and how many it has gained here since.
    rows: usize,
    added: usize,
    /// `rows` comes from one count. While pages are being read, a row may be seen twice.
    is_exact: bool,
}

/// What is known of a namespace's quota.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quota {
    /// So much is left that counting can wait.
    Ample,
    MustCount,
    /// Rows go only with a change of epoch, so this needs no new count.
    UsedUp,
}

impl OwnerCache {
    /// `capacity` is in bytes.
    pub fn new(capacity: usize, epoch: Epoch) -> Self {
        let (owners, namespaces, by_size) = Default::default();
        Self { capacity, epoch, is_loaded: false, owners, namespaces, by_size, bytes: 0 }
    }

    /// The cache, if it is of this epoch.
    pub fn at(&self, epoch: Epoch) -> Option<&Self> {
        (self.epoch == epoch).then_some(self)
    }

    /// The cache, for recording what was read in this epoch. A later epoch empties it, and an earlier one gets `None`.
    pub fn at_mut(&mut self, epoch: Epoch) -> Option<&mut Self> {
        if epoch > self.epoch {
            *self = Self::new(self.capacity, epoch);
        }
        (self.epoch == epoch).then_some(self)
    }

    /// The owner's namespace and secret.
    pub fn owner<'a>(&'a self, audience: &'a str) -> Option<(&'a str, &'a str)> {
        let owner = self.owners.get(audience)?;
        Some((&owner.namespace, owner.secret.as_deref().or_else(|| secret_in(audience, &owner.namespace))?))
    }

    pub fn quota(&self, namespace: &str, most: usize) -> Quota {
        let unknown = Namespace::default();
        let known = self.namespaces.get(namespace).unwrap_or(&unknown);
        if known.is_exact && known.rows >= most {
            Quota::UsedUp
        } else if self.is_loaded && known.added < most.saturating_sub(known.rows) / UNCOUNTED_FRACTION {
            Quota::Ample
        } else {
            Quota::MustCount
        }
    }

    pub fn set_rows(&mut self, namespace: &str, rows: usize) {
        if let Some(known) = self.namespaces.get_mut(namespace) {
            (known.rows, known.added, known.is_exact) = (rows, 0, true);
        }
    }

    pub fn start_loading(&mut self) {
        self.is_loaded = false;
        self.namespaces.values_mut().for_each(|known| (known.rows, known.added, known.is_exact) = (0, 0, false));
    }

    /// Takes in one row of a reading of the whole table.
    pub fn load(&mut self, audience: &str, owner: &Target, is_pinned: bool) {
        self.insert(audience, owner, is_pinned);
        if let Some(known) = self.namespaces.get_mut(owner.namespace()) {
            (known.rows, known.added, known.is_exact) = (known.rows + 1, 0, false);
        }
    }

    pub fn finish_loading(&mut self) {
        self.is_loaded = true;
    }

    /// An owner that is known stays: an audience changes hands only with an entry that ends the epoch.
    pub fn insert(&mut self, audience: &str, owner: &Target, is_pinned: bool) {
        if let Some(known) = self.owners.get_mut(audience) {
            known.is_pinned |= is_pinned;
            return;
        }
        let known_name = self.namespaces.get_key_value(owner.namespace()).map(|(name, _)| Arc::clone(name));
        let name = known_name.unwrap_or_else(|| owner.namespace().into());
        let secret = (secret_in(audience, &name) != Some(owner.secret())).then(|| owner.secret().into());
        let (audience, owner) = (Arc::<str>::from(audience), Owner { namespace: Arc::clone(&name), secret, is_pinned });
        self.change(&name, |namespace| {
            namespace.added += 1;
            if !is_pinned {
                let is_first = namespace.evictable.is_empty();
                namespace.bytes += size_of_entry(&audience, &owner) + if is_first { 2 * OVERHEAD } else { 0 };
                namespace.evictable.push(Arc::clone(&audience));
            }
        });
        self.owners.insert(audience, owner);
        while self.bytes > self.capacity && self.evict().is_some() {}
    }

    /// Evicts one entry of the namespace that takes the most, so that a flood pushes out only its own.
    fn evict(&mut self) -> Option<()> {
        let name = Arc::clone(&self.by_size.last()?.1);
        let evictable = &mut self.namespaces.get_mut(&name)?.evictable;
        let audience = evictable.swap_remove(fastrand::choice(0..evictable.len())?);
        if evictable.len() < evictable.capacity() / 4 {
            evictable.shrink_to_fit();
        }
        let owner = self.owners.get(&audience)?;
        let (size, is_pinned) = (size_of_entry(&audience, owner), owner.is_pinned);
        if !is_pinned {
            self.owners.remove(&audience);
        }
        self.change(&name, |known| known.bytes = if known.evictable.is_empty() { 0 } else { known.bytes - size });
        if self.namespaces.get(&name)?.bytes == 0 {
            self.namespaces.remove(&name);
        }
        Some(())
    }

    /// Changes a namespace, and keeps the totals in step with its size.
    fn change(&mut self, name: &Arc<str>, change: impl FnOnce(&mut Namespace)) {
        let namespace = self.namespaces.entry(Arc::clone(name)).or_default();
        let before = namespace.bytes;
        change(namespace);
        self.bytes = self.bytes + namespace.bytes - before;
        self.by_size.remove(&(before, Arc::clone(name)));
        if namespace.bytes > 0 {
            self.by_size.insert((namespace.bytes, Arc::clone(name)));
        }
    }
}

fn secret_in<'a>(audience: &'a str, namespace: &str) -> Option<&'a str> {
    audience.strip_prefix(namespace)?.strip_prefix('-')
}

fn size_of_entry(audience: &str, owner: &Owner) -> usize {
    OVERHEAD + audience.len() + owner.secret.as_ref().map_or(0, |secret| secret.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(cache: &mut OwnerCache, namespace: &str, count: usize, is_pinned: bool) {
        for owner in (0..count).map(|n| Target::new(namespace, &format!("s{n}")).unwrap()) {
            cache.insert(&owner.audience(), &owner, is_pinned);
        }
    }

    fn known(cache: &OwnerCache, namespace: &str) -> usize {
        (0..5000).filter(|n| cache.owner(&format!("{namespace}-s{n}")) == Some((namespace, &format!("s{n}")))).count()
    }

    #[test]
    fn a_flood_pushes_out_only_its_own_audiences() {
        let mut cache = OwnerCache::new(50_000, Epoch::default());
        fill(&mut cache, "before", 50, false);
        fill(&mut cache, "platform", 1000, true);
        fill(&mut cache, "flood", 5000, false);
        fill(&mut cache, "after", 50, false);
        assert_eq!(["before", "platform", "after"].map(|namespace| known(&cache, namespace)), [50, 1000, 50]);
        assert!((200..300).contains(&known(&cache, "flood")));
        (0..5000).for_each(|n| fill(&mut cache, &format!("n{n}"), 1, false));
        assert!(cache.owners.len() < 1400 && cache.namespaces.len() < 200);
    }

    #[test]
    fn a_quota_is_counted_before_a_sixteenth_of_what_is_left_is_used() {
        let mut cache = OwnerCache::new(1 << 20, Epoch::default());
        assert_eq!(cache.quota("a", 160), Quota::MustCount);
        cache.finish_loading();
        fill(&mut cache, "a", 9, false);
        assert_eq!(cache.quota("a", 160), Quota::Ample);
        fill(&mut cache, "a", 10, false);
        assert_eq!(cache.quota("a", 160), Quota::MustCount);
        cache.set_rows("a", 160);
        let quotas = [160, 170, 200].map(|most| cache.quota("a", most));
        assert_eq!(quotas, [Quota::UsedUp, Quota::MustCount, Quota::Ample]);
    }
}
