//! One token at the gate: what its requests and the task that reviews it share.

use std::{
    pin::pin,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, de::IgnoredAny};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    refusal::Refusal,
    user::{Identity, User},
};
use crate::{
    domain::tokens::{self, jws::unverified_claims},
    infra::shares::Place,
};

#[derive(Default)]
pub struct Token {
    expires: Timestamp,
    /// Has one receiver for each request, waiting or admitted.
    approval: watch::Sender<Option<Approval>>,
    /// Holds a permit if a request has come since the last review.
    wanted: Notify,
    passes: AtomicU64,
    /// Its holder's and its namespace's places, which its open requests keep together.
    places: Mutex<Weak<[Place; 2]>>,
    end: OnceLock<End>,
    ended: CancellationToken,
}

#[derive(Clone)]
pub enum End {
    Refused(String),
    Expired,
    /// Brevet last accepted the token too long ago: the token was idle, or the grace period has run out.
    Lapsed,
    /// The token was never admitted: its first review failed, or could not be audited.
    Failed(Refusal),
}

/// Held by each request that uses a token. The token keeps being reviewed for as long as one exists.
pub struct Waiter {
    token: Arc<Token>,
    approval: watch::Receiver<Option<Approval>>,
}

/// Held by an admitted request while it runs.
pub struct Pass {
    pub identity: Arc<Identity>,
    waiter: Waiter,
    open: Gauge,
    places: Option<Arc<[Place; 2]>>,
}

/// Brevet's acceptance of the token. Until `until`, new requests are admitted without waiting for a review.
struct Approval {
    identity: Arc<Identity>,
    until: Instant,
}

impl Token {
    /// Reads the `exp` of what looks like a Brevet token. The signature is not checked here, so `exp` is only ever used
    /// to refuse; admitting the token takes a review by Brevet. Anybody else's credential stops here, and is neither
    /// sent on nor logged.
    pub fn read(text: &str) -> Result<Self, Refusal> {
        #[derive(Deserialize)]
        struct Payload {
            exp: i64,
            #[serde(rename = "brevet")]
            _brevet: IgnoredAny,
        }
        let payload = Some(text).filter(|text| text.len() <= tokens::LARGEST).and_then(unverified_claims::<Payload>);
        match payload.and_then(|payload| Timestamp::from_second(payload.exp).ok()) {
            Some(expires) if expires > Timestamp::now() => Ok(Self { expires, ..Self::default() }),
            Some(_) => Err(End::Expired.into()),
            None => Err(Refusal::Unauthorized("the token is not one of Brevet's, and the gate takes no other".into())),
        }
    }

    pub fn join(self: &Arc<Self>) -> Waiter {
        Waiter { token: Arc::clone(self), approval: self.approval.subscribe() }
    }

    pub fn has_requests(&self) -> bool {
        self.approval.receiver_count() > 0
    }

    pub fn passes(&self) -> u64 {
        self.passes.load(Relaxed)
    }

    pub fn time_left(&self) -> Duration {
        Timestamp::now().duration_until(self.expires).try_into().unwrap_or_default()
    }

    /// Lets requests in as `identity`, until then.
    pub fn approve(&self, identity: &Arc<Identity>, until: Instant) {
        self.approval.send_replace(Some(Approval { identity: Arc::clone(identity), until }));
    }

    /// Returns at once if the token is in use. Otherwise it withdraws the approval and waits for the next request.
    pub async fn in_use(&self) {
        let mut wanted = pin!(self.wanted.notified());
        if wanted.as_mut().now_or_never().is_none() && !self.has_requests() {
            self.approval.send_replace(None);
            wanted.await;
        }
    }

    pub fn finish(&self, end: End) {
        self.end.get_or_init(|| end);
        self.ended.cancel();
    }

    pub async fn ended(&self) -> End {
        self.ended.cancelled().await;
        self.end.get().cloned().unwrap_or(End::Lapsed)
    }
}

impl Waiter {
    /// Waits for an approval that still holds. The pass is counted in `open` while it lives.
    pub async fn wait_for_approval(mut self, open: &Gauge) -> Result<Pass, End> {
        if self.token.time_left().is_zero() {
            return Err(End::Expired);
        }
        self.token.wanted.notify_one();
        let holds =
            |approval: &Option<Approval>| approval.as_ref().is_some_and(|approval| approval.until > Instant::now());
        let approved = async { Some(Arc::clone(&self.approval.wait_for(holds).await.ok()?.as_ref()?.identity)) };
        let identity = tokio::select! {
            biased;
            end = self.token.ended() => return Err(end),
            Some(identity) = approved => identity,
        };
        self.token.passes.fetch_add(1, Relaxed);
        open.inc();
        Ok(Pass { identity, waiter: self, open: open.clone(), places: None })
    }
}

impl Pass {
    /// Calls `take` for the token's first open request.
    pub fn hold_places(&mut self, take: impl FnOnce(&User) -> Option<[Place; 2]>) -> Result<(), Refusal> {
        let mut shared = self.waiter.token.places.lock();
        let places =
            shared.upgrade().or_else(|| take(self.identity.user()).map(Arc::new)).ok_or(Refusal::TooManyInUse)?;
        *shared = Arc::downgrade(&places);
        self.places = Some(places);
        Ok(())
    }

    /// Waits for the token to end.
    pub async fn ended(&self) -> Refusal {
        self.waiter.token.ended().await.into()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.waiter.token.passes.fetch_sub(1, Relaxed);
        self.open.dec();
    }
}

impl End {
    /// For the audit log and the metrics.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Refused(_) => "refused",
            Self::Expired => "expired",
            Self::Lapsed | Self::Failed(_) => "unconfirmed",
        }
    }
}

impl From<End> for Refusal {
    fn from(end: End) -> Self {
        match end {
            End::Refused(reason) => Self::Unauthorized(reason),
            End::Expired => Self::Unauthorized("the token has expired".to_owned()),
            End::Lapsed => Self::Unconfirmed,
            End::Failed(refusal) => refusal,
        }
    }
}
