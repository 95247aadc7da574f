//! The targets that the config spells out, with no wildcard. Each always owns its audience.

use crate::domain::targets::{Pattern, Target};

/// Sorted by audience. A map would take several times the memory, and a fleet has two for each member.
#[derive(Default)]
pub struct SpelledTargets(Box<[Target]>);

/// Two targets that are spelled out, and have one audience.
#[derive(Debug, thiserror::Error)]
#[error("the targets {} and {} both spell the audience {}: rename one", .0[0], .0[1], .0[0].audience())]
pub struct Clash(pub [Target; 2]);

impl SpelledTargets {
    /// Refuses two targets with one audience.
    pub(super) fn new<'a>(patterns: impl Iterator<Item = &'a Pattern> + Clone) -> Result<Self, Clash> {
        let mut targets = Vec::with_capacity(patterns.clone().count());
        targets.extend(patterns.filter_map(Pattern::spelled));
        targets.sort_by(|a, b| a.as_audience().cmp(b.as_audience()));
        targets.dedup();
        match targets.windows(2).find(|pair| pair[0].as_audience() == pair[1].as_audience()) {
            Some([a, b]) => Err(Clash([a.clone(), b.clone()])),
            _ => Ok(Self(targets.into())),
        }
    }

    pub fn get(&self, audience: &str) -> Option<&Target> {
        self.0.binary_search_by(|target| target.as_audience().cmp(audience)).ok().map(|at| &self.0[at])
    }

    /// Those whose audience comes after this one, in byte order.
    pub fn after(&self, audience: &str) -> &[Target] {
        &self.0[self.0.partition_point(|target| target.as_audience() <= audience)..]
    }
}
