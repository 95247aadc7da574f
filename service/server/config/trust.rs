//! The `trust` section: the issuers whose JWTs Brevet accepts, and where their keys come from.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use url::Url;

use super::{
    FilesToRead, Problems,
    file::{ConfigFile, TrustEntry},
    login::{self, Login},
    members::is_in_cluster,
    problems::Names,
    rules::check_name,
};
use crate::{
    domain::{
        feed::FedTrusts,
        inventory::MOST_RECORDED_CLAIMS,
        revocation::{Digest, Selector},
        text::quoted,
        tokens::{OWN_TRUST, jwks::KeySet},
    },
    infra::{
        files,
        net::{outbound, tls},
    },
};

pub struct Trust {
    pub name: String,
    pub issuer: String,
    pub audiences: Vec<String>,
    /// In seconds.
    pub clock_skew: i64,
    pub single_use: bool,
    /// The names of the claims that are kept with each token.
    pub record: Vec<String>,
    pub keys: KeyOrigin,
    pub login: Option<Box<Login>>,
    /// A pull member stands for it, so that member's owner chooses its keys. Such trusts come after all others.
    pub is_member: bool,
}

pub enum KeyOrigin {
    File(Arc<KeySet>),
    Remote(Remote),
}

/// How to fetch an issuer's keys.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Remote {
    pub issuer: String,
    /// The keys themselves if `is_jwks`, else the discovery document.
    pub url: Url,
    pub is_jwks: bool,
    pub ca_file: Option<PathBuf>,
    pub bearer_file: Option<PathBuf>,
    pub max_key_age: Option<Duration>,
}

#[derive(Default)]
pub struct Trusts {
    all: Vec<Trust>,
    by_name: foldhash::HashMap<String, usize>,
    /// For every feed: those that are no member's.
    pub(super) shared: Vec<Digest>,
    /// All that a follower knows of trusts.
    pub(super) fed: FedTrusts,
}

impl Trusts {
    pub(super) fn new(file: &ConfigFile, files_to_read: FilesToRead, problems: &mut Problems) -> Self {
        let mut trusts = Self::default();
        let mut key_owners = foldhash::HashMap::<Vec<u8>, &TrustEntry>::default();
        let (mut names, discovered) = (Names::default(), discovered_issuers(file));
        for entry in &file.trust {
            let place = entry.origin.place("trust", &entry.name);
            if !names.claim(&place, problems) {
                continue;
            }
            let is_own = entry.issuer.trim_end_matches('/') == file.issuer.trim_end_matches('/');
            problems.require(!is_own, &place, "its issuer is Brevet's own, whose tokens cannot be exchanged again");
            let owner = discovered.get(entry.issuer.as_str()).filter(|owner| owner.name != entry.name);
            if let Some(TrustEntry { name, origin, .. }) = owner.filter(|_| entry.origin.is_member) {
                let why = "and a member may not sign in another's name: give it the `iss` of its own tokens";
                problems.add(&place, format!("its issuer is that of the trust {} (see {origin}), {why}", quoted(name)));
                continue;
            }
            let Some(trust) = problems.keep(&place, Trust::new(entry, files_to_read)) else { continue };
            for key in trust.key_identities() {
                if let Some(other) = key_owners.insert(key, entry).filter(|other| other.name != entry.name) {
                    let other = format!("{} (see {})", other.name, other.origin);
                    let why = "so a JWT would belong to both: merge them, or give each its own jwksUri or jwksFile";
                    problems.add(&place, format!("it has the same issuer and a same key as the trust {other}, {why}"));
                }
            }
            trusts.by_name.insert(trust.name.clone(), trusts.all.len());
            trusts.shared.extend((!trust.is_member).then(|| Selector::Trust(trust.name.as_str()).digest()));
            trusts.all.push(trust);
        }
        trusts
    }

    pub(super) fn from_feed(fed: FedTrusts) -> Self {
        Self { fed, ..Self::default() }
    }

    pub fn all(&self) -> &[Trust] {
        &self.all
    }

    /// The trusts at which people sign in.
    pub fn logins(&self) -> impl Iterator<Item = &Login> {
        self.all.iter().filter_map(|trust| trust.login.as_deref())
    }

    pub fn named(&self, name: &str) -> Option<&Trust> {
        self.position(name).map(|position| &self.all[position])
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }
}

/// The first trust of each issuer whose keys come by discovery. Such a name leads to one real issuer, unlike the name
/// that every cluster has for itself.
fn discovered_issuers(file: &ConfigFile) -> foldhash::HashMap<&str, &TrustEntry> {
    let is_discovered =
        |entry: &&TrustEntry| entry.jwks_file.is_none() && entry.jwks_uri.is_none() && !is_in_cluster(&entry.issuer);
    file.trust.iter().rev().filter(is_discovered).map(|entry| (entry.issuer.as_str(), entry)).collect()
}

impl Trust {
    fn new(entry: &TrustEntry, files_to_read: FilesToRead) -> Result<Self> {
        check_name(&entry.name).map_err(anyhow::Error::msg)?;
        // Default user names start with the trust's name.
        ensure!(![OWN_TRUST, "system"].contains(&entry.name.as_str()), "this name is reserved: choose another");
        let has_audience = !entry.audiences.is_empty() && entry.audiences.iter().all(|audience| !audience.is_empty());
        ensure!(has_audience, "audiences must name what the IdP calls Brevet, or any service's JWT would be accepted");
        let clock_skew = entry.clock_skew.map_or(60, |skew| skew.seconds());
        ensure!(clock_skew <= 3600, "clockSkew must be at most 1h");
        ensure!(
            entry.record.len() <= MOST_RECORDED_CLAIMS
                && entry.record.iter().all(|name| (1..=256).contains(&name.len())),
            "record takes up to {MOST_RECORDED_CLAIMS} names of claims, each of 1 to 256 bytes"
        );
        Ok(Self {
            name: entry.name.clone(),
            issuer: entry.issuer.clone(),
            audiences: entry.audiences.clone(),
            clock_skew,
            single_use: entry.single_use,
            record: entry.record.clone(),
            keys: key_origin(entry, files_to_read == FilesToRead::Everything)?,
            login: login(entry, files_to_read == FilesToRead::Everything).context("login")?,
            is_member: entry.origin.is_member,
        })
    }

    /// Values that two trusts have in common only if one JWT would verify under both.
    fn key_identities(&self) -> Vec<Vec<u8>> {
        let under_issuer = |key: &[u8]| [self.issuer.as_bytes(), b"\0", key].concat();
        match &self.keys {
            KeyOrigin::File(keys) => keys.all().iter().map(|key| under_issuer(key.material())).collect(),
            KeyOrigin::Remote(remote) => vec![under_issuer(remote.url.as_str().as_bytes())],
        }
    }
}

fn login(entry: &TrustEntry, reads_files: bool) -> Result<Option<Box<Login>>> {
    let Some(written) = &entry.login else { return Ok(None) };
    ensure!(!entry.single_use, "a login exchanges one ID token many times, so the trust cannot be singleUse");
    let (name, issuer, audiences) = (&entry.name, &entry.issuer, &entry.audiences);
    let trust = login::Of { name, issuer, audiences, ca_file: entry.ca_file.as_ref() };
    Ok(Some(Box::new(Login::new(written, &trust, reads_files)?)))
}

fn key_origin(entry: &TrustEntry, reads_files: bool) -> Result<KeyOrigin> {
    ensure!(
        !entry.issuer.is_empty() && entry.issuer.trim() == entry.issuer,
        "its issuer is empty or has space around it"
    );
    if let Some(path) = &entry.jwks_file {
        let fetches = entry.jwks_uri.is_some() || entry.ca_file.is_some() || entry.bearer_file.is_some();
        ensure!(!fetches, "with jwksFile nothing is fetched: remove jwksUri, caFile and bearerFile");
        ensure!(entry.max_key_age.is_none(), "with jwksFile nothing is fetched: remove maxKeyAge");
        return Ok(KeyOrigin::File(Arc::new(if reads_files { read_keys(path)? } else { KeySet::default() })));
    }
    ensure!(entry.max_key_age.is_none_or(|age| age.seconds() >= 1), "maxKeyAge must be at least 1s");
    let url = match &entry.jwks_uri {
        Some(uri) => outbound::secure_url(uri).context("jwksUri")?,
        None => {
            // An issuer that is never fetched from may be any name, as `kubernetes/serviceaccount` and AD FS's are.
            outbound::secure_url(&entry.issuer)
                .map_err(|why| anyhow::anyhow!("issuer: {why}; if that is its name, set jwksUri or jwksFile"))?;
            Url::parse(&format!("{}/.well-known/openid-configuration", entry.issuer.trim_end_matches('/')))?
        }
    };
    if reads_files {
        entry.ca_file.as_deref().map(tls::certificates).transpose().context("caFile")?;
        entry.bearer_file.as_deref().map(files::read_secret).transpose().context("bearerFile")?;
    }
    Ok(KeyOrigin::Remote(Remote {
        issuer: entry.issuer.clone(),
        url,
        is_jwks: entry.jwks_uri.is_some(),
        ca_file: entry.ca_file.clone(),
        bearer_file: entry.bearer_file.clone(),
        max_key_age: entry.max_key_age.map(|age| age.0),
    }))
}

/// An empty list withdraws every key. Refusing it would keep the last good config, and the old keys with it. A file
/// whose keys are all unusable is a mistake, and is refused.
fn read_keys(path: &Path) -> Result<KeySet> {
    let keys = KeySet::parse_within(&files::read(path)?, usize::MAX).with_context(|| files::shown(path))?;
    if !keys.skipped.is_empty() {
        keys.require_a_key().with_context(|| files::shown(path))?;
    }
    Ok(keys)
}
