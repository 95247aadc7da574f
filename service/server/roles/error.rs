//! Why an operator's request fails.

use crate::server::{keys::KeyError, store::StoreError};

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("{0}")]
    NotSignedIn(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("too many requests of tenants or auditors are waiting: send fewer, and try again")]
    OverShare,
    #[error("{0}")]
    Unavailable(String),
}

impl AdminError {
    pub fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl From<StoreError> for AdminError {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error)
    }
}

impl From<KeyError> for AdminError {
    fn from(error: KeyError) -> Self {
        if matches!(error, KeyError::Unknown(_)) { Self::NotFound(error.to_string()) } else { Self::unavailable(error) }
    }
}
