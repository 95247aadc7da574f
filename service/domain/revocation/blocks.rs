//! The config's `blocks`. They have no position: one refuses while it is there, and kills nothing.

use std::collections::BTreeMap;

use super::{Digest, Refusal, Selector};
use crate::domain::tokens::{OWN_TRUST, TokenFacts};

/// Each with the one cluster that it is about, if it names one.
#[derive(Default)]
pub struct Blocks(BTreeMap<Digest, Option<String>>);

impl Blocks {
    pub fn add(&mut self, selector: Selector<&str>) {
        self.0.insert(selector.digest(), selector.cluster().map(str::to_owned));
    }

    pub fn check(&self, token: &TokenFacts<'_>) -> Result<(), Refusal> {
        // As with a block in the log, nothing may lock the operator out.
        let applies = |selector: &Selector<&str>| token.trust != OWN_TRUST || selector.is_final();
        let found = Selector::all_of(token).filter(applies).find(|selector| self.has(*selector));
        found.map_or(Ok(()), |selector| Err(Refusal::Configured { kind: selector.kind() }))
    }

    pub fn has(&self, selector: Selector<&str>) -> bool {
        !self.0.is_empty() && self.0.contains_key(&selector.digest())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Those that can match a token of this cluster.
    pub fn at(&self, cluster: &str) -> Vec<Digest> {
        let here = self.0.iter().filter(|(_, only)| only.as_deref().is_none_or(|only| only == cluster));
        here.map(|(digest, _)| *digest).collect()
    }
}

impl FromIterator<Digest> for Blocks {
    fn from_iter<I: IntoIterator<Item = Digest>>(digests: I) -> Self {
        Self(digests.into_iter().map(|digest| (digest, None)).collect())
    }
}
