//! The log, folded so that checking a token costs the same for a million entries as for one.

mod reread;

use foldhash::HashMap;

pub use self::reread::Reread;
use super::{
    Change, Digest, Effect, Entry, SHAPES, SUBJECT_SHAPE, Selector, Step, Swept,
    expiry::{NEVER, is_over, narrow},
};
use crate::domain::{
    time::rfc3339,
    tokens::{OWN_TRUST, TokenFacts},
};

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
    swept: Swept,
}

#[derive(Clone, Copy)]
struct Kill {
    position: i64,
    /// `u32::MAX` is never. The narrow type leaves room for the flag within 16 bytes.
    expires: u32,
    is_reread: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("its {kind} was revoked (revocation {id})", kind = if *.kind == "token" { "id" } else { .kind })]
    Revoked { kind: &'static str, id: i64 },
    #[error("its {kind} is blocked until an administrator lifts the block (revocation {id})")]
    Blocked { kind: &'static str, id: i64 },
    #[error("its {kind} is blocked by `blocks` in Brevet's config", kind = if *.kind == "token" { "id" } else { .kind })]
    Configured { kind: &'static str },
    #[error("its subject was revoked: only a company JWT with an iat of {} or later works", rfc3339(.0 + 1))]
    Cutoff(i64),
    #[error("revocations that could name it were swept while a clock was ahead: get a new token")]
    Swept,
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

    pub fn swept(&self) -> Swept {
        self.swept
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
        let change = Change::of(entry);
        let blocks = |index: &Self| index.blocks.get(&change.digest).map_or(0, Vec::len);
        let before = blocks(self);
        self.apply_change(&change);
        if let Selector::Subject { trust, .. } | Selector::Trust(trust) = &entry.selector
            && let after = blocks(self)
            && after != before
        {
            let count = self.blocked_trusts.entry(trust.clone()).or_default();
            *count = *count + after - before;
        }
        if entry.effect == Effect::Takeover {
            self.last_takeover = entry.position;
        }
        if let Some(cutoff) = entry.cutoff.filter(|_| !matches!(change.step, Step::Lift(_))) {
            self.add_cutoff(change.digest, cutoff);
        }
    }

    /// Takes in a page of a feed, which ends at this position. That is enough to check tokens, but not to issue them.
    pub fn follow(&mut self, changes: &[Change], position: i64) {
        changes.iter().for_each(|change| self.apply_change(change));
        self.position = position;
    }

    /// Takes note of what has been swept from the database, which this index may never have seen.
    pub fn note_swept(&mut self, swept: Swept) {
        self.swept.merge(swept);
    }

    /// Why a token does not work, if it does not. A token about to be issued is checked the same way.
    pub fn check(&self, token: &TokenFacts<'_>) -> Result<(), Refusal> {
        self.check_under(token, Selector::all_of(token))
    }

    /// The same, as if the log had no entry with this selector. It tells what such an entry has changed.
    pub fn check_apart_from(&self, token: &TokenFacts<'_>, ignored: Selector<&str>) -> Result<(), Refusal> {
        self.check_under(token, Selector::all_of(token).filter(|selector| *selector != ignored))
    }

    /// The position of the latest entry that kills this selector's tokens.
    pub fn last_kill(&self, selector: Selector<&str>) -> Option<i64> {
        self.kills[selector.shape()].get(&selector.digest()).map(|kill| kill.position)
    }

    fn check_under<'a>(
        &self,
        token: &TokenFacts<'_>,
        selectors: impl Iterator<Item = Selector<&'a str>>,
    ) -> Result<(), Refusal> {
        let mut keys = [None; SHAPES];
        // A block kills too, so a shape with no kill has no block, and needs no digest.
        let selectors = selectors.filter(|selector| !self.kills[selector.shape()].is_empty());
        selectors.for_each(|selector| keys[selector.shape()] = Some((selector, selector.digest())));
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
        if self.swept.covers(token, self.position) { Err(Refusal::Swept) } else { Ok(()) }
    }

    /// Whether a company JWT is from after its subject's last revocation.
    pub fn check_cutoff(&self, trust: &str, subject: &str, issued_at: Option<i64>) -> Result<(), Refusal> {
        match self.cutoffs.get(&Selector::Subject { trust, subject }.digest()) {
            Some(&cutoff) if issued_at.is_none_or(|issued_at| issued_at <= cutoff) => Err(Refusal::Cutoff(cutoff)),
            _ => Ok(()),
        }
    }

    pub fn check_key(&self, key: &str) -> Result<(), Refusal> {
        self.last_kill(Selector::Key(key)).map_or(Ok(()), |id| Err(Refusal::Revoked { kind: "key", id }))
    }

    pub fn is_key_revoked(&self, key: &str) -> bool {
        self.check_key(key).is_err()
    }

    /// Forgets what can match no token any more.
    pub fn sweep(&mut self, store_time: i64) {
        for kills in &mut self.kills {
            for (_, kill) in kills.extract_if(|_, kill| is_over(kill.expires, store_time)) {
                self.swept.add(kill.position, kill.expires.into(), store_time);
            }
            if kills.len() < kills.capacity() / 4 {
                kills.shrink_to_fit();
            }
        }
    }

    fn apply_change(&mut self, &Change { position, shape, digest, step, expires }: &Change) {
        self.position = position;
        match step {
            Step::Kill => {}
            Step::Block => self.blocks.entry(digest).or_default().push(position),
            Step::Lift(block) => {
                let others = self.blocks.remove(&digest).into_iter().flatten().filter(|id| *id != block);
                let others: Vec<i64> = others.collect();
                return self.blocks.extend((!others.is_empty()).then_some((digest, others)));
            }
        }
        let expires = expires.map_or(NEVER, narrow);
        self.add_kill(shape.number(), digest, Kill { position, expires, is_reread: false });
    }

    fn add_kill(&mut self, shape: usize, digest: Digest, kill: Kill) {
        let known = self.kills[shape].entry(digest).or_insert(kill);
        (known.position, known.expires) = (known.position.max(kill.position), known.expires.max(kill.expires));
    }

    fn add_cutoff(&mut self, digest: Digest, cutoff: i64) {
        let known = self.cutoffs.entry(digest).or_insert(cutoff);
        *known = cutoff.max(*known);
    }
}
