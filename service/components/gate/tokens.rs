//! The tokens in use. Each has one task, which checks it on behalf of all its requests: against the feed where that
//! gives a verdict, and else by asking Brevet.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};
use zeroize::Zeroizing;

use super::{
    feed::{Feed, Signed},
    metrics::Metrics,
    refusal::Refusal,
    reviewer::{Reviewer, Verdict},
    token::{End, Pass, Token, Waiter},
    user::Identity,
};
use crate::{
    domain::tokens::extra::{SUBJECT, TARGET, TRUST},
    infra::{
        observe::audit::{self, Refused},
        shares::{Place, Shares, network_of},
    },
};

/// How often a token in use is reviewed. The rest of the promised second is for the answer and the cutting.
const INTERVAL: Duration = Duration::from_millis(500);
/// Thousands of streams take a while to close, so a token with this many open requests is reviewed more often.
const MANY_REQUESTS: u64 = 250;
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
/// How long Brevet's approval of a token counts, from when it was asked for. A request waits this long for the next
/// approval too. After that, requests go on unconfirmed until `--grace` has passed.
pub const FRESH: Duration = Duration::from_secs(1);
/// First reviews under way, of which one address gets half. Junk is never remembered, and holds up no known token.
const MOST_NEW: usize = 512;
/// Past this, a token with no open request is forgotten to make room.
const MOST_TOKENS: usize = 10_000;
/// Of the tokens that have an open request, one subject has this many at most, and one namespace half of what is free.
const MOST_OF_A_SUBJECT: usize = 1000;
const MOST_IN_USE: usize = MOST_TOKENS - 2 * MOST_NEW;

pub struct Tokens {
    reviewer: Arc<Reviewer>,
    feed: Arc<Feed>,
    grace: Duration,
    metrics: Metrics,
    known: Mutex<HashMap<Key, Arc<Token>>>,
    /// For tokens that may be junk, and apart from those for the ones whose signature has verified.
    first_reviews: [Shares; 2],
    by_subject: Shares,
    by_namespace: Shares,
}

/// What a token's task needs to check it.
struct Checks {
    text: Zeroizing<String>,
    signed: Option<Signed>,
    feed_changed: watch::Receiver<()>,
}

/// A verdict, with when it was asked for and when Brevet last vouched for it.
struct Answer {
    asked: Instant,
    vouched: Instant,
    verdict: Verdict,
}

type Key = [u8; 32];

impl Tokens {
    pub fn new(reviewer: Arc<Reviewer>, feed: Arc<Feed>, grace: Duration, metrics: Metrics) -> Arc<Self> {
        let (known, first_reviews, by_subject, by_namespace) = Default::default();
        Arc::new(Self { reviewer, feed, grace, metrics, known, first_reviews, by_subject, by_namespace })
    }

    pub async fn admit(self: &Arc<Self>, text: &str, address: IpAddr) -> Result<Pass, Refusal> {
        let open = &self.metrics.open_requests;
        let mut pass = match self.join(text, address)?.wait_for_approval(open).await {
            // An idle token may lapse just as its next request comes, and is then a new one.
            Err(End::Lapsed) => self.join(text, address)?.wait_for_approval(open).await?,
            outcome => outcome?,
        };
        pass.hold_places(|user| {
            let extra = |key: &str| user.extra.get(key).and_then(|values| values.first()).map_or("", String::as_str);
            let subject = self.by_subject.take_own((extra(TRUST), extra(SUBJECT)), MOST_OF_A_SUBJECT)?;
            Some([subject, self.by_namespace.take(extra(TARGET).split('/').next(), MOST_IN_USE)?])
        })?;
        Ok(pass)
    }

    fn join(self: &Arc<Self>, text: &str, address: IpAddr) -> Result<Waiter, Refusal> {
        let mut key = Key::default();
        key.copy_from_slice(digest(&SHA256, text.as_bytes()).as_ref());
        if let Some(token) = self.known.lock().get(&key) {
            return Ok(token.join());
        }
        // Outside the lock, for which every request waits.
        let token = Arc::new(Token::read(text)?);
        let signed = self.feed.verify(text).map_err(|reason| Refusal::from(refuse(address, reason)))?;
        let mut checks = Checks { text: Zeroizing::new(text.to_owned()), signed, feed_changed: self.feed.changes() };
        let answer = self.judge(&mut checks);
        let mut known = self.known.lock();
        if let Some(token) = known.get(&key) {
            return Ok(token.join());
        }
        let first = match answer {
            Some(answer) => Ok(answer),
            None => {
                let reviews = &self.first_reviews[usize::from(checks.signed.is_some())];
                Err(reviews.take(network_of(address), MOST_NEW).ok_or(Refusal::TooManyTokens)?)
            }
        };
        if known.len() >= MOST_TOKENS {
            let (_, idle) = known.extract_if(|_, token| !token.has_requests()).next().ok_or(Refusal::TooManyTokens)?;
            idle.finish(End::Lapsed);
        }
        known.insert(key, Arc::clone(&token));
        self.metrics.tokens.set(known.len() as i64);
        let waiter = token.join();
        tokio::spawn(Arc::clone(self).track(key, token, checks, address, first));
        Ok(waiter)
    }

    /// The whole life of a token at the gate. `first` is the feed's verdict, or else the place for a first review.
    async fn track(
        self: Arc<Self>,
        key: Key,
        token: Arc<Token>,
        mut checks: Checks,
        address: IpAddr,
        first: Result<Answer, Place>,
    ) {
        let answer = match first {
            Ok(answer) => Some(answer),
            Err(_place) => Box::pin(self.review(&checks.text)).await,
        };
        let end = match answer {
            Some(Answer { verdict: Ok(identity), asked, vouched }) => {
                self.accept(&token, &mut checks, identity, [asked, vouched], address).await
            }
            Some(Answer { verdict: Err(reason), .. }) => refuse(address, reason),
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

    async fn accept(
        &self,
        token: &Token,
        checks: &mut Checks,
        identity: Identity,
        times: [Instant; 2],
        address: IpAddr,
    ) -> End {
        let user = identity.user();
        let mut line = json!({"username": user.username, "credentialId": user.credential_id(), "address": address});
        if audit::require_for(&user.username, "gate.admitted", &line).is_err() {
            return End::Failed(Refusal::Unaudited);
        }
        let username = user.username.clone();
        let end = self.keep_checking(token, checks, identity, times).await;
        let (open, cause) = (token.passes(), end.cause());
        if open > 0 {
            self.metrics.cut_requests.add(cause, open);
            (line["requests"], line["cause"]) = (open.into(), cause.into());
            audit::note_for(&username, "gate.cut", &line);
        } else if let End::Refused(reason) = &end {
            line["reason"] = reason.as_str().into();
            audit::refusal(Refused { address, name: &[&username] }, "gate.refused", &line);
        }
        end
    }

    /// Checks the token again and again while it is in use, until it is refused, expires, or cannot be confirmed.
    async fn keep_checking(
        &self,
        token: &Token,
        checks: &mut Checks,
        mut identity: Identity,
        times: [Instant; 2],
    ) -> End {
        let [mut asked, mut vouched] = times;
        loop {
            let (current, lapses) = (Arc::new(identity), vouched + FRESH + self.grace);
            let approve = |until: Instant| token.approve(&current, until.min(lapses));
            // However late the answer came, the requests that waited for it get to use it.
            approve((asked + FRESH).max(Instant::now() + INTERVAL / 5));
            let next = async {
                let due = asked + if token.passes() < MANY_REQUESTS { INTERVAL } else { BUSY_INTERVAL };
                let _ = timeout_at(due, checks.feed_changed.changed()).await;
                token.in_use().await;
                self.check_until_answered(checks, || approve(Instant::now() + FRESH + INTERVAL)).await
            };
            (asked, vouched, identity) = tokio::select! {
                biased;
                // Measured anew each round, so that it follows the wall clock.
                () = sleep(token.time_left()) => return End::Expired,
                () = sleep_until(lapses) => return End::Lapsed,
                end = token.ended() => return end,
                Answer { asked, vouched, verdict } = next => match verdict {
                    Ok(identity) => (asked, vouched, identity),
                    Err(reason) => return End::Refused(reason),
                },
            };
        }
    }

    /// Tries until there is a verdict. Calls `go_on` while Brevet fails or hangs.
    async fn check_until_answered(&self, checks: &mut Checks, go_on: impl Fn()) -> Answer {
        loop {
            if let Some(answer) = self.judge(checks) {
                return answer;
            }
            let asked = Instant::now();
            // Boxed, or every idle token would hold the memory of a request.
            let mut review = Box::pin(self.review(&checks.text));
            let answer = loop {
                match timeout(FRESH, &mut review).await {
                    Ok(answer) => break answer,
                    Err(_) => go_on(),
                }
            };
            if let Some(answer) = answer {
                return answer;
            }
            go_on();
            sleep_until(asked + INTERVAL).await;
        }
    }

    /// The feed's verdict, if it has one.
    fn judge(&self, checks: &mut Checks) -> Option<Answer> {
        checks.feed_changed.mark_unchanged();
        if checks.signed.is_none() {
            // Its key may have come since.
            checks.signed = self.feed.verify(&checks.text).ok()?;
        }
        let (vouched, verdict) = self.feed.judge(checks.signed.as_ref()?)?;
        Some(Answer { asked: Instant::now(), vouched, verdict })
    }

    async fn review(&self, text: &str) -> Option<Answer> {
        let asked = Instant::now();
        Some(Answer { asked, vouched: asked, verdict: self.reviewer.review(text).await? })
    }
}

/// For a token that was never admitted.
fn refuse(address: IpAddr, reason: String) -> End {
    audit::refusal(Refused { address, name: &[] }, "gate.refused", &json!({"address": address, "reason": reason}));
    End::Refused(reason)
}
