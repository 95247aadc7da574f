//! What a revocation is, and which tokens it kills.

mod blocks;
mod change;
mod expiry;
mod index;
mod journal;
mod selection;
mod swept;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::{
    blocks::Blocks,
    change::{Change, Digest, Step},
    expiry::horizon_of,
    index::{Index, Refusal, Reread},
    journal::Journal,
    selection::Selection,
    swept::Swept,
};
use crate::domain::{
    text::quoted,
    tokens::{LONGEST_TTL, TokenFacts},
};

/// How long an entry is kept after the last token that it could kill has expired.
pub const SWEEP_MARGIN: i64 = 3600;
/// How far past the store's time a token may expire: the longest life, and room for a replica whose clock is ahead.
pub const HORIZON: i64 = LONGEST_TTL + 3600;
/// How many kinds of [`change::Shape`] there are.
const SHAPES: usize = 12;
const SUBJECT_SHAPE: usize = 2;

/// Which tokens an entry is about. `S` is `String` in an entry and `&str` when a token is looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Selector<S = String> {
    Token(S),
    Key(S),
    Subject { trust: S, subject: S },
    Username { username: S, cluster: Option<S> },
    Target { namespace: S, secret: S, cluster: Option<S> },
    Namespace { namespace: S, cluster: Option<S> },
    Trust(S),
    Cluster(S),
    Rule(S),
}

/// One entry of the log, as far as matching needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Rises in commit order. Also the entry's id.
    pub position: i64,
    pub selector: Selector,
    pub effect: Effect,
    /// For a subject: company JWTs issued at or before this second are refused.
    pub cutoff: Option<i64>,
    /// When the last token that it can kill has expired. `None` while it must be kept.
    pub expires: Option<i64>,
    /// For a token that its holder showed: its cluster, which is empty for none. No other cluster's followers need it.
    pub token_cluster: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Kills what has been issued so far.
    Kill,
    /// Kills, and until the entry at `lifted_by`, lets nothing that matches work or be issued.
    Block { lifted_by: Option<i64> },
    /// Ends the block at this position. Whatever the block killed was stamped before it, and stays dead.
    Lift(i64),
    /// Kills a target's tokens because its audience has gone to another pair.
    Takeover,
}

impl Selector {
    pub fn as_deref(&self) -> Selector<&str> {
        match self {
            Self::Token(id) => Selector::Token(id),
            Self::Key(id) => Selector::Key(id),
            Self::Subject { trust, subject } => Selector::Subject { trust, subject },
            Self::Username { username, cluster } => Selector::Username { username, cluster: cluster.as_deref() },
            Self::Target { namespace, secret, cluster } => {
                Selector::Target { namespace, secret, cluster: cluster.as_deref() }
            }
            Self::Namespace { namespace, cluster } => Selector::Namespace { namespace, cluster: cluster.as_deref() },
            Self::Trust(name) => Selector::Trust(name),
            Self::Cluster(name) => Selector::Cluster(name),
            Self::Rule(name) => Selector::Rule(name),
        }
    }
}

impl<S> Selector<S> {
    pub fn map<T>(self, change: impl Fn(S) -> T) -> Selector<T> {
        match self {
            Self::Token(id) => Selector::Token(change(id)),
            Self::Key(id) => Selector::Key(change(id)),
            Self::Subject { trust, subject } => Selector::Subject { trust: change(trust), subject: change(subject) },
            Self::Username { username, cluster } => {
                Selector::Username { username: change(username), cluster: cluster.map(change) }
            }
            Self::Target { namespace, secret, cluster } => {
                Selector::Target { namespace: change(namespace), secret: change(secret), cluster: cluster.map(change) }
            }
            Self::Namespace { namespace, cluster } => {
                Selector::Namespace { namespace: change(namespace), cluster: cluster.map(change) }
            }
            Self::Trust(name) => Selector::Trust(change(name)),
            Self::Cluster(name) => Selector::Cluster(change(name)),
            Self::Rule(name) => Selector::Rule(change(name)),
        }
    }

    /// Stored in the log and used as a metric's label: these words never change.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Token(_) => "token",
            Self::Key(_) => "key",
            Self::Subject { .. } => "subject",
            Self::Username { .. } => "username",
            Self::Target { .. } => "target",
            Self::Namespace { .. } => "namespace",
            Self::Trust(_) => "trust",
            Self::Cluster(_) => "cluster",
            Self::Rule(_) => "rule",
        }
    }

    /// A number below [`SHAPES`], which the feed carries. A token's selectors are checked in this order.
    fn shape(&self) -> usize {
        let narrowed = |cluster: &Option<S>| if cluster.is_some() { 3 } else { 0 };
        match self {
            Self::Token(_) => 0,
            Self::Key(_) => 1,
            Self::Subject { .. } => SUBJECT_SHAPE,
            Self::Username { cluster, .. } => 3 + narrowed(cluster),
            Self::Target { cluster, .. } => 4 + narrowed(cluster),
            Self::Namespace { cluster, .. } => 5 + narrowed(cluster),
            Self::Trust(_) => 9,
            Self::Cluster(_) => 10,
            Self::Rule(_) => 11,
        }
    }

    /// A token's id and a key's id are never used again, so it does not matter when the token was issued.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Token(_) | Self::Key(_))
    }

    /// A replica of 0.1.0 does not know these kinds, and stops accepting tokens once it reads one.
    pub fn stops_older_replicas(&self) -> bool {
        matches!(self, Self::Trust(_) | Self::Cluster(_) | Self::Rule(_))
    }
}

impl<'a> Selector<&'a str> {
    /// What it names, without the trust of a subject or the namespace of a target.
    pub fn name(self) -> &'a str {
        match self {
            Self::Token(name) | Self::Key(name) | Self::Trust(name) | Self::Cluster(name) | Self::Rule(name) => name,
            Self::Subject { subject: name, .. }
            | Self::Username { username: name, .. }
            | Self::Target { secret: name, .. }
            | Self::Namespace { namespace: name, .. } => name,
        }
    }

    /// The one namespace that all of its tokens are in, if it names one.
    pub fn namespace(self) -> Option<&'a str> {
        match self {
            Self::Target { namespace, .. } | Self::Namespace { namespace, .. } => Some(namespace),
            _ => None,
        }
    }

    /// The cluster that a user name, a target or a namespace is narrowed to.
    pub fn narrowed_to(self) -> Option<&'a str> {
        match self {
            Self::Username { cluster, .. } | Self::Target { cluster, .. } | Self::Namespace { cluster, .. } => cluster,
            _ => None,
        }
    }

    /// The one cluster that all of its tokens are for, if it names one.
    pub fn cluster(self) -> Option<&'a str> {
        if let Self::Cluster(name) = self { Some(name) } else { self.narrowed_to() }
    }

    /// Every selector that matches a token.
    pub fn all_of(token: &TokenFacts<'a>) -> impl Iterator<Item = Self> {
        let TokenFacts { id, key, trust, subject, username, namespace, secret, cluster, rule, .. } = *token;
        let at = move |cluster: Option<&'a str>| {
            [
                Self::Username { username, cluster },
                Self::Target { namespace, secret, cluster },
                Self::Namespace { namespace, cluster },
            ]
        };
        let narrowed = cluster.map(|_| at(cluster)).into_iter().flatten();
        let own = [Self::Token(id), Self::Key(key), Self::Subject { trust, subject }];
        let wide = [Self::Trust(trust), Self::Rule(rule)].into_iter().chain(cluster.map(Self::Cluster));
        own.into_iter().chain(at(None)).chain(narrowed).chain(wide)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, cluster) = match self {
            Self::Token(name) | Self::Key(name) | Self::Trust(name) | Self::Cluster(name) | Self::Rule(name) => {
                (quoted(name), &None)
            }
            Self::Subject { trust, subject } => (format!("{} of {trust}", quoted(subject)), &None),
            Self::Username { username, cluster } => (quoted(username), cluster),
            Self::Target { namespace, secret, cluster } => (format!("{namespace}/{secret}"), cluster),
            Self::Namespace { namespace, cluster } => (namespace.clone(), cluster),
        };
        write!(f, "{} {name}", self.kind())?;
        cluster.iter().try_for_each(|cluster| write!(f, " at {cluster}"))
    }
}
