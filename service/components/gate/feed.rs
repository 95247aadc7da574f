//! What the gate knows from its cluster's feed, and the verdicts that it can give from that alone.
//!
//! Wherever it is in doubt it gives none, and Brevet is asked: the feed is silent or stale, or a key or a trust is new.

use std::time::Duration;

use anyhow::Result;
use parking_lot::RwLock;
use tokio::{sync::watch, time::Instant};

use super::{
    metrics::Metrics,
    reviewer::Verdict,
    user::{Identity, User},
};
use crate::{
    client::feed::{Confirmation, Replica},
    domain::{
        authorization::Agent,
        feed::{FeedKeys, Rules, View},
        revocation::{Change, Index},
        time::CLOCK_TOLERANCE,
        tokens::{
            self, Claims,
            jws::{Parts, decode_json},
            public_key::PublicKey,
        },
    },
    infra::clock,
};

const SWEEP_EVERY: i64 = 600;

pub struct Feed {
    cluster: String,
    /// After this much silence, it gives no verdict.
    patience: Duration,
    metrics: Metrics,
    state: RwLock<State>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    view: Option<(View, Rules)>,
    keys: Vec<PublicKey>,
    index: Index,
    /// `None` while the feed is down.
    confirmed: Option<Confirmation>,
    swept_at: i64,
}

/// A token that one of Brevet's keys signed. It may be dead.
pub struct Signed {
    claims: Claims,
    key: String,
}

impl Feed {
    pub fn new(cluster: &str, patience: Duration, metrics: Metrics) -> Self {
        Self {
            cluster: cluster.to_owned(),
            patience,
            metrics,
            state: RwLock::default(),
            changed: watch::Sender::default(),
        }
    }

    /// Changes whenever a verdict may have.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Checks the signature alone. `None` for a key or a form that the gate does not know.
    pub fn verify(&self, token: &str) -> Result<Option<Signed>, String> {
        let state = self.state.read();
        let Some(parts) = Parts::split(token) else { return Ok(None) };
        let Some(key) = state.keys.iter().find(|key| key.header == parts.header) else { return Ok(None) };
        if !key.verifies(parts) {
            return Err(refusal("its signature does not verify"));
        }
        let claims = decode_json(parts.payload).filter(|claims: &Claims| claims.brevet.v == tokens::VERSION);
        Ok(claims.map(|claims| Signed { claims, key: key.id.clone() }))
    }

    /// What a review would say, and when Brevet last vouched for that.
    pub fn judge(&self, Signed { claims, key }: &Signed) -> Option<(Instant, Verdict)> {
        let (state, facts, now) = (self.state.read(), claims.facts(key), clock::now());
        let ((view, rules), confirmed) = state.view.as_ref().zip(state.confirmed)?;
        let age = confirmed.at.elapsed();
        let is_current = confirmed.heard.elapsed() <= self.patience && age <= view.staleness.of(&facts);
        let is_timely = (confirmed.store_time + age.as_secs() as i64 - now).abs() <= CLOCK_TOLERANCE
            && claims.nbf <= now + CLOCK_TOLERANCE;
        if !is_current || !is_timely || claims.iss != view.issuer {
            return None;
        }
        let verdict = match state.index.check(&facts).and_then(|()| rules.blocks.check(&facts)) {
            Err(why) => Err(refusal(why)),
            Ok(()) if !rules.trusts.has(facts.trust) || state.keys.iter().all(|known| known.id != *key) => return None,
            Ok(()) => rules.cluster.admit(&facts).map_err(refusal).and_then(|()| {
                let extra = facts.to_extra().into_iter().map(|(name, value)| (name.to_owned(), vec![value])).collect();
                let user =
                    User { username: claims.sub.clone(), groups: claims.groups.clone(), extra, ..User::default() };
                match view.agents.as_ref().filter(|_| Agent::of(&claims.sub, true).is_some()) {
                    Some(agents) => Identity::guarded(user, agents.guard.clone()),
                    None => Identity::new(user),
                }
            }),
        };
        Some((confirmed.heard.into(), verdict))
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.write());
        self.changed.send_replace(());
    }
}

impl Replica for Feed {
    fn set_view(&self, _: &str, view: Option<&View>) -> Result<()> {
        let rules = view.map(|view| view.rules(&self.cluster)).transpose().map_err(anyhow::Error::msg)?;
        self.change(|state| state.view = view.cloned().zip(rules));
        Ok(())
    }

    fn set_keys(&self, keys: &FeedKeys) {
        let keys: Vec<_> = keys.parsed().map(|(_, key)| key).collect();
        // Every answer of the feed starts with the keys, and they are mostly the same.
        if !self.state.read().keys.iter().map(|key| &key.id).eq(keys.iter().map(|key| &key.id)) {
            self.change(|state| state.keys = keys);
        }
    }

    fn apply(&self, changes: &[Change], position: i64) {
        self.state.write().index.follow(changes, position);
        if !changes.is_empty() {
            self.changed.send_replace(());
        }
    }

    fn confirm(&self, whole: Option<Index>, confirmation: &Confirmation) {
        if let Some(index) = whole {
            self.change(|state| (state.index, state.confirmed) = (index, Some(*confirmation)));
        }
        let mut state = self.state.write();
        state.index.note_swept(confirmation.swept);
        state.confirmed = Some(*confirmation);
        if state.swept_at.abs_diff(confirmation.store_time) > SWEEP_EVERY as u64 {
            state.index.sweep(confirmation.store_time);
            state.swept_at = confirmation.store_time;
        }
        self.metrics.following.set(1);
    }

    fn fail(&self, _: &str) {
        self.state.write().confirmed = None;
        self.metrics.following.set(0);
    }

    /// A review settles the gate's doubts.
    async fn doubt(&self) {
        std::future::pending().await
    }
}

/// In the words of a review.
fn refusal(why: impl std::fmt::Display) -> String {
    format!("Brevet refuses the token: {why}")
}
