//! The seal: the key, kept outside the database, that protects the keys inside it.

pub(crate) mod binding;
pub mod cipher;
mod config;
pub(crate) mod file;
pub mod kms_v2;
mod pkcs11;
pub(crate) mod plugin;
pub(crate) mod vault;

use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use zeroize::Zeroizing;

pub use self::{
    config::{KmsPluginConfig, Pkcs11Config, SealConfig, VaultJwtConfig, VaultTransitConfig, load_file},
    file::create_key_file,
};
use crate::{
    domain::{text::quoted, time::Span},
    infra::net::outbound::TIMEOUT,
};

/// What a secret is sealed for. What was sealed for one purpose never opens for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The data key that encrypts Brevet's signing keys.
    SigningKeys,
    /// What an apiserver hands to the KMS plugin.
    Kubernetes,
}

/// A sealed secret. Both parts are stored; `ciphertext` starts with the version of its format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sealed {
    pub key_id: String,
    pub ciphertext: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum SealError {
    /// The back end cannot be asked now; trying again may help.
    #[error("the seal is unavailable: {0}")]
    Unavailable(String),
    /// The key is unknown, or the ciphertext is not what that key sealed for this purpose.
    #[error("{0}")]
    Refused(String),
}

#[async_trait]
pub trait Seal: Send + Sync {
    /// Names the key that `seal` uses now. It changes when the key rotates, and is the same in every process.
    async fn key_id(&self) -> Result<String, SealError>;
    async fn seal(&self, purpose: Purpose, secret: &[u8]) -> Result<Sealed, SealError>;
    async fn unseal(&self, purpose: Purpose, sealed: &Sealed) -> Result<Zeroizing<Vec<u8>>, SealError>;
}

impl SealConfig {
    /// Sets the back end up. It reads local files but waits for no server, so either may start first.
    pub fn open(&self) -> Result<Arc<dyn Seal>> {
        Ok(match (&self.file, &self.vault_transit, &self.pkcs11, &self.kms_plugin) {
            (Some(file), None, None, None) => Arc::new(file::FileSeal::open(file)?),
            (None, Some(vault), None, None) => Arc::new(WithTimeout(vault::VaultSeal::open(vault)?, "Vault")),
            (None, None, Some(hsm), None) => Arc::new(WithTimeout(pkcs11::Pkcs11Seal::open(hsm)?, "the HSM")),
            (None, None, None, Some(plugin)) => {
                Arc::new(WithTimeout(plugin::PluginSeal::new(plugin), "the KMS plugin"))
            }
            _ => bail!(config::ONE_BACK_END),
        })
    }
}

impl Purpose {
    /// Part of every stored ciphertext's authentication: these labels must never change.
    pub fn label(self) -> &'static str {
        match self {
            Self::SigningKeys => "brevet/signing-keys",
            Self::Kubernetes => "brevet/kubernetes",
        }
    }
}

impl SealError {
    fn unavailable(error: anyhow::Error) -> Self {
        Self::Unavailable(format!("{error:#}"))
    }

    fn damaged(key_id: &str) -> Self {
        let id = quoted(key_id);
        Self::Refused(format!("the ciphertext is damaged, or the seal key {id} sealed it for another purpose"))
    }
}

/// What follows a ciphertext's format version.
fn body_of(sealed: &Sealed, version: u8) -> Result<&[u8], SealError> {
    match sealed.ciphertext.split_first() {
        Some((first, body)) if *first == version => Ok(body),
        Some((other, _)) => Err(SealError::Refused(format!(
            "the ciphertext is damaged, or a later release of Brevet wrote it: its format is {other}, not {version}"
        ))),
        None => Err(SealError::damaged(&sealed.key_id)),
    }
}

/// Puts one time limit on each call to a back end, however many steps or locks the call takes. The second field names
/// the back end in the error.
struct WithTimeout<S>(S, &'static str);

impl<S> WithTimeout<S> {
    async fn limit<T>(&self, call: impl Future<Output = Result<T, SealError>>) -> Result<T, SealError> {
        let late = |_| SealError::Unavailable(format!("{} gave no answer in {}", self.1, Span(TIMEOUT)));
        tokio::time::timeout(TIMEOUT, call).await.map_err(late)?
    }
}

#[async_trait]
impl<S: Seal> Seal for WithTimeout<S> {
    async fn key_id(&self) -> Result<String, SealError> {
        self.limit(self.0.key_id()).await
    }

    async fn seal(&self, purpose: Purpose, secret: &[u8]) -> Result<Sealed, SealError> {
        self.limit(self.0.seal(purpose, secret)).await
    }

    async fn unseal(&self, purpose: Purpose, sealed: &Sealed) -> Result<Zeroizing<Vec<u8>>, SealError> {
        self.limit(self.0.unseal(purpose, sealed)).await
    }
}
