//! The configuration: reading it, checking all of it at once, and compiling it into what requests use.

pub mod blocks;
pub mod callers;
mod checks;
pub mod clusters;
pub mod explain;
pub mod file;
mod folder;
mod include;
pub mod inventory;
pub mod login;
pub mod members;
pub mod print;
pub mod problems;
mod rules;
mod server;
pub mod trust;
pub mod values;
pub mod view;
mod warnings;
mod watch;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use aws_lc_rs::digest;

use self::{blocks::ConfigBlocks, clusters::ClusterSettings, file::ConfigFile, members::Members, trust::Trusts};
pub use self::{
    file::fleet,
    problems::Problems,
    rules::unknown,
    server::{Database, Settings},
    warnings::warnings,
    watch::Watch,
};
use crate::{
    domain::{
        policy::{Cluster, Policy},
        revocation::{Index, Refusal, Selector},
        tokens::{ADMIN_TOKEN_TTL, TokenFacts},
    },
    infra::{files, net::tls, yaml},
};

/// A config that has passed every check and its own tests.
pub struct Config {
    /// Names this version of the file, and of those that it includes, in the audit log.
    pub hash: String,
    pub loaded: Instant,
    pub settings: Settings,
    pub trusts: Trusts,
    pub policy: Policy,
    pub members: Members,
    pub blocks: ConfigBlocks,
    /// The longest `maxStaleness`, of the server or of any cluster.
    pub longest_staleness: Duration,
    /// In the order of the policy's clusters.
    clusters: Vec<ClusterSettings>,
    /// `None` without `tls`, or when loaded with [`FilesToRead::ConfigOnly`].
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub tests_passed: usize,
}

/// Which of the files that a config names are read. The others need not exist.
#[derive(Clone, Copy, PartialEq)]
pub enum FilesToRead {
    Everything,
    /// TLS and callers' files: what `serve --verify-only` needs.
    Webhooks,
    ConfigOnly,
}

/// How often a load starts again because its files changed under it.
const ATTEMPTS: usize = 10;

impl Config {
    pub fn load(path: &Path, files_to_read: FilesToRead) -> Result<Self> {
        Self::load_watched(path, files_to_read).0
    }

    /// Also returns the config as one file: with the included entries, with what the members stand for in their place,
    /// and with every entry's paths absolute.
    pub fn load_expanded(path: &Path, files_to_read: FilesToRead) -> Result<(Self, ConfigFile)> {
        Self::load_one_version(path, files_to_read).0
    }

    pub fn load_watched(path: &Path, files_to_read: FilesToRead) -> (Result<Self>, Watch) {
        let (loaded, watch) = Self::load_one_version(path, files_to_read);
        (loaded.map(|(config, _)| config), watch)
    }

    pub fn cluster(&self, name: &str) -> Option<(&Cluster, &ClusterSettings)> {
        let position = self.policy.clusters.position(name)?;
        self.policy.clusters.all().get(position).zip(self.clusters.get(position))
    }

    pub fn clusters(&self) -> impl ExactSizeIterator<Item = (&Cluster, &ClusterSettings)> + Clone {
        self.policy.clusters.all().iter().zip(&self.clusters)
    }

    /// Whether tokens of this trust may still work.
    pub fn has_trust(&self, name: &str) -> bool {
        self.trusts.named(name).is_some() || self.trusts.fed.has(name)
    }

    /// How long ago the database may last have confirmed the log, for a yes to this token.
    pub fn staleness_of(&self, token: &TokenFacts<'_>) -> Duration {
        let own = token.cluster.and_then(|name| self.cluster(name)).map(|(_, settings)| settings.staleness.of(token));
        own.unwrap_or(self.settings.max_staleness.0)
    }

    /// Whether the log or a block in the config has ended a signing key.
    pub fn is_key_dead(&self, log: &Index, key: &str) -> bool {
        log.is_key_revoked(key) || self.blocks.in_force.has(Selector::Key(key))
    }

    /// Why the log or a block in the config refuses a token, if one does. The log comes first, since its no may last.
    pub fn check_revocations(&self, log: &Index, token: &TokenFacts<'_>) -> Result<(), Refusal> {
        log.check(token).and_then(|()| self.blocks.in_force.check(token))
    }

    /// The longest life of a token under this config, in seconds.
    pub fn longest_ttl(&self) -> i64 {
        self.policy.rules().iter().map(|rule| rule.ttl).fold(ADMIN_TOKEN_TTL, i64::max)
    }

    /// Files that were replaced while they were read may be a mixture of two versions, which nobody has written.
    fn load_one_version(path: &Path, files_to_read: FilesToRead) -> (Result<(Self, ConfigFile)>, Watch) {
        // A pipe can be read only once.
        let attempts = if path.is_file() { ATTEMPTS } else { 1 };
        for _ in 0..attempts {
            let mut watch = Watch::default();
            let loaded = Self::read(path, files_to_read, &mut watch);
            if !watch.was_disturbed() {
                return (loaded, watch);
            }
        }
        (Err(anyhow!("{}: its files keep changing while they are read", files::shown(path))), Watch::outdated())
    }

    fn read(path: &Path, files_to_read: FilesToRead, watch: &mut Watch) -> Result<(Self, ConfigFile)> {
        let bytes = watch.read(path)?;
        let mut file: ConfigFile = yaml::parse(&bytes).map_err(|why| {
            if yaml::parse::<serde_json::Value>(&bytes).is_ok_and(|top| top["config"].is_object()) {
                return anyhow!(
                    "{} holds the chart's values: render its config, as docs/install.md shows",
                    files::shown(path)
                );
            }
            anyhow!("{}: {why}", files::shown(path))
        })?;
        let path = std::path::absolute(path).context("cannot find the working folder")?;
        let (folder, mut problems) = (path.parent().unwrap_or(Path::new("/")), Problems::new(&path, &bytes));
        let mut hash = digest::Context::new(&digest::SHA256);
        hash.update(&bytes);
        include::merge(&mut file, &path, &mut hash, watch, &mut problems);
        // Without a file's entries, those that refer to them would seem wrong too.
        problems.stop_if_any()?;
        let members = Members::expand(&mut file, &mut problems);
        resolve_paths(&mut file, folder, files_to_read).into_iter().for_each(|path| watch.add(path));
        let hash = hex::encode(&hash.finish().as_ref()[..8]);
        Ok((Self::compile(&file, members, folder, hash, files_to_read, problems)?, file))
    }

    fn compile(
        file: &ConfigFile,
        members: Members,
        folder: &Path,
        hash: String,
        files_to_read: FilesToRead,
        mut problems: Problems,
    ) -> Result<Self> {
        let settings = Settings::new(file, folder, files_to_read, &mut problems);
        let trusts = Trusts::new(file, files_to_read, &mut problems);
        let rules = rules::compile(file, &mut problems);
        let (accepting, clusters) = clusters::compile(file, files_to_read, &mut problems);
        let policy = Policy::new(rules, accepting).map_err(|clash| rules::locate(&clash, file));
        let policy = problems.keep("targets", policy).unwrap_or_default();
        let tls = file.tls.as_ref().filter(|_| files_to_read != FilesToRead::ConfigOnly).and_then(|pair| {
            let asks_clients = file.clusters.iter().any(|cluster| cluster.caller_ca_file.is_some());
            problems.keep("tls", tls::server_config(&pair.cert_file, &pair.key_file, asks_clients))
        });
        problems.stop_if_any()?;
        let blocks = blocks::compile(file, &trusts, &policy.clusters, &mut problems);
        let longest_staleness =
            clusters.iter().map(|cluster| cluster.staleness.longest()).fold(settings.max_staleness.0, Duration::max);
        let (tests_passed, loaded) = (file.tests.len(), Instant::now());
        let config = Self {
            hash,
            loaded,
            settings,
            trusts,
            policy,
            members,
            blocks,
            longest_staleness,
            clusters,
            tls,
            tests_passed,
        };
        checks::run_tests(&config, &file.tests, &mut problems);
        problems.stop_if_any()?;
        Ok(config)
    }
}

/// How often the files are looked at for a change.
pub const POLL_EVERY: Duration = Duration::from_secs(1);

/// Makes every path start at its own file's folder, and returns those whose change calls for a reload.
fn resolve_paths(file: &mut ConfigFile, folder: &Path, files_to_read: FilesToRead) -> Vec<PathBuf> {
    let mut watched = Vec::new();
    let mut resolve = |path: &mut PathBuf, folder: &Path, is_read: bool| {
        *path = folder.join(&path);
        watched.extend(is_read.then(|| path.clone()));
    };
    let serves = files_to_read != FilesToRead::ConfigOnly;
    for path in file.tls.iter_mut().flat_map(|tls| [&mut tls.cert_file, &mut tls.key_file]) {
        resolve(path, folder, serves);
    }
    for cluster in &mut file.clusters {
        for path in [&mut cluster.caller_token_file, &mut cluster.caller_ca_file].into_iter().flatten() {
            resolve(path, cluster.origin.folder(), serves);
        }
    }
    for trust in &mut file.trust {
        for path in [&mut trust.ca_file, &mut trust.jwks_file].into_iter().flatten() {
            resolve(path, trust.origin.folder(), files_to_read == FilesToRead::Everything);
        }
        let secret = trust.login.iter_mut().flat_map(|login| &mut login.client_secret_file);
        secret.for_each(|path| resolve(path, trust.origin.folder(), false));
        trust.bearer_file.iter_mut().for_each(|path| resolve(path, trust.origin.folder(), false));
    }
    let seal = file.seal.as_ref().map_or(Some(Path::new(server::DEFAULT_SEAL_FILE)), |seal| seal.key_file());
    let seal = seal.or_else(|| file.seal.as_ref()?.ca_file());
    watched.extend(seal.filter(|_| files_to_read == FilesToRead::Everything).map(|path| folder.join(path)));
    watched.sort();
    watched.dedup();
    watched
}
