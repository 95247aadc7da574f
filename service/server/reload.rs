//! Taking a changed config into use, or keeping the last good one.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{LiveConfig, Role, Server, lifecycle::ConfigSource, rotation_rules};
use crate::{
    domain::text::quoted,
    infra::observe::audit,
    server::{
        audiences::Takeovers,
        config::{Config, POLL_EVERY},
        issuers::Issuers,
    },
};

impl Server {
    pub(super) async fn reload_on_change(&self, source: ConfigSource) {
        let ConfigSource { path, watch, mut hangup } = source;
        let (mut watch, mut pause, mut must_apply_config) = (Arc::new(watch), POLL_EVERY, false);
        let (mut loaded_epoch, mut replaced) = (self.mirror.epoch(), Weak::new());
        loop {
            let was_asked = timeout(pause, hangup.recv()).await.is_ok();
            let (started, watched) = (Instant::now(), Arc::clone(&watch));
            let has_changed = spawn_blocking(move || watched.has_changed()).await.unwrap_or(false);
            // A config that names thousands of files is looked at less often, for about a hundredth of a core.
            pause = (started.elapsed() * 100).clamp(POLL_EVERY, 3 * POLL_EVERY);
            if was_asked || has_changed {
                wait_until_freed(&replaced).await;
                let (path, files_to_read) = (path.clone(), self.role.files_to_read());
                let Ok((config, next)) = spawn_blocking(move || Config::load_watched(&path, files_to_read)).await
                else {
                    continue;
                };
                watch = Arc::new(next);
                let in_force = Arc::downgrade(&self.live_owned());
                if self.try_config(config).await {
                    (must_apply_config, replaced) = (true, in_force);
                }
            }
            // A takeover empties the memory of owners. It is no cause to take any back: during a roll-out, two
            // configs that disagree would do so for ever.
            let (live, epoch) = (self.live_owned(), self.mirror.epoch());
            let takeovers = if must_apply_config { Takeovers::Make } else { Takeovers::Skip };
            // Nor may a replica take any before its seal has shown that this database is its own.
            if self.role == Role::Full
                && self.mirror.age().is_some()
                && (must_apply_config || epoch != loaded_epoch)
                && self.audiences.load_all(&self.store, &live.config, takeovers, epoch).await.is_ok()
            {
                (must_apply_config, loaded_epoch) = (false, epoch);
            }
        }
    }

    /// Why this replica refused the latest change of its config, if it did.
    pub fn config_error(&self) -> Option<String> {
        self.config_error.lock().clone()
    }

    pub(super) fn announce_config(&self) {
        let config = &self.live().config;
        let (trusts, rules, clusters) =
            (config.trusts.all().len(), config.policy.rules().len(), config.clusters().len());
        let blocks = config.blocks.in_force.count();
        audit::note(
            "config.loaded",
            &json!({"config": config.hash, "trusts": trusts, "rules": rules, "clusters": clusters, "blocks": blocks}),
        );
        tracing::info!(config = config.hash, trusts, rules, clusters, "loaded the config");
        self.metrics.config_ok.set(1);
    }

    pub(super) fn warn_of_orphaned_blocks(&self) {
        let config = &self.live().config;
        self.mirror.peek(|index| {
            for trust in index.blocked_trusts().filter(|trust| !config.has_trust(trust)) {
                tracing::warn!(
                    "a block names the trust {}, which the config does not have: if it was renamed, block its subjects again",
                    quoted(trust)
                );
            }
        });
    }

    /// Says whether the config is now in force.
    async fn try_config(&self, config: Result<Config>) -> bool {
        let outcome = async { self.adopt(config?).await }.await;
        self.metrics.reloads.count(if outcome.is_ok() { "ok" } else { "failed" });
        if let Err(error) = &outcome {
            *self.config_error.lock() = Some(format!("{error:#}"));
            audit::note("config.refused", &json!({"config": self.live().config.hash, "reason": format!("{error:#}")}));
            tracing::error!("keeping the last good config: {error:#}");
            self.metrics.config_ok.set(0);
        }
        outcome.is_ok()
    }

    async fn adopt(&self, config: Config) -> Result<()> {
        let previous = self.live_owned();
        if let Some(setting) = previous.config.settings.needs_restart(&config.settings) {
            bail!("{setting} has changed, which takes a restart");
        }
        let mut issuers = Issuers::default();
        if self.role == Role::Full {
            self.keys.reconfigure(Some(config.settings.seal.open().context("seal")?), rotation_rules(&config));
            // Before any token can ask for it, the keys are promised to stay as long as the new rules need.
            if config.longest_ttl() > previous.config.longest_ttl() {
                let _ = self.keys.maintain().await;
            }
            self.keys_due.notify_one();
            issuers = Issuers::start(&config, &previous.issuers);
        }
        if let Some((shared, next)) = self.tls.as_ref().zip(config.tls.clone()) {
            shared.store(next);
        }
        let pool_size = super::connections::pool_size(&config);
        self.connections.set_limits(pool_size, pool_size);
        // First, so that nobody sees the new config together with the error of an earlier one.
        *self.config_error.lock() = None;
        self.live.store(Arc::new(LiveConfig { config, issuers }));
        self.feeds.wake_all();
        self.announce_config();
        self.warn_of_orphaned_blocks();
        Ok(())
    }
}

/// A request keeps the config that it began with. Slow requests must not make a fleet's configs pile up in memory, so
/// a large one that has been replaced gets as long as a request can take to go away before yet another is read.
async fn wait_until_freed(replaced: &Weak<LiveConfig>) {
    const LARGE: usize = 5000;
    let entries = |config: &Config| config.clusters().len() + config.policy.rules().len() + config.trusts.all().len();
    let started = Instant::now();
    while replaced.upgrade().is_some_and(|live| entries(&live.config) >= LARGE) && started.elapsed().as_secs() < 15 {
        sleep(Duration::from_millis(50)).await;
    }
}
