//! Feeding followers from this replica's memory, so that it goes on while the database is away.
//!
//! A feed is a cursor in the mirror's journal. Nothing is queued for it, so one that reads slowly costs one page.

mod roster;
mod stream;
mod wakers;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::wakers::Wakers;
pub use self::{roster::FollowerList, stream::Feed};
use super::{
    Role, Server,
    config::Config,
    context::Context,
    verify::{Rejection, VerifiedToken},
};
use crate::{
    domain::{
        feed::{
            self, Subscription,
            roster::{MOST_OF_A_CLUSTER, Roster},
        },
        text::quoted,
        tokens::FOLLOW,
    },
    infra::{
        buckets::{Buckets, Limit},
        net::listener::Peer,
        shares::Shares,
    },
};

/// For the followers of one cluster together. Strangers' tokens can make each of them ask once a second.
const REQUESTS: Limit = Limit::new(1000, 10);
/// Less than a follower's review waits.
const LONGEST_REFRESH: Duration = Duration::from_secs(1);

pub struct Feeds {
    open: Shares,
    pace: Buckets,
    wakers: Wakers,
    roster: Mutex<Roster>,
    closing: CancellationToken,
}

/// A caller that may read one cluster's feed. Only [`Server::admit_follower`] makes one.
pub struct Subscriber {
    cluster: String,
    peer: Arc<Peer>,
    proof: Proof,
}

enum Proof {
    /// One of the cluster's own credentials: this bearer, the connection's certificate, or both.
    Caller(Option<String>),
    Token(Arc<VerifiedToken>),
}

#[derive(Debug, thiserror::Error)]
pub enum FeedError {
    #[error("the config has no cluster {}: check --cluster", quoted(.0))]
    UnknownCluster(String),
    #[error(
        "the feed of {0} takes a token from its followerTokenHashes, the credential that its webhooks demand, or a \
         token for brevet/follow@{0}{1}"
    )]
    Unauthorized(String, String),
    #[error("{0}")]
    Invalid(&'static str),
    #[error("the followers of this cluster are over {MOST_OF_A_CLUSTER}, or ask too often")]
    Crowded,
    #[error("{0}")]
    Unavailable(String),
}

impl Server {
    /// Audits a refusal.
    pub async fn admit_follower(
        &self,
        context: &Context,
        cluster: &str,
        bearer: Option<&str>,
        peer: &Arc<Peer>,
    ) -> Result<Subscriber, FeedError> {
        let proof = self.prove(context, cluster, bearer, peer).await.inspect_err(|error| {
            context.audit_refusal(&[], "caller.refused", json!({"route": "feed", "reason": error.to_string()}));
        })?;
        context.account.identify(("cluster", cluster));
        Ok(Subscriber { cluster: cluster.to_owned(), peer: Arc::clone(peer), proof })
    }

    /// Takes the follower's report, and opens its feed unless it is leaving.
    pub async fn subscribe(
        self: &Arc<Self>,
        context: &Context,
        subscriber: Subscriber,
        asked: Subscription,
    ) -> Result<Option<Feed>, FeedError> {
        let (received, feeds, cluster) = (Instant::now(), &self.feeds, &subscriber.cluster);
        if asked.version != feed::VERSION {
            return Err(FeedError::Invalid("this server has only version 1 of the feed: upgrade it"));
        }
        feeds.pace.take(&[(feeds.pace.key(cluster, "requests"), REQUESTS)]).map_err(|_| FeedError::Crowded)?;
        self.note_follower(context, cluster, &asked)?;
        if asked.leaving {
            return Ok(None);
        }
        let place = feeds.open.take_own(cluster, MOST_OF_A_CLUSTER).ok_or(FeedError::Crowded)?;

        // A follower that knows more than this replica has either come from one that is ahead, or seen what a restore
        // has taken away. Only the database can tell which.
        let is_ahead = asked.position.max(asked.old_position) > self.mirror.peek(|log| log.position())
            || asked.keys_version > self.keys.ring().version;
        let is_refreshed = (is_ahead || asked.fresh) && self.mirror.refresh(LONGEST_REFRESH).await;
        Ok(Some(Feed::new(self, subscriber, place, &asked, received, is_ahead && !is_refreshed)))
    }

    /// Ends every feed, so that a stop does not wait for them.
    pub fn close_feeds(&self) {
        self.feeds.closing.cancel();
    }

    pub(super) async fn run_feeds(&self) {
        if self.role == Role::Full {
            tokio::join!(self.wake_feeds(), self.pool_followers());
        }
    }

    async fn prove(
        &self,
        context: &Context,
        name: &str,
        bearer: Option<&str>,
        peer: &Peer,
    ) -> Result<Proof, FeedError> {
        let (_, settings) = context.config().cluster(name).ok_or_else(|| FeedError::UnknownCluster(name.to_owned()))?;
        if settings.callers.may_follow(bearer, peer) {
            return Ok(Proof::Caller(bearer.map(str::to_owned)));
        }
        let refuse = |more: String| Err(FeedError::Unauthorized(name.to_owned(), more));
        let shed = || FeedError::Unavailable("too busy: try again".to_owned());
        let _place = self.reviews_in_flight.enter(context).await.ok_or_else(shed)?;
        match self.verify(context, bearer.unwrap_or_default()).await {
            Ok(token) if token.facts().is_for_brevet(FOLLOW) && token.facts().cluster == Some(name) => {
                Ok(Proof::Token(token))
            }
            Ok(_) | Err(Rejection::Foreign) => refuse(String::new()),
            Err(Rejection::Invalid(why)) => refuse(format!(", but {why}")),
            Err(unsure) => Err(FeedError::Unavailable(unsure.to_string())),
        }
    }

    /// Whether the credential is still good, by the config as it is now.
    fn may_go_on(&self, config: &Config, Subscriber { cluster, peer, proof }: &Subscriber) -> bool {
        match proof {
            Proof::Caller(bearer) => config
                .cluster(cluster)
                .is_some_and(|(_, settings)| settings.callers.may_follow(bearer.as_deref(), peer)),
            Proof::Token(token) => self.check_token(config, token).is_ok(),
        }
    }
}

impl Feeds {
    /// For a change that may concern every cluster.
    pub fn wake_all(&self) {
        self.wakers.wake(None);
    }

    pub fn count(&self) -> usize {
        self.open.total()
    }
}

impl Default for Feeds {
    fn default() -> Self {
        let (open, wakers, roster, closing) = Default::default();
        Self { open, pace: Buckets::new(200_000), wakers, roster, closing }
    }
}
