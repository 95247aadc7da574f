//! The settings of the process itself, with their defaults filled in.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::bail;
use ipnet::IpNet;
use redis::IntoConnectionInfo;

use super::{
    FilesToRead, Problems,
    file::ConfigFile,
    inventory::InventorySettings,
    values::{Rate, SecretUrl},
};
use crate::{
    domain::time::Span,
    infra::{net::outbound, postgres, seal::SealConfig},
};

pub(super) const DEFAULT_SEAL_FILE: &str = "seal.key";
pub(super) const MAX_STALENESS: Span = Span::from_secs(300);
pub(super) const MAX_IN_FLIGHT: usize = 1024;

pub struct Settings {
    pub issuer: String,
    /// The issuer's path, with no `/` at its end.
    pub base_path: String,
    pub listen: SocketAddr,
    pub ops_listen: Option<SocketAddr>,
    pub has_tls: bool,
    pub has_console: bool,
    pub database: Database,
    pub redis: Option<SecretUrl>,
    pub seal: SealConfig,
    pub rotate_every: Span,
    pub max_staleness: Span,
    pub rate_limit: Option<Rate>,
    pub max_in_flight: usize,
    pub max_audiences_per_namespace: usize,
    /// In bytes.
    pub connection_memory: Option<usize>,
    pub inventory: InventorySettings,
    pub shutdown_delay: Duration,
    pub trusted_proxies: Vec<IpNet>,
}

#[derive(Clone, PartialEq)]
pub enum Database {
    Postgres(SecretUrl),
    Sqlite(PathBuf),
    /// A follower's.
    None,
}

impl Settings {
    pub(super) fn new(file: &ConfigFile, folder: &Path, files_to_read: FilesToRead, problems: &mut Problems) -> Self {
        let base_path = problems.keep("issuer", base_path(&file.issuer)).unwrap_or_default();
        let listen = file.listen.unwrap_or((Ipv4Addr::LOCALHOST, 8443).into());
        problems.require(
            file.tls.is_some() || file.insecure_http || listen.ip().is_loopback(),
            "listen",
            "tokens would cross the network in the clear: set tls, listen on loopback, or set insecureHttp: true",
        );
        problems.require(
            file.verify_only_cluster.is_none() || files_to_read != FilesToRead::Everything,
            "verifyOnlyCluster",
            "it is for `serve --verify-only`: take it out, or check a sidecar's config with --skip-files",
        );
        problems.require(file.ops_listen != Some(listen), "opsListen", "it must differ from listen");

        let database = from_environment("BREVET_DATABASE_URL").or_else(|| file.database.clone());
        let database = Database::parse(database.as_ref().map_or("sqlite:brevet.db", |url| url.0.trim()), folder);
        let database = problems.keep("database", database).unwrap_or(Database::Sqlite(PathBuf::new()));
        let redis = from_environment("BREVET_REDIS_URL").or_else(|| file.redis.clone());
        let is_redis = |url: &SecretUrl| url.0.as_str().into_connection_info().is_ok();
        problems.require(
            redis.as_ref().is_none_or(is_redis),
            "redis",
            "write it like redis://host:6379 or rediss://host",
        );

        problems.require(
            file.seal.is_some() || matches!(database, Database::Sqlite(_)) || files_to_read != FilesToRead::Everything,
            "seal",
            "required with Postgres: set {file: seal.key}, and make the key with `head -c 32 /dev/urandom | base64`",
        );
        let mut seal = file.seal.clone().unwrap_or_else(|| SealConfig::from_file(DEFAULT_SEAL_FILE.into()));
        problems.keep("seal", seal.resolve(folder));

        let rotate_every = file.keys.as_ref().and_then(|keys| keys.rotate_every).unwrap_or(Span::from_secs(24 * 3600));
        problems.require(rotate_every.seconds() >= 1, "keys.rotateEvery", "it must be at least 1s");
        let max_staleness = file.max_staleness.unwrap_or(MAX_STALENESS);
        problems.require(max_staleness.seconds() >= 1, "maxStaleness", "it must be at least 1s");
        problems.require(file.max_in_flight != Some(0), "maxInFlight", "it must be at least 1");
        problems.require(
            file.max_audiences_per_namespace != Some(0),
            "maxAudiencesPerNamespace",
            "it must be at least 1",
        );
        let is_enough = file.connection_memory_mib.is_none_or(|mib| mib >= 32);
        problems.require(is_enough, "connectionMemoryMiB", "it must be at least 32");
        let inventory = InventorySettings::new(file.inventory, matches!(database, Database::Sqlite(_)));
        problems.require(
            inventory.most_bytes > 0,
            "inventory.maxMiB",
            "it must be at least 1; or write `inventory: off`",
        );
        Self {
            issuer: file.issuer.clone(),
            base_path,
            listen,
            ops_listen: file.ops_listen,
            has_tls: file.tls.is_some(),
            has_console: file.console,
            database,
            redis,
            seal,
            rotate_every,
            max_staleness,
            rate_limit: file.rate_limit.unwrap_or_default().0,
            max_in_flight: file.max_in_flight.unwrap_or(MAX_IN_FLIGHT),
            max_audiences_per_namespace: file.max_audiences_per_namespace.unwrap_or(150_000),
            connection_memory: file.connection_memory_mib.map(|mib| (mib as usize) << 20),
            inventory,
            shutdown_delay: file.shutdown_delay.map_or(Duration::ZERO, |delay| delay.0),
            trusted_proxies: file.trusted_proxies.iter().map(|network| network.0).collect(),
        }
    }

    /// The public URL of a route such as `/token`.
    pub fn url_of(&self, route: &str) -> String {
        format!("{}{route}", self.issuer.trim_end_matches('/'))
    }

    /// The first setting that differs and that a running server cannot change.
    pub fn needs_restart(&self, next: &Self) -> Option<&'static str> {
        let changes = [
            ("issuer", self.issuer != next.issuer),
            ("listen", self.listen != next.listen),
            ("opsListen", self.ops_listen != next.ops_listen),
            ("tls (on or off)", self.has_tls != next.has_tls),
            ("database", self.database != next.database),
            ("redis", self.redis != next.redis),
        ];
        changes.into_iter().find_map(|(name, changed)| changed.then_some(name))
    }
}

impl Database {
    fn parse(url: &str, folder: &Path) -> anyhow::Result<Self> {
        let Some(path) = url.strip_prefix("sqlite:") else {
            return postgres::check(url).map(|_| Self::Postgres(SecretUrl(url.to_owned())));
        };
        match path.strip_prefix("//").unwrap_or(path) {
            "" | ":memory:" => {
                bail!("SQLite needs a file, like sqlite:brevet.db: revocations must outlive the process")
            }
            path if path.contains('?') => bail!("SQLite takes a file's path and no options, like sqlite:brevet.db"),
            path => Ok(Self::Sqlite(folder.join(path))),
        }
    }

    pub fn warning(&self) -> Option<String> {
        let Self::Postgres(url) = self else { return None };
        let names = postgres::check(&url.0).ok().filter(|names| !names.is_empty())?;
        Some(format!("database: these parameters are for other drivers, and have no effect: {}", names.join(", ")))
    }
}

fn from_environment(name: &str) -> Option<SecretUrl> {
    std::env::var(name).ok().map(|url| url.trim().to_owned()).filter(|url| !url.is_empty()).map(SecretUrl)
}

fn base_path(issuer: &str) -> anyhow::Result<String> {
    // Plain http is the operator's to choose here: Brevet sends nothing to its own issuer.
    let url = outbound::secure_url(&issuer.replacen("http://", "https://", 1))?;
    let path = url.path().trim_end_matches('/');
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-._~".contains(c);
    anyhow::ensure!(
        !issuer.contains(['?', '#']) && !issuer.contains(char::is_whitespace) && path.chars().all(is_plain),
        "it takes no query, fragment or space, and only letters, digits and -._~ in its path"
    );
    Ok(path.to_owned())
}
