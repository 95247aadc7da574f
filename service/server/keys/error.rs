//! Why the keys could not be read or changed.

use crate::{domain::text::quoted, infra::seal::SealError, server::store::StoreError};

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Seal(#[from] SealError),
    #[error("the seal does not open the signing keys in the database, and no new keys are made over them: {0}")]
    WrongSeal(String),
    #[error("there is no key {}: `brevet keys` lists them", quoted(.0))]
    Unknown(String),
    #[error("this replica holds no seal")]
    NoSeal,
    #[error("other replicas kept changing the keys: try again")]
    Contended,
    #[error("a key could not be made or read")]
    Crypto,
}

impl KeyError {
    /// Whether trying again cannot help.
    pub fn is_lasting(&self) -> bool {
        matches!(
            self,
            Self::WrongSeal(_) | Self::Seal(SealError::Refused(_)) | Self::Store(StoreError::Incompatible(_))
        )
    }
}
