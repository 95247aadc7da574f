//! The `file` back end. The file is read at each use, so a key added to it takes effect without a restart.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use aws_lc_rs::hmac;
use base64::{Engine, prelude::*};
use zeroize::Zeroizing;

use super::{
    Purpose, Seal, SealError, Sealed, body_of,
    cipher::{self, Key},
};
use crate::{
    domain::text::quoted,
    infra::files::{self, shown},
};

/// Writes a new key file, unless there is one. Says whether it did.
pub fn create_key_file(path: &Path) -> Result<bool> {
    let key = cipher::random_key().map_err(|_| anyhow!("the system gave no random bytes"))?;
    files::write_new(path, Zeroizing::new(BASE64_STANDARD.encode(key.as_slice()) + "\n").as_bytes(), 0o600)
}

pub struct FileSeal {
    path: PathBuf,
}

impl FileSeal {
    pub fn open(path: &Path) -> Result<Self> {
        read_keys(path)?;
        Ok(Self { path: path.to_owned() })
    }

    fn keys(&self) -> Result<Vec<Key>, SealError> {
        read_keys(&self.path).map_err(SealError::unavailable)
    }

    fn newest(&self) -> Result<Key, SealError> {
        let newest = self.keys()?.into_iter().next();
        newest.ok_or_else(|| SealError::Unavailable(format!("{} holds no key", shown(&self.path))))
    }
}

#[async_trait]
impl Seal for FileSeal {
    async fn key_id(&self) -> Result<String, SealError> {
        Ok(id_of(&self.newest()?))
    }

    async fn seal(&self, purpose: Purpose, secret: &[u8]) -> Result<Sealed, SealError> {
        let key = self.newest()?;
        let ciphertext = cipher::encrypt(&key, purpose.label(), secret);
        let ciphertext = ciphertext.map_err(|_| SealError::Unavailable("encryption failed".to_owned()))?;
        Ok(Sealed { key_id: id_of(&key), ciphertext })
    }

    async fn unseal(&self, purpose: Purpose, sealed: &Sealed) -> Result<Zeroizing<Vec<u8>>, SealError> {
        let id = quoted(&sealed.key_id);
        let key = self.keys()?.into_iter().find(|key| id_of(key) == sealed.key_id).ok_or_else(|| {
            SealError::Refused(format!("the seal key {id} is not in {}: put it back, on any line", shown(&self.path)))
        })?;
        body_of(sealed, cipher::VERSION)?;
        cipher::decrypt(&key, purpose.label(), &sealed.ciphertext).map_err(|_| SealError::damaged(&sealed.key_id))
    }
}

fn id_of(key: &Key) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &**key), b"brevet/key-id");
    format!("file:{}", hex::encode(&tag.as_ref()[..8]))
}

fn read_keys(path: &Path) -> Result<Vec<Key>> {
    const FIX: &str = "a seal key is made by `head -c 32 /dev/urandom | base64`";
    let text = files::read_secret(path).with_context(|| format!("no seal key (on a new installation, {FIX})"))?;
    let lines = text.lines().map(str::trim).enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let keys = lines.map(|(index, line)| {
        let line = line.trim_end_matches('=');
        let bytes = BASE64_STANDARD_NO_PAD.decode(line).or_else(|_| BASE64_URL_SAFE_NO_PAD.decode(line));
        let key = bytes.ok().map(Zeroizing::new).and_then(|bytes| <[u8; 32]>::try_from(bytes.as_slice()).ok());
        key.map(Key::new)
            .ok_or_else(|| anyhow!("{}: key line {} is not 32 bytes in base64; {FIX}", shown(path), index + 1))
    });
    let keys: Vec<Key> = keys.collect::<Result<_>>()?;
    anyhow::ensure!(!keys.is_empty(), "{} holds no key; {FIX}", shown(path));
    Ok(keys)
}
