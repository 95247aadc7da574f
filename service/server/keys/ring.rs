//! The keys as requests use them: parsed once, and replaced as a whole when the store's change.

use base64::Engine;

use super::{Stage, data_key::DataKey, material::PrivateKey};
use crate::{
    domain::{
        feed::{FeedKey, FeedKeys},
        text::quoted,
        tokens::{
            Algorithm, Claims,
            jws::{BASE64, Parts},
            public_key::PublicKey,
        },
    },
    server::store::{StoredKey, StoredKeys},
};

#[derive(Default)]
pub struct KeyRing {
    /// The version of the store's keys that these are.
    pub version: i64,
    keys: Vec<Key>,
    /// The ids of all stored keys, with those that could not be opened.
    stored_ids: Vec<String>,
}

pub struct Key {
    pub algorithm: Algorithm,
    pub stored: StoredKey,
    public: PublicKey,
    private: Option<PrivateKey>,
}

impl KeyRing {
    /// With a data key, only public keys that follow from unsealed private ones are believed, so that writing to the
    /// database mints nothing. Without one, the stored public keys are.
    pub(super) fn open(stored: &StoredKeys, data_key: Option<&DataKey>) -> Self {
        let open = |key: &StoredKey| {
            let opened = Key::open(key, data_key);
            if opened.is_none() {
                tracing::error!(
                    "the stored key {} is damaged, forged or from a newer Brevet: it is not used",
                    quoted(&key.id)
                );
            }
            opened
        };
        let stored_ids = stored.keys.iter().map(|key| key.id.clone()).collect();
        Self { version: stored.version, stored_ids, keys: stored.keys.iter().filter_map(open).collect() }
    }

    /// The keys as a follower gets them. On a replica with the seal, each follows from a private key.
    pub fn for_feed(&self) -> FeedKeys {
        let keys = self.keys.iter().map(|key| FeedKey::new(key.algorithm, &key.public));
        FeedKeys { version: self.version, keys: keys.collect() }
    }

    pub fn from_feed(fed: &FeedKeys) -> Self {
        let key = |(algorithm, public): (Algorithm, PublicKey)| {
            let stored = StoredKey { id: public.id.clone(), ..StoredKey::default() };
            Key { algorithm, stored, public, private: None }
        };
        Self { version: fed.version, keys: fed.parsed().map(key).collect(), stored_ids: Vec::new() }
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn get(&self, id: &str) -> Option<&Key> {
        self.keys.iter().find(|key| key.id() == id)
    }

    /// Whether the store has this key and this replica could not open it. A newer one may have.
    pub fn cannot_use(&self, id: &str) -> bool {
        self.get(id).is_none() && self.stored_ids.iter().any(|stored| stored == id)
    }

    pub fn with_header(&self, header: &str) -> Option<&Key> {
        self.keys.iter().find(|key| key.public.header == header)
    }

    /// The current key or, if that has been revoked and this ring does not know yet, the next.
    pub fn signer(&self, algorithm: Algorithm, is_revoked: impl Fn(&str) -> bool) -> Option<&Key> {
        let at = |stage: Stage| {
            let mut keys = self.keys.iter().filter(|key| key.algorithm == algorithm && Stage::of(&key.stored) == stage);
            keys.find(|key| !is_revoked(key.id()))
        };
        at(Stage::Current).or_else(|| at(Stage::Next))
    }
}

impl Key {
    fn open(stored: &StoredKey, data_key: Option<&DataKey>) -> Option<Self> {
        let algorithm = Algorithm::named(&stored.algorithm)?;
        let private = match data_key {
            Some(data_key) => Some(PrivateKey::parse(algorithm, &data_key.decrypt(stored)?)?),
            None => None,
        };
        let public = private.as_ref().map_or(stored.public.as_slice(), PrivateKey::public_bytes);
        let public = PublicKey::parse(algorithm, public).filter(|public| public.id == stored.id)?;
        Some(Self { algorithm, stored: stored.clone(), public, private })
    }

    pub fn id(&self) -> &str {
        &self.public.id
    }

    pub fn jwk(&self) -> &serde_json::Value {
        &self.public.jwk
    }

    /// `None` on a replica that has no seal.
    pub fn sign(&self, claims: &Claims) -> Option<String> {
        let mut payload = Vec::with_capacity(512);
        serde_json::to_writer(&mut payload, claims).ok()?;
        let mut token = String::with_capacity(self.public.header.len() + payload.len() * 4 / 3 + 96);
        token.push_str(&self.public.header);
        token.push('.');
        BASE64.encode_string(payload, &mut token);
        self.private.as_ref()?.sign(&mut token)?;
        Some(token)
    }

    pub fn verifies(&self, token: Parts<'_>) -> bool {
        self.public.verifies(token)
    }
}
