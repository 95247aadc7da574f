//! The data key, which the seal protects and which protects the signing keys.

use zeroize::Zeroizing;

use super::{
    KeyError,
    material::{self, PrivateKey},
};
use crate::{
    domain::tokens::{Algorithm, public_key::PublicKey},
    infra::seal::{Purpose, Seal, SealError, cipher},
    server::store::{DataKeyCopy, StoredKey},
};

#[derive(Clone)]
pub struct DataKey {
    pub id: String,
    key: cipher::Key,
}

impl DataKey {
    pub fn generate() -> Result<Self, KeyError> {
        let random = || cipher::random_key().map_err(|_| KeyError::Crypto);
        Ok(Self { id: hex::encode(&random()?[..8]), key: random()? })
    }

    /// Opens whichever copy this seal can.
    pub async fn unseal(seal: &dyn Seal, copies: &[DataKeyCopy]) -> Result<Self, KeyError> {
        let mut refusals = Vec::new();
        let mut outage = None;
        for copy in copies {
            match seal.unseal(Purpose::SigningKeys, &copy.sealed).await {
                Ok(bytes) => {
                    let key = <[u8; 32]>::try_from(bytes.as_slice()).map_err(|_| KeyError::Crypto)?;
                    return Ok(Self { id: copy.data_key_id.clone(), key: key.into() });
                }
                Err(SealError::Refused(why)) => refusals.push(why),
                Err(error) => outage = Some(error),
            }
        }
        if copies.is_empty() {
            refusals.push("the table data_keys is empty; restore it".to_owned());
        }
        Err(outage.map_or_else(|| KeyError::WrongSeal(refusals.join("; ")), KeyError::Seal))
    }

    /// A copy under the seal's current key. It is opened once first: a key that can only encrypt would lose everything.
    pub async fn seal(&self, seal: &dyn Seal, now: i64) -> Result<DataKeyCopy, KeyError> {
        let sealed = seal.seal(Purpose::SigningKeys, &*self.key).await?;
        if **seal.unseal(Purpose::SigningKeys, &sealed).await? != *self.key {
            return Err(SealError::Refused("the seal does not give back what it sealed".to_owned()).into());
        }
        Ok(DataKeyCopy { data_key_id: self.id.clone(), sealed, created_at: now })
    }

    /// A new signing key, not yet in use.
    pub fn make_key(&self, algorithm: Algorithm, now: i64, longest_ttl: i64) -> Result<StoredKey, KeyError> {
        let make = || {
            let pkcs8 = material::generate(algorithm)?;
            let public = PrivateKey::parse(algorithm, &pkcs8)?.public_bytes().to_vec();
            let id = PublicKey::parse(algorithm, &public)?.id;
            let ciphertext = cipher::encrypt(&self.key, &context(&id), &pkcs8).ok()?;
            let algorithm = algorithm.name().to_owned();
            Some(StoredKey {
                id,
                algorithm,
                public,
                ciphertext,
                created_at: now,
                active_from: None,
                retired_at: None,
                longest_ttl,
            })
        };
        make().ok_or(KeyError::Crypto)
    }

    /// The PKCS #8 of a signing key.
    pub fn decrypt(&self, key: &StoredKey) -> Option<Zeroizing<Vec<u8>>> {
        cipher::decrypt(&self.key, &context(&key.id), &key.ciphertext).ok()
    }

    /// The same signing key under another data key.
    pub fn move_to(&self, other: &Self, key: &StoredKey) -> Option<StoredKey> {
        let ciphertext = cipher::encrypt(&other.key, &context(&key.id), &self.decrypt(key)?).ok()?;
        Some(StoredKey { ciphertext, ..key.clone() })
    }
}

fn context(key_id: &str) -> String {
    format!("brevet/signing-key/{key_id}")
}
