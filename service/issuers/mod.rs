//! The trusted issuers: keeping their keys fresh, and finding the trust whose key signed a company JWT.

mod fetch;
mod remote;

use std::sync::Arc;

use futures_util::future::join_all;

use self::remote::RemoteKeys;
use crate::{
    config::trust::{KeyOrigin, Trust, Trusts},
    tokens::{
        company::{CompanyClaims, Flaw, Unverified},
        jwks::KeySet,
    },
};

/// A JWT with no `kid` fits every key of every trust of its issuer, and each try costs a verification.
const MOST_KEYS_TRIED: usize = 32;

pub struct Issuers {
    /// For each `iss`, its trusts: their positions in the config, and their keys.
    by_issuer: foldhash::HashMap<String, Vec<(usize, Keys)>>,
}

enum Keys {
    Fixed(Arc<KeySet>),
    Remote(Arc<RemoteKeys>),
}

/// A company JWT whose signature has been verified. Only this module makes one.
pub struct Signed<'a> {
    trust: &'a Trust,
    claims: CompanyClaims,
    signed_part: &'a str,
}

#[derive(Debug, thiserror::Error)]
pub enum IssuerError {
    #[error(transparent)]
    Flaw(#[from] Flaw),
    #[error("the keys of the company JWT's issuer cannot be fetched: {0}")]
    Unavailable(String),
}

impl Issuers {
    /// Starts fetching. An issuer that is fetched as it was in `previous` keeps its keys, even if it is down now.
    pub fn start(trusts: &Trusts, previous: Option<&Self>) -> Self {
        let mut by_issuer = foldhash::HashMap::<String, Vec<(usize, Keys)>>::default();
        for (position, trust) in trusts.all().iter().enumerate() {
            let keys = match &trust.keys {
                KeyOrigin::File(keys) => Keys::Fixed(Arc::clone(keys)),
                KeyOrigin::Remote(origin) => {
                    let earlier = previous.and_then(|previous| previous.by_issuer.get(&trust.issuer));
                    let mut earlier = earlier.into_iter().flatten().filter_map(|(_, keys)| keys.remote());
                    let same = earlier.find(|keys| keys.origin() == origin).cloned();
                    Keys::Remote(same.unwrap_or_else(|| RemoteKeys::start(&trust.name, origin.clone())))
                }
            };
            by_issuer.entry(trust.issuer.clone()).or_default().push((position, keys));
        }
        Self { by_issuer }
    }

    pub fn none() -> Self {
        Self { by_issuer: Default::default() }
    }

    /// For each trust's position in the config: whether its last fetch worked.
    pub fn health(&self) -> impl Iterator<Item = (usize, bool)> {
        let all = self.by_issuer.values().flatten();
        all.map(|(position, keys)| (*position, keys.remote().is_none_or(|keys| keys.problem().is_none())))
    }

    /// `trusts` must be those that this was started with.
    pub async fn verify<'a>(&self, trusts: &'a Trusts, jwt: Unverified<'a>) -> Result<Signed<'a>, IssuerError> {
        let issuer = jwt.issuer()?;
        let candidates = self.by_issuer.get(issuer).ok_or_else(|| self.unknown_issuer(issuer))?;
        let position = match signer(candidates, &jwt) {
            // A key that we have not seen, or a new one under an old id.
            Err(Flaw::UnknownKey(..) | Flaw::Signature) => Box::pin(signer_after_refetch(candidates, &jwt)).await?,
            found => found?,
        };
        Ok(Signed { trust: &trusts.all()[position], signed_part: jwt.parts.signed, claims: jwt.into_claims()? })
    }

    fn unknown_issuer(&self, issuer: &str) -> Flaw {
        let loosely = |issuer: &str| issuer.trim().trim_end_matches('/').rsplit("://").next().map(str::to_lowercase);
        let wanted = loosely(issuer);
        match self.by_issuer.keys().find(|trusted| loosely(trusted) == wanted) {
            Some(trusted) => Flaw::NearIssuer(issuer.to_owned(), trusted.clone()),
            None => Flaw::UnknownIssuer(issuer.to_owned()),
        }
    }
}

impl<'a> Signed<'a> {
    pub fn trust(&self) -> &'a Trust {
        self.trust
    }

    pub fn claims(&self) -> &CompanyClaims {
        &self.claims
    }

    /// What tells this JWT from every other of its trust. Not the signature, which ECDSA lets a thief vary.
    pub fn identity(&self) -> &str {
        self.claims.id().unwrap_or(self.signed_part)
    }
}

impl Keys {
    fn remote(&self) -> Option<&Arc<RemoteKeys>> {
        match self {
            Self::Remote(keys) => Some(keys),
            Self::Fixed(_) => None,
        }
    }

    fn current(&self) -> Arc<KeySet> {
        match self {
            Self::Fixed(keys) => Arc::clone(keys),
            Self::Remote(keys) => keys.current(),
        }
    }
}

/// The position of the one trust that holds the key which signed the JWT.
fn signer(candidates: &[(usize, Keys)], jwt: &Unverified<'_>) -> Result<usize, Flaw> {
    let mut tried = 0;
    for (position, keys) in candidates {
        let keys = keys.current();
        if let Some(key) =
            keys.candidates(jwt).take(MOST_KEYS_TRIED - tried).inspect(|_| tried += 1).find(|key| key.verifies(jwt))
        {
            let mut others = candidates.iter().filter(|(other, _)| other != position);
            let is_shared =
                others.any(|(_, keys)| keys.current().all().iter().any(|other| other.material() == key.material()));
            return if is_shared { Err(Flaw::SharedKey) } else { Ok(*position) };
        }
    }
    Err(if tried > 0 {
        Flaw::Signature
    } else {
        Flaw::UnknownKey(jwt.key_id.clone().unwrap_or_default(), jwt.algorithm)
    })
}

async fn signer_after_refetch(candidates: &[(usize, Keys)], jwt: &Unverified<'_>) -> Result<usize, IssuerError> {
    let refetches = candidates.iter().filter_map(|(_, keys)| keys.remote()).map(|keys| keys.refetch());
    let problem = join_all(refetches).await.into_iter().find_map(Result::err);
    match (signer(candidates, jwt), problem) {
        // The key may well be the issuer's: we just cannot see.
        (Err(Flaw::UnknownKey(..)), Some(problem)) => Err(IssuerError::Unavailable(problem)),
        (found, _) => Ok(found?),
    }
}
