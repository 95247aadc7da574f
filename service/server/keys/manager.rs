//! Keeps a replica's keys the same as the store's, and changes the store's when that is due or asked for.
//!
//! Every change reads all the keys, edits them, and writes them back if nobody else has meanwhile. So any replica may
//! rotate, and two that try at once rotate once.

use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde_json::json;

use super::{KeyError, KeyRing, RotationRules, data_key::DataKey, schedule::Event};
use crate::{
    domain::{revocation::Selector, tokens::Algorithm},
    infra::{observe::audit, seal::Seal},
    server::store::{NewEntry, Record, Store, StoredKey, StoredKeys},
};

const ATTEMPTS: usize = 10;

pub struct KeyManager {
    store: Arc<Store>,
    /// `None` on a replica that only verifies.
    seal: Mutex<Option<Arc<dyn Seal>>>,
    rules: Mutex<RotationRules>,
    data_key: Mutex<Option<DataKey>>,
    ring: ArcSwap<KeyRing>,
    /// Held from reading the keys to publishing them, so that an older ring never replaces a newer one.
    loading: tokio::sync::Mutex<()>,
}

impl KeyManager {
    pub fn new(store: Arc<Store>, seal: Option<Arc<dyn Seal>>, rules: RotationRules) -> Self {
        let (seal, rules) = (Mutex::new(seal), Mutex::new(rules));
        Self { store, seal, rules, data_key: Mutex::default(), ring: ArcSwap::default(), loading: Default::default() }
    }

    pub fn ring(&self) -> arc_swap::Guard<Arc<KeyRing>> {
        self.ring.load()
    }

    /// For holding across a wait.
    pub fn ring_owned(&self) -> Arc<KeyRing> {
        self.ring.load_full()
    }

    /// For a follower, which has no store.
    pub fn set_ring(&self, ring: KeyRing) {
        self.ring.store(Arc::new(ring));
    }

    pub fn rules(&self) -> RotationRules {
        *self.rules.lock()
    }

    pub fn reconfigure(&self, seal: Option<Arc<dyn Seal>>, rules: RotationRules) {
        (*self.seal.lock(), *self.rules.lock()) = (seal, rules);
    }

    /// Reads the store's keys, and takes them into use unless that would need the seal.
    pub async fn reload(&self) -> Result<StoredKeys, KeyError> {
        let _loading = self.loading.lock().await;
        let stored = self.store.load_keys().await?;
        let data_key = self.data_key_of(&stored);
        if stored.version != self.ring().version && (data_key.is_some() || self.store.is_read_only()) {
            self.ring.store(Arc::new(KeyRing::open(&stored, data_key.as_ref())));
        }
        Ok(stored)
    }

    /// Makes the first keys, or takes the steps that are due. Returns the seconds until the next step.
    pub async fn maintain(&self) -> Result<i64, KeyError> {
        let (stored, _) = self.advance(&[], None, "schedule").await?;
        let due = self.ring().keys().iter().filter_map(|key| self.rules().due(&key.stored)).min();
        Ok(due.map_or(i64::MAX, |due| due - stored.now))
    }

    pub async fn rotate(&self, algorithms: &[Algorithm], actor: &str) -> Result<(), KeyError> {
        self.advance(algorithms, None, actor).await.map(drop)
    }

    /// Destroys the key that the entry names, and appends the entry, in one transaction.
    pub async fn revoke(&self, entry: NewEntry) -> Result<Record, KeyError> {
        let actor = entry.actor.clone();
        self.advance(&[], Some(entry), &actor).await?.1.ok_or(KeyError::Crypto)
    }

    /// Adds a copy of the data key under this seal's current key, or opens the one that is there, so that `Ok` means
    /// that a replica could start on this seal. `None` is the replica's own seal.
    pub async fn add_copy(&self, seal: Option<Arc<dyn Seal>>) -> Result<(), KeyError> {
        let seal = seal.map_or_else(|| self.seal(), Ok)?;
        let key_id = seal.key_id().await?;
        for _ in 0..ATTEMPTS {
            let (mut stored, data_key) = self.open().await?;
            if let Some(copy) = stored.copies.iter().find(|copy| copy.sealed.key_id == key_id) {
                return DataKey::unseal(&*seal, std::slice::from_ref(copy)).await.map(drop);
            }
            let copy = data_key.seal(&*seal, stored.now).await?;
            let line = json!({"sealKey": copy.sealed.key_id});
            stored.copies.retain(|other| other.sealed.key_id != copy.sealed.key_id);
            stored.copies.push(copy);
            if self.store.replace_keys(&stored, None).await?.is_some() {
                audit::note("seal.added", &line);
                return Ok(());
            }
        }
        Err(KeyError::Contended)
    }

    /// Moves the signing keys to a fresh data key that only the seal's current key can open.
    pub async fn prune_copies(&self) -> Result<(), KeyError> {
        for _ in 0..ATTEMPTS {
            let ((mut stored, old), fresh) = (self.open().await?, DataKey::generate()?);
            let copy = fresh.seal(&*self.seal()?, stored.now).await?;
            let line = json!({"sealKey": copy.sealed.key_id});
            stored.copies = vec![copy];
            stored.keys = stored.keys.iter().filter_map(|key| old.move_to(&fresh, key)).collect();
            if self.store.replace_keys(&stored, None).await?.is_some() {
                audit::note("seal.pruned", &line);
                return Ok(());
            }
        }
        Err(KeyError::Contended)
    }

    /// The stored keys and their data key, which is made if the store is new and unsealed if it is not at hand.
    pub async fn open(&self) -> Result<(StoredKeys, DataKey), KeyError> {
        for _ in 0..ATTEMPTS {
            let mut stored = self.reload().await?;
            if let Some(data_key) = self.data_key_of(&stored) {
                return Ok((stored, data_key));
            }
            let seal = self.seal()?;
            if stored.copies.is_empty() && stored.keys.is_empty() {
                stored.copies.push(DataKey::generate()?.seal(&*seal, stored.now).await?);
                self.store.replace_keys(&stored, None).await?;
            } else {
                let data_key = DataKey::unseal(&*seal, &stored.copies).await?;
                *self.data_key.lock() = Some(data_key);
            }
        }
        Err(KeyError::Contended)
    }

    async fn advance(
        &self,
        rotate: &[Algorithm],
        revoking: Option<NewEntry>,
        actor: &str,
    ) -> Result<(StoredKeys, Option<Record>), KeyError> {
        for _ in 0..ATTEMPTS {
            let (mut stored, data_key) = self.open().await?;
            let mut keys = stored.keys.clone();
            let mut events = Vec::new();
            if let Some(NewEntry { selector: Selector::Key(id), .. }) = &revoking {
                let at = keys.iter().position(|key| key.id == *id).ok_or_else(|| KeyError::Unknown(id.clone()))?;
                events.push(("key.revoked", keys.remove(at)));
            }
            let (rules, now, rotate) = (self.rules(), stored.now, rotate.to_vec());
            let plan = tokio::task::spawn_blocking(move || plan(keys, &data_key, rules, now, &rotate));
            let (keys, steps) = plan.await.map_err(|_| KeyError::Crypto)??;
            if keys.len() == stored.keys.len() && keys.iter().all(|key| stored.keys.contains(key)) {
                return Ok((stored, None));
            }
            stored.keys = keys;
            if let Some(record) = self.store.replace_keys(&stored, revoking.clone()).await? {
                for (event, key) in events.into_iter().chain(steps) {
                    audit::note(event, &json!({"kid": key.id, "algorithm": key.algorithm, "by": actor}));
                }
                // The change is made; if it cannot be read back now, the mirror's next poll will read it.
                return Ok((self.reload().await.unwrap_or(stored), record));
            }
        }
        Err(KeyError::Contended)
    }

    fn data_key_of(&self, stored: &StoredKeys) -> Option<DataKey> {
        self.data_key.lock().clone().filter(|key| stored.copies.iter().any(|copy| copy.data_key_id == key.id))
    }

    fn seal(&self) -> Result<Arc<dyn Seal>, KeyError> {
        self.seal.lock().clone().ok_or(KeyError::NoSeal)
    }
}

/// Rows that do not decrypt take no part in the schedule, and stay as they are for someone to look at.
fn plan(
    keys: Vec<StoredKey>,
    data_key: &DataKey,
    rules: RotationRules,
    now: i64,
    rotate: &[Algorithm],
) -> Result<(Vec<StoredKey>, Vec<Event>), KeyError> {
    let (mut keys, foreign): (Vec<_>, Vec<_>) = keys.into_iter().partition(|key| data_key.decrypt(key).is_some());
    let events =
        rules.advance(&mut keys, now, rotate, |algorithm| data_key.make_key(algorithm, now, rules.longest_ttl))?;
    keys.extend(foreign);
    Ok((keys, events))
}
