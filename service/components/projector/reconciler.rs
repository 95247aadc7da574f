//! The life of one Secret: adopt the token in it or get one, watch over it, and replace it in time.

use std::{future::pending, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use tokio::{sync::watch::Receiver, time::sleep};

use super::{
    Shared,
    events::{Reason, Reporter},
    fill::{Failure, SecretWriter},
    queue::NamespaceQueue,
    secret::{ObservedSecret, Token},
    status::{Entry, Health, Outcome},
};
use crate::{
    client::{
        self,
        renewal::{Lease, time_left},
        schedule::{self, rounded},
    },
    domain::text::quoted,
    infra::clock,
};

/// How often a token is checked for revocation. A revoked token is to be replaced within 15 s, and this leaves 5 s for
/// replacing it. Jitter shortens the interval by up to a quarter.
const CHECK_EVERY: Duration = Duration::from_secs(10);
/// The longest random delay before filling a Secret. Without it, replicas that see the same Secrets at once would fill
/// them in the same order, and collide on each.
const FILL_JITTER: Duration = Duration::from_millis(200);
/// Karmada reads a Secret every 5 minutes, and after a renewal the old token lasts for half its lifetime. So the
/// lifetime must be at least 10 minutes, and one more is margin.
const SHORTEST_FOR_KARMADA: Duration = Duration::from_secs(11 * 60);
/// Longer than any back-off: a token that stays in place this long is not being fought over.
const STABLE_AFTER: Duration = Duration::from_secs(60);
/// Events are kept for an hour, and an unfillable Secret should always have one.
const REMIND_EVERY: Duration = Duration::from_secs(45 * 60);

pub struct SecretReconciler {
    shared: Arc<Shared>,
    writer: SecretWriter,
    checks: Arc<NamespaceQueue>,
    reporter: Reporter,
    entry: Entry,
    /// The lease of the token in the Secret. A revoked token's has a lifetime of zero.
    lease: Option<Lease>,
    /// Runs out when it is time to get a token, or to look at an unfillable Secret again.
    due: Lease,
    failures: u32,
    overwrites: u32,
}

impl SecretReconciler {
    pub fn new(shared: Arc<Shared>, secret: &Secret, updates: Receiver<Arc<ObservedSecret>>) -> Self {
        let namespace = secret.namespace().unwrap_or_default();
        Self {
            writer: SecretWriter::new(&shared, secret, updates),
            checks: shared.checks.for_namespace(&namespace),
            reporter: Reporter::new(Arc::clone(&shared.events), secret),
            entry: Entry::new(Arc::clone(&shared.status), secret.uid().unwrap_or_default(), namespace),
            shared,
            lease: None,
            due: Lease::new(Duration::ZERO),
            failures: 0,
            overwrites: 0,
        }
    }

    /// Runs until it is dropped. Requests are boxed, so that thousands of waiting reconcilers stay small.
    pub async fn run(mut self) {
        self.evaluate().await;
        loop {
            let before = Arc::clone(&self.writer.seen);
            let alive = before.token.as_deref().filter(|_| self.lease.is_some_and(|lease| !lease.left().is_zero()));
            let changed = tokio::select! {
                () = self.writer.changed() => true,
                () = self.due.run_out() => self.renew().await,
                () = until_rejected(&self.shared, &self.checks, alive) => {
                    self.shared.status.revoked.inc();
                    self.schedule_fill(Some(Lease::new(Duration::ZERO)));
                    false
                }
            };
            if changed {
                let old = self.lease;
                self.evaluate().await;
                if before.spec == self.writer.seen.spec && self.lease.is_none() {
                    self.back_off_if_overwritten(old);
                }
            }
        }
    }

    /// Decides what to do with a Secret that is new, or that somebody else has changed.
    async fn evaluate(&mut self) {
        let seen = Arc::clone(&self.writer.seen);
        self.reporter.forget_failures();
        if let Err(why) = &seen.spec {
            (self.lease, self.due) = (None, Lease::new(REMIND_EVERY));
            self.entry.set(Health { failing: true, lease: None });
            self.reporter.warn(Reason::Unfillable, why);
            return;
        }
        let Some(token) = &seen.token else { return self.schedule_fill(None) };
        match check(&self.shared, &self.checks, token).await {
            Ok(Some(lease)) => {
                self.schedule_renewal(lease);
                self.warn_of_risks(token, lease);
            }
            Ok(None) => self.schedule_fill(None),
            // Until the server answers, trust the token's unverified claims and our own clock.
            Err(_) => self.schedule_renewal(Lease::between(token.claims.iat, token.claims.exp, clock::now())),
        }
    }

    fn schedule_renewal(&mut self, lease: Lease) {
        (self.lease, self.due, self.failures) = (Some(lease), lease.until_renewal(), 0);
        self.entry.set(Health { failing: false, lease: self.lease });
    }

    fn schedule_fill(&mut self, lease: Option<Lease>) {
        (self.lease, self.due, self.failures) = (lease, Lease::new(FILL_JITTER.mul_f64(fastrand::f64())), 0);
        self.entry.set(Health { failing: false, lease });
    }

    /// A GitOps tool, or the projector of another Brevet, may undo each write at once. After three quick overwrites in
    /// a row, the projector backs off and warns.
    fn back_off_if_overwritten(&mut self, lost: Option<Lease>) {
        let Some(lost) = lost else { return };
        self.overwrites = if lost.age() > STABLE_AFTER { 1 } else { self.overwrites.saturating_add(1) };
        if self.overwrites >= 3 {
            self.due = Lease::new(schedule::retry_in(self.overwrites, None, Duration::ZERO, fastrand::f64()));
            let note = "something else keeps replacing the token: tell it to leave this key and brevet.dev/* alone";
            self.reporter.warn(Reason::Overwritten, note);
        }
    }

    /// Returns `true` if the Secret changed meanwhile, and must be evaluated again.
    async fn renew(&mut self) -> bool {
        match self.writer.fill(&self.shared).await {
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
                self.schedule_renewal(lease);
                self.warn_of_risks(&token, lease);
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

    /// Warns of a lifetime too short for Karmada, and of a user name shared between namespaces. It trusts the token's
    /// claims, so the server must have issued or confirmed the token.
    fn warn_of_risks(&mut self, token: &Token, lease: Lease) {
        if self.writer.seen.is_read_by_karmada && lease.lifetime() < SHORTEST_FOR_KARMADA {
            let note = format!(
                "the token lasts {}, and Karmada reads it only every 5 minutes, so some of its requests will fail: \
                 give the rule a ttl of 15m or more, and a company JWT that lasts as long",
                rounded(lease.lifetime())
            );
            self.reporter.warn(Reason::ShortLifetime, &note);
        }
        if let Some(other) = self.entry.record_username(&token.claims.sub) {
            let user = quoted(&token.claims.sub);
            let note = format!(
                "a Secret in another namespace also gets the user name {user}, so each has the other's rights: \
                 put target.namespace in the rule's username"
            );
            // The other namespace's name goes only to the operator's log, and not into the tenant's Event.
            if self.reporter.warn(Reason::SharedUsername, &note) {
                tracing::warn!("the other namespace with the user name {user} is {other}");
            }
        }
    }
}

/// Returns once the server says that the token does not work. A failure to ask does not count as a rejection.
async fn until_rejected(shared: &Shared, queue: &NamespaceQueue, token: Option<&Token>) {
    let Some(token) = token else { return pending().await };
    loop {
        sleep(CHECK_EVERY.mul_f64(0.75 + 0.25 * fastrand::f64())).await;
        if matches!(check(shared, queue, token).await, Ok(None)) {
            return;
        }
    }
}

async fn check(shared: &Shared, queue: &NamespaceQueue, token: &Token) -> Result<Option<Lease>, client::Error> {
    let _permit = queue.acquire().await;
    let answer = Box::pin(shared.brevet.lease_of(&token.text)).await;
    if let Err(error) = &answer {
        shared.status.check_failed(error);
    }
    if let Some(asked) = answer.as_ref().err().and_then(|error| error.retry_after) {
        queue.pause(schedule::retry_in(1, Some(asked), Duration::ZERO, 0.0));
    }
    answer
}
