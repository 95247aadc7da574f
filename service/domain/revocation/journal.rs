//! The log in its order, as followers read it. The index cannot say what came after a position, or for which cluster.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::{
    Change, Digest, Entry, Selector, Step, Swept,
    change::Shape,
    expiry::{NEVER, horizon_of, is_over, narrow},
};

/// A page ends after this many changes, or after this many entries were looked at.
const PAGE: usize = 500;
const LONGEST_SCAN: usize = 50_000;
const EVERYWHERE: u32 = u32::MAX;

#[derive(Default)]
pub struct Journal {
    items: Vec<Item>,
    /// The block that each lift ends. They are few, and would make every item larger.
    lifts: BTreeMap<i64, i64>,
    /// The clusters that entries name, by the numbers in the items, and the reverse.
    names: Vec<Box<str>>,
    numbers: HashMap<Box<str>, u32>,
    position: i64,
    swept: Swept,
}

/// A [`Change`] in 40 bytes.
struct Item {
    position: i64,
    digest: Digest,
    expires: u32,
    cluster: u32,
    shape: Shape,
    is_block: bool,
}

pub struct Page {
    pub changes: Vec<Change>,
    /// Where the next page starts.
    pub position: i64,
}

impl Journal {
    /// Takes in the next entry of the log.
    pub fn push(&mut self, entry: &Entry) {
        let Change { position, shape, digest, step, expires } = Change::of(entry);
        if let Step::Lift(block) = step {
            self.lifts.insert(position, block);
            if let Some(block) = self.find(block).map(|at| &mut self.items[at]) {
                (block.is_block, block.expires) = (false, narrow(horizon_of(block.position)));
            }
        }
        // The log keeps a subject's entry for its cutoff, which only an exchange needs.
        let is_kept = step == Step::Block || matches!(entry.selector, Selector::Key(_));
        let expires = if is_kept { NEVER } else { narrow(expires.unwrap_or(horizon_of(position))) };
        let only_at = entry.selector.as_deref().cluster().or(entry.token_cluster.as_deref());
        let cluster = only_at.map_or(EVERYWHERE, |name| self.number_of(name));
        self.items.push(Item { position, digest, expires, cluster, shape, is_block: step == Step::Block });
        self.position = position;
    }

    pub fn position(&self) -> i64 {
        self.position
    }

    pub fn swept(&self) -> Swept {
        self.swept
    }

    /// Whether a follower that has read up to here has read this log, and not one whose end a restore took away.
    pub fn can_resume(&self, position: i64) -> bool {
        position == 0 || position == self.position || self.find(position).is_some()
    }

    /// The next changes that can matter at a cluster.
    pub fn page(&self, cluster: &str, after: i64) -> Page {
        let (number, mut changes) = (self.numbers.get(cluster).copied(), Vec::new());
        for (scanned, item) in (1..).zip(self.after(after)) {
            if item.cluster == EVERYWHERE || Some(item.cluster) == number {
                changes.push(self.change_of(item));
            }
            if changes.len() == PAGE || scanned == LONGEST_SCAN {
                return Page { changes, position: item.position };
            }
        }
        Page { changes, position: self.position }
    }

    /// The clusters at which the entries after a position can matter. `None` is all.
    pub fn clusters_concerned(&self, after: i64) -> Option<HashSet<&str>> {
        self.after(after).iter().map(|item| self.names.get(item.cluster as usize).map(|name| &**name)).collect()
    }

    /// Forgets what can match no token any more.
    pub fn sweep(&mut self, store_time: i64) {
        for item in self.items.extract_if(.., |item| is_over(item.expires, store_time)) {
            self.swept.add(item.position, item.expires.into(), store_time);
            self.lifts.remove(&item.position);
        }
        if self.items.len() < self.items.capacity() / 4 {
            self.items.shrink_to_fit();
        }
    }

    fn after(&self, position: i64) -> &[Item] {
        &self.items[self.items.partition_point(|item| item.position <= position)..]
    }

    fn find(&self, position: i64) -> Option<usize> {
        self.items.binary_search_by_key(&position, |item| item.position).ok()
    }

    fn number_of(&mut self, cluster: &str) -> u32 {
        *self.numbers.entry(cluster.into()).or_insert_with(|| {
            self.names.push(cluster.into());
            self.names.len() as u32 - 1
        })
    }

    fn change_of(&self, item: &Item) -> Change {
        let Item { position, digest, shape, .. } = *item;
        let other = if item.is_block { Step::Block } else { Step::Kill };
        let step = self.lifts.get(&position).map_or(other, |block| Step::Lift(*block));
        Change { position, shape, digest, step, expires: (item.expires != NEVER).then_some(item.expires.into()) }
    }
}
