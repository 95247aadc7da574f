//! The seal: the key, kept outside the database, that protects the keys inside it.

pub mod cipher;
mod file;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use zeroize::Zeroizing;

pub use self::file::create_key_file;
use crate::support::{files, yaml};

/// Where the seal key lives.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct SealConfig {
    /// A file of 32-byte keys in base64, one a line, newest first.
    pub file: Option<PathBuf>,
}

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

/// Reads a file that is one `seal:` block. Relative paths start at that file.
pub fn load_file(path: &Path) -> Result<SealConfig> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Document {
        seal: SealConfig,
    }
    let Document { mut seal } = yaml::load(path)?;
    seal.resolve(path.parent().unwrap_or(Path::new(""))).with_context(|| files::shown(path))?;
    Ok(seal)
}

impl SealConfig {
    pub fn from_file(path: PathBuf) -> Self {
        Self { file: Some(path) }
    }

    /// The key file, if that is the back end.
    pub fn key_file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Makes relative paths start at `folder`, and checks what can be checked without reading a file or a socket.
    pub fn resolve(&mut self, folder: &Path) -> Result<()> {
        let Some(file) = &mut self.file else { anyhow::bail!("seal needs a back end, such as {{file: seal.key}}") };
        *file = folder.join(&file);
        Ok(())
    }

    /// Sets the back end up. It reads local files but waits for no server, so either may start first.
    pub fn open(&self) -> Result<Arc<dyn Seal>> {
        let Some(file) = &self.file else { anyhow::bail!("seal needs a back end, such as {{file: seal.key}}") };
        Ok(Arc::new(file::FileSeal::open(file)?))
    }
}

impl Purpose {
    /// Part of every stored ciphertext's authentication: these words never change.
    pub fn label(self) -> &'static str {
        match self {
            Self::SigningKeys => "brevet/signing-keys",
            Self::Kubernetes => "brevet/kubernetes",
        }
    }
}
