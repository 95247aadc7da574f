//! What `brevet serve` does, apart from HTTP: exchanging, checking and revoking tokens, and staying current.

mod audiences;
pub mod exchange;
mod follow;
pub mod lifecycle;
pub mod metrics;
pub mod mirror;
mod rate;
mod reload;
pub mod revoke;
pub mod verify;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use arc_swap::{ArcSwap, Guard};
use tokio::sync::Notify;

use self::{
    audiences::Audiences,
    metrics::Metrics,
    mirror::{Mirror, Snapshot, Stale},
    rate::Limiter,
    revoke::Holders,
    verify::Verifier,
};
use crate::{
    config::{Config, Database, Reach},
    issuers::Issuers,
    keys::{Custodian, Terms},
    net::tls::SharedTls,
    seal::{self, Seal},
    store::{Access, Store},
    support::files,
};

pub struct Server {
    pub role: Role,
    pub store: Arc<Store>,
    pub mirror: Mirror,
    pub keys: Custodian,
    pub metrics: Metrics,
    live: ArcSwap<Live>,
    tls: Option<SharedTls>,
    audiences: Audiences,
    verifier: Verifier,
    limiter: Limiter,
    holders: Holders,
    /// Wakes the task that looks after the keys.
    keys_due: Notify,
    draining: AtomicBool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Full,
    /// Webhooks alone: no seal, no issuers, and nothing written to the store.
    VerifyOnly,
}

/// What a reload replaces, all at once.
pub struct Live {
    pub config: Config,
    pub issuers: Issuers,
}

impl Server {
    /// Waits for nothing: until the store has been read, the server is not ready.
    pub fn new(config: Config, role: Role) -> Result<Self> {
        let access = if role == Role::Full { Access::ReadWrite } else { Access::ReadOnly };
        let store = Arc::new(Store::new(&config.settings.database, access)?);
        let issuers = if role == Role::Full { Issuers::start(&config.trusts, None) } else { Issuers::none() };
        Ok(Self {
            role,
            keys: Custodian::new(Arc::clone(&store), None, key_terms(&config)),
            store,
            mirror: Mirror::default(),
            metrics: Metrics::default(),
            tls: config.tls.clone().map(|tls| Arc::new(ArcSwap::new(tls))),
            audiences: Audiences::default(),
            verifier: Verifier::default(),
            limiter: Limiter::new(config.settings.redis.as_ref().filter(|_| role == Role::Full))?,
            holders: Holders::default(),
            keys_due: Notify::new(),
            draining: AtomicBool::new(false),
            live: ArcSwap::from_pointee(Live { config, issuers }),
        })
    }

    /// The config in force. To hold it across a wait, use [`Server::live_owned`].
    pub fn live(&self) -> Guard<Arc<Live>> {
        self.live.load()
    }

    pub fn live_owned(&self) -> Arc<Live> {
        self.live.load_full()
    }

    pub fn tls(&self) -> Option<SharedTls> {
        self.tls.clone()
    }

    /// The revocations, unless they are too old to say yes on.
    pub fn snapshot(&self, config: &Config) -> Result<Snapshot<'_>, Stale> {
        self.mirror.snapshot(config.settings.max_staleness.0)
    }

    /// Why requests should go to another replica, if they should.
    ///
    /// An issuer, Redis or the audit log's reader being away is no reason: reviews still work, and every replica
    /// would drop out at once.
    pub fn readiness(&self) -> Result<(), String> {
        if self.draining.load(Relaxed) {
            return Err("shutting down".to_owned());
        }
        let stale = self.snapshot(&self.live().config).err();
        stale.map_or(Ok(()), |stale| {
            Err(format!("{stale}{}", self.mirror.problem().map(|why| format!(": {why}")).unwrap_or_default()))
        })
    }

    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }
}

impl Role {
    pub fn reach(self) -> Reach {
        if self == Self::Full { Reach::Everything } else { Reach::Webhooks }
    }
}

pub fn key_terms(config: &Config) -> Terms {
    Terms {
        rotate_every: config.settings.rotate_every.seconds(),
        longest_ttl: config.longest_ttl(),
        // Five minutes more, for a replica whose clock is ahead of the store's.
        grace: config.settings.max_staleness.seconds() + 300,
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
