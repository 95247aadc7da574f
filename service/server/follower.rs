//! `serve --follow`: a server whose config, keys and mirror come from another server's feed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::Result;

use super::{
    LiveConfig, Server,
    config::{Config, view::Local},
    issuers::Issuers,
    keys::KeyRing,
};
use crate::{
    client::feed::{Confirmation, Reader, Replica},
    domain::{
        feed::{FeedKeys, View},
        revocation::{Change, Index},
    },
};

struct Fed<'a> {
    server: &'a Server,
    local: &'a Local,
    has_clock_fault: AtomicBool,
}

impl Server {
    /// Never ends.
    pub async fn follow(&self, local: &Local, reader: &Reader) {
        let fed = Fed { server: self, local, has_clock_fault: AtomicBool::new(false) };
        tokio::join!(reader.follow(&fed), self.sweep(), self.announce_ready());
    }
}

impl Replica for Fed<'_> {
    fn set_view(&self, id: &str, view: Option<&View>) -> Result<()> {
        let config = Config::of_follower(self.local, id, view)?;
        self.server.live.store(Arc::new(LiveConfig { config, issuers: Issuers::default() }));
        self.server.announce_config();
        Ok(())
    }

    fn set_keys(&self, keys: &FeedKeys) {
        self.server.keys.set_ring(KeyRing::from_feed(keys));
    }

    fn apply(&self, changes: &[Change], position: i64) {
        self.server.mirror.follow(changes, position);
    }

    fn confirm(&self, whole: Option<Index>, confirmation: &Confirmation) {
        let (mirror, Confirmation { at, store_time, swept, is_cut_off, .. }) = (&self.server.mirror, *confirmation);
        if let Some(index) = whole {
            mirror.replace(index, at, store_time);
        }
        mirror.confirm(at, store_time, swept);
        self.server.metrics.clock_offset.set(crate::infra::clock::now() - mirror.store_time().unwrap_or(store_time));
        self.has_clock_fault.store(self.server.report_clocks(self.has_clock_fault.load(Relaxed)), Relaxed);
        match is_cut_off {
            true => self.fail("its server is cut off from the database"),
            false => mirror.record_poll(at, None),
        }
    }

    fn fail(&self, why: &str) {
        self.server.mirror.record_poll(Instant::now(), Some(why.to_owned()));
    }

    fn give_up(&self) {
        self.server.mirror.withdraw();
    }

    async fn doubt(&self) {
        self.server.mirror.woken().await;
    }
}
