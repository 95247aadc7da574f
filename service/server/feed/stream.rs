//! One answer of the feed, from its first message to its end.

use std::{
    ops::Range,
    sync::{Arc, Weak},
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};
use bytes::Bytes;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Subscriber;
use crate::{
    domain::feed::{Heartbeat, Message, Subscription, View},
    infra::{buckets::Limit, shares::Place},
    server::{LiveConfig, Server, mirror::Feedable},
};

/// In milliseconds. The follower then asks again on the same connection, and so reports its lag. A short answer also
/// passes proxies' time limits, and the listener's own, which closes the connection of a follower that stops reading.
const LIFE: Range<u64> = 15_000..25_000;
/// For a follower that is starting or lags, so that the roster soon shows how it has done.
const SHORT_LIFE: Duration = Duration::from_secs(1);
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(2);
const FASTEST_HEARTBEAT: Duration = Duration::from_millis(100);
/// A replica that has not heard from the database for this long sends its followers to try another.
const CUT_OFF: Duration = Duration::from_secs(5);
/// An answer that is not read never ends, and its caller's credential is never checked again. It loses its place.
const LONGEST_HOLD: Duration = Duration::from_secs(30);
/// A change of the config has reached every healthy replica by then, so one that differs has been rolled back.
const LONGEST_ROLLOUT: Duration = Duration::from_secs(900);
/// The full pages that the followers of one cluster get together.
const PAGES: Limit = Limit::new(400, 2);

pub struct Feed {
    server: Arc<Server>,
    subscriber: Subscriber,
    _place: DropGuard,
    changed: watch::Receiver<()>,
    received: Instant,
    ends: Instant,
    heartbeat: Duration,
    /// When to send again. `None` after the end.
    due: Option<Instant>,
    is_in_a_long_log: bool,
    was_cut_off: bool,
    /// The follower knows more than this replica, so it gets only the view, which needs no database.
    is_ahead: bool,
    /// The follower's view is from a later config than this replica's, and is kept until this replica reloads.
    has_later_view: bool,
    has: Sent,
}

/// What the follower has.
struct Sent {
    config: Weak<LiveConfig>,
    view: String,
    keys: Option<i64>,
    generation: Option<u64>,
    position: i64,
}

impl Feed {
    pub(super) fn new(
        server: &Arc<Server>,
        subscriber: Subscriber,
        place: Place,
        asked: &Subscription,
        received: Instant,
        is_ahead: bool,
    ) -> Self {
        let was_cut_off = is_cut_off(server, &subscriber.cluster);
        let has_news_soon = !was_cut_off && asked.lag_ms.is_none_or(|lag| Duration::from_millis(lag) > CUT_OFF);
        let live = server.live_owned();
        let is_stuck = || was_cut_off || server.config_error().is_some();
        let has_later_view = asked.view_age_ms.map(Duration::from_millis).is_some_and(|age| {
            age < live.config.loaded.elapsed()
                && (age < LONGEST_ROLLOUT || is_stuck())
                && view_id(live.config.view_of(&subscriber.cluster).as_ref()) != asked.view
        });
        Self {
            server: Arc::clone(server),
            changed: server.feeds.wakers.subscribe(&subscriber.cluster),
            subscriber,
            _place: hold(place),
            received,
            ends: received + if has_news_soon { SHORT_LIFE } else { Duration::from_millis(fastrand::u64(LIFE)) },
            heartbeat: asked.heartbeat_ms.map_or(SLOWEST_HEARTBEAT, Duration::from_millis).min(SLOWEST_HEARTBEAT),
            due: Some(received),
            is_in_a_long_log: false,
            was_cut_off,
            is_ahead,
            has_later_view,
            has: Sent {
                config: if has_later_view { Arc::downgrade(&live) } else { Weak::new() },
                view: asked.view.clone(),
                keys: None,
                generation: None,
                position: asked.position,
            },
        }
    }

    /// Whether the follower should bring its next request on a new connection, which may reach another replica.
    pub fn is_second_best(&self) -> bool {
        self.was_cut_off || self.is_ahead || self.has_later_view
    }

    /// Waits until there is something to say, and returns the lines.
    pub async fn next(&mut self) -> Option<Bytes> {
        let due = self.due?;
        tokio::select! {
            biased;
            () = self.server.feeds.closing.cancelled() => self.ends = self.received,
            _ = self.changed.changed(), if !self.is_in_a_long_log => {}
            () = sleep_until(due), if due > Instant::now() => {}
            () = std::future::ready(()), if due <= Instant::now() => {}
        }
        let mut messages = Vec::new();
        let outcome = self.catch_up(&mut messages);
        if outcome.is_err() || Instant::now() >= self.ends {
            messages.push(Message::End { problem: outcome.err() });
            self.due = None;
        }
        let mut lines = Vec::new();
        for message in messages {
            serde_json::to_writer(&mut lines, &message).ok()?;
            lines.push(b'\n');
        }
        Some(lines.into())
    }

    /// Fails with the reason if the feed cannot go on.
    fn catch_up(&mut self, messages: &mut Vec<Message>) -> Result<(), String> {
        let server = Arc::clone(&self.server);
        // The log is read first, so that the view and the keys which go before a heartbeat are no older than it says.
        let log = server.mirror.read_journal(|log| self.read(log));
        let live = server.live_owned();
        messages.extend(self.new_view(&live));
        let (_, settings) = live.config.cluster(&self.subscriber.cluster).ok_or("the cluster has left the config")?;
        if self.is_ahead {
            return Err("this replica is behind the follower, and cannot ask the database".to_owned());
        }
        let staleness = settings.staleness;
        drop(server.snapshot_within(staleness.longest()).map_err(|stale| stale.to_string())?);
        let log = log.ok_or("this replica is reading the revocations anew")?;
        let ring = server.keys.ring();
        if self.has.keys.replace(ring.version) != Some(ring.version) {
            messages.push(Message::Keys(ring.for_feed()));
        }
        messages.extend(log);

        // Last, so that a follower hears of the block that ends its own credential, and may be for its whole cluster.
        if !server.may_go_on(&live.config, &self.subscriber) {
            // That block may have come since the log was read.
            let rest = server.mirror.read_journal(|log| self.read(log)).unwrap_or_default();
            messages.extend(rest.into_iter().filter(|message| !matches!(message, Message::Heartbeat(_))));
            return Err("the follower's credential is no longer good".to_owned());
        }
        let (now, pace) = (Instant::now(), &server.feeds.pace);
        if !self.was_cut_off && is_cut_off(&server, &self.subscriber.cluster) {
            self.ends = now;
        }
        let pause = match self.is_in_a_long_log {
            true => pace
                .take(&[(pace.key(&self.subscriber.cluster, "pages"), PAGES)])
                .map_or(FASTEST_HEARTBEAT, |()| Duration::ZERO),
            false => self.heartbeat.min(staleness.shortest() / 4).max(FASTEST_HEARTBEAT),
        };
        self.due = Some((now + pause).min(self.ends));
        Ok(())
    }

    fn read(&mut self, log: Feedable<'_>) -> Vec<Message> {
        let (has, mut messages) = (&mut self.has, Vec::new());
        if has.generation.replace(log.generation) != Some(log.generation) && !log.journal.can_resume(has.position) {
            has.position = 0;
            messages.push(Message::Reset {});
        }
        let page = log.journal.page(&self.subscriber.cluster, has.position);
        (has.position, self.is_in_a_long_log) = (page.position, page.position != log.journal.position());
        if self.is_in_a_long_log || !page.changes.is_empty() {
            messages.push(Message::Changes { changes: page.changes, position: page.position });
        }
        if !self.is_in_a_long_log {
            let now = Instant::now();
            messages.push(Message::Heartbeat(Heartbeat {
                elapsed_micros: (now - self.received).as_micros() as u64,
                age_micros: now.into_std().duration_since(log.confirmed).as_micros() as u64,
                store_time: log.store_time,
                position: page.position,
                swept: log.swept,
                is_cut_off: self.server.mirror.problem().is_some(),
            }));
        }
        messages
    }

    fn new_view(&mut self, live: &Arc<LiveConfig>) -> Option<Message> {
        if std::mem::replace(&mut self.has.config, Arc::downgrade(live)).ptr_eq(&self.has.config) {
            return None;
        }
        let view = live.config.view_of(&self.subscriber.cluster).map(Box::new);
        let (id, age_ms) = (view_id(view.as_deref()), live.config.loaded.elapsed().as_millis() as u64);
        (std::mem::replace(&mut self.has.view, id.clone()) != id).then_some(Message::View { id, view, age_ms })
    }
}

fn view_id(view: Option<&View>) -> String {
    hex::encode(&digest(&SHA256, &serde_json::to_vec(&view).unwrap_or_default()).as_ref()[..16])
}

/// Gives the place back when the guard is dropped, or after [`LONGEST_HOLD`].
fn hold(place: Place) -> DropGuard {
    let done = CancellationToken::new();
    let wait = timeout(LONGEST_HOLD, done.clone().cancelled_owned());
    tokio::spawn(async move {
        let _ = wait.await;
        drop(place);
    });
    done.drop_guard()
}

fn is_cut_off(server: &Server, cluster: &str) -> bool {
    let half = server.live().config.cluster(cluster).map_or(CUT_OFF, |(_, settings)| settings.staleness.shortest() / 2);
    server.mirror.age().is_none_or(|age| age > CUT_OFF.min(half))
}
