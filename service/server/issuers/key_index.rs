//! Finding the key that signed a JWT, among those of all the trusts of one issuer.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::domain::tokens::{
    company::{JwtError, Unverified},
    jwks::{KeySet, TrustedKey},
};

/// A JWT with no `kid` fits every key of every trust of its issuer, and each try costs a verification.
const MOST_KEYS_TRIED: usize = 32;

pub struct KeyIndex {
    pub version: u64,
    /// One for each trust.
    sets: Vec<Arc<KeySet>>,
    /// Positions of a set and of a key in it, sorted by the key's id.
    by_id: Vec<(usize, usize)>,
    /// The material of the keys that two trusts publish.
    shared: HashSet<Vec<u8>>,
    /// The positions of the keys that a pull member has copied from a trust that is not a member's. They are ignored,
    /// or the member's owner could make all of that trust's JWTs fail.
    copied: HashSet<(usize, usize)>,
}

impl KeyIndex {
    /// The sets from `first_member` on are those of pull members.
    pub fn new(version: u64, sets: Vec<Arc<KeySet>>, first_member: usize) -> Self {
        let mut copied = HashSet::default();
        let (mut entries, mut owners, mut shared) = (Vec::new(), HashMap::default(), HashSet::default());
        for (trust, set) in sets.iter().enumerate() {
            for (position, key) in set.all().iter().enumerate() {
                let owner = *owners.entry(key.material()).or_insert(trust);
                if owner < first_member && trust >= first_member {
                    copied.insert((trust, position));
                    continue;
                }
                // Every trust's first key with an id is tried before any trust's second. So a member cannot use up
                // the tries by publishing many keys under its neighbour's id.
                let repeats = set.all()[..position].iter().filter(|earlier| earlier.id() == key.id()).count();
                entries.push((key.id(), repeats, trust, position));
                if owner != trust {
                    shared.insert(key.material().to_vec());
                }
            }
        }
        entries.sort_unstable();
        let by_id = entries.iter().map(|&(_, _, trust, position)| (trust, position)).collect();
        Self { version, sets, by_id, shared, copied }
    }

    /// The position of the one set that holds the key which signed the JWT.
    ///
    /// A JWT that names a pull `member` is tried against that member's keys alone, so that a neighbour cannot make it
    /// fail by publishing the same key.
    pub fn signer(&self, jwt: &Unverified<'_>, member: Option<usize>) -> Result<usize, JwtError> {
        if let Some(member) = member {
            let keys = self.sets[member].all().iter().enumerate();
            let own = keys.filter(|(position, _)| !self.copied.contains(&(member, *position)));
            return match self.try_keys(own.map(|(_, key)| (member, key)), jwt) {
                Err(JwtError::SharedKey) => Ok(member),
                found => found,
            };
        }
        match jwt.key_id.as_deref() {
            Some(id) => self.try_keys(self.with_id(Some(id)).chain(self.with_id(None)), jwt),
            None => {
                let sets = self.sets.iter().enumerate();
                let all = sets.flat_map(|(trust, set)| (0..set.all().len()).map(move |position| (trust, position)));
                let own = all.filter(|at| !self.copied.contains(at));
                self.try_keys(own.map(|(trust, position)| (trust, &self.sets[trust].all()[position])), jwt)
            }
        }
    }

    fn with_id<'a>(&'a self, id: Option<&'a str>) -> impl Iterator<Item = (usize, &'a TrustedKey)> {
        let key = |&(trust, position): &(usize, usize)| (trust, &self.sets[trust].all()[position]);
        let first = self.by_id.partition_point(|entry| key(entry).1.id() < id);
        self.by_id[first..].iter().map(key).take_while(move |(_, key)| key.id() == id)
    }

    fn try_keys<'a>(
        &self,
        keys: impl Iterator<Item = (usize, &'a TrustedKey)>,
        jwt: &Unverified<'_>,
    ) -> Result<usize, JwtError> {
        let mut keys = keys.filter(|(_, key)| key.could_have_signed(jwt)).take(MOST_KEYS_TRIED).peekable();
        if keys.peek().is_none() {
            return Err(JwtError::UnknownKey(jwt.key_id.clone().unwrap_or_default(), jwt.algorithm));
        }
        let (trust, key) = keys.find(|(_, key)| key.verifies(jwt)).ok_or(JwtError::Signature)?;
        if self.shared.contains(key.material()) { Err(JwtError::SharedKey) } else { Ok(trust) }
    }
}
