//! The configuration: reading it, checking all of it at once, and compiling it into what requests use.

pub mod callers;
mod checks;
pub mod clusters;
pub mod explain;
pub mod file;
mod rules;
mod server;
pub mod trust;
pub mod values;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use aws_lc_rs::digest;

pub use self::{
    checks::warnings,
    rules::unknown,
    server::{Database, Settings},
};
use self::{clusters::ClusterSettings, file::ConfigFile, trust::Trusts};
use crate::{
    net::tls,
    policy::{Cluster, Policy},
    support::{files, yaml},
    tokens::{ADMIN_TOKEN_TTL, OWN_TRUST},
};

/// A config that has passed every check and its own tests.
pub struct Config {
    /// Names this version of the file in the audit log.
    pub hash: String,
    pub settings: Settings,
    pub trusts: Trusts,
    pub policy: Policy,
    /// In the order of the policy's clusters.
    clusters: Vec<ClusterSettings>,
    /// `None` without `tls`, or when loaded with [`Reach::ConfigOnly`].
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub tests_passed: usize,
}

/// Which of the files that a config names are read. The others need not exist.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Everything,
    /// TLS and callers' files: what `serve --verify-only` needs.
    Webhooks,
    ConfigOnly,
}

/// The files that a load read, and what they held before it read them, so that no change is missed.
pub struct Watch(Vec<(Vec<PathBuf>, Vec<u8>)>);

/// Everything that is wrong with a config, so that one run shows it all.
#[derive(Default)]
pub struct Problems(Vec<String>);

impl Config {
    pub fn load(path: &Path, reach: Reach) -> Result<Self> {
        Self::load_watched(path, reach).0
    }

    pub fn load_watched(path: &Path, reach: Reach) -> (Result<Self>, Watch) {
        let mut watch = Watch(Vec::new());
        watch.add(vec![path.to_owned()]);
        let mut load = || {
            let bytes = files::read(path)?;
            let mut file: ConfigFile = yaml::parse(&bytes).map_err(|why| anyhow!("{}: {why}", files::shown(path)))?;
            let path = std::path::absolute(path).context("cannot find the working folder")?;
            let folder = path.parent().unwrap_or(Path::new("/"));
            watch.add(resolve_paths(&mut file, folder, reach));
            let hash = hex::encode(&digest::digest(&digest::SHA256, &bytes).as_ref()[..8]);
            Self::compile(&file, folder, hash, reach).with_context(|| files::shown(&path))
        };
        (load(), watch)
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
        name == OWN_TRUST || self.trusts.named(name).is_some()
    }

    /// The longest life of a token under this config, in seconds.
    pub fn longest_ttl(&self) -> i64 {
        self.policy.rules().iter().map(|rule| rule.ttl).fold(ADMIN_TOKEN_TTL, i64::max)
    }

    fn compile(file: &ConfigFile, folder: &Path, hash: String, reach: Reach) -> Result<Self> {
        let mut problems = Problems::default();
        let settings = Settings::new(file, folder, reach, &mut problems);
        let trusts = Trusts::new(file, reach, &mut problems);
        let rules = rules::compile(file, &mut problems);
        let (accepting, clusters) = clusters::compile(file, reach, &mut problems);
        let policy = problems.keep("targets", Policy::new(rules, accepting)).unwrap_or_default();
        let tls = file.tls.as_ref().filter(|_| reach != Reach::ConfigOnly).and_then(|pair| {
            let asks_clients = file.clusters.iter().any(|cluster| cluster.caller_ca_file.is_some());
            problems.keep("tls", tls::server_config(&pair.cert_file, &pair.key_file, asks_clients))
        });
        let config = Self { hash, settings, trusts, policy, clusters, tls, tests_passed: file.tests.len() };
        if problems.0.is_empty() {
            checks::run_tests(&config, &file.tests, &mut problems);
        }
        match problems.0.as_slice() {
            [] => Ok(config),
            [problem] => bail!("{problem}"),
            all => bail!("{} problems\n  {}", all.len(), all[..all.len().min(50)].join("\n  ")),
        }
    }
}

impl Watch {
    pub fn has_changed(&self) -> bool {
        self.0.iter().any(|(paths, fingerprint)| files::fingerprint(paths) != *fingerprint)
    }

    fn add(&mut self, paths: Vec<PathBuf>) {
        let fingerprint = files::fingerprint(&paths);
        self.0.push((paths, fingerprint));
    }
}

impl Problems {
    /// `place` says where in the file, such as `rule 'teams'`.
    pub fn add(&mut self, place: &str, problem: impl std::fmt::Display) {
        self.0.push(format!("{place}: {problem:#}"));
    }

    pub fn keep<T>(&mut self, place: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        result.map_err(|problem| self.add(place, problem)).ok()
    }

    pub fn require(&mut self, holds: bool, place: &str, problem: &str) {
        if !holds {
            self.add(place, problem);
        }
    }
}

/// How often the files are looked at for a change.
pub const POLL_EVERY: Duration = Duration::from_secs(1);

/// Makes every path start at the config's folder, and returns those whose change calls for a reload.
fn resolve_paths(file: &mut ConfigFile, folder: &Path, reach: Reach) -> Vec<PathBuf> {
    let mut watched = Vec::new();
    let mut resolve = |path: &mut PathBuf, is_read: bool| {
        *path = folder.join(&path);
        watched.extend(is_read.then(|| path.clone()));
    };
    let tls = file.tls.iter_mut().flat_map(|tls| [&mut tls.cert_file, &mut tls.key_file]);
    let callers =
        file.clusters.iter_mut().flat_map(|cluster| [&mut cluster.caller_token_file, &mut cluster.caller_ca_file]);
    tls.chain(callers.flatten()).for_each(|path| resolve(path, true));
    for trust in &mut file.trust {
        [&mut trust.ca_file, &mut trust.jwks_file]
            .into_iter()
            .flatten()
            .for_each(|path| resolve(path, reach == Reach::Everything));
        trust.bearer_file.iter_mut().for_each(|path| resolve(path, false));
    }
    let seal = file.seal.as_ref().map_or(Some(Path::new(server::DEFAULT_SEAL_FILE)), |seal| seal.key_file());
    let seal = seal.or_else(|| file.seal.as_ref()?.ca_file());
    watched.extend(seal.filter(|_| reach == Reach::Everything).map(|path| folder.join(path)));
    watched.sort();
    watched.dedup();
    watched
}
