//! The keys as requests use them: parsed once, and replaced as a whole when the store's change.

use base64::Engine;

use super::{
    Stage,
    data_key::DataKey,
    material::{PrivateKey, PublicKey},
};
use crate::{
    store::{StoredKey, StoredKeys},
    support::text::quoted,
    tokens::{
        Algorithm, Claims,
        jws::{BASE64, Parts},
    },
};

#[derive(Default)]
pub struct Ring {
    /// The version of the store's keys that these are.
    pub version: i64,
    keys: Vec<Key>,
}

pub struct Key {
    pub algorithm: Algorithm,
    pub stored: StoredKey,
    /// The encoded header of every token that it signs. Finding a token's key is one comparison, and parses nothing.
    header: String,
    public: PublicKey,
    private: Option<PrivateKey>,
}

impl Ring {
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
        Self { version: stored.version, keys: stored.keys.iter().filter_map(open).collect() }
    }

    pub fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub fn get(&self, id: &str) -> Option<&Key> {
        self.keys.iter().find(|key| key.id() == id)
    }

    pub fn with_header(&self, header: &str) -> Option<&Key> {
        self.keys.iter().find(|key| key.header == header)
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
        // These bytes never change: a token is matched to its key by them.
        let header = BASE64.encode(format!(r#"{{"alg":"{}","typ":"JWT","kid":"{}"}}"#, algorithm.name(), public.id));
        Some(Self { algorithm, stored: stored.clone(), header, public, private })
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
        let mut token = String::with_capacity(self.header.len() + payload.len() * 4 / 3 + 96);
        token.push_str(&self.header);
        token.push('.');
        BASE64.encode_string(payload, &mut token);
        self.private.as_ref()?.sign(&mut token)?;
        Some(token)
    }

    pub fn verifies(&self, token: Parts<'_>) -> bool {
        self.public.verifies(token.signed, token.signature)
    }
}
