//! One call to the apiserver: bounded in time, with an error that a person can read.

use std::time::Duration;

use crate::{domain::text::printable, infra::kubernetes::describe};

const TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// A 4xx: the call changed nothing.
    #[error("the apiserver answered {code}: {}", printable(.message))]
    Refused { code: u16, message: String },
    /// The call may or may not have taken effect.
    #[error("the apiserver is unavailable: {}", printable(.0))]
    Unavailable(String),
}

pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, CallError> {
    match tokio::time::timeout(TIMEOUT, request).await {
        Ok(answer) => answer.map_err(|error| CallError::from(&error)),
        Err(_) => Err(CallError::Unavailable(format!("no answer in {} s", TIMEOUT.as_secs()))),
    }
}

impl From<&kube::Error> for CallError {
    fn from(error: &kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if matches!(status.code, 400..500) && !matches!(status.code, 408 | 429) => {
                Self::Refused { code: status.code, message: status.message.clone() }
            }
            kube::Error::Api(status) => Self::Unavailable(format!("{} {}", status.code, status.message)),
            other => Self::Unavailable(describe(other)),
        }
    }
}
