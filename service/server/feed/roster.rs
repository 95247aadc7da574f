//! Knowing the followers: taking their reports, pooling those with other replicas', and listing them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use utoipa::ToSchema;

use super::FeedError;
use crate::{
    domain::feed::{
        Subscription,
        roster::{Follower, Report, Roster},
    },
    infra::clock,
    server::{
        Server,
        config::Config,
        context::Context,
        roles::{AdminError, Operator},
    },
};

const POOL_EVERY: Duration = Duration::from_secs(10);

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FollowerList {
    /// By cluster. A page has all of a cluster's or none, so it may be longer than `limit`.
    pub items: Vec<Follower>,
    /// Pass it as `cursor` for the next page. Absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    /// The database could not be asked, so other replicas' followers, and silent ones, may be missing.
    pub incomplete: bool,
}

impl Server {
    /// The followers of the clusters whose names come after `cursor`.
    pub async fn list_followers(
        &self,
        operator: &Operator,
        cursor: &str,
        size: usize,
    ) -> Result<FollowerList, AdminError> {
        let _turn = self.begin_reading_all(operator, "followers").await?;
        let roster = self.feeds.roster.lock();
        let mut list = FollowerList { incomplete: !roster.is_pooled, ..FollowerList::default() };
        for followers in in_config(&roster, operator.config(), cursor) {
            if list.items.len() >= size {
                list.next = list.items.last().map(|last| last.cluster.clone());
                break;
            }
            list.items.extend(followers);
        }
        Ok(list)
    }

    /// For a caller that has begun a reading.
    pub(in crate::server) fn followers_of(&self, cluster: &str) -> Vec<Follower> {
        self.feeds.roster.lock().of(cluster, millis())
    }

    /// Those that lag most come first.
    pub(in crate::server) fn all_followers(&self, config: &Config) -> Vec<Follower> {
        let mut all: Vec<_> = in_config(&self.feeds.roster.lock(), config, "").flatten().collect();
        all.sort_by(|a, b| b.lag_seconds.unwrap_or_default().total_cmp(&a.lag_seconds.unwrap_or_default()));
        all
    }

    pub(super) fn note_follower(
        &self,
        context: &Context,
        cluster: &str,
        asked: &Subscription,
    ) -> Result<(), FeedError> {
        // They become labels of a metric.
        let is_plain = |text: &str| {
            (1..=64).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.+".contains(&byte))
        };
        if !is_plain(&asked.name) || !is_plain(&asked.release) {
            return Err(FeedError::Invalid("name and release each take 1 to 64 letters, digits and -_.+"));
        }
        let (now, bounded) = (millis(), |millis: u64| millis.min(1 << 40) as i64);
        self.feeds.roster.lock().note(Report {
            cluster: cluster.to_owned(),
            kind: asked.kind.name().to_owned(),
            name: asked.name.clone(),
            version: asked.release.clone(),
            address: context.address.to_string(),
            lag: asked.lag_ms.map(bounded),
            started_at: now - bounded(asked.uptime_ms),
            seen_at: now,
            left_at: asked.leaving.then_some(now),
        });
        Ok(())
    }

    pub(super) async fn pool_followers(&self) {
        loop {
            let (now, own) = (millis(), self.feeds.roster.lock().unpooled());
            match self.store.pool_followers(&own, now).await {
                Ok(all) => self.feeds.roster.lock().pool(all, now),
                // The mirror and the check of writes say what is wrong with the database.
                Err(_) => self.feeds.roster.lock().is_pooled = false,
            }
            sleep(POOL_EVERY).await;
        }
    }
}

fn in_config<'a>(roster: &'a Roster, config: &'a Config, after: &str) -> impl Iterator<Item = Vec<Follower>> + use<'a> {
    roster.after(after, millis()).filter(|(name, _)| config.cluster(name).is_some()).map(|(_, followers)| followers)
}

fn millis() -> i64 {
    clock::micros() / 1000
}
