//! The seal in use: calls that end within the apiserver's limit, and what is known of its health.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use zeroize::Zeroizing;

use crate::infra::seal::{Purpose, Seal, SealError, Sealed};

/// The apiserver gives up after 3 s. Answering before that puts the cause in its log.
const LIMIT: Duration = Duration::from_millis(2500);
/// Calls to the back end outlive their callers, so they need a bound of their own.
static CALLS: Semaphore = Semaphore::const_new(1024);
const CHECK_WHEN_WELL: Duration = Duration::from_secs(60);
const CHECK_WHEN_FAILING: Duration = Duration::from_secs(5);

pub struct BackEnd {
    seal: Mutex<Arc<dyn Seal>>,
    /// The key id from the last round trip, or why that failed.
    last: Mutex<Result<String, String>>,
    up: Gauge,
}

impl BackEnd {
    pub fn new(seal: Arc<dyn Seal>, up: Gauge) -> Self {
        Self { seal: Mutex::new(seal), last: Mutex::new(Err("the back end has not answered yet".to_owned())), up }
    }

    /// Makes a round trip, and returns the id of the key that `encrypt` uses.
    pub async fn status(&self) -> Result<String, SealError> {
        let outcome = in_time(round_trip(self.current())).await;
        self.record(outcome.as_ref().cloned().map_err(ToString::to_string));
        outcome
    }

    pub async fn encrypt(&self, plaintext: Zeroizing<Vec<u8>>) -> Result<Sealed, SealError> {
        let seal = self.current();
        in_time(async move { seal.seal(Purpose::Kubernetes, &plaintext).await }).await
    }

    /// The purpose is never the caller's to choose: that is what keeps a server's data key from this socket.
    pub async fn decrypt(&self, sealed: Sealed) -> Result<Zeroizing<Vec<u8>>, SealError> {
        let seal = self.current();
        in_time(async move { seal.unseal(Purpose::Kubernetes, &sealed).await }).await
    }

    /// Changes to another seal, if it works.
    pub async fn replace(&self, seal: Arc<dyn Seal>) -> Result<(), SealError> {
        let key_id = round_trip(Arc::clone(&seal)).await?;
        *self.seal.lock() = seal;
        self.record(Ok(key_id));
        Ok(())
    }

    pub fn health(&self) -> Result<(), String> {
        self.last.lock().clone().map(drop)
    }

    /// Keeps the log, the metric and `/readyz` true while no apiserver is asking.
    pub async fn watch(self: Arc<Self>) {
        loop {
            sleep(if self.status().await.is_ok() { CHECK_WHEN_WELL } else { CHECK_WHEN_FAILING }).await;
        }
    }

    fn current(&self) -> Arc<dyn Seal> {
        Arc::clone(&self.seal.lock())
    }

    fn record(&self, outcome: Result<String, String>) {
        let mut last = self.last.lock();
        self.up.set(outcome.is_ok().into());
        match &outcome {
            _ if *last == outcome => {}
            Ok(key_id) => tracing::info!(key_id, "the back end works"),
            Err(why) => tracing::error!("{why}"),
        }
        *last = outcome;
    }
}

/// Both ways, since a right to encrypt without the right to decrypt would show only at the apiserver's next start.
async fn round_trip(seal: Arc<dyn Seal>) -> Result<String, SealError> {
    const PROBE: &[u8; 32] = b"brevet checks that its KMS works";
    // Makes the back end look at its key afresh. The id that counts is the one that sealing gives.
    seal.key_id().await?;
    let sealed = seal.seal(Purpose::Kubernetes, PROBE).await?;
    match seal.unseal(Purpose::Kubernetes, &sealed).await {
        Ok(opened) if *opened == PROBE => Ok(sealed.key_id),
        Ok(_) => Err(SealError::Unavailable("it opens what it has just sealed to other bytes".to_owned())),
        Err(SealError::Refused(why)) => Err(SealError::Unavailable(format!("it refuses what it just sealed: {why}"))),
        Err(error) => Err(error),
    }
}

/// Gives up after [`LIMIT`], but lets the call go on to the seal's own longer limit. A slow sign-in to Vault, say, then
/// still serves the next call.
async fn in_time<T: Send + 'static>(
    call: impl Future<Output = Result<T, SealError>> + Send + 'static,
) -> Result<T, SealError> {
    let busy = |_| SealError::Unavailable("too many calls are waiting for its back end".to_owned());
    let permit = CALLS.try_acquire().map_err(busy)?;
    let call = async move {
        let _permit = permit;
        call.await
    };
    match timeout(LIMIT, tokio::spawn(call)).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err(SealError::Unavailable("the call to its back end was cut short".to_owned())),
        Err(_) => Err(SealError::Unavailable(format!("its back end gave no answer in {LIMIT:?}"))),
    }
}
