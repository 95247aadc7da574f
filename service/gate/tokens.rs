//! The tokens in use. Each has one task, which asks Brevet about it on behalf of all its requests.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, sleep_until, timeout},
};
use zeroize::Zeroizing;

use super::{
    metrics::Metrics,
    refusal::Refusal,
    reviewer::{Reviewer, Verdict},
    token::{Claim, End, Pass, Token},
    user::Identity,
};
use crate::observe::audit;

/// How often a token in use is reviewed. The rest of the promised second is for the answer and the cutting.
const INTERVAL: Duration = Duration::from_millis(500);
/// Thousands of streams take a while to close, so a token that has many is reviewed sooner. Few have so many.
const CROWD: u64 = 250;
const CROWD_INTERVAL: Duration = Duration::from_millis(100);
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

type Key = [u8; 32];

impl Tokens {
    pub fn new(reviewer: Arc<Reviewer>, grace: Duration, metrics: Metrics) -> Arc<Self> {
        Arc::new(Self { reviewer, grace, metrics, known: Mutex::default(), new: Arc::new(Semaphore::new(MOST_NEW)) })
    }

    pub async fn admit(self: &Arc<Self>, text: &str, address: IpAddr) -> Result<Pass, Refusal> {
        let open = &self.metrics.open_requests;
        Ok(match self.claim(text, address)?.redeem(open).await {
            // An idle token may lapse just as its next request comes, and is then a new one.
            Err(End::Lapsed) => self.claim(text, address)?.redeem(open).await?,
            outcome => outcome?,
        })
    }

    fn claim(self: &Arc<Self>, text: &str, address: IpAddr) -> Result<Claim, Refusal> {
        let mut key = Key::default();
        key.copy_from_slice(digest(&SHA256, text.as_bytes()).as_ref());
        if let Some(token) = self.known.lock().get(&key) {
            return Ok(token.claim());
        }
        // Outside the lock, for which every request waits.
        let token = Arc::new(Token::read(text)?);
        let mut known = self.known.lock();
        if let Some(token) = known.get(&key) {
            return Ok(token.claim());
        }
        let turn = Arc::clone(&self.new).try_acquire_owned().map_err(|_| Refusal::Crowded)?;
        if known.len() >= MOST_TOKENS {
            let (_, idle) = known.extract_if(|_, token| !token.is_claimed()).next().ok_or(Refusal::Crowded)?;
            idle.finish(End::Lapsed);
        }
        known.insert(key, Arc::clone(&token));
        self.metrics.tokens.set(known.len() as i64);
        let claim = token.claim();
        tokio::spawn(Arc::clone(self).keep(key, token, Zeroizing::new(text.to_owned()), address, turn));
        Ok(claim)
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
        self.metrics.tokens.set(known.len() as i64);
        drop(known);
        token.finish(end);
    }

    async fn accept(&self, token: &Token, text: &str, identity: Identity, asked: Instant, address: IpAddr) -> End {
        let user = identity.user();
        let mut line = json!({"username": user.username, "credentialId": user.credential_id(), "address": address});
        if audit::require("gate.admitted", &line).is_err() {
            return End::Failed(Refusal::Unaudited);
        }
        let end = self.follow(token, text, identity, asked).await;
        let (open, cause) = (token.passes(), end.cause());
        if open > 0 {
            self.metrics.cut_requests.add(cause, open);
            (line["requests"], line["cause"]) = (open.into(), cause.into());
            audit::note("gate.cut", &line);
        } else if let End::Refused(reason) = &end {
            line["reason"] = reason.as_str().into();
            audit::note("gate.refused", &line);
        }
        end
    }

    /// Renews the lease with each yes, until there is a reason not to.
    async fn follow(&self, token: &Token, text: &str, mut identity: Identity, mut asked: Instant) -> End {
        loop {
            let (current, lapses) = (Arc::new(identity), asked + FRESH + self.grace);
            let lease = |until: Instant| token.lease(&current, until.min(lapses));
            // However late the yes came, the requests that waited for it get to use it.
            lease((asked + FRESH).max(Instant::now() + INTERVAL / 5));
            let next = async {
                sleep_until(asked + if token.passes() < CROWD { INTERVAL } else { CROWD_INTERVAL }).await;
                token.in_use().await;
                self.insist(text, || lease(Instant::now() + FRESH + INTERVAL)).await
            };
            (asked, identity) = tokio::select! {
                biased;
                // Measured anew each round, so that it follows the wall clock.
                () = sleep(token.time_left()) => return End::Expired,
                () = sleep_until(lapses) => return End::Lapsed,
                end = token.ended() => return end,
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
