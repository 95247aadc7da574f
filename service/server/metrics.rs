//! The server's metrics. Every label comes from a fixed list or from the config, but for those of a few followers.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{
        MetricType,
        counter::Counter,
        gauge::{ConstGauge, Gauge},
        histogram::Histogram,
    },
    registry::Registry,
};

use super::{Role, Server};
use crate::{
    domain::feed::roster::{Follower, State},
    infra::{
        clock,
        observe::{
            LabeledCounter,
            ops::{self, encode},
        },
    },
    server::keys::Stage,
};

/// The last segment of each route that has its own latency series; the rest are `other`.
const ROUTES: [&str; 8] = [
    "token",
    "tokenreview",
    "subjectaccessreview",
    "admissionreview",
    "placementreview",
    "introspect",
    "revoke",
    "other",
];
const MOST_FOLLOWERS: usize = 100;
const BUCKETS: [f64; 12] = [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0];

pub struct Metrics {
    pub exchanges: LabeledCounter,
    pub reviews: LabeledCounter,
    pub access_reviews: LabeledCounter,
    pub admission_reviews: LabeledCounter,
    pub placement_reviews: LabeledCounter,
    pub revocations: LabeledCounter,
    pub inventory_records: LabeledCounter,
    pub inventory_bytes: Gauge,
    pub reloads: LabeledCounter,
    pub responses: LabeledCounter,
    pub mirror_resets: Counter,
    pub config_ok: Gauge,
    pub seal_up: Gauge,
    pub database_writable: Gauge,
    pub clock_offset: Gauge,
    durations: [Histogram; ROUTES.len()],
}

impl Default for Metrics {
    fn default() -> Self {
        let exchanges = [
            "granted",
            "invalid",
            "jwt_refused",
            "denied",
            "revoked",
            "rate_limited",
            "over_quota",
            "unavailable",
            "shed",
        ];
        let reviews = ["accepted", "refused", "foreign", "unauthorized", "invalid", "unavailable", "shed"];
        let decisions = ["allowed", "denied", "would_deny", "no_opinion", "unauthorized", "invalid"];
        let metrics = Self {
            exchanges: LabeledCounter::new("result", &exchanges),
            reviews: LabeledCounter::new("result", &reviews),
            access_reviews: LabeledCounter::new("result", &decisions),
            admission_reviews: LabeledCounter::new("result", &decisions),
            placement_reviews: LabeledCounter::new(
                "result",
                &["allowed", "steered", "denied", "would_deny", "withheld", "unauthorized", "invalid"],
            ),
            revocations: LabeledCounter::new(
                "kind",
                &["token", "key", "subject", "username", "target", "namespace", "trust", "cluster", "rule"],
            ),
            inventory_records: LabeledCounter::new("result", &["written", "dropped", "trimmed"]),
            inventory_bytes: Gauge::default(),
            reloads: LabeledCounter::new("result", &["ok", "failed"]),
            responses: LabeledCounter::new("class", &["2xx", "3xx", "4xx", "5xx"]),
            mirror_resets: Counter::default(),
            config_ok: Gauge::default(),
            seal_up: Gauge::default(),
            database_writable: Gauge::default(),
            clock_offset: Gauge::default(),
            durations: ROUTES.map(|_| Histogram::new(BUCKETS)),
        };
        metrics.seal_up.set(1);
        metrics.database_writable.set(1);
        metrics
    }
}

impl Metrics {
    /// The series that a request's path belongs to.
    pub fn route_of(path: &str) -> usize {
        let last = path.rsplit('/').next().unwrap_or_default();
        ROUTES.iter().position(|route| *route == last).unwrap_or(ROUTES.len() - 1)
    }

    pub fn observe(&self, route: usize, status: u16, took: Duration) {
        self.durations[route].observe(took.as_secs_f64());
        self.responses.count(["2xx", "3xx", "4xx", "5xx"][usize::from(status / 100).clamp(2, 5) - 2]);
    }

    fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        encode(encoder, "exchanges", "Token exchanges.", self.exchanges.clone())?;
        encode(encoder, "reviews", "TokenReviews.", self.reviews.clone())?;
        encode(encoder, "access_reviews", "SubjectAccessReviews.", self.access_reviews.clone())?;
        encode(encoder, "admission_reviews", "AdmissionReviews.", self.admission_reviews.clone())?;
        encode(encoder, "placement_reviews", "Reviews of what is placed on members.", self.placement_reviews.clone())?;
        encode(encoder, "revocations", "Revocations that this replica stored.", self.revocations.clone())?;
        encode(encoder, "inventory_records", "Records of issued tokens.", self.inventory_records.clone())?;
        encode(encoder, "inventory_bytes", "The inventory's size at its last sweep.", self.inventory_bytes.clone())?;
        encode(encoder, "config_reloads", "Reloads of the config.", self.reloads.clone())?;
        encode(encoder, "http_responses", "Answers on every route.", self.responses.clone())?;
        let durations = ROUTES.into_iter().zip(self.durations.iter().cloned());
        family(
            encoder,
            "http_request_duration_seconds",
            "From a request's headers to its answer.",
            MetricType::Histogram,
            "route",
            durations,
        )?;
        encode(
            encoder,
            "mirror_resets",
            "Times that the database was found to have lost revocations.",
            self.mirror_resets.clone(),
        )?;
        encode(
            encoder,
            "config_last_reload_successful",
            "0 while the config on disk is not the one in force.",
            self.config_ok.clone(),
        )?;
        encode(encoder, "seal_up", "0 if the seal failed when it was last used.", self.seal_up.clone())?;
        encode(
            encoder,
            "database_writable",
            "0 if a revocation could not be stored now.",
            self.database_writable.clone(),
        )?;
        encode(encoder, "clock_offset_seconds", "This replica's clock less the database's.", self.clock_offset.clone())
    }
}

pub fn registry(server: &Arc<Server>) -> Registry {
    let mut registry = ops::registry();
    server.connections.register(&mut registry);
    registry.register_collector(Box::new(Scrape(Arc::downgrade(server))));
    registry
}

#[derive(Debug)]
struct Scrape(Weak<Server>);

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Some(server) = self.0.upgrade() else { return Ok(()) };
        let (live, ring, encoder) = (server.live(), server.keys.ring(), &mut encoder);
        let settings = &live.config.settings;
        server.metrics.encode(encoder)?;

        let flag = |is_set: bool| f64::from(u8::from(is_set));
        let gauges = [
            ("ready", "1 while /readyz says yes.", Some(flag(server.readiness().is_ok()))),
            (
                "mirror_age_seconds",
                "Since the database last confirmed the revocations.",
                server.mirror.age().map(|age| age.as_secs_f64()),
            ),
            ("mirror_max_age_seconds", "The config's maxStaleness.", Some(settings.max_staleness.0.as_secs_f64())),
            (
                "mirror_entries",
                "Distinct things that are revoked.",
                Some(server.mirror.peek(|index| index.size()) as f64),
            ),
            (
                "inventory_lag_seconds",
                "Since the database last had a record of every token that this replica issued.",
                (server.role == Role::Full).then(|| server.inventory.lag().as_secs_f64()),
            ),
            (
                "key_max_age_seconds",
                "The config's keys.rotateEvery.",
                (server.role != Role::Follower).then_some(settings.rotate_every.0.as_secs_f64()),
            ),
            ("config_blocks", "The entries of the config's blocks.", Some(live.config.blocks.in_force.count() as f64)),
            (
                "feeds_open",
                "Feeds that this replica is sending.",
                (server.role == Role::Full).then(|| server.feeds.count() as f64),
            ),
            ("redis_up", "0 if Redis failed when it was last asked.", server.limiter.is_redis_up().map(flag)),
        ];
        for (name, help, value) in gauges {
            value.map(|value| encode(encoder, name, help, ConstGauge::new(value))).transpose()?;
        }
        if server.role == Role::Full {
            encode_followers(encoder, &server.all_followers(&live.config))?;
        }
        let signing = ring.keys().iter().filter(|key| Stage::of(&key.stored) == Stage::Current);
        let ages = signing
            .map(|key| (key.algorithm.name(), ConstGauge::new(clock::now() - key.stored.active_from.unwrap_or(0))));
        family(
            encoder,
            "key_age_seconds",
            "How long the current key has been signing.",
            MetricType::Gauge,
            "algorithm",
            ages,
        )?;
        let trusts = live.config.trusts.all();
        let health =
            live.issuers.health().map(|(at, is_up)| (trusts[at].name.as_str(), ConstGauge::new(i64::from(is_up))));
        family(
            encoder,
            "issuer_up",
            "0 if the last fetch of a trust's keys failed.",
            MetricType::Gauge,
            "trust",
            health,
        )
    }
}

/// `all` starts with those that lag most.
fn encode_followers(encoder: &mut DescriptorEncoder, all: &[Follower]) -> fmt::Result {
    let count = |state: State| ConstGauge::new(all.iter().filter(|follower| follower.state == state).count() as i64);
    let counts = State::ALL.into_iter().map(|state| (state.name(), count(state)));
    family(encoder, "followers", "The followers of all replicas.", MetricType::Gauge, "state", counts)?;
    let shown = all.iter().filter(|follower| all.len() <= MOST_FOLLOWERS || follower.state.is_behind());
    let help = "How old a follower's knowledge is. In a large fleet, only of the worst that lag.";
    let mut encoder = encoder.encode_descriptor("follower_lag_seconds", help, None, MetricType::Gauge)?;
    for Follower { cluster, kind, name, version, lag_seconds, .. } in shown.take(MOST_FOLLOWERS) {
        // Prometheus setups often give every series a `cluster` of their own.
        let labels = [("follows", cluster), ("kind", kind), ("follower", name), ("version", version)];
        let labels = labels.map(|(label, value)| (label, value.as_str()));
        ConstGauge::new(lag_seconds.unwrap_or_default()).encode(encoder.encode_family(&labels)?)?;
    }
    Ok(())
}

fn family<'a>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    kind: MetricType,
    label: &str,
    mut series: impl Iterator<Item = (&'a str, impl EncodeMetric)>,
) -> fmt::Result {
    let mut encoder = encoder.encode_descriptor(name, help, None, kind)?;
    series.try_for_each(|(value, metric)| metric.encode(encoder.encode_family(&[(label, value)])?))
}
