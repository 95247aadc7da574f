//! Which namespaces may place work on which member of a Karmada control plane.
//!
//! Three kinds of object are judged. A [policy] that names a closed member is refused, so that its author hears of it.
//! A [binding] is steered, so that the scheduler picks only open members. A [work] is the backstop: whatever made it,
//! it cannot enter a closed member's execution namespace.

pub mod binding;
mod list;
pub mod objects;
pub mod policy;
#[cfg(test)]
mod tests;
pub mod work;

use std::collections::{BTreeMap, BTreeSet};

pub use self::list::{Closed, Kind, List, Subject};
pub use super::karmada::EXECUTION_PREFIX;

/// The key of the taint on a member that has a list. Its value is the member's name. The scheduler passes such a member
/// over unless Brevet has steered the binding, so an outage of Brevet sends no replica to a closed member.
pub const TAINT: &str = "brevet.dev/listed";

/// The members of one control plane.
#[derive(Clone, Debug, Default)]
pub struct Lists {
    listed: BTreeMap<String, List>,
    unlisted: BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Admit,
    /// Admitted, with something that its author should know.
    Warn(String),
    /// Refused but for `auditOnly`.
    WouldRefuse(String),
    Refuse(String),
    /// Refused, and nobody's mistake: Karmada offers every Namespace to every member.
    Withhold(String),
}

impl Lists {
    /// A member without a list is open to everything.
    pub fn add(&mut self, member: &str, list: Option<List>) {
        match list {
            Some(list) => drop(self.listed.insert(member.to_owned(), list)),
            None => drop(self.unlisted.insert(member.to_owned())),
        }
    }

    pub fn get(&self, member: &str) -> Option<&List> {
        self.listed.get(member)
    }

    pub fn knows(&self, member: &str) -> bool {
        self.listed.contains_key(member) || self.unlisted.contains(member)
    }

    /// The members that have a list, in the order of their names.
    pub fn listed(&self) -> impl Iterator<Item = (&str, &List)> {
        self.listed.iter().map(|(member, list)| (member.as_str(), list))
    }
}

impl Verdict {
    /// The reason never shows the list, which holds the names of other tenants.
    fn closed(member: &str, list: &List, closed: Closed<'_>) -> Self {
        let reason = closed.reason(member);
        if list.audit_only { Self::WouldRefuse(reason) } else { Self::Refuse(reason) }
    }

    /// The first of the gravest.
    fn gravest(verdicts: impl Iterator<Item = Self>) -> Self {
        let mut gravest = Self::Admit;
        for verdict in verdicts {
            match (&gravest, &verdict) {
                (_, Self::Refuse(_) | Self::Withhold(_)) => return verdict,
                (Self::Admit, _) | (Self::Warn(_), Self::WouldRefuse(_)) => gravest = verdict,
                _ => {}
            }
        }
        gravest
    }
}
