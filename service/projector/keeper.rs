//! The life of one Secret: adopt the token in it or get one, watch over it, and replace it in time.

use std::{future::pending, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use tokio::{sync::watch::Receiver, time::sleep};

use super::{
    Shared,
    events::{Reason, Reporter},
    fill::{Failure, Slot},
    queue::Lane,
    secret::{Snapshot, Token},
    status::{Entry, Health, Outcome},
};
use crate::{
    client::{
        self,
        renewal::{Lease, time_left},
        schedule::{self, rounded},
    },
    support::{clock, text::quoted},
};

/// Leaves 5 of the 15 s in which a revoked token is to be replaced. Jitter takes up to a quarter off.
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// Replicas that see the same Secrets at once would otherwise fill them in the same order, and collide on each.
const SHUFFLE: Duration = Duration::from_millis(200);
/// Karmada reads a Secret every 5 minutes, and the old token outlasts a renewal by half its life. The rest is slack.
const SHORTEST_FOR_KARMADA: Duration = Duration::from_secs(11 * 60);
/// Longer than any back-off: a token that stays in place this long is not being fought over.
const PEACE: Duration = Duration::from_secs(60);
/// Events are kept for an hour, and an unfillable Secret should always have one.
const REMIND: Duration = Duration::from_secs(45 * 60);

pub struct Keeper {
    shared: Arc<Shared>,
    slot: Slot,
    checks: Arc<Lane>,
    reporter: Reporter,
    entry: Entry,
    /// Of the token in the Secret. It is empty for one that was revoked.
    lease: Option<Lease>,
    /// Runs out when it is time to get a token, or to look at an unfillable Secret again.
    due: Lease,
    failures: u32,
    overwrites: u32,
}

impl Keeper {
    pub fn new(shared: Arc<Shared>, secret: &Secret, updates: Receiver<Arc<Snapshot>>) -> Self {
        let namespace = secret.namespace().unwrap_or_default();
        Self {
            slot: Slot::new(&shared, secret, updates),
            checks: shared.checks.lane(&namespace),
            reporter: Reporter::new(Arc::clone(&shared.events), secret),
            entry: Entry::new(Arc::clone(&shared.status), secret.uid().unwrap_or_default(), namespace),
            shared,
            lease: None,
            due: Lease::new(Duration::ZERO),
            failures: 0,
            overwrites: 0,
        }
    }

    /// Runs until it is dropped. Requests are boxed, so that thousands of waiting keepers stay small.
    pub async fn run(mut self) {
        self.take_stock().await;
        loop {
            let before = Arc::clone(&self.slot.seen);
            let alive = before.token.as_deref().filter(|_| self.lease.is_some_and(|lease| !lease.left().is_zero()));
            let changed = tokio::select! {
                () = self.slot.changed() => true,
                () = self.due.run_out() => self.renew().await,
                () = until_dead(&self.shared, &self.checks, alive) => {
                    self.shared.status.revoked.inc();
                    self.start_over(Some(Lease::new(Duration::ZERO)));
                    false
                }
            };
            if changed {
                let old = self.lease;
                self.take_stock().await;
                if before.order == self.slot.seen.order && self.lease.is_none() {
                    self.yield_to_other_writer(old);
                }
            }
        }
    }

    /// Judges a Secret that is new, or that somebody else has changed.
    async fn take_stock(&mut self) {
        let seen = Arc::clone(&self.slot.seen);
        self.reporter.forget_failures();
        if let Err(why) = &seen.order {
            (self.lease, self.due) = (None, Lease::new(REMIND));
            self.entry.set(Health { failing: true, lease: None });
            self.reporter.warn(Reason::Unfillable, why);
            return;
        }
        let Some(token) = &seen.token else { return self.start_over(None) };
        match check(&self.shared, &self.checks, token).await {
            Ok(Some(lease)) => {
                self.hold(lease);
                self.advise(token, lease);
            }
            Ok(None) => self.start_over(None),
            // Until the server answers, the token's own word and our clock are all there is to go by.
            Err(_) => self.hold(Lease::between(token.claims.iat, token.claims.exp, clock::now())),
        }
    }

    fn hold(&mut self, lease: Lease) {
        (self.lease, self.due, self.failures) = (Some(lease), lease.until_renewal(), 0);
        self.entry.set(Health { failing: false, lease: self.lease });
    }

    fn start_over(&mut self, lease: Option<Lease>) {
        (self.lease, self.due, self.failures) = (lease, Lease::new(SHUFFLE.mul_f64(fastrand::f64())), 0);
        self.entry.set(Health { failing: false, lease });
    }

    /// A GitOps tool, or the projector of another Brevet, may undo each write at once. That fight is slowed down.
    fn yield_to_other_writer(&mut self, lost: Option<Lease>) {
        let Some(lost) = lost else { return };
        self.overwrites = if lost.age() > PEACE { 1 } else { self.overwrites.saturating_add(1) };
        if self.overwrites >= 3 {
            self.due = Lease::new(schedule::retry_in(self.overwrites, None, Duration::ZERO, fastrand::f64()));
            let note = "something else keeps replacing the token: tell it to leave this key and brevet.dev/* alone";
            self.reporter.warn(Reason::Overwritten, note);
        }
    }

    /// Returns `true` if the Secret changed meanwhile, and must be judged again.
    async fn renew(&mut self) -> bool {
        match self.slot.fill(&self.shared).await {
            Ok(None) => return true,
            Ok(Some((token, lease))) => {
                let was_working = self.lease.is_some_and(|lease| !lease.left().is_zero());
                if self.reporter.forget_failures() || !was_working {
                    let (user, lifetime) = (quoted(&token.claims.sub), rounded(lease.lifetime()));
                    self.reporter.filled(&format!("wrote a token for the user {user}, good for {lifetime}"));
                }
                if was_working {
                    self.overwrites = 0;
                }
                self.hold(lease);
                self.advise(&token, lease);
            }
            Err(failure) => self.back_off(&failure),
        }
        false
    }

    fn back_off(&mut self, failure: &Failure) {
        self.failures = self.failures.saturating_add(1);
        let left = self.lease.map(|lease| lease.left());
        let wait = schedule::retry_in(self.failures, failure.retry_after, left.unwrap_or_default(), fastrand::f64());
        self.due = Lease::new(wait);
        // A conflict is usually the other replica's write, which the watch is about to bring.
        if failure.outcome == Outcome::Conflict && self.failures < 3 {
            return;
        }
        self.entry.set(Health { failing: true, lease: self.lease });
        let reason = match left {
            _ if failure.outcome == Outcome::Refused => Reason::Refused,
            Some(Duration::ZERO) => Reason::Expired,
            _ => Reason::RenewalFailed,
        };
        let outlook = match self.lease {
            None => "the Secret is left as it is".to_owned(),
            Some(lease) if lease.lifetime().is_zero() => "the old token is revoked".to_owned(),
            held => time_left("token", held),
        };
        self.reporter.warn(reason, &format!("{}; {outlook}", failure.why));
    }

    /// Warns of what works today and will hurt later. The token must be one that the server vouches for.
    fn advise(&mut self, token: &Token, lease: Lease) {
        if self.slot.seen.is_karmadas && lease.lifetime() < SHORTEST_FOR_KARMADA {
            let note = format!(
                "the token lasts {}, and Karmada reads it only every 5 minutes, so some of its requests will fail: \
                 give the rule a ttl of 15m or more, and a company JWT that lasts as long",
                rounded(lease.lifetime())
            );
            self.reporter.warn(Reason::ShortLifetime, &note);
        }
        if let Some(other) = self.entry.claim(&token.claims.sub) {
            let user = quoted(&token.claims.sub);
            let note = format!(
                "a Secret in another namespace also gets the user name {user}, so each has the other's rights: \
                 put target.namespace in the rule's username"
            );
            // Which namespace that is, only the operator is told.
            if self.reporter.warn(Reason::SharedUsername, &note) {
                tracing::warn!("the other namespace with the user name {user} is {other}");
            }
        }
    }
}

/// Returns once the server says that the token does not work. No answer is not a no.
async fn until_dead(shared: &Shared, lane: &Lane, token: Option<&Token>) {
    let Some(token) = token else { return pending().await };
    loop {
        sleep(CHECK_EVERY.mul_f64(0.75 + 0.25 * fastrand::f64())).await;
        if matches!(check(shared, lane, token).await, Ok(None)) {
            return;
        }
    }
}

async fn check(shared: &Shared, lane: &Lane, token: &Token) -> Result<Option<Lease>, client::Error> {
    let _turn = lane.turn().await;
    let answer = Box::pin(shared.brevet.lease_of(&token.text)).await;
    if let Err(error) = &answer {
        shared.status.check_failed(error);
    }
    if let Some(asked) = answer.as_ref().err().and_then(|error| error.retry_after) {
        lane.pause(schedule::retry_in(1, Some(asked), Duration::ZERO, 0.0));
    }
    answer
}
