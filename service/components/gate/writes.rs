//! The bounds on what an agent makes the guard hold.

use crate::infra::shares::{Place, Shares};

/// The size is what etcd stores by default. A real agent has one write at a time.
pub const CLUSTER: Kind = Kind { name: "Cluster", largest: 1536 << 10, writes_per_agent: 4 };
/// The size is the most that an apiserver takes, so that no Work is too large to lose its finalizer. A real agent has
/// five workers for Works, and some more for EndpointSlices.
pub const WORK: Kind = Kind { name: "Work", largest: 3 << 20, writes_per_agent: 16 };

/// A kind whose bodies the guard reads. Each write holds its body, and makes a read or two.
#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    pub largest: usize,
    writes_per_agent: usize,
}

/// The writes that are in progress, counted for each agent and kind.
#[derive(Default)]
pub struct Writes(Shares);

impl Writes {
    /// A place, which is given back when it is dropped.
    pub fn enter(&self, cluster: &str, kind: Kind) -> Option<Place> {
        self.0.take_own((cluster, kind.name), kind.writes_per_agent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_has_few_writes_at_once_and_takes_none_of_anothers() {
        let writes = Writes::default();
        let mut held: Vec<_> = std::iter::from_fn(|| writes.enter("a", CLUSTER)).collect();
        assert_eq!(held.len(), CLUSTER.writes_per_agent);
        assert!(writes.enter("b", CLUSTER).is_some() && writes.enter("a", WORK).is_some());
        held.pop();
        assert!(writes.enter("a", CLUSTER).is_some());
        drop(held);
        assert_eq!(writes.0.total(), 0);
    }
}
