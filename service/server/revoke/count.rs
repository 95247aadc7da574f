//! Counting the live tokens that a revocation kills, and looking for what was meant if there are none.
//!
//! A real revocation is counted after it is in force, so a slow inventory delays only the answer, and only briefly.

use std::{cmp::Reverse, hash::BuildHasher, time::Duration};

use foldhash::{HashMap, HashSet, quality::RandomState};
use tokio::time::timeout;

use super::{
    cautions,
    impact::{ClusterShare, Impact, Share, Suggestion},
};
use crate::{
    domain::{
        inventory::{Cause, Gap, TokenRecord, similar::NearMatches},
        revocation::Selector,
    },
    infra::clock,
    server::{
        Server,
        inventory::{Incomplete, State},
        roles::{AdminError, Operator},
        store::{Column, Detail, NewEntry, TokenQuery},
    },
};

const TIME_LIMIT: Duration = Duration::from_secs(4);
const TIME_FOR_SUGGESTIONS: Duration = Duration::from_secs(2);
/// These bound the memory of one count.
const MOST_HOLDERS: usize = 2000;
const MOST_SUBJECTS: usize = 100_000;
const MOST_SHOWN: usize = 20;

/// What must be noted before an entry is stored, in order to tell afterwards what it changed.
pub struct Before {
    now: i64,
    oldest_unexpired: i64,
    /// The position of an earlier entry with the same selector.
    last_kill: Option<i64>,
}

#[derive(Default)]
struct Count {
    matched: u64,
    already_dead: u64,
    hits_karmada: bool,
    subjects: HashSet<u64>,
    holders: HashMap<u64, Share>,
    clusters: HashMap<Option<String>, u64>,
    hasher: RandomState,
}

impl Server {
    pub(super) fn before(&self, selector: &Selector) -> Before {
        let (now, last_kill) = (clock::now(), self.mirror.peek(|index| index.last_kill(selector.as_deref())));
        Before { now, oldest_unexpired: self.oldest_unexpired(now), last_kill }
    }

    /// `position` is the entry's, or `i64::MAX` for a preview. Whatever goes wrong makes the count incomplete.
    pub(super) async fn impact(&self, operator: &Operator, entry: &NewEntry, before: Before, position: i64) -> Impact {
        let (selector, mut count, mut gaps) = (entry.selector.as_deref(), Count::default(), Vec::new());
        let (mut near, mut is_counted) = (NearMatches::new(&entry.selector), false);
        let unexpired = TokenQuery {
            namespaces: operator.namespaces(),
            from: before.oldest_unexpired,
            expires_after: Some(before.now),
            ..TokenQuery::default()
        };
        let read = async {
            let _turn = self.wait_for_turn(operator).await?;
            gaps = self.gaps(operator, before.oldest_unexpired, before.now).await?;
            let named = TokenQuery { equal: columns_of(selector), ..unexpired.clone() };
            self.for_each_token(&named, Detail::Names, |token| {
                // A token that was stamped after the entry is not one of its tokens.
                if selector.is_final() || token.position < position {
                    count.add(&token, self.was_live(operator, &token, selector, &before));
                }
            })
            .await?;
            is_counted = true;
            if count.matched + count.already_dead == 0 && !selector.is_final() {
                let _ = timeout(TIME_FOR_SUGGESTIONS, self.suggest(operator, &unexpired, &mut near)).await;
            }
            Ok::<_, AdminError>(())
        };
        let _ = timeout(TIME_LIMIT, read).await;
        if !is_counted {
            gaps.push(Gap { cause: Cause::Unread, from: before.oldest_unexpired, until: before.now });
        }
        Impact {
            suggestions: near.into_best().iter().map(Suggestion::from).collect(),
            cautions: cautions::of(operator, entry, count.subjects.len() as u64, count.hits_karmada),
            incomplete: Incomplete::of(gaps, before.oldest_unexpired, clock::now()),
            ..count.into()
        }
    }

    fn was_live(&self, operator: &Operator, token: &TokenRecord, selector: Selector<&str>, before: &Before) -> bool {
        // A key leaves the ring with its revocation.
        let has_key = matches!(selector, Selector::Key(_)) || self.keys.ring().get(&token.key).is_some();
        before.last_kill.is_none_or(|last| !selector.is_final() && token.position >= last)
            && self.mirror.peek(|index| index.check_apart_from(&token.facts(), selector)).is_ok()
            && operator.config().has_trust(&token.trust)
            && has_key
    }

    /// `unexpired` keeps a tenant within its namespaces, so it is offered no name of a neighbour's.
    async fn suggest(
        &self,
        operator: &Operator,
        unexpired: &TokenQuery<'_>,
        near: &mut NearMatches<'_>,
    ) -> Result<(), AdminError> {
        let (config, now, sees_all) = (operator.config(), clock::now(), operator.namespaces().is_none());
        let detail = if near.is_about_a_holder() { Detail::All } else { Detail::Names };
        let is_allowed = |selector: Selector<&str>| sees_all || selector.namespace().is_some();
        self.for_each_token(unexpired, detail, |token| {
            if self.state_of(config, &token, now).0 == State::Live {
                near.consider(&token, is_allowed);
            }
        })
        .await
    }

    pub(super) async fn for_each_token(
        &self,
        query: &TokenQuery<'_>,
        detail: Detail,
        mut visit: impl FnMut(TokenRecord),
    ) -> Result<(), AdminError> {
        let mut scan = self.store.scan(query, None, detail);
        while !scan.is_done() {
            scan.read(usize::MAX).await?.into_iter().for_each(&mut visit);
        }
        Ok(())
    }
}

impl Count {
    fn add(&mut self, token: &TokenRecord, was_live: bool) {
        if !was_live {
            self.already_dead += 1;
            return;
        }
        let TokenRecord { trust, subject, username, namespace, secret, cluster, .. } = token;
        self.matched += 1;
        self.hits_karmada |= cautions::is_karmadas(namespace);
        if self.subjects.len() < MOST_SUBJECTS {
            self.subjects.insert(self.hasher.hash_one((trust, subject)));
        }
        *self.clusters.entry(cluster.clone()).or_default() += 1;
        let name = self.hasher.hash_one((trust, subject, username, namespace, secret, cluster));
        if let Some(holder) = self.holders.get_mut(&name) {
            holder.tokens += 1;
        } else if self.holders.len() < MOST_HOLDERS {
            let [trust, subject, username] = [trust, subject, username].map(String::clone);
            let (target, cluster) = (token.facts().target(), cluster.clone());
            self.holders.insert(name, Share { trust, subject, username, target, cluster, tokens: 1 });
        }
    }
}

impl From<Count> for Impact {
    fn from(count: Count) -> Self {
        let mut holders: Vec<_> = count.holders.into_values().collect();
        holders.sort_by_cached_key(|one| (Reverse(one.tokens), one.username.clone(), one.target.clone()));
        holders.truncate(MOST_SHOWN);
        let mut clusters: Vec<_> =
            count.clusters.into_iter().map(|(cluster, tokens)| ClusterShare { cluster, tokens }).collect();
        clusters.sort_by(|a, b| (b.tokens, &a.cluster).cmp(&(a.tokens, &b.cluster)));
        clusters.truncate(MOST_SHOWN);
        let (matched, already_dead, subjects) = (count.matched, count.already_dead, count.subjects.len() as u64);
        Self { matched, already_dead, subjects, holders, clusters, ..Self::default() }
    }
}

fn columns_of(selector: Selector<&str>) -> Vec<(Column, String)> {
    let (column, scope) = match selector {
        Selector::Token(_) => (Column::Id, None),
        Selector::Key(_) => (Column::Key, None),
        Selector::Subject { trust, .. } => (Column::Subject, Some((Column::Trust, trust))),
        Selector::Username { .. } => (Column::Username, None),
        Selector::Target { namespace, .. } => (Column::Secret, Some((Column::Namespace, namespace))),
        Selector::Namespace { .. } => (Column::Namespace, None),
        Selector::Trust(_) => (Column::Trust, None),
        Selector::Cluster(_) => (Column::Cluster, None),
        Selector::Rule(_) => (Column::Rule, None),
    };
    let cluster = selector.narrowed_to().map(|cluster| (Column::Cluster, cluster));
    [Some((column, selector.name())), scope, cluster]
        .into_iter()
        .flatten()
        .map(|(column, value)| (column, value.to_owned()))
        .collect()
}
