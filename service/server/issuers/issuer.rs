//! The trusts that have one `iss`. Most clusters' service-account issuers have the same one, so there may be thousands.

use std::sync::{Arc, atomic::Ordering};

use arc_swap::ArcSwap;
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{
    key_index::KeyIndex,
    remote::{LONGEST_WAIT, REFETCH_GAP, RemoteKeys, SharedByIssuer, Status},
};
use crate::domain::tokens::{
    company::{JwtError, Unverified},
    jwks::KeySet,
};

/// A JWT does not say which trust has a new key. This many are fetched again at a time, and they take turns.
const TRUSTS_IN_A_ROUND: usize = 8;
/// A caller that more trusts than this know says nothing about which of them is meant.
const MOST_TRUSTS_OF_A_CALLER: usize = 4;

pub struct Issuer {
    /// Each trust's position in the config, and its keys.
    pub trusts: Vec<(usize, Keys)>,
    /// From here on, `trusts` are those of pull members.
    first_member: usize,
    pub shared: Arc<SharedByIssuer>,
    index: ArcSwap<KeyIndex>,
    indexing: Mutex<()>,
    fetched: Vec<Arc<RemoteKeys>>,
    /// When the current round began, and its first position in `fetched`.
    round: Mutex<(Instant, usize)>,
}

pub enum Keys {
    Fixed(Arc<KeySet>),
    Remote(Arc<RemoteKeys>),
}

/// The caller is told this. Why a fetch failed goes to the log alone, since it names URLs and hosts of the fleet.
#[derive(Debug, thiserror::Error)]
pub enum IssuerError {
    #[error(transparent)]
    JwtError(#[from] JwtError),
    #[error("the keys of the company JWT's issuer cannot be fetched now: try again; Brevet's log says why")]
    Unavailable,
    #[error(
        "the keys of the company JWT's issuer cannot be fetched, and the last ones are older than maxKeyAge: try again"
    )]
    KeysTooOld,
}

impl Issuer {
    pub fn new(trusts: Vec<(usize, Keys)>, first_member: usize, shared: Arc<SharedByIssuer>) -> Self {
        Self {
            index: ArcSwap::from_pointee(index_of(&trusts, first_member, &shared)),
            indexing: Mutex::default(),
            fetched: trusts.iter().filter_map(|(_, keys)| keys.remote().cloned()).collect(),
            round: Mutex::new((Instant::now(), 0)),
            trusts,
            first_member,
            shared,
        }
    }

    /// The config's position of the trust that signed the JWT. `caller` is a hash of whom the JWT names.
    ///
    /// `member` is the position of the trust that the JWT's audience names. Only a request for which `may_wait` gives a place waits for a fetch.
    pub async fn signer<Place>(
        &self,
        jwt: &mut Unverified<'_>,
        caller: u64,
        member: Option<usize>,
        may_wait: impl FnOnce() -> Option<Place>,
    ) -> Result<usize, IssuerError> {
        let index = self.index();
        let member = member.and_then(|position| self.trusts.binary_search_by_key(&position, |(at, _)| *at).ok());
        let member = member.filter(|at| *at >= self.first_member);
        let mut found = index.signer(jwt, member);
        let to_fetch = match &found {
            Ok(at) => self.trusts[*at].1.remote().filter(|keys| keys.is_too_old()).map(|keys| vec![(&**keys, true)]),
            // A key that we have not seen, or a new one under an old id.
            Err(JwtError::UnknownKey(..) | JwtError::Signature) => Some(self.likely_signers(caller)),
            Err(_) => None,
        };
        let mut has_heard_all = true;
        if let Some(to_fetch) = to_fetch {
            jwt.drop_claims();
            has_heard_all =
                Box::pin(self.refetch(to_fetch, (jwt, member), index.version, &mut found, may_wait())).await;
        }
        let is_in_doubt = || !has_heard_all || self.fetched.iter().any(|keys| !keys.status().has_answered());
        let (position, keys) = match found {
            // The key may well be the issuer's.
            Err(JwtError::UnknownKey(..)) if is_in_doubt() => return Err(IssuerError::Unavailable),
            found => &self.trusts[found?],
        };
        if let Some(keys) = keys.remote() {
            if keys.is_too_old() {
                return Err(IssuerError::KeysTooOld);
            }
            keys.remember_caller(caller);
        }
        Ok(*position)
    }

    /// The trusts that know this caller, and those whose turn it is. The flag tells the two apart.
    fn likely_signers(&self, caller: u64) -> Vec<(&RemoteKeys, bool)> {
        let knowing = self.fetched.iter().filter(|keys| keys.knows_caller(caller));
        let mut likely: Vec<_> = knowing.take(MOST_TRUSTS_OF_A_CALLER + 1).map(|keys| (&**keys, true)).collect();
        if likely.len() > MOST_TRUSTS_OF_A_CALLER {
            likely.clear();
        }
        let (count, mut round) = (self.fetched.len(), self.round.lock());
        if round.0.elapsed() >= REFETCH_GAP {
            *round = (Instant::now(), (round.1 + TRUSTS_IN_A_ROUND) % count.max(1));
        }
        let in_turn = (round.1..).take(TRUSTS_IN_A_ROUND.min(count)).map(|at| (&*self.fetched[at % count], false));
        likely.extend(in_turn);
        likely
    }

    /// Asks for the fetches, and updates `found` as they end. Returns false if it stopped waiting for one of them.
    async fn refetch<Place>(
        &self,
        trusts: Vec<(&RemoteKeys, bool)>,
        (jwt, member): (&Unverified<'_>, Option<usize>),
        mut version: u64,
        found: &mut Result<usize, JwtError>,
        place: Option<Place>,
    ) -> bool {
        let mut fetches = FuturesUnordered::new();
        for (keys, is_known_caller) in trusts {
            let fetch = keys.refetch(is_known_caller);
            // Waiting for an issuer that hangs would only take a place from somebody else.
            fetches.extend((keys.status() != Status::Hung).then_some(fetch));
        }
        let deadline = Instant::now() + LONGEST_WAIT;
        while !fetches.is_empty() {
            if place.is_none() || timeout_at(deadline, fetches.next()).await.is_err() {
                return false;
            }
            let index = self.index();
            if index.version != version {
                (version, *found) = (index.version, index.signer(jwt, member));
            }
            if found.is_ok() {
                break;
            }
        }
        true
    }

    fn index(&self) -> Arc<KeyIndex> {
        let is_current = || self.index.load().version == self.shared.keys_version.load(Ordering::Acquire);
        if !is_current() {
            let _only_one = self.indexing.lock();
            if !is_current() {
                self.index.store(Arc::new(index_of(&self.trusts, self.first_member, &self.shared)));
            }
        }
        self.index.load_full()
    }
}

/// The version is read before the keys, so that a change in between makes the index out of date and is not lost.
fn index_of(trusts: &[(usize, Keys)], first_member: usize, shared: &SharedByIssuer) -> KeyIndex {
    let version = shared.keys_version.load(Ordering::Acquire);
    KeyIndex::new(version, trusts.iter().map(|(_, keys)| keys.current()).collect(), first_member)
}

impl Keys {
    pub fn remote(&self) -> Option<&Arc<RemoteKeys>> {
        match self {
            Self::Remote(keys) => Some(keys),
            Self::Fixed(_) => None,
        }
    }

    pub fn current(&self) -> Arc<KeySet> {
        match self {
            Self::Fixed(keys) => Arc::clone(keys),
            Self::Remote(keys) => keys.current(),
        }
    }
}
