//! Who follows, by the reports that come with their requests. Times are in milliseconds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::domain::time::{Span, rfc3339};

pub const MOST_OF_A_CLUSTER: usize = 64;
pub const FORGET_AFTER: i64 = 24 * 3_600_000;
/// A follower reports every 25 s at most, and the report takes up to 20 s to reach another replica.
const SILENT_AFTER: i64 = 60_000;
const LAGGING_AFTER: i64 = 10_000;

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub cluster: String,
    pub kind: String,
    pub name: String,
    pub version: String,
    pub address: String,
    pub lag: Option<i64>,
    pub started_at: i64,
    pub seen_at: i64,
    pub left_at: Option<i64>,
}

/// By cluster, and then by kind and name. Each with whether the database lacks it.
#[derive(Default)]
pub struct Roster {
    clusters: BTreeMap<String, Vec<(Report, bool)>>,
    /// It has the other replicas' reports too.
    pub is_pooled: bool,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Follower {
    pub cluster: String,
    /// webhooks or gate.
    pub kind: String,
    /// Its host name, as it gives it.
    pub name: String,
    pub version: String,
    pub address: String,
    pub state: State,
    /// How old its knowledge of the revocations was at its last report, with the time since then if it is silent. Null
    /// while it is starting.
    pub lag_seconds: Option<f64>,
    pub seen_at: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = FollowerState)]
pub enum State {
    Current,
    Starting,
    Lagging,
    Silent,
}

impl Roster {
    /// Takes a report that this replica got.
    pub fn note(&mut self, report: Report) {
        self.add(report, true);
    }

    /// The reports that the database lacks, in the order of their keys.
    pub fn unpooled(&self) -> Vec<Report> {
        self.clusters.values().flatten().filter(|(_, is_new)| *is_new).map(|(report, _)| report.clone()).collect()
    }

    /// Takes all that the database has. A report that came meanwhile stays.
    pub fn pool(&mut self, stored: Vec<Report>, since: i64) {
        let meanwhile = self.unpooled().into_iter().filter(|report| report.seen_at >= since);
        *self = Self { is_pooled: true, ..Self::default() };
        stored.into_iter().for_each(|report| self.add(report, false));
        meanwhile.for_each(|report| self.note(report));
    }

    /// Each cluster after this one in the order of their names, with its followers.
    pub fn after<'a>(&'a self, cluster: &str, now: i64) -> impl Iterator<Item = (&'a str, Vec<Follower>)> + use<'a> {
        let later = self.clusters.range::<str, _>((std::ops::Bound::Excluded(cluster), std::ops::Bound::Unbounded));
        later.map(move |(name, _)| (name.as_str(), self.of(name, now)))
    }

    /// Without those that said goodbye, or fell silent and were replaced.
    pub fn of(&self, cluster: &str, now: i64) -> Vec<Follower> {
        let all = || self.clusters.get(cluster).into_iter().flatten().map(|(report, _)| report);
        let is_missed = |report: &Report| {
            let is_replaced = all().any(|other| other.kind == report.kind && other.started_at > report.seen_at);
            // With no database, it may just as well have moved to another replica.
            self.is_pooled && !is_replaced && now - report.seen_at < FORGET_AFTER
        };
        let present = all().filter(|report| report.left_at.is_none());
        present
            .filter(|report| now - report.seen_at <= SILENT_AFTER || is_missed(report))
            .map(|report| report.show(now))
            .collect()
    }

    fn add(&mut self, report: Report, is_new: bool) {
        let all = self.clusters.entry(report.cluster.clone()).or_default();
        match all.binary_search_by(|(other, _)| (&other.kind, &other.name).cmp(&(&report.kind, &report.name))) {
            Ok(at) if all[at].0.seen_at <= report.seen_at => all[at] = (report, is_new),
            Ok(_) => {}
            Err(at) => {
                all.reserve_exact(1);
                all.insert(at, (report, is_new));
            }
        }
        if all.len() > MOST_OF_A_CLUSTER {
            all.remove((0..all.len()).min_by_key(|at| all[*at].0.seen_at).unwrap_or_default());
        }
    }
}

impl Report {
    fn show(&self, now: i64) -> Follower {
        let Self { cluster, kind, name, version, address, lag, started_at, seen_at, .. } = self.clone();
        let (state, lag) = match lag {
            _ if now - seen_at > SILENT_AFTER => (State::Silent, Some(lag.unwrap_or(0) + now - seen_at)),
            None if seen_at - started_at > SILENT_AFTER => (State::Lagging, Some(seen_at - started_at)),
            None => (State::Starting, None),
            Some(lag) => (if lag > LAGGING_AFTER { State::Lagging } else { State::Current }, Some(lag)),
        };
        let (lag_seconds, seen_at) = (lag.map(|lag| lag as f64 / 1000.0), rfc3339(seen_at / 1000));
        Follower { cluster, kind, name, version, address, state, lag_seconds, seen_at }
    }
}

impl Follower {
    /// For people. Empty while it is starting.
    pub fn lag(&self) -> String {
        let show = |lag: f64| if lag < 60.0 { format!("{lag:.1}s") } else { Span::from_secs(lag as u64).to_string() };
        self.lag_seconds.map(show).unwrap_or_default()
    }
}

impl State {
    pub const ALL: [Self; 4] = [Self::Current, Self::Starting, Self::Lagging, Self::Silent];

    pub fn name(self) -> &'static str {
        ["current", "starting", "lagging", "silent"][self as usize]
    }

    pub fn is_behind(self) -> bool {
        matches!(self, Self::Lagging | Self::Silent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(name: &str, started_at: i64, seen_at: i64, lag: Option<i64>) -> Report {
        Report { cluster: "east".into(), name: name.into(), started_at, seen_at, lag, ..Report::default() }
    }

    #[test]
    fn a_follower_is_missed_unless_it_left_was_replaced_or_may_be_at_another_replica() {
        let states = |roster: &Roster| Vec::from_iter(roster.of("east", 200_000).iter().map(|follower| follower.state));
        let mut roster = Roster::default();
        roster.note(report("a", 0, 100_000, Some(200)));
        roster.note(report("b", 0, 190_000, Some(200)));
        roster.note(report("c", 0, 190_000, Some(30_000)));
        roster.note(Report { left_at: Some(100_000), ..report("d", 0, 100_000, Some(200)) });
        assert_eq!(states(&roster), [State::Current, State::Lagging]);
        roster.pool(roster.unpooled(), 200_000);
        assert_eq!(states(&roster), [State::Silent, State::Current, State::Lagging]);
        assert_eq!((roster.of("east", 200_000)[0].lag_seconds, roster.unpooled().len()), (Some(100.2), 0));
        roster.note(report("e", 195_000, 196_000, None));
        assert_eq!(states(&roster), [State::Current, State::Lagging, State::Starting]);
    }

    #[test]
    fn a_cluster_that_invents_names_pushes_out_only_its_own() {
        let mut roster = Roster::default();
        roster.note(Report { cluster: "west".into(), ..report("a", 0, 0, None) });
        (0..1000).for_each(|number| roster.note(report(&number.to_string(), 0, number, None)));
        assert_eq!(["east", "west"].map(|cluster| roster.of(cluster, 1000).len()), [MOST_OF_A_CLUSTER, 1]);
    }
}
