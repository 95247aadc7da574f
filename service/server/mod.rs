//! `brevet serve`. The routes are in [`http`], and the decisions behind them in [`exchange`], [`review`] and [`revoke`].
//! Those answer from memory, which [`poll`], [`reload`] and [`lifecycle`] keep current in the background. On a
//! [`follower`], another server's [`feed`] does.

pub mod access;
pub mod audiences;
mod clocks;
pub mod config;
mod connections;
mod context;
pub mod exchange;
mod explain;
mod fair_queue;
pub mod feed;
pub mod follower;
pub mod http;
mod in_flight;
mod introspect;
pub mod inventory;
mod issuers;
pub mod keys;
pub mod lifecycle;
pub mod members;
pub mod metrics;
pub mod mirror;
mod overview;
pub mod paging;
mod poll;
mod rate;
mod reload;
pub mod review;
pub mod revoke;
pub mod roles;
mod slowdown;
pub mod store;
pub mod verify;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use arc_swap::{ArcSwap, Guard};
use tokio::sync::Notify;

use self::{
    audiences::Audiences,
    config::{Config, Database, FilesToRead},
    exchange::RefusalLimit,
    fair_queue::FairQueue,
    feed::Feeds,
    in_flight::InFlight,
    inventory::Inventory,
    issuers::Issuers,
    keys::{KeyManager, RotationRules},
    metrics::Metrics,
    mirror::{Mirror, Snapshot, Stale},
    rate::Limiter,
    revoke::TenantWrites,
    roles::Readers,
    slowdown::Slowdown,
    store::{Access, Store},
    verify::Verifier,
};
use crate::{
    domain::time::CLOCK_TOLERANCE,
    infra::{
        files,
        net::{listener::Budget, tls::SharedTls},
        seal::{self, Seal},
    },
};

pub struct Server {
    pub role: Role,
    pub store: Arc<Store>,
    pub mirror: Mirror,
    pub keys: KeyManager,
    pub metrics: Metrics,
    pub connections: Arc<Budget>,
    live: ArcSwap<LiveConfig>,
    /// Why the latest change of the config was refused, until one is taken into use.
    config_error: parking_lot::Mutex<Option<String>>,
    tls: Option<SharedTls>,
    audiences: Audiences,
    verifier: Verifier,
    limiter: Limiter,
    refusals: RefusalLimit,
    slowdown: Slowdown,
    /// For the exchanges that need the database.
    database_queue: FairQueue,
    tenant_writes: TenantWrites,
    readers: Readers,
    inventory: Inventory,
    feeds: Feeds,
    /// Counted apart, so that a flood of exchanges cannot stop apiservers from checking tokens.
    exchanges_in_flight: InFlight,
    reviews_in_flight: InFlight,
    /// Wakes the task that looks after the keys.
    keys_due: Notify,
    draining: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Full,
    /// Webhooks alone: no seal, no issuers, and nothing written to the store.
    VerifyOnly,
    /// The same for one cluster, with no store and no config file.
    Follower,
}

/// What a reload replaces, all at once.
pub struct LiveConfig {
    pub config: Config,
    pub issuers: Issuers,
}

impl Server {
    /// Waits for nothing: until the store has been read, the server is not ready.
    pub fn new(config: Config, role: Role) -> Result<Self> {
        let access = if role == Role::Full { Access::ReadWrite } else { Access::ReadOnly };
        let store = Arc::new(Store::new(&config.settings.database, access)?);
        let issuers =
            if role == Role::Full { Issuers::start(&config, &Issuers::default()) } else { Issuers::default() };
        let pool_size = connections::pool_size(&config);
        Ok(Self {
            role,
            connections: Budget::new(pool_size, pool_size),
            keys: KeyManager::new(Arc::clone(&store), None, rotation_rules(&config)),
            store,
            mirror: Mirror::new(role == Role::Full),
            metrics: Metrics::default(),
            tls: config.tls.clone().map(|tls| Arc::new(ArcSwap::new(tls))),
            audiences: Audiences::default(),
            verifier: Verifier::default(),
            limiter: Limiter::new(config.settings.redis.as_ref().filter(|_| role == Role::Full))?,
            refusals: RefusalLimit::default(),
            slowdown: Slowdown::default(),
            database_queue: exchange::database_queue(),
            tenant_writes: TenantWrites::default(),
            readers: Readers::default(),
            inventory: Inventory::default(),
            feeds: Feeds::default(),
            exchanges_in_flight: InFlight::default(),
            reviews_in_flight: InFlight::default(),
            keys_due: Notify::new(),
            draining: AtomicBool::new(false),
            config_error: parking_lot::Mutex::default(),
            live: ArcSwap::from_pointee(LiveConfig { config, issuers }),
        })
    }

    /// The config in force. To hold it across a wait, use [`Server::live_owned`].
    pub fn live(&self) -> Guard<Arc<LiveConfig>> {
        self.live.load()
    }

    pub fn live_owned(&self) -> Arc<LiveConfig> {
        self.live.load_full()
    }

    pub fn tls(&self) -> Option<SharedTls> {
        self.tls.clone()
    }

    /// The revocations, unless they are too old to say yes on or the clocks cannot be trusted.
    pub fn snapshot(&self, config: &Config) -> Result<Snapshot<'_>, Stale> {
        self.snapshot_within(config.settings.max_staleness.0)
    }

    /// The same, by a cluster's own `maxStaleness`.
    fn snapshot_within(&self, max_staleness: Duration) -> Result<Snapshot<'_>, Stale> {
        self.mirror.snapshot(max_staleness, &self.store.clocks).map_err(|stale| match stale {
            Stale::Starting if self.role == Role::Follower => Stale::Unfed,
            Stale::CutOff if self.role == Role::Follower => Stale::Starved,
            stale => stale,
        })
    }

    /// For an exchange, which must not blame the company JWT for a wrong clock. Its `iat` may confirm the clock.
    fn check_clocks(&self, issued_at: Option<i64>) -> Result<(), Stale> {
        let (clocks, Some(store_time)) = (&self.store.clocks, self.mirror.store_time()) else { return Ok(()) };
        if let Some(issued_at) = issued_at {
            clocks.witness(issued_at, store_time);
        }
        Ok(clocks.check(store_time)?)
    }

    /// Why requests should go to another replica, if they should.
    ///
    /// An issuer, Redis or the audit log's reader being away is no reason: reviews still work, and every replica
    /// would drop out at once. For the same reason it is ready while any one cluster's tokens still work.
    pub fn readiness(&self) -> Result<(), String> {
        if self.draining.load(Relaxed) {
            return Err("shutting down".to_owned());
        }
        let stale = self.snapshot_within(self.live().config.longest_staleness).err();
        stale.map_or(Ok(()), |stale| {
            Err(format!("{stale}{}", self.mirror.problem().map(|why| format!(": {why}")).unwrap_or_default()))
        })
    }

    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    /// For when the last request has been answered. [`Server::run`] must still be running.
    pub async fn finish(&self) {
        if self.role == Role::Full {
            self.inventory.close().await;
        }
    }
}

impl Role {
    pub fn files_to_read(self) -> FilesToRead {
        if self == Self::Full { FilesToRead::Everything } else { FilesToRead::Webhooks }
    }
}

pub fn rotation_rules(config: &Config) -> RotationRules {
    RotationRules {
        rotate_every: config.settings.rotate_every.seconds(),
        longest_ttl: config.longest_ttl(),
        // A replica's clock may be this far ahead of the store's.
        grace: config.longest_staleness.as_secs() as i64 + CLOCK_TOLERANCE,
    }
}

/// The seal of a migrated store. For a new SQLite database, and only then, a missing key file is made.
pub async fn open_seal(config: &Config, store: &Store) -> Result<Arc<dyn Seal>> {
    let settings = &config.settings;
    if let (Database::Sqlite(_), Some(path)) = (&settings.database, settings.seal.key_file())
        && !path.exists()
    {
        let stored = store.load_keys().await?;
        // Another process may be starting on the same files, and writes the key before it writes to the store.
        if !stored.copies.is_empty() && !path.exists() {
            anyhow::bail!(
                "the seal key {} is missing, and the database holds keys sealed with it: put it back",
                files::shown(path)
            );
        }
        if seal::create_key_file(path)? {
            tracing::info!("made the seal key {}: back it up, apart from the database", files::shown(path));
        }
    }
    settings.seal.open()
}
