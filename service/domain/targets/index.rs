//! Finding the few patterns, among thousands, that could match a target.
//!
//! A pattern has three parts: namespace, secret and cluster. It is indexed by the literal prefix of each, which is the
//! text before the first wildcard. The lengths of those three prefixes are its "shape". A config has few shapes, so a
//! look-up cuts the target to each shape in turn, and hashes it once for each.

use std::hash::BuildHasher;

use foldhash::{HashMap, fast::RandomState};

use super::{Pattern, Target, glob::Glob};

/// For each part, the length of its literal prefix, or `None` if the part has no wildcard.
type Shape = [Option<usize>; 3];

#[derive(Debug, Default)]
pub struct PatternIndex {
    shapes: Vec<Shape>,
    /// Each bucket holds positions in ascending order. A hash collision only adds candidates, which the caller checks
    /// anyway.
    buckets: HashMap<u64, Vec<usize>>,
    hasher: RandomState,
}

impl PatternIndex {
    /// Adds a pattern of the rule or cluster at this position in the config. Calls must come in order of position.
    pub fn add(&mut self, position: usize, pattern: &Pattern) {
        let any = Glob::new("*");
        let parts = [&pattern.namespace, &pattern.secret, pattern.cluster.as_ref().unwrap_or(&any)];
        let shape = parts.map(|part| part.literal().is_none().then(|| part.prefix().len()));
        if !self.shapes.contains(&shape) {
            self.shapes.push(shape);
        }
        let key = self.key(shape, parts.map(Glob::prefix));
        self.buckets.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(position);
    }

    /// Sorted lists of candidate positions. They include every position with a matching pattern, and may include
    /// others.
    pub fn lists<'a>(&'a self, target: &'a Target, cluster: Option<&'a str>) -> impl Iterator<Item = &'a [usize]> {
        let parts = [target.namespace(), target.secret(), cluster.unwrap_or_default()];
        self.shapes.iter().filter_map(move |shape| self.buckets.get(&self.key(*shape, parts))).map(Vec::as_slice)
    }

    fn key(&self, shape: Shape, parts: [&str; 3]) -> u64 {
        let fixed = |part: usize| shape[part].and_then(|length| parts[part].get(..length)).unwrap_or(parts[part]);
        self.hasher.hash_one((shape, fixed(0), fixed(1), fixed(2)))
    }
}

/// Merges sorted lists into one sorted sequence without duplicates. It is lazy, so a caller that stops at the first
/// match does not pay for the rest.
pub fn merge<'a>(lists: impl Iterator<Item = &'a [usize]>) -> impl Iterator<Item = usize> {
    let mut lists: Vec<&[usize]> = lists.collect();
    std::iter::from_fn(move || {
        let next = *lists.iter().filter_map(|list| list.first()).min()?;
        for list in &mut lists {
            *list = &list[list.iter().take_while(|position| **position == next).count()..];
        }
        Some(next)
    })
}
