//! Reading the log anew while the old index goes on answering.
//!
//! After a restore nearly every entry is one that the index already has, and a second index of them would double the
//! memory. So those are only marked, the few others are collected, and the end drops whatever has no mark.

use super::{Effect, Entry, Index, SUBJECT_SHAPE};

/// The entries read so far that the old index does not hold in just that form.
pub struct Reread(Index);

impl Reread {
    /// The position of the last entry that was read.
    pub fn position(&self) -> i64 {
        self.0.position
    }

    #[cfg(test)]
    pub fn size(&self) -> usize {
        self.0.size()
    }
}

impl Index {
    pub fn start_reread(&mut self) -> Reread {
        self.kills.iter_mut().flat_map(|kills| kills.values_mut()).for_each(|kill| kill.is_reread = false);
        Reread(Self::default())
    }

    /// Takes in the next entry from the start of the log. No answer of this index changes.
    pub fn reread(&mut self, reread: &mut Reread, entry: &Entry) {
        let digest = entry.selector.as_deref().digest();
        match self.kills[entry.selector.shape()].get_mut(&digest) {
            Some(kill)
                if kill.position == entry.position
                    && entry.effect == Effect::Kill
                    && entry.cutoff == self.cutoffs.get(&digest).copied() =>
            {
                (kill.is_reread, reread.0.position) = (true, entry.position);
            }
            _ => reread.0.apply(entry),
        }
    }

    /// From here on, the index answers as one that was built from the entries that were reread.
    pub fn finish_reread(&mut self, Reread(rest): Reread) {
        self.kills.iter_mut().for_each(|kills| kills.retain(|_, kill| kill.is_reread));
        self.cutoffs.retain(|digest, _| self.kills[SUBJECT_SHAPE].contains_key(digest));
        for (shape, kills) in rest.kills.into_iter().enumerate() {
            kills.into_iter().for_each(|(digest, kill)| self.add_kill(shape, digest, kill));
        }
        rest.cutoffs.into_iter().for_each(|(digest, cutoff)| self.add_cutoff(digest, cutoff));
        (self.position, self.last_takeover) = (rest.position, rest.last_takeover);
        (self.blocks, self.blocked_trusts) = (rest.blocks, rest.blocked_trusts);
    }
}
