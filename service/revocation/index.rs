//! The log, folded so that checking a token costs the same for a million entries as for one.

use std::hash::BuildHasher;

use foldhash::{HashMap, quality::RandomState};

use super::{Effect, Entry, SHAPES, SWEEP_MARGIN, Selector};
use crate::{
    support::clock::rfc3339,
    tokens::{Facts, OWN_TRUST},
};

/// 128 bits of hash, under seeds that never leave the process. It stands for a selector, so that an entry takes a
/// few dozen bytes however long its names are. A collision could only refuse a good token.
type Digest = [u64; 2];

#[derive(Default)]
pub struct Index {
    position: i64,
    last_takeover: i64,
    /// By shape, so that a million revoked tokens leave the other look-ups in tables that fit the CPU's cache.
    kills: [HashMap<Digest, Kill>; SHAPES],
    /// The positions of the blocks in force.
    blocks: HashMap<Digest, Vec<i64>>,
    cutoffs: HashMap<Digest, i64>,
    /// How many blocks in force name each trust.
    blocked_trusts: HashMap<String, usize>,
    hashers: [RandomState; 2],
}

#[derive(Clone, Copy)]
struct Kill {
    position: i64,
    expires: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its {kind} was revoked (revocation {id})", kind = if *.kind == "token" { "id" } else { .kind })]
    Revoked { kind: &'static str, id: i64 },
    #[error("its {kind} is blocked until an administrator lifts the block (revocation {id})")]
    Blocked { kind: &'static str, id: i64 },
    #[error("its subject was revoked: only a company JWT with an iat of {} or later works", rfc3339(.0 + 1))]
    Cutoff(i64),
}

impl Index {
    /// The position of the last entry; 0 for an empty log.
    pub fn position(&self) -> i64 {
        self.position
    }

    /// The position at which an audience last changed hands.
    pub fn last_takeover(&self) -> i64 {
        self.last_takeover
    }

    /// How many distinct things are revoked.
    pub fn size(&self) -> usize {
        self.kills.iter().map(HashMap::len).sum()
    }

    pub fn blocked_trusts(&self) -> impl Iterator<Item = &str> {
        self.blocked_trusts.iter().filter(|(_, count)| **count > 0).map(|(trust, _)| trust.as_str())
    }

    /// Takes in the next entry of the log.
    pub fn apply(&mut self, entry: &Entry) {
        let digest = self.digest(entry.selector.as_deref());
        self.position = entry.position;
        match entry.effect {
            Effect::Kill | Effect::Block { lifted_by: Some(_) } => {}
            Effect::Takeover => self.last_takeover = entry.position,
            Effect::Block { lifted_by: None } => {
                self.change_blocks(entry, digest, |blocks| blocks.push(entry.position))
            }
            Effect::Lift(block) => return self.change_blocks(entry, digest, |blocks| blocks.retain(|id| *id != block)),
        }
        let kill = Kill { position: entry.position, expires: entry.expires.unwrap_or(i64::MAX) };
        let known = self.kills[entry.selector.shape()].entry(digest).or_insert(kill);
        *known = Kill { position: known.position.max(kill.position), expires: known.expires.max(kill.expires) };
        if let Some(cutoff) = entry.cutoff {
            let known = self.cutoffs.entry(digest).or_insert(cutoff);
            *known = cutoff.max(*known);
        }
    }

    /// Why a token does not work, if it does not. A token about to be issued is checked the same way.
    pub fn check(&self, token: &Facts<'_>) -> Result<(), Refusal> {
        let mut keys = [None; SHAPES];
        Selector::all_of(token).for_each(|selector| keys[selector.shape()] = Some((selector, self.digest(selector))));
        // Back to back, so that their waits for memory overlap.
        let kills = keys.map(|key| key.and_then(|(selector, digest)| self.kills[selector.shape()].get(&digest)));
        for (key, kill) in keys.into_iter().zip(kills) {
            let Some((selector, digest)) = key else { continue };
            let kind = selector.kind();
            // Nothing may lock the operator out of lifting a block.
            if let Some(&id) = self.blocks.get(&digest).and_then(|blocks| blocks.first())
                && token.trust != OWN_TRUST
            {
                return Err(Refusal::Blocked { kind, id });
            }
            if let Some(kill) = kill
                && (selector.is_final() || token.position < kill.position)
            {
                return Err(Refusal::Revoked { kind, id: kill.position });
            }
        }
        Ok(())
    }

    /// Whether a company JWT is from after its subject's last revocation.
    pub fn check_cutoff(&self, trust: &str, subject: &str, issued_at: Option<i64>) -> Result<(), Refusal> {
        match self.cutoffs.get(&self.digest(Selector::Subject { trust, subject })) {
            Some(&cutoff) if issued_at.is_none_or(|issued_at| issued_at <= cutoff) => Err(Refusal::Cutoff(cutoff)),
            _ => Ok(()),
        }
    }

    pub fn check_key(&self, key: &str) -> Result<(), Refusal> {
        let selector = Selector::Key(key);
        self.kills[selector.shape()]
            .get(&self.digest(selector))
            .map_or(Ok(()), |kill| Err(Refusal::Revoked { kind: "key", id: kill.position }))
    }

    pub fn is_key_revoked(&self, key: &str) -> bool {
        self.check_key(key).is_err()
    }

    /// Forgets what can match no token any more.
    pub fn sweep(&mut self, store_time: i64) {
        for kills in &mut self.kills {
            kills.retain(|_, kill| kill.expires > store_time - SWEEP_MARGIN);
            if kills.len() < kills.capacity() / 4 {
                kills.shrink_to_fit();
            }
        }
    }

    fn change_blocks(&mut self, entry: &Entry, digest: Digest, change: impl FnOnce(&mut Vec<i64>)) {
        let mut blocks = self.blocks.remove(&digest).unwrap_or_default();
        let before = blocks.len();
        change(&mut blocks);
        if let Selector::Subject { trust, .. } = &entry.selector {
            let count = self.blocked_trusts.entry(trust.clone()).or_default();
            *count = *count + blocks.len() - before;
        }
        if !blocks.is_empty() {
            self.blocks.insert(digest, blocks);
        }
    }

    fn digest(&self, selector: Selector<&str>) -> Digest {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(selector))
    }
}
