//! The `trust` section: the issuers that Brevet believes, and where their keys come from.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use url::Url;

use super::{
    Problems, Reach,
    file::{ConfigFile, TrustEntry},
    rules::check_name,
};
use crate::{
    net::{outbound, tls},
    support::{files, text::quoted},
    tokens::{OWN_TRUST, jwks::KeySet},
};

pub struct Trust {
    pub name: String,
    pub issuer: String,
    pub audiences: Vec<String>,
    /// In seconds.
    pub clock_skew: i64,
    pub single_use: bool,
    pub keys: KeyOrigin,
}

pub enum KeyOrigin {
    File(Arc<KeySet>),
    Remote(Remote),
}

/// How to fetch an issuer's keys.
#[derive(Clone, PartialEq)]
pub struct Remote {
    pub issuer: String,
    /// The keys themselves if `is_jwks`, else the discovery document.
    pub url: Url,
    pub is_jwks: bool,
    pub ca_file: Option<PathBuf>,
    pub bearer_file: Option<PathBuf>,
}

#[derive(Default)]
pub struct Trusts {
    all: Vec<Trust>,
    by_name: foldhash::HashMap<String, usize>,
}

impl Trusts {
    pub(super) fn new(file: &ConfigFile, reach: Reach, problems: &mut Problems) -> Self {
        let mut trusts = Self::default();
        let mut key_owners = foldhash::HashMap::<Vec<u8>, &str>::default();
        for entry in &file.trust {
            let place = format!("trust {}", quoted(&entry.name));
            let is_own = entry.issuer.trim_end_matches('/') == file.issuer.trim_end_matches('/');
            problems.require(!is_own, &place, "its issuer is Brevet's own, whose tokens cannot be exchanged again");
            let Some(trust) = problems.keep(&place, Trust::new(entry, reach)) else { continue };
            for key in trust.key_identities() {
                if let Some(other) = key_owners.insert(key, &entry.name).filter(|other| *other != entry.name) {
                    let why = "so a JWT would belong to both: merge them, or give each its own jwksUri or jwksFile";
                    problems.add(&place, format!("it has the same issuer and a same key as the trust {other}, {why}"));
                }
            }
            let is_new = trusts.by_name.insert(trust.name.clone(), trusts.all.len()).is_none();
            problems.require(is_new, &place, "another trust has this name");
            trusts.all.push(trust);
        }
        trusts
    }

    pub fn all(&self) -> &[Trust] {
        &self.all
    }

    pub fn named(&self, name: &str) -> Option<&Trust> {
        self.by_name.get(name).map(|position| &self.all[*position])
    }
}

impl Trust {
    fn new(entry: &TrustEntry, reach: Reach) -> Result<Self> {
        check_name(&entry.name).map_err(anyhow::Error::msg)?;
        // Default user names start with the trust's name.
        ensure!(![OWN_TRUST, "system"].contains(&entry.name.as_str()), "this name is reserved: choose another");
        let has_audience = !entry.audiences.is_empty() && entry.audiences.iter().all(|audience| !audience.is_empty());
        ensure!(has_audience, "audiences must name what the IdP calls Brevet, or any service's JWT would buy tokens");
        let clock_skew = entry.clock_skew.map_or(60, |skew| skew.seconds());
        ensure!(clock_skew <= 3600, "clockSkew must be at most 1h");
        Ok(Self {
            name: entry.name.clone(),
            issuer: entry.issuer.clone(),
            audiences: entry.audiences.clone(),
            clock_skew,
            single_use: entry.single_use,
            keys: key_origin(entry, reach == Reach::Everything)?,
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

fn key_origin(entry: &TrustEntry, reads_files: bool) -> Result<KeyOrigin> {
    ensure!(
        !entry.issuer.is_empty() && entry.issuer.trim() == entry.issuer,
        "its issuer is empty or has space around it"
    );
    // An issuer that is never fetched from may be any name, as some are: `kubernetes/serviceaccount`.
    if entry.issuer.starts_with("http://") {
        outbound::secure_url(&entry.issuer).context("issuer")?;
    }
    if let Some(path) = &entry.jwks_file {
        let fetches = entry.jwks_uri.is_some() || entry.ca_file.is_some() || entry.bearer_file.is_some();
        ensure!(!fetches, "with jwksFile nothing is fetched: remove jwksUri, caFile and bearerFile");
        let read = || KeySet::parse(&files::read(path)?).with_context(|| files::shown(path));
        return Ok(KeyOrigin::File(Arc::new(if reads_files { read()? } else { KeySet::default() })));
    }
    let url = match &entry.jwks_uri {
        Some(uri) => outbound::secure_url(uri).context("jwksUri")?,
        None => {
            outbound::secure_url(&entry.issuer).context("issuer")?;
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
    }))
}
