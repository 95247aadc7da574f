//! The state of all Secrets and watches, for metrics, readiness and the warning about shared user names.

use std::{
    collections::HashMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, gauge::ConstGauge},
    registry::Registry,
};

use crate::{
    client::{self, renewal::Lease},
    infra::observe::{LabeledCounter, ops},
};

/// How long a watch error keeps the projector unready. A watch that resumes sends no event, so recovery shows only as
/// the absence of new errors. This is longer than the longest wait between two tries.
const WATCH_ERROR_LASTS: Duration = Duration::from_secs(45);
/// Thousands of checks fail together, so their error is logged at most this often.
const CHECK_ERROR_EVERY: Duration = Duration::from_secs(60);

/// How an attempt to fill a Secret ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Ok,
    Refused,
    CompanyJwt,
    RateLimited,
    Unavailable,
    Conflict,
    WriteFailed,
}

/// The label of each [`Outcome`], in its order.
const RESULTS: [&str; 7] = ["ok", "refused", "company_jwt", "rate_limited", "unavailable", "conflict", "write_failed"];

#[derive(Debug)]
pub struct Status {
    pub revoked: Counter,
    renewals: LabeledCounter,
    check_errors: Counter,
    check_error_logged: Mutex<Option<Instant>>,
    watch_errors: Counter,
    watches: Mutex<Vec<Watch>>,
    secrets: Mutex<HashMap<String, Health>>,
    /// For each user name, how many Secrets have it in each namespace.
    usernames: Mutex<HashMap<String, HashMap<String, usize>>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub failing: bool,
    pub lease: Option<Lease>,
}

#[derive(Clone, Debug, Default)]
struct Watch {
    listed: bool,
    error: Option<(String, Instant)>,
}

impl Status {
    pub fn new(watches: usize) -> Self {
        Self {
            revoked: Counter::default(),
            renewals: LabeledCounter::new("result", &RESULTS),
            check_errors: Counter::default(),
            check_error_logged: Mutex::default(),
            watch_errors: Counter::default(),
            watches: Mutex::new(vec![Watch::default(); watches]),
            secrets: Mutex::default(),
            usernames: Mutex::default(),
        }
    }

    pub fn register(self: &Arc<Self>, registry: &mut Registry) {
        registry.register("renewals", "Attempts to put a token in a Secret", self.renewals.clone());
        registry.register("revoked", "Tokens found dead before their time", self.revoked.clone());
        registry.register("check_errors", "Failures to ask whether a token still works", self.check_errors.clone());
        registry.register("watch_errors", "Failures to list or watch Secrets", self.watch_errors.clone());
        registry.register_collector(Box::new(Gauges(Arc::clone(self))));
    }

    pub fn count_renewal(&self, outcome: Outcome) {
        self.renewals.count(RESULTS[outcome as usize]);
    }

    pub fn check_failed(&self, error: &client::Error) {
        self.check_errors.inc();
        let mut logged = self.check_error_logged.lock();
        if logged.is_none_or(|at| at.elapsed() > CHECK_ERROR_EVERY) {
            *logged = Some(Instant::now());
            tracing::warn!("cannot tell whether tokens have been revoked: {error}");
        }
    }

    pub fn watch_works(&self, index: usize) {
        self.watches.lock()[index] = Watch { listed: true, error: None };
    }

    pub fn watch_failed(&self, index: usize, why: String) {
        self.watch_errors.inc();
        self.watches.lock()[index].error = Some((why, Instant::now()));
    }

    /// Only the watches count. One tenant's refused Secret, or an outage of Brevet, must not stall a rollout.
    pub fn readiness(&self) -> Result<(), String> {
        self.watches.lock().iter().try_for_each(|watch| match &watch.error {
            Some((why, since)) if since.elapsed() < WATCH_ERROR_LASTS => Err(why.clone()),
            _ if !watch.listed => Err("the Secrets have not been listed yet".to_owned()),
            _ => Ok(()),
        })
    }
}

/// One Secret's part in the status, taken out again when it is dropped.
pub struct Entry {
    status: Arc<Status>,
    uid: String,
    namespace: String,
    username: Option<String>,
}

impl Entry {
    pub fn new(status: Arc<Status>, uid: String, namespace: String) -> Self {
        status.secrets.lock().insert(uid.clone(), Health::default());
        Self { status, uid, namespace, username: None }
    }

    pub fn set(&self, health: Health) {
        self.status.secrets.lock().insert(self.uid.clone(), health);
    }

    /// Records the Secret's user name, and returns another namespace that has it too.
    pub fn record_username(&mut self, username: &str) -> Option<String> {
        self.forget_username();
        self.username = Some(username.to_owned());
        let mut usernames = self.status.usernames.lock();
        let namespaces = usernames.entry(username.to_owned()).or_default();
        *namespaces.entry(self.namespace.clone()).or_default() += 1;
        namespaces.keys().find(|namespace| **namespace != self.namespace).cloned()
    }

    fn forget_username(&mut self) {
        let mut usernames = self.status.usernames.lock();
        if let Some(username) = self.username.take()
            && let Some(namespaces) = usernames.get_mut(&username)
            && let Some(count) = namespaces.get_mut(&self.namespace)
        {
            *count -= 1;
            if *count == 0 {
                namespaces.remove(&self.namespace);
            }
            if namespaces.is_empty() {
                usernames.remove(&username);
            }
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.forget_username();
        self.status.secrets.lock().remove(&self.uid);
    }
}

#[derive(Debug)]
struct Gauges(Arc<Status>);

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let secrets = self.0.secrets.lock();
        let count = |test: fn(&Health) -> bool| secrets.values().filter(|health| test(health)).count() as i64;
        let mut states = encoder.encode_descriptor("secrets", "Labelled Secrets.", None, MetricType::Gauge)?;
        for (state, number) in [
            ("pending", count(|health| !health.failing && health.lease.is_none())),
            ("fresh", count(|health| !health.failing && health.lease.is_some())),
            ("failing", count(|health| health.failing)),
        ] {
            states.encode_family(&[("state", state)])?.encode_gauge(&number)?;
        }
        let expired = count(|health| health.lease.is_some_and(|lease| lease.left().is_zero()));
        let help = "Secrets whose token has expired or been revoked, and is not yet replaced.";
        ops::encode(&mut encoder, "expired_secrets", help, ConstGauge::new(expired))?;
        let shared = self.0.usernames.lock().values().filter(|namespaces| namespaces.len() > 1).count() as i64;
        ops::encode(&mut encoder, "shared_usernames", "User names in several namespaces.", ConstGauge::new(shared))
    }
}
