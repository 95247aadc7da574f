//! Finding the few patterns, among thousands, that could match a target.
//!
//! Each pattern is filed under what comes before the first wildcard in each of its three parts. The lengths of those
//! three texts are its shape. A config has few shapes, so a look-up is one hash for each shape.

use std::hash::BuildHasher;

use foldhash::{HashMap, fast::RandomState};

use super::{Pattern, Target, glob::Glob};

/// For each part: how many bytes are fixed, or `None` if the whole part is.
type Shape = [Option<usize>; 3];

#[derive(Debug, Default)]
pub struct PatternIndex {
    shapes: Vec<Shape>,
    /// Rising positions. Two keys with one hash only add candidates, which the caller checks anyway.
    buckets: HashMap<u64, Vec<usize>>,
    hasher: RandomState,
}

impl PatternIndex {
    /// Files a pattern of the rule or cluster at this position. Positions must not fall.
    pub fn add(&mut self, position: usize, pattern: &Pattern) {
        let any = Glob::new("*");
        let parts = [&pattern.namespace, &pattern.secret, pattern.cluster.as_ref().unwrap_or(&any)];
        let shape = parts.map(|part| part.literal().is_none().then(|| part.prefix().len()));
        if !self.shapes.contains(&shape) {
            self.shapes.push(shape);
        }
        let key = self.key(shape, parts.map(Glob::prefix));
        self.buckets.entry(key).or_default().push(position);
    }

    /// Lists of rising positions, among them every one that has a pattern which matches.
    pub fn lists<'a>(&'a self, target: &'a Target, cluster: Option<&'a str>) -> impl Iterator<Item = &'a [usize]> {
        let parts = [target.namespace(), target.secret(), cluster.unwrap_or_default()];
        self.shapes.iter().filter_map(move |shape| self.buckets.get(&self.key(*shape, parts))).map(Vec::as_slice)
    }

    fn key(&self, shape: Shape, parts: [&str; 3]) -> u64 {
        let fixed = |part: usize| shape[part].and_then(|length| parts[part].get(..length)).unwrap_or(parts[part]);
        self.hasher.hash_one((shape, fixed(0), fixed(1), fixed(2)))
    }
}

/// The positions in all these lists, rising, each once. It reads no further than its caller does.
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
