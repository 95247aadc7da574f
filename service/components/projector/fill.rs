//! One attempt to put a new token in a Secret.

use std::{future::pending, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use tokio::sync::watch::Receiver;

use super::{
    Shared,
    queue::NamespaceQueue,
    secret::{ObservedSecret, Token, TokenSpec},
    status::Outcome,
};
use crate::{
    client::{self, Kind, renewal::Lease, schedule},
    infra::{
        kubernetes::{describe, managed_fields::WithoutManagedFields},
        net::outbound::TIMEOUT,
    },
};

/// Meeting the rate limit is ordinary when many Secrets are due at once. Meeting it this often in a row is a failure.
const RATE_LIMITED_TRIES: usize = 5;

/// A Secret as it was last seen, and the way to write to it.
pub struct SecretWriter {
    pub seen: Arc<ObservedSecret>,
    updates: Receiver<Arc<ObservedSecret>>,
    queue: Arc<NamespaceQueue>,
    namespace: String,
    name: String,
}

pub struct Failure {
    pub outcome: Outcome,
    pub why: String,
    pub retry_after: Option<Duration>,
}

impl SecretWriter {
    pub fn new(shared: &Shared, secret: &Secret, mut updates: Receiver<Arc<ObservedSecret>>) -> Self {
        let (namespace, seen) = (secret.namespace().unwrap_or_default(), Arc::clone(&updates.borrow_and_update()));
        Self { seen, updates, queue: shared.renewals.for_namespace(&namespace), namespace, name: secret.name_any() }
    }

    /// Waits until the Secret's token spec or its token changes.
    pub async fn changed(&mut self) {
        while self.updates.changed().await.is_ok() {
            if self.take_update() {
                return;
            }
        }
        pending().await
    }

    /// Gets a token and writes it. `None` means that the Secret's token spec or its token changed before the write.
    pub async fn fill(&mut self, shared: &Shared) -> Result<Option<(Token, Lease)>, Failure> {
        let queue = Arc::clone(&self.queue);
        let mut permit = queue.acquire().await;
        let mut tries = 1;
        loop {
            let result = Box::pin(self.attempt(shared)).await;
            match &result {
                Ok(None) => {}
                Ok(Some(_)) => shared.status.count_renewal(Outcome::Ok),
                Err(failure) => shared.status.count_renewal(failure.outcome),
            }
            let Err(Failure { outcome: Outcome::RateLimited, retry_after, .. }) = result else { return result };
            queue.pause(schedule::retry_in(1, retry_after, Duration::ZERO, fastrand::f64()));
            if tries == RATE_LIMITED_TRIES {
                return result;
            }
            tries += 1;
            permit.reacquire().await;
        }
    }

    async fn attempt(&mut self, shared: &Shared) -> Result<Option<(Token, Lease)>, Failure> {
        let Some(spec) = self.current_spec() else { return Ok(None) };
        let issued = shared.brevet.obtain(&shared.source, &spec.target, None).await?;
        let token = Token::parse(&issued.token).ok_or_else(|| {
            Failure::new(Outcome::Unavailable, "the server's token is not one of Brevet's".to_owned())
        })?;
        if self.current_spec().is_none() {
            return Ok(None);
        }
        self.write(shared, &spec, &token).await?;
        Ok(Some((token, issued.lease)))
    }

    async fn write(&mut self, shared: &Shared, spec: &TokenSpec, token: &Token) -> Result<(), Failure> {
        let api = Api::<WithoutManagedFields<Secret>>::namespaced(shared.cluster.clone(), &self.namespace);
        let params = PatchParams { field_manager: Some("brevet-projector".to_owned()), ..PatchParams::default() };
        let patch = Patch::Merge(spec.patch(&self.seen.version, token));
        let failure = |outcome, why: &str| Failure::new(outcome, format!("cannot write the Secret: {why}"));
        match tokio::time::timeout(TIMEOUT, api.patch(&self.name, &params, &patch)).await {
            // Taken from the answer, so that renewal goes on while the watch lags.
            Ok(Ok(WithoutManagedFields(written))) => self.seen = Arc::new(ObservedSecret::of(&written)),
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
                return Err(failure(Outcome::Conflict, "it keeps changing under the projector"));
            }
            Ok(Err(error)) => return Err(failure(Outcome::WriteFailed, &token.redact_from(&describe(&error)))),
            Err(_) => return Err(failure(Outcome::WriteFailed, "the apiserver did not answer in time")),
        }
        match &self.seen.token {
            Some(stored) if stored.text == token.text => Ok(()),
            _ => Err(failure(Outcome::WriteFailed, "an admission webhook changed the token or its annotations")),
        }
    }

    /// What the Secret asks for, or `None` if it cannot be filled, or if its token spec or token has changed since the
    /// reconciler last evaluated it.
    fn current_spec(&mut self) -> Option<TokenSpec> {
        let changed = self.updates.has_changed().unwrap_or(false) && self.take_update();
        self.seen.spec.clone().ok().filter(|_| !changed)
    }

    /// Takes the newest version from the watch. Returns whether its token spec or its token differs.
    fn take_update(&mut self) -> bool {
        let before = std::mem::replace(&mut self.seen, Arc::clone(&self.updates.borrow_and_update()));
        !self.seen.has_same_spec_and_token(&before)
    }
}

impl Failure {
    fn new(outcome: Outcome, why: String) -> Self {
        Self { outcome, why, retry_after: None }
    }
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        let outcome = match error.kind {
            Kind::CompanyJwt => Outcome::CompanyJwt,
            Kind::Target => Outcome::Refused,
            Kind::RateLimited => Outcome::RateLimited,
            Kind::Unavailable => Outcome::Unavailable,
        };
        Self { outcome, why: error.to_string(), retry_after: error.retry_after }
    }
}
