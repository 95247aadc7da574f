//! The trusted issuers: keeping their keys fresh, and finding the trust whose key signed a company JWT.

mod fetch;
mod issuer;
mod key_index;
mod log;
mod queues;
mod remote;

use std::{hash::BuildHasher, sync::Arc};

use foldhash::{HashMap, quality::RandomState};

pub use self::issuer::IssuerError;
use self::{
    issuer::{Issuer, Keys},
    remote::{LONGEST_WAIT, RemoteKeys, SharedByAll, Status},
};
use crate::{
    domain::tokens::{
        company::{CompanyClaims, JwtError, Unverified},
        jwks::KeySet,
        jws::Parts,
    },
    infra::shares::Shares,
    server::config::{
        Config,
        members::MEMBER_AUDIENCE,
        trust::{KeyOrigin, Trust, Trusts},
    },
};

#[derive(Default)]
pub struct Issuers {
    by_name: HashMap<String, Issuer>,
    /// The issuers' names, by what is left of them after [`loosely`].
    by_loose_name: HashMap<String, String>,
    shared: Arc<SharedByAll>,
    caller_hasher: RandomState,
    /// The exchanges that wait for a fetch, by issuer.
    waiting: Arc<Shares>,
    waiting_places: usize,
}

/// A company JWT whose signature has been verified. Only this module makes one.
pub struct Signed<'a> {
    trust: &'a Trust,
    claims: CompanyClaims,
    parts: Parts<'a>,
}

impl Issuers {
    /// Starts fetching. A trust that is fetched as it was in `previous` keeps its keys, even if its issuer is down now.
    pub fn start(config: &Config, previous: &Self) -> Self {
        let (trusts, mut grouped) = (config.trusts.all(), HashMap::<&str, Vec<usize>>::default());
        for (position, trust) in trusts.iter().enumerate() {
            grouped.entry(&trust.issuer).or_default().push(position);
        }
        let fetched = trusts.iter().filter(|trust| matches!(trust.keys, KeyOrigin::Remote(_))).count();
        previous.shared.fetcher.share_memory_between(fetched);
        Self {
            by_loose_name: grouped.keys().map(|name| (loosely(name), (*name).to_owned())).collect(),
            by_name: grouped
                .iter()
                .map(|(name, at)| ((*name).to_owned(), previous.succeed(name, trusts, at)))
                .collect(),
            shared: Arc::clone(&previous.shared),
            caller_hasher: previous.caller_hasher.clone(),
            waiting: Arc::clone(&previous.waiting),
            // Issuers that hang must leave most of the places to exchanges that need no fetch.
            waiting_places: config.settings.max_in_flight.div_ceil(4),
        }
    }

    /// For each trust's position in the config: whether its last fetch gave keys.
    pub fn health(&self) -> impl Iterator<Item = (usize, bool)> {
        let all = self.by_name.values().flat_map(|issuer| &issuer.trusts);
        all.map(|(position, keys)| (*position, keys.remote().is_none_or(|keys| keys.status() == Status::HasKeys)))
    }

    /// `trusts` must be those that this was started with.
    pub async fn verify<'a>(&self, trusts: &'a Trusts, mut jwt: Unverified<'a>) -> Result<Signed<'a>, IssuerError> {
        let name = jwt.issuer()?;
        let (name, issuer) = self.by_name.get_key_value(name).ok_or_else(|| self.unknown_issuer(name))?;
        let caller = self.caller_hasher.hash_one(jwt.claimed_caller());
        let member =
            jwt.claimed_caller()[1].and_then(|audience| trusts.position(audience.strip_prefix(MEMBER_AUDIENCE)?));
        let position = match issuer
            .signer(&mut jwt, caller, member, || self.waiting.take(name, self.waiting_places))
            .await
        {
            Err(IssuerError::JwtError(JwtError::Signature)) if jwt.has_nonce_header => Err(JwtError::ForGraph.into()),
            position => position,
        }?;
        Ok(Signed { trust: &trusts.all()[position], parts: jwt.parts, claims: jwt.into_claims()? })
    }

    /// The keys that a trust has now, and why its last fetch gave none.
    pub fn held_keys(&self, trusts: &Trusts, name: &str) -> Option<(Arc<KeySet>, Option<String>)> {
        let keys = self.keys_of(trusts, name)?;
        Some((keys.current(), keys.remote().and_then(|keys| keys.problem())))
    }

    /// Asks for a fetch as a JWT of a known caller would, and waits for it as long.
    pub async fn fetch_if_without_keys(&self, trusts: &Trusts, name: &str) {
        let remote = self.keys_of(trusts, name).and_then(Keys::remote);
        if let Some(keys) = remote.filter(|keys| keys.current().all().is_empty()) {
            let fetch = keys.refetch(true);
            if keys.status() != Status::Hung {
                let _ = tokio::time::timeout(LONGEST_WAIT, fetch).await;
            }
        }
    }

    fn keys_of(&self, trusts: &Trusts, name: &str) -> Option<&Keys> {
        let position = trusts.position(name)?;
        let of_issuer = &self.by_name.get(&trusts.all()[position].issuer)?.trusts;
        of_issuer.binary_search_by_key(&position, |(at, _)| *at).ok().map(|at| &of_issuer[at].1)
    }

    /// The issuer of the trusts at these positions, with all that it can take over from the config before.
    fn succeed(&self, name: &str, trusts: &[Trust], positions: &[usize]) -> Issuer {
        let earlier = self.by_name.get(name);
        let shared = earlier.map(|issuer| Arc::clone(&issuer.shared)).unwrap_or_default();
        let running = earlier.into_iter().flat_map(|issuer| &issuer.trusts).filter_map(|(_, keys)| keys.remote());
        let running: HashMap<_, _> = running.map(|keys| (keys.origin(), keys)).collect();
        let keys = |trust: &Trust| match &trust.keys {
            KeyOrigin::File(keys) => Keys::Fixed(Arc::clone(keys)),
            KeyOrigin::Remote(origin) => Keys::Remote(match running.get(origin) {
                Some(keys) => Arc::clone(keys),
                None => Arc::new(RemoteKeys::start(&trust.name, origin.clone(), &self.shared, &shared)),
            }),
        };
        let first_member = positions.partition_point(|at| !trusts[*at].is_member);
        Issuer::new(positions.iter().map(|at| (*at, keys(&trusts[*at]))).collect(), first_member, shared)
    }

    fn unknown_issuer(&self, issuer: &str) -> JwtError {
        let name = loosely(issuer);
        let other_version = || self.by_loose_name.get(&other_entra_version(&name)?);
        match (self.by_loose_name.get(&name), other_version()) {
            (Some(trusted), _) => JwtError::NearIssuer(issuer.to_owned(), trusted.clone()),
            (None, Some(trusted)) => JwtError::EntraVersion(issuer.to_owned(), trusted.clone()),
            (None, None) => JwtError::UnknownIssuer(issuer.to_owned()),
        }
    }
}

/// An issuer's name without what people get wrong in it: the scheme, the case and a slash at the end.
fn loosely(issuer: &str) -> String {
    issuer.trim().trim_end_matches('/').rsplit("://").next().unwrap_or_default().to_lowercase()
}

/// An Entra tenant has two issuers. The app that a token is for decides which of them issues it, and not the endpoint.
fn other_entra_version(loose_name: &str) -> Option<String> {
    match loose_name.split('/').take(4).collect::<Vec<_>>()[..] {
        ["sts.windows.net", tenant] => Some(format!("login.microsoftonline.com/{tenant}/v2.0")),
        ["login.microsoftonline.com", tenant, "v2.0"] => Some(format!("sts.windows.net/{tenant}")),
        _ => None,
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
        self.claims.id().unwrap_or(self.parts.signed)
    }

    pub fn fingerprint(&self) -> String {
        self.parts.fingerprint()
    }
}
