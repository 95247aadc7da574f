//! What a replica knows of its issuers, its keys and its clusters without asking the database.

use super::{
    Server,
    keys::Stage,
    members::{self, MemberView},
    paging::Page,
    roles::{AdminError, Operator},
};
use crate::{
    domain::{feed::roster::Follower, tokens::Algorithm},
    infra::clock,
};

const MOST_ISSUERS: usize = 10;
const MOST_FOLLOWERS: usize = 10;
/// A rotation that is later than this has failed more than once.
const LATE_ROTATION: i64 = 600;

pub struct Health {
    /// Those that fail come first.
    pub issuers: Vec<IssuerHealth>,
    pub trusts: usize,
    pub failing_trusts: usize,
    pub keys: Vec<KeyHealth>,
    pub config_error: Option<String>,
    pub followers: usize,
    /// Of those that lag or are silent, how many there are, and the worst.
    pub followers_behind: (usize, Vec<Follower>),
}

pub struct IssuerHealth {
    pub trust: String,
    pub issuer: String,
    pub keys: usize,
    /// Whether the last fetch gave keys, and why not.
    pub is_up: bool,
    pub problem: Option<String>,
}

pub struct KeyHealth {
    pub algorithm: Algorithm,
    /// The id of the key that signs, and since when.
    pub signer: Option<(String, Option<i64>)>,
    pub is_overdue: bool,
}

/// A cluster, a member, or both: a push member is a cluster too, and a pull member is not.
pub struct ClusterView {
    pub name: String,
    /// Patterns of targets. `None` if it is not a cluster.
    pub accepts: Option<Vec<String>>,
    pub authorizes: bool,
    pub member: Option<MemberView>,
    pub followers: Vec<Follower>,
}

impl Server {
    pub async fn health(&self, operator: &Operator) -> Result<Health, AdminError> {
        let _turn = self.begin_reading_all(operator, "health").await?;
        let (live, ring) = (&operator.context.live, self.keys.ring_owned());
        let mut states: Vec<_> = live.issuers.health().map(|(position, is_up)| (is_up, position)).collect();
        states.sort_unstable();
        let issuer = |(is_up, position): &(bool, usize)| {
            let trust = live.config.trusts.all().get(*position)?;
            let (keys, problem) = live.issuers.held_keys(&live.config.trusts, &trust.name)?;
            let (trust, issuer) = (trust.name.clone(), trust.issuer.clone());
            Some(IssuerHealth { trust, issuer, keys: keys.all().len(), is_up: *is_up, problem })
        };
        let due_from = clock::now() - self.keys.rules().rotate_every - LATE_ROTATION;
        let key = |algorithm| {
            let key = ring.signer(algorithm, |id| self.mirror.peek(|index| live.config.is_key_dead(index, id)));
            let is_overdue = key.is_some_and(|key| {
                Stage::of(&key.stored) == Stage::Current && key.stored.active_from.is_some_and(|from| from < due_from)
            });
            KeyHealth { algorithm, signer: key.map(|key| (key.id().to_owned(), key.stored.active_from)), is_overdue }
        };
        let followers = self.all_followers(&live.config);
        let behind = || followers.iter().filter(|follower| follower.state.is_behind());
        Ok(Health {
            followers: followers.len(),
            followers_behind: (behind().count(), behind().take(MOST_FOLLOWERS).cloned().collect()),
            issuers: states.iter().take(MOST_ISSUERS).filter_map(issuer).collect(),
            trusts: states.len(),
            failing_trusts: states.iter().filter(|(is_up, _)| !is_up).count(),
            keys: Algorithm::ALL.map(key).into(),
            config_error: self.config_error(),
        })
    }

    /// Up to `size` of the clusters and members whose names pass the test, in the order of their names.
    pub async fn list_clusters(
        &self,
        operator: &Operator,
        size: usize,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Page<ClusterView>, AdminError> {
        let _turn = self.begin_reading_all(operator, "clusters").await?;
        let (live, config) = (&operator.context.live, operator.config());
        let clusters = config.policy.clusters.all().iter().map(|cluster| cluster.name.as_str());
        let members = config.members.all().iter().map(|member| member.name.as_str());
        let mut names: Vec<_> = clusters.chain(members).filter(|name| is_wanted(name)).collect();
        names.sort_unstable();
        names.dedup();
        let view = |name: &str| {
            let cluster = config.policy.clusters.get(name);
            ClusterView {
                name: name.to_owned(),
                accepts: cluster.map(|cluster| cluster.accepts.iter().map(ToString::to_string).collect()),
                authorizes: cluster.is_some_and(|cluster| cluster.authorizes),
                followers: self.followers_of(name),
                member: config.members.named(name).map(|member| members::view(live, member)),
            }
        };
        Ok(Page::new(names.into_iter().take(size + 1).map(view).collect(), size, |last| last.name.clone()))
    }
}
