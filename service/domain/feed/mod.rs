//! The feed: what a follower asks for, and the messages that it gets, one line of JSON each.
//!
//! An answer starts with whatever the follower lacks of the view, the keys and the log. A heartbeat says that it now has
//! all that the replica has, and how old that is. More changes and heartbeats follow, until the answer ends.

pub mod roster;
mod view;

use base64::Engine;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::view::{Agents, FedTrusts, Rules, Staleness, View};
use super::{
    revocation::{Change, Swept},
    tokens::{Algorithm, jws::BASE64, public_key::PublicKey},
};

pub const VERSION: u32 = 1;

/// What a follower has, and how it is doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Subscription {
    /// The version of the feed's format: 1.
    pub version: u32,
    /// The follower's host name.
    pub name: String,
    pub kind: Kind,
    /// The version of its Brevet.
    pub release: String,
    pub uptime_ms: u64,
    /// How long ago the database confirmed what it knows. Absent if it knows nothing yet.
    pub lag_ms: Option<u64>,
    /// How far it has read the log.
    pub position: i64,
    /// While it reads the log anew: the position of the old one, from which it answers.
    pub old_position: i64,
    pub keys_version: i64,
    /// The id of the view that it has.
    pub view: String,
    /// How long ago a replica loaded the config that this view came from.
    pub view_age_ms: Option<u64>,
    /// It wants a heartbeat at least this often.
    pub heartbeat_ms: Option<u64>,
    /// It has met a key or a trust that it does not know, so the replica should ask the database first.
    pub fresh: bool,
    /// It is stopping, and should not be missed. The answer is empty.
    pub leaving: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = FollowerKind)]
pub enum Kind {
    /// `serve --follow`.
    #[default]
    Webhooks,
    Gate,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Message {
    /// With no `view`, the cluster has left the config.
    View {
        id: String,
        view: Option<Box<View>>,
        /// How long ago the replica loaded its config.
        #[serde(rename = "ageMs")]
        age_ms: u64,
    },
    Keys(FeedKeys),
    /// The log follows from its start. At the next heartbeat it replaces the one that the follower has.
    Reset {},
    Changes {
        changes: Vec<Change>,
        position: i64,
    },
    Heartbeat(Heartbeat),
    /// The follower asks again: at once, or after a pause if there is a problem.
    End {
        problem: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Heartbeat {
    /// Since the replica got the request. The follower counts from when it sent that, so a heartbeat that was held up
    /// on the way does not pass for a new one.
    pub elapsed_micros: u64,
    /// Since the database last confirmed the replica's log, and the database's time then.
    pub age_micros: u64,
    pub store_time: i64,
    pub position: i64,
    pub swept: Swept,
    /// The replica's last poll of the database failed.
    pub is_cut_off: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedKeys {
    pub version: i64,
    pub keys: Vec<FeedKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeedKey {
    algorithm: String,
    public: String,
}

impl Kind {
    pub fn name(self) -> &'static str {
        if self == Self::Gate { "gate" } else { "webhooks" }
    }
}

impl FeedKey {
    pub fn new(algorithm: Algorithm, key: &PublicKey) -> Self {
        Self { algorithm: algorithm.name().to_owned(), public: BASE64.encode(&key.bytes) }
    }
}

impl FeedKeys {
    /// Without those of an algorithm that this release does not know.
    pub fn parsed(&self) -> impl Iterator<Item = (Algorithm, PublicKey)> {
        self.keys.iter().filter_map(|key| {
            let algorithm = Algorithm::named(&key.algorithm)?;
            Some((algorithm, PublicKey::parse(algorithm, &BASE64.decode(&key.public).ok()?)?))
        })
    }
}
