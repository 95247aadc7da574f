//! How far a follower has read, and what each message does to what it knows.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::domain::{
    feed::{FeedKeys, Heartbeat, Message, Subscription, View},
    revocation::{Change, Index, Swept},
    tokens::LONGEST_TTL,
};

/// A lift stays in the log for longer than this. A follower that has missed more could keep a lifted block for ever.
const LONGEST_ABSENCE: Duration = Duration::from_secs(LONGEST_TTL as u64);

/// What keeps a feed's content: a follower's server, or the gate.
pub trait Replica {
    /// With no view, the cluster has left the config.
    fn set_view(&self, id: &str, view: Option<&View>) -> Result<()>;
    fn set_keys(&self, keys: &FeedKeys);
    fn apply(&self, changes: &[Change], position: i64);
    /// `whole` takes the place of the log that it has.
    fn confirm(&self, whole: Option<Index>, confirmation: &Confirmation);
    fn fail(&self, why: &str);
    /// Its server is there and turns it away. It may be missing the very block that did that, so it says no more yes.
    fn give_up(&self) {}
    /// Returns when it has met a key or a trust that it does not know.
    fn doubt(&self) -> impl Future<Output = ()>;
}

/// A heartbeat, by this machine's clock. Each time is the earliest that it can have been.
#[derive(Clone, Copy)]
pub struct Confirmation {
    /// When the server sent it.
    pub heard: Instant,
    /// When the database confirmed the log, and the database's time then.
    pub at: Instant,
    pub store_time: i64,
    pub swept: Swept,
    pub is_cut_off: bool,
}

#[derive(Default)]
pub struct Progress {
    view: String,
    /// When the view came, and its age then in milliseconds.
    view_age: Option<(Instant, u64)>,
    keys_version: i64,
    /// Of the log that the replica has.
    position: i64,
    confirmed: Option<Confirmation>,
    /// A log that is being read from its start, and since when. The replica answers from its old one meanwhile.
    whole: Option<(Index, Instant)>,
}

impl Progress {
    /// Fills in what the follower has.
    pub fn resume(&mut self, subscription: Subscription) -> Subscription {
        let since = self.whole.as_ref().map(|(_, since)| *since).or(self.confirmed.map(|confirmed| confirmed.at));
        if since.is_none_or(|since| since.elapsed() > LONGEST_ABSENCE) {
            self.start_anew();
        }
        Subscription {
            view: self.view.clone(),
            view_age_ms: self.view_age.map(|(came, age)| age.saturating_add(came.elapsed().as_millis() as u64)),
            keys_version: self.keys_version,
            old_position: self.position,
            position: self.whole.as_ref().map_or(self.position, |(whole, _)| whole.position()),
            lag_ms: self.confirmed.map(|confirmed| confirmed.at.elapsed().as_millis() as u64),
            ..subscription
        }
    }

    pub fn was_heard_since(&self, time: Instant) -> bool {
        self.confirmed.is_some_and(|confirmed| confirmed.heard >= time)
    }

    /// Says whether it was a heartbeat. `sent` is when the request went out.
    pub fn take(&mut self, message: Message, sent: Instant, replica: &impl Replica) -> Result<bool> {
        match message {
            Message::View { id, view, age_ms } => {
                replica.set_view(&id, view.as_deref()).context("the cluster's settings need a newer Brevet")?;
                (self.view, self.view_age) = (id, Some((Instant::now(), age_ms)));
            }
            Message::Keys(keys) => {
                replica.set_keys(&keys);
                self.keys_version = keys.version;
            }
            Message::Reset {} => self.start_anew(),
            Message::Changes { changes, position } => self.apply(&changes, position, replica),
            Message::Heartbeat(heartbeat) => return self.confirm(heartbeat, sent, replica).map(|()| true),
            Message::End { .. } => {}
        }
        Ok(false)
    }

    fn start_anew(&mut self) {
        self.whole = Some((Index::default(), Instant::now()));
    }

    fn apply(&mut self, changes: &[Change], position: i64, replica: &impl Replica) {
        if let Some((whole, _)) = &mut self.whole {
            whole.follow(changes, position);
        } else if position != self.position {
            replica.apply(changes, position);
            self.position = position;
        }
    }

    fn confirm(&mut self, heartbeat: Heartbeat, sent: Instant, replica: &impl Replica) -> Result<()> {
        let Heartbeat { elapsed_micros, age_micros, store_time, position, swept, is_cut_off } = heartbeat;
        let now = Instant::now();
        let heard = sent.checked_add(Duration::from_micros(elapsed_micros)).map_or(now, |heard| heard.min(now));
        let at = heard.checked_sub(Duration::from_micros(age_micros)).context("the feed is older than this machine")?;
        let mut confirmation = Confirmation { heard, at, store_time, swept, is_cut_off };
        self.apply(&[], position, replica);
        let mut whole = self.whole.take().map(|(whole, _)| whole);
        match (&mut whole, self.confirmed) {
            (Some(whole), _) => whole.note_swept(swept),
            // The log has only grown since another replica confirmed it later.
            (None, Some(earlier)) if earlier.at > at => {
                (confirmation.at, confirmation.store_time) = (earlier.at, earlier.store_time)
            }
            (None, _) => {}
        }
        replica.confirm(whole, &confirmation);
        (self.position, self.confirmed) = (position, Some(confirmation));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// How long ago its log was confirmed, in seconds.
    #[derive(Default)]
    struct Age(Cell<u64>);

    impl Replica for Age {
        fn set_view(&self, _: &str, _: Option<&View>) -> Result<()> {
            Ok(())
        }
        fn set_keys(&self, _: &FeedKeys) {}
        fn apply(&self, _: &[Change], _: i64) {}
        fn confirm(&self, _: Option<Index>, confirmation: &Confirmation) {
            self.0.set(confirmation.at.elapsed().as_secs());
        }
        fn fail(&self, _: &str) {}
        async fn doubt(&self) {}
    }

    #[test]
    fn staleness_adds_up_and_a_heartbeat_that_was_held_up_is_no_news() {
        let (mut progress, age, hour) = (Progress::default(), Age::default(), 3_600_000_000);
        let asked = Instant::now() - Duration::from_micros(5 * hour);
        let mut hours_after = |elapsed_micros: u64, age_micros: u64| {
            let heartbeat = Heartbeat {
                elapsed_micros,
                age_micros,
                store_time: 0,
                position: 7,
                swept: Swept::default(),
                is_cut_off: false,
            };
            progress.take(Message::Heartbeat(heartbeat), asked, &age).unwrap();
            age.0.get() / 3600
        };
        assert_eq!(
            [hours_after(hour, 2 * hour), hours_after(5 * hour, 2 * hour), hours_after(5 * hour, 3 * hour)],
            [6, 2, 2]
        );
        assert_eq!(hours_after(u64::MAX, 0), 0);
        assert_eq!(progress.resume(Subscription::default()).position, 7);
    }

    #[test]
    fn a_follower_that_has_missed_a_day_reads_the_log_anew() {
        let mut progress = Progress::default();
        let heartbeat = Heartbeat {
            elapsed_micros: 0,
            age_micros: 25 * 3_600_000_000,
            store_time: 0,
            position: 7,
            swept: Swept::default(),
            is_cut_off: true,
        };
        progress.take(Message::Heartbeat(heartbeat), Instant::now(), &Age::default()).unwrap();
        let asked = progress.resume(Subscription::default());
        assert_eq!((asked.position, asked.old_position), (0, 7));
    }
}
