//! A period in which tokens may have been handed out that the inventory does not have.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub cause: Cause,
    /// In seconds. Both ends belong to it.
    pub from: i64,
    pub until: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Off,
    Dropped,
    Trimmed,
    Swept,
    Silent,
    Lost,
    Unrecorded,
    OlderReplica,
    Unread,
}

/// The names are stored and are in the API, so they never change.
const CAUSES: [(Cause, &str, &str); 9] = [
    (Cause::Off, "off", "a replica had `inventory: off`"),
    (Cause::Dropped, "dropped", "a replica could not write its records, and dropped some"),
    (Cause::Trimmed, "trimmed", "the inventory was full, and the largest namespaces lost their oldest records"),
    (Cause::Swept, "swept", "records are deleted once they are older than `inventory.keep`"),
    (Cause::Silent, "silent", "a replica stopped writing its records: it crashed, or it cannot write to the database"),
    (Cause::Lost, "lost", "the database lost writes, as in a restore or a failover"),
    (Cause::Unrecorded, "unrecorded", "no replica was writing its records, as in an outage, a restore or a rollback"),
    (Cause::OlderReplica, "olderReplica", "a replica of Brevet 0.1.0 was running, which keeps no inventory"),
    (Cause::Unread, "unread", "the inventory could not be read to its end in time"),
];

impl Gap {
    pub fn at(cause: Cause, time: i64) -> Self {
        Self { cause, from: time, until: time }
    }

    /// Grows to cover `other` too.
    pub fn widen(&mut self, other: Self) {
        (self.from, self.until) = (self.from.min(other.from), self.until.max(other.until));
    }
}

impl Cause {
    /// A cause that only a newer Brevet knows still means that records may be missing.
    pub fn named(name: &str) -> Self {
        CAUSES.iter().find(|(_, known, _)| *known == name).map_or(Self::Unrecorded, |(cause, ..)| *cause)
    }

    pub fn name(self) -> &'static str {
        CAUSES[self as usize].1
    }

    pub fn detail(self) -> &'static str {
        CAUSES[self as usize].2
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_is_read_back_from_its_name() {
        assert!(CAUSES.iter().all(|(cause, ..)| Cause::named(cause.name()) == *cause));
    }
}
