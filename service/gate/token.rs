//! One token at the gate: what its requests and the task that reviews it share.

use std::{
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use jiff::Timestamp;
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, de::IgnoredAny};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{refusal::Refusal, user::Identity};
use crate::tokens::{self, jws::unverified_claims};

#[derive(Default)]
pub struct Token {
    expires: Timestamp,
    /// Has one receiver for each request, waiting or admitted.
    lease: watch::Sender<Option<Lease>>,
    /// Holds a permit if a request has come since the last review.
    wanted: Notify,
    passes: AtomicU64,
    end: OnceLock<End>,
    ended: CancellationToken,
}

#[derive(Clone)]
pub enum End {
    Refused(String),
    Expired,
    /// The last yes is too old: the token was idle, or the grace has run out.
    Lapsed,
    /// There never was a yes that could be used.
    Failed(Refusal),
}

/// A request's interest in a token, which is under review for as long as there is one.
pub struct Claim {
    token: Arc<Token>,
    lease: watch::Receiver<Option<Lease>>,
}

/// The right of one request to go on.
pub struct Pass {
    pub identity: Arc<Identity>,
    claim: Claim,
    open: Gauge,
}

/// Until when a new request need not wait for a review.
struct Lease {
    identity: Arc<Identity>,
    until: Instant,
}

impl Token {
    /// Reads the `exp` of what looks like a Brevet token. That is unchecked, so it serves only to refuse until Brevet's
    /// yes vouches for it. Anybody else's credential stops here, and is neither sent on nor logged.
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

    pub fn claim(self: &Arc<Self>) -> Claim {
        Claim { token: Arc::clone(self), lease: self.lease.subscribe() }
    }

    pub fn is_claimed(&self) -> bool {
        self.lease.receiver_count() > 0
    }

    pub fn passes(&self) -> u64 {
        self.passes.load(Relaxed)
    }

    pub fn time_left(&self) -> Duration {
        Timestamp::now().duration_until(self.expires).try_into().unwrap_or_default()
    }

    /// Lets requests in as `identity`, until then.
    pub fn lease(&self, identity: &Arc<Identity>, until: Instant) {
        self.lease.send_replace(Some(Lease { identity: Arc::clone(identity), until }));
    }

    /// Returns at once if the token is in use. Otherwise it withdraws the lease and waits for the next request.
    pub async fn in_use(&self) {
        let mut wanted = pin!(self.wanted.notified());
        if wanted.as_mut().now_or_never().is_none() && !self.is_claimed() {
            self.lease.send_replace(None);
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

impl Claim {
    /// Waits for a lease that still holds. The pass is counted in `open` while it lives.
    pub async fn redeem(mut self, open: &Gauge) -> Result<Pass, End> {
        if self.token.time_left().is_zero() {
            return Err(End::Expired);
        }
        self.token.wanted.notify_one();
        let holds = |lease: &Option<Lease>| lease.as_ref().is_some_and(|lease| lease.until > Instant::now());
        let leased = async { Some(Arc::clone(&self.lease.wait_for(holds).await.ok()?.as_ref()?.identity)) };
        let identity = tokio::select! {
            biased;
            end = self.token.ended() => return Err(end),
            Some(identity) = leased => identity,
        };
        self.token.passes.fetch_add(1, Relaxed);
        open.inc();
        Ok(Pass { identity, claim: self, open: open.clone() })
    }
}

impl Pass {
    /// Waits for the token to end.
    pub async fn ended(&self) -> Refusal {
        self.claim.token.ended().await.into()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.claim.token.passes.fetch_sub(1, Relaxed);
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
