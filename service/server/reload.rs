//! Taking a changed config into use, or keeping the last good one.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::{task::spawn_blocking, time::timeout};

use super::{Live, Role, Server, key_terms, lifecycle::ConfigSource};
use crate::{
    config::{Config, POLL_EVERY},
    issuers::Issuers,
    observe::audit,
    support::text::quoted,
};

impl Server {
    pub(super) async fn reload_on_change(&self, source: ConfigSource) {
        let ConfigSource { path, watch, mut hangup } = source;
        let (mut watch, mut pause, mut owes_takeovers) = (Arc::new(watch), POLL_EVERY, false);
        let mut surveyed = self.mirror.epoch();
        loop {
            let was_asked = timeout(pause, hangup.recv()).await.is_ok();
            let (started, watched) = (Instant::now(), Arc::clone(&watch));
            let has_changed = spawn_blocking(move || watched.has_changed()).await.unwrap_or(false);
            // A config that names thousands of files is looked at less often.
            pause = (started.elapsed() * 50).clamp(POLL_EVERY, 10 * POLL_EVERY);
            if was_asked || has_changed {
                let (path, reach) = (path.clone(), self.role.reach());
                let Ok((config, next)) = spawn_blocking(move || Config::load_watched(&path, reach)).await else {
                    continue;
                };
                watch = Arc::new(next);
                owes_takeovers |= self.try_config(config).await;
            }
            // A takeover empties the memory of owners. It is no cause to take any back: during a roll-out, two
            // configs that disagree would do so for ever.
            let (live, epoch) = (self.live_owned(), self.mirror.epoch());
            // Nor may a replica take any before its seal has shown that this database is its own.
            if self.role == Role::Full
                && self.mirror.age().is_some()
                && (owes_takeovers || epoch != surveyed)
                && self.audiences.survey(&self.store, owes_takeovers.then_some(&live.config), epoch).await.is_ok()
            {
                (owes_takeovers, surveyed) = (false, epoch);
            }
        }
    }

    pub(super) fn announce_config(&self) {
        let config = &self.live().config;
        let (trusts, rules, clusters) =
            (config.trusts.all().len(), config.policy.rules().len(), config.clusters().len());
        audit::note(
            "config.loaded",
            &json!({"config": config.hash, "trusts": trusts, "rules": rules, "clusters": clusters}),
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
        let mut issuers = Issuers::none();
        if self.role == Role::Full {
            self.keys.reconfigure(Some(config.settings.seal.open().context("seal")?), key_terms(&config));
            // Before any token can ask for it, the keys are promised to stay as long as the new rules need.
            if config.longest_ttl() > previous.config.longest_ttl() {
                let _ = self.keys.maintain().await;
            }
            self.keys_due.notify_one();
            issuers = Issuers::start(&config.trusts, Some(&previous.issuers));
        }
        if let Some((shared, next)) = self.tls.as_ref().zip(config.tls.clone()) {
            shared.store(next);
        }
        self.live.store(Arc::new(Live { config, issuers }));
        self.announce_config();
        self.warn_of_orphaned_blocks();
        Ok(())
    }
}
