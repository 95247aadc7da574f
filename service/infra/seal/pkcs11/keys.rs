//! The listed keys, as one session on the HSM sees them. An `Err` here is the HSM's fault, never the ciphertext's.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aws_lc_rs::digest;
use cryptoki::{
    error::Error,
    mechanism::{Mechanism, aead::GcmParams},
    object::{Attribute, KeyType, ObjectClass, ObjectHandle},
    session::Session,
};
use zeroize::Zeroizing;

use crate::{domain::text::quoted, infra::seal::Pkcs11Config};

pub const PREFIX: &str = "pkcs11:";
const IV_LENGTH: usize = 12;
const TAG_LENGTH: usize = 16;

pub struct Keys {
    session: Session,
    config: Arc<Pkcs11Config>,
    /// A cache of the keys that have been looked up.
    found: Vec<Key>,
    hsm_makes_iv: bool,
}

pub enum Opened {
    Secret(Zeroizing<Vec<u8>>),
    UnknownKey,
    Damaged,
}

#[derive(Clone)]
struct Key {
    label: String,
    id: String,
    handle: ObjectHandle,
}

impl Keys {
    pub fn new(session: Session, config: Arc<Pkcs11Config>) -> Self {
        Self { session, config, found: Vec::new(), hsm_makes_iv: false }
    }

    pub fn match_config(&self, config: &Pkcs11Config) -> bool {
        *self.config == *config
    }

    /// Asks the HSM anew, since a label can be moved to another key.
    pub fn newest_id(&mut self) -> Result<String> {
        self.found.clear();
        Ok(self.newest()?.id)
    }

    /// Returns the key's id, and the IV with the ciphertext.
    pub fn encrypt(&mut self, context: &str, secret: &[u8]) -> Result<(String, Vec<u8>)> {
        let key = self.newest()?;
        Ok((key.id, self.encrypt_with(key.handle, context, secret)?))
    }

    pub fn decrypt(&mut self, id: &str, context: &str, body: &[u8]) -> Result<Opened> {
        let Some(key) = self.with_id(id)? else { return Ok(Opened::UnknownKey) };
        if body.len() < IV_LENGTH + TAG_LENGTH {
            return Ok(Opened::Damaged);
        }
        if let Ok(secret) = self.decrypt_with(key, context, body) {
            return Ok(Opened::Secret(secret));
        }
        // Some HSMs give one code for a wrong tag and for their own faults. So the ciphertext is blamed only if it
        // fails again just after the key has been seen to work.
        let probe = self.encrypt_with(key, context, b"probe")?;
        self.decrypt_with(key, context, &probe)?;
        Ok(self.decrypt_with(key, context, body).map_or(Opened::Damaged, Opened::Secret))
    }

    fn newest(&mut self) -> Result<Key> {
        let config = Arc::clone(&self.config);
        let label = config.keys.first().context("pkcs11.keys is empty")?;
        if let Some(key) = self.found.iter().find(|key| key.label == *label) {
            return Ok(key.clone());
        }
        let missing = || format!("the token {} has no AES key labelled {}", quoted(&config.token), quoted(label));
        self.look_up(label)?.with_context(missing)
    }

    fn with_id(&mut self, id: &str) -> Result<Option<ObjectHandle>> {
        if let Some(key) = self.found.iter().find(|key| key.id == id) {
            return Ok(Some(key.handle));
        }
        // One broken key must not hide those after it.
        let mut outcome = Ok(None);
        for label in &Arc::clone(&self.config).keys {
            match self.look_up(label) {
                Ok(Some(key)) if key.id == id => return Ok(Some(key.handle)),
                Ok(_) => {}
                Err(error) => outcome = Err(error),
            }
        }
        // A session that was logged out finds nothing, and reports no error. That is not an unknown key.
        self.newest_id()?;
        outcome
    }

    fn look_up(&mut self, label: &str) -> Result<Option<Key>> {
        self.found.retain(|key| key.label != label);
        let wanted = [
            Attribute::Class(ObjectClass::SECRET_KEY),
            Attribute::KeyType(KeyType::AES),
            Attribute::Label(label.into()),
        ];
        let handle = match self.session.find_objects(&wanted).map_err(fault)?[..] {
            [] => return Ok(None),
            [handle] => handle,
            _ => bail!("several AES keys have the label {}: give each its own", quoted(label)),
        };
        // The id is derived by encrypting a fixed block with the key, because two HSMs can use one label for different
        // keys. The block is not the usual zeros, because their encryption is GCM's authentication key.
        let block = self.session.encrypt(&Mechanism::AesEcb, handle, b"brevet/key-id/v1").map_err(fault);
        let block =
            block.with_context(|| format!("the key {} must allow encrypting with CKM_AES_ECB", quoted(label)))?;
        let id = format!("{PREFIX}{}", hex::encode(&digest::digest(&digest::SHA256, &block).as_ref()[..8]));
        let key = Key { label: label.to_owned(), id, handle };
        self.found.push(key.clone());
        Ok(Some(key))
    }

    fn encrypt_with(&mut self, key: ObjectHandle, context: &str, secret: &[u8]) -> Result<Vec<u8>> {
        if self.hsm_makes_iv {
            return self.encrypt_from([0; IV_LENGTH], key, context, secret);
        }
        let mut iv = [0; IV_LENGTH];
        aws_lc_rs::rand::fill(&mut iv).map_err(|_| anyhow!("the system gave no random bytes"))?;
        self.encrypt_from(iv, key, context, secret).or_else(|error| {
            // AWS CloudHSM refuses a caller's IV. It wants zeros, and writes its own over them.
            let body = self.encrypt_from([0; IV_LENGTH], key, context, secret).map_err(|_| error)?;
            self.hsm_makes_iv = true;
            Ok(body)
        })
    }

    fn encrypt_from(
        &self,
        mut iv: [u8; IV_LENGTH],
        key: ObjectHandle,
        context: &str,
        secret: &[u8],
    ) -> Result<Vec<u8>> {
        let ciphertext = self.session.encrypt(&gcm(&mut iv, context)?, key, secret).map_err(fault)?;
        // An HSM that refused for another reason may take the zeros as they are. Two ciphertexts with one IV would give
        // away their secrets, so this one must not leave the process.
        ensure!(iv != [0; IV_LENGTH], "the HSM made no IV of its own");
        Ok([&iv[..], &ciphertext].concat())
    }

    fn decrypt_with(&self, key: ObjectHandle, context: &str, body: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        let (iv, ciphertext) = body.split_first_chunk::<IV_LENGTH>().context("the ciphertext is cut short")?;
        self.session.decrypt(&gcm(&mut iv.clone(), context)?, key, ciphertext).map(Zeroizing::new).map_err(fault)
    }
}

/// The call and its return code, in place of the paragraph that the standard has for each code.
pub fn fault(error: Error) -> anyhow::Error {
    match error {
        Error::Pkcs11(code, function) => anyhow!("the HSM answered C_{function:?} with {code:?}"),
        Error::LibraryLoading(error) => error.into(),
        other => other.into(),
    }
}

fn gcm<'a>(iv: &'a mut [u8], context: &'a str) -> Result<Mechanism<'a>> {
    Ok(Mechanism::AesGcm(GcmParams::new(iv, context.as_bytes(), (8 * TAG_LENGTH).try_into()?)?))
}
