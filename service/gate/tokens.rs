//! The tokens in use. Each has one task, which asks Brevet about it on behalf of all its requests.

use std::{
    collections::HashMap,
    net::IpAddr,
    pin::pin,
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::*;
use futures_util::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;
use zeroize::Zeroizing;

use super::{
    metrics::Metrics,
    refusal::Refusal,
    reviewer::{Reviewer, Verdict},
    user::Identity,
};
use crate::observe::audit;

/// How often a token in use is reviewed. The rest of the promised second is for the answer and the cutting.
const INTERVAL: Duration = Duration::from_millis(500);
/// How long a yes counts from when it was asked for, and how long a request waits for the next. Then the grace runs.
const FRESH: Duration = Duration::from_secs(1);
/// First reviews under way. Junk can fill these, but it is never remembered and takes no turn from a known token.
const MOST_NEW: usize = 256;
/// Past this, a token with no open request is forgotten to make room.
const MOST_TOKENS: usize = 10_000;

pub struct Tokens {
    reviewer: Arc<Reviewer>,
    grace: Duration,
    metrics: Metrics,
    known: Mutex<HashMap<Key, Arc<Token>>>,
    new: Arc<Semaphore>,
}

/// The right of one request to go on. Its token is under review for as long as it is held.
pub struct Pass {
    pub identity: Arc<Identity>,
    token: Arc<Token>,
    open: Gauge,
    _counted: watch::Receiver<Option<Lease>>,
}

type Key = [u8; 32];

struct Token {
    expires: Timestamp,
    /// Has one receiver for each open request.
    lease: watch::Sender<Option<Lease>>,
    /// Holds a permit if a request has come since the last review.
    wanted: Notify,
    end: OnceLock<End>,
    ended: CancellationToken,
}

/// Until when a new request need not wait for a review.
struct Lease {
    identity: Arc<Identity>,
    until: Instant,
}

enum End {
    Refused(String),
    Expired,
    /// The last yes is too old: the token was idle, or the grace has run out.
    Lapsed,
    /// There never was a yes that could be used.
    Failed(Refusal),
}

impl Tokens {
    pub fn new(reviewer: Arc<Reviewer>, grace: Duration, metrics: Metrics) -> Arc<Self> {
        Arc::new(Self { reviewer, grace, metrics, known: Mutex::default(), new: Arc::new(Semaphore::new(MOST_NEW)) })
    }

    pub async fn admit(self: &Arc<Self>, text: &str, address: IpAddr) -> Result<Pass, Refusal> {
        // An idle token may lapse just as its next request comes, and is then a new one.
        for _ in 0..2 {
            let (token, mut lease) = self.find_or_start(text, address)?;
            if token.expires <= Timestamp::now() {
                return Err(Refusal::expired());
            }
            token.wanted.notify_one();
            let current = |lease: &Option<Lease>| lease.as_ref().is_some_and(|lease| lease.until > Instant::now());
            let leased = async { Some(Arc::clone(&lease.wait_for(current).await.ok()?.as_ref()?.identity)) };
            let identity = tokio::select! {
                biased;
                () = token.ended.cancelled() => None,
                identity = leased => identity,
            };
            match (token.end.get(), identity) {
                (None, Some(identity)) => {
                    self.metrics.open_requests.inc();
                    return Ok(Pass { identity, token, open: self.metrics.open_requests.clone(), _counted: lease });
                }
                (Some(End::Lapsed), _) => {}
                _ => return Err(token.refusal()),
            }
        }
        Err(Refusal::Unconfirmed)
    }

    fn find_or_start(
        self: &Arc<Self>,
        text: &str,
        address: IpAddr,
    ) -> Result<(Arc<Token>, watch::Receiver<Option<Lease>>), Refusal> {
        let mut key = Key::default();
        key.copy_from_slice(digest(&SHA256, text.as_bytes()).as_ref());
        let subscribed = |token: &Arc<Token>| (Arc::clone(token), token.lease.subscribe());
        if let Some(token) = self.known.lock().get(&key) {
            return Ok(subscribed(token));
        }
        let expires = claimed_expiry(text)?;
        let mut known = self.known.lock();
        if let Some(token) = known.get(&key) {
            return Ok(subscribed(token));
        }
        let turn = Arc::clone(&self.new).try_acquire_owned().map_err(|_| Refusal::Crowded)?;
        if known.len() >= MOST_TOKENS {
            let idle = known.extract_if(|_, token| token.lease.receiver_count() == 0).next();
            idle.ok_or(Refusal::Crowded)?.1.finish(End::Lapsed);
        }
        let (lease, wanted, end, ended) = Default::default();
        let token = Arc::new(Token { expires, lease, wanted, end, ended });
        known.insert(key, Arc::clone(&token));
        self.metrics.tokens.inc();
        let found = subscribed(&token);
        tokio::spawn(Arc::clone(self).keep(key, token, Zeroizing::new(text.to_owned()), address, turn));
        Ok(found)
    }

    /// The whole life of a token at the gate.
    async fn keep(
        self: Arc<Self>,
        key: Key,
        token: Arc<Token>,
        text: Zeroizing<String>,
        address: IpAddr,
        turn: OwnedSemaphorePermit,
    ) {
        let asked = Instant::now();
        let verdict = self.reviewer.review(&text).await;
        drop(turn);
        let end = match verdict {
            Some(Ok(identity)) => self.accept(&token, &text, identity, asked, address).await,
            Some(Err(reason)) => {
                audit::note("gate.refused", &json!({"address": address, "reason": reason}));
                End::Refused(reason)
            }
            None => End::Failed(Refusal::Unconfirmed),
        };
        let mut known = self.known.lock();
        if known.get(&key).is_some_and(|found| Arc::ptr_eq(found, &token)) {
            known.remove(&key);
        }
        drop(known);
        self.metrics.tokens.dec();
        token.finish(end);
    }

    async fn accept(&self, token: &Token, text: &str, identity: Identity, asked: Instant, address: IpAddr) -> End {
        let user = identity.user();
        let mut line = json!({"username": user.username, "credentialId": user.credential_id(), "address": address});
        if audit::require("gate.admitted", &line).is_err() {
            return End::Failed(Refusal::Unaudited);
        }
        let end = self.follow(token, text, identity, asked).await;
        let (open, cause) = (token.lease.receiver_count(), end.cause());
        if open > 0 {
            self.metrics.cut_requests.get_or_create(&[("cause", cause)]).inc_by(open as u64);
            (line["requests"], line["cause"]) = (open.into(), cause.into());
            audit::note("gate.cut", &line);
        }
        end
    }

    /// Renews the lease with each yes, until there is a reason not to.
    async fn follow(&self, token: &Token, text: &str, mut identity: Identity, mut asked: Instant) -> End {
        loop {
            let (current, lapses) = (Arc::new(identity), asked + FRESH + self.grace);
            let lease = |until: Instant| {
                token.lease.send_replace(Some(Lease { identity: Arc::clone(&current), until: until.min(lapses) }));
            };
            // However late the yes came, the requests that waited for it get to use it.
            lease((asked + FRESH).max(Instant::now() + INTERVAL / 5));
            // Measured anew each round, so that it follows the wall clock.
            let left = Duration::try_from(Timestamp::now().duration_until(token.expires)).unwrap_or_default();
            let next = async {
                token.due(asked + INTERVAL).await;
                self.insist(text, || lease(Instant::now() + FRESH + INTERVAL)).await
            };
            (asked, identity) = tokio::select! {
                biased;
                () = sleep(left) => return End::Expired,
                () = sleep_until(lapses) => return End::Lapsed,
                () = token.ended.cancelled() => return End::Lapsed,
                (asked, verdict) = next => match verdict {
                    Ok(identity) => (asked, identity),
                    Err(reason) => return End::Refused(reason),
                },
            };
        }
    }

    /// Asks until there is a verdict, and says when it was asked for. Calls `go_on` while Brevet fails or hangs.
    async fn insist(&self, text: &str, go_on: impl Fn()) -> (Instant, Verdict) {
        loop {
            let asked = Instant::now();
            // Boxed, or every idle token would hold the memory of a request.
            let mut review = Box::pin(self.reviewer.review(text));
            let answer = loop {
                match timeout(FRESH, &mut review).await {
                    Ok(answer) => break answer,
                    Err(_) => go_on(),
                }
            };
            if let Some(verdict) = answer {
                return (asked, verdict);
            }
            go_on();
            sleep_until(asked + INTERVAL).await;
        }
    }
}

impl Pass {
    /// Waits for the token to end.
    pub async fn ended(&self) -> Refusal {
        self.token.ended.cancelled().await;
        self.token.refusal()
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.open.dec();
    }
}

impl Token {
    /// Waits until `then`, and on for as long as nobody uses the token. An idle token's next request waits for a review.
    async fn due(&self, then: Instant) {
        sleep_until(then).await;
        let mut wanted = pin!(self.wanted.notified());
        if wanted.as_mut().now_or_never().is_none() && self.lease.receiver_count() == 0 {
            self.lease.send_replace(None);
            wanted.await;
        }
    }

    fn finish(&self, end: End) {
        self.end.get_or_init(|| end);
        self.ended.cancel();
    }

    fn refusal(&self) -> Refusal {
        match self.end.get() {
            Some(End::Refused(reason)) => Refusal::Unauthorized(reason.clone()),
            Some(End::Expired) => Refusal::expired(),
            Some(End::Failed(refusal)) => refusal.clone(),
            Some(End::Lapsed) | None => Refusal::Unconfirmed,
        }
    }
}

impl End {
    fn cause(&self) -> &'static str {
        match self {
            Self::Refused(_) => "refused",
            Self::Expired => "expired",
            Self::Lapsed | Self::Failed(_) => "unconfirmed",
        }
    }
}

/// The `exp` of what looks like a Brevet token. It is unchecked, so it serves only to refuse: Brevet's yes vouches for
/// it. Anybody else's credential stops here, and is neither sent on nor logged.
fn claimed_expiry(token: &str) -> Result<Timestamp, Refusal> {
    #[derive(Deserialize)]
    struct Claims {
        exp: i64,
        #[serde(rename = "brevet")]
        _brevet: IgnoredAny,
    }
    let payload = token.split('.').nth(1).and_then(|payload| BASE64_URL_SAFE_NO_PAD.decode(payload).ok());
    let claims = payload.and_then(|json| serde_json::from_slice::<Claims>(&json).ok());
    match claims.and_then(|claims| Timestamp::from_second(claims.exp).ok()) {
        Some(expires) if expires > Timestamp::now() => Ok(expires),
        Some(_) => Err(Refusal::expired()),
        None => Err(Refusal::Unauthorized("the token is not one of Brevet's, and the gate takes no other".to_owned())),
    }
}
