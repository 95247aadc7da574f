//! The `vaultTransit` back end. The format: version (1), the key's fingerprint (8), Vault's `vault:v<N>:…`.
//!
//! A key's name and version do not identify it: another Vault has the same ones, and so has a key that was deleted
//! and made again. So the key id holds a fingerprint, from an HMAC that only that version of that key gives.

mod api;
mod session;

use anyhow::Result;
use async_trait::async_trait;
use aws_lc_rs::digest;
use base64::prelude::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use self::{api::Failure, session::Session};
use super::{Purpose, Seal, SealError, Sealed, VaultTransitConfig, binding, body_of};
use crate::domain::text::quoted;

const VERSION: u8 = 1;

pub struct VaultSeal {
    session: Session,
    mount: String,
    key: String,
    /// The key version that was seen last, cached so that `seal` needs only one request.
    last_seen: Mutex<Option<KeyVersion>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct KeyVersion {
    number: u32,
    fingerprint: [u8; 8],
}

impl VaultSeal {
    pub fn open(config: &VaultTransitConfig) -> Result<Self> {
        let (mount, key) = (config.mount.clone(), config.key.clone());
        Ok(Self { session: Session::new(config)?, mount, key, last_seen: Mutex::default() })
    }

    /// Calls a transit operation, and returns one field of the answer.
    async fn transit(&self, operation: &str, body: Value, field: &str) -> Result<Zeroizing<String>, Failure> {
        let mut answer = self.session.post(&format!("{}/{operation}/{}", self.mount, self.key), &body).await?;
        api::take_text(&mut answer, &format!("/data/{field}"))
    }

    /// Asks for one version of the key; 0 is the newest.
    async fn key_version(&self, number: u32) -> Result<KeyVersion, Failure> {
        let body = json!({"input": BASE64_STANDARD.encode("brevet/key-id"), "key_version": number});
        let hmac = self.transit("hmac", body, "hmac").await?;
        let mut fingerprint = [0; 8];
        fingerprint.copy_from_slice(&digest::digest(&digest::SHA256, hmac.as_bytes()).as_ref()[..8]);
        Ok(KeyVersion { number: version_in(&hmac).ok_or_else(Failure::not_vault)?, fingerprint })
    }

    async fn remember(&self, number: u32) -> Result<KeyVersion, Failure> {
        let version = self.key_version(number).await?;
        *self.last_seen.lock() = Some(version);
        Ok(version)
    }

    /// Finds out why Vault refused to decrypt. It gives the same error for a damaged ciphertext and for one from
    /// another key, but the fix differs.
    async fn explain(&self, refusal: &Failure, wanted: KeyVersion) -> SealError {
        let (id, name) = (quoted(&wanted.id()), quoted(&self.key));
        match self.key_version(wanted.number).await {
            Ok(held) if held == wanted => {
                SealError::Refused(format!("{}; {refusal}", SealError::damaged(&wanted.id())))
            }
            Err(failure) if failure.status != Some(400) => failure.into(),
            _ => SealError::Refused(format!(
                "the seal key {id} is not a usable version of the transit key {name}: restore it, or lower \
                 min_decryption_version; {refusal}"
            )),
        }
    }
}

#[async_trait]
impl Seal for VaultSeal {
    async fn key_id(&self) -> Result<String, SealError> {
        Ok(self.remember(0).await?.id())
    }

    async fn seal(&self, purpose: Purpose, secret: &[u8]) -> Result<Sealed, SealError> {
        let last_seen = *self.last_seen.lock();
        // Looking the key up first also catches a mistyped name. `encrypt` would create a key of that name if the
        // policy allows it.
        let mut key = if let Some(key) = last_seen { key } else { self.remember(0).await? };
        // Sending associated data makes Vault refuse an RSA key, whose public half would let anyone seal. An old Vault
        // ignores associated data, so the purpose is bound inside the plaintext too.
        let body = json!({
            "plaintext": BASE64_STANDARD.encode(binding::bind(purpose, secret)),
            "associated_data": BASE64_STANDARD.encode(purpose.label()),
        });
        let ciphertext = self.transit("encrypt", body, "ciphertext").await?;
        let number = version_in(&ciphertext).ok_or_else(Failure::not_vault)?;
        if number != key.number {
            key = self.remember(number).await?;
        }
        Ok(Sealed { key_id: key.id(), ciphertext: [&[VERSION], &key.fingerprint[..], ciphertext.as_bytes()].concat() })
    }

    async fn unseal(&self, purpose: Purpose, sealed: &Sealed) -> Result<Zeroizing<Vec<u8>>, SealError> {
        let (key, ciphertext) = parse(sealed)?;
        let body = json!({"ciphertext": ciphertext, "associated_data": BASE64_STANDARD.encode(purpose.label())});
        let plaintext = match self.transit("decrypt", body, "plaintext").await {
            Err(refusal) if refusal.status == Some(400) => return Err(self.explain(&refusal, key).await),
            answer => answer?,
        };
        let bound = Zeroizing::new(BASE64_STANDARD.decode(&plaintext).map_err(|_| Failure::not_vault())?);
        binding::release(purpose, &bound).ok_or_else(|| SealError::damaged(&sealed.key_id))
    }
}

impl KeyVersion {
    fn id(self) -> String {
        format!("vault:v{}:{}", self.number, hex::encode(self.fingerprint))
    }
}

/// The version of the key that sealed this, and Vault's own ciphertext.
pub fn parse(sealed: &Sealed) -> Result<(KeyVersion, &str), SealError> {
    let refused = |why: &str| SealError::Refused(format!("the seal key {} {why}", quoted(&sealed.key_id)));
    if !sealed.key_id.starts_with("vault:") {
        return Err(refused("is not one of Vault's: use the back end that holds it"));
    }
    let (key, ciphertext) = split(body_of(sealed, VERSION)?).ok_or_else(|| SealError::damaged(&sealed.key_id))?;
    if key.id() != sealed.key_id {
        return Err(refused("is not the one that this ciphertext names: one of the two is damaged"));
    }
    Ok((key, ciphertext))
}

fn split(body: &[u8]) -> Option<(KeyVersion, &str)> {
    let (fingerprint, ciphertext) = body.split_first_chunk()?;
    let ciphertext = str::from_utf8(ciphertext).ok()?;
    Some((KeyVersion { number: version_in(ciphertext)?, fingerprint: *fingerprint }, ciphertext))
}

fn version_in(output: &str) -> Option<u32> {
    output.strip_prefix("vault:v")?.split_once(':')?.0.parse().ok()
}
