//! What a revocation is, and which tokens it kills. Part of the pure core.

mod index;
#[cfg(test)]
mod tests;

use std::fmt;

pub use self::index::{Index, Refusal};
use crate::{
    support::text::quoted,
    tokens::{Facts, LONGEST_TTL},
};

/// How long after its last token has expired an entry is kept. A token that has been expired this long by the store's
/// clock is refused whatever the replica's own clock says, so sweeping revives nothing.
pub const SWEEP_MARGIN: i64 = 3600;
/// How far past the store's time a token may expire: the longest life, and room for a replica whose clock is ahead.
pub const HORIZON: i64 = LONGEST_TTL + 3600;
const SHAPES: usize = 9;

/// Which tokens an entry is about. `S` is `String` in an entry and `&str` when a token is looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Selector<S = String> {
    Token(S),
    Key(S),
    Subject { trust: S, subject: S },
    Username { username: S, cluster: Option<S> },
    Target { namespace: S, secret: S, cluster: Option<S> },
    Namespace { namespace: S, cluster: Option<S> },
}

/// One entry of the log, as far as matching needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Rises in commit order. Also the entry's id.
    pub position: i64,
    pub selector: Selector,
    pub effect: Effect,
    /// For a subject: company JWTs issued at or before this second buy nothing.
    pub cutoff: Option<i64>,
    /// When the last token that it can kill has expired. `None` while it must be kept.
    pub expires: Option<i64>,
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
        }
    }
}

impl<S> Selector<S> {
    /// Stored in the log and used as a metric's label: these words never change.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Token(_) => "token",
            Self::Key(_) => "key",
            Self::Subject { .. } => "subject",
            Self::Username { .. } => "username",
            Self::Target { .. } => "target",
            Self::Namespace { .. } => "namespace",
        }
    }

    /// Tells apart the selectors that match one token, and gives their order: below [`SHAPES`].
    fn shape(&self) -> usize {
        let narrowed = |cluster: &Option<S>| if cluster.is_some() { 3 } else { 0 };
        match self {
            Self::Token(_) => 0,
            Self::Key(_) => 1,
            Self::Subject { .. } => 2,
            Self::Username { cluster, .. } => 3 + narrowed(cluster),
            Self::Target { cluster, .. } => 4 + narrowed(cluster),
            Self::Namespace { cluster, .. } => 5 + narrowed(cluster),
        }
    }

    /// A token's id and a key's id are never used again, so it does not matter when the token was issued.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Token(_) | Self::Key(_))
    }
}

impl<'a> Selector<&'a str> {
    /// Every selector that matches a token.
    pub fn all_of(token: &Facts<'a>) -> impl Iterator<Item = Self> {
        let Facts { id, key, trust, subject, username, namespace, secret, cluster, .. } = *token;
        let at = move |cluster: Option<&'a str>| {
            [
                Self::Username { username, cluster },
                Self::Target { namespace, secret, cluster },
                Self::Namespace { namespace, cluster },
            ]
        };
        let narrowed = cluster.map(|_| at(cluster)).into_iter().flatten();
        [Self::Token(id), Self::Key(key), Self::Subject { trust, subject }].into_iter().chain(at(None)).chain(narrowed)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, cluster) = match self {
            Self::Token(id) | Self::Key(id) => (quoted(id), &None),
            Self::Subject { trust, subject } => (format!("{} of {trust}", quoted(subject)), &None),
            Self::Username { username, cluster } => (quoted(username), cluster),
            Self::Target { namespace, secret, cluster } => (format!("{namespace}/{secret}"), cluster),
            Self::Namespace { namespace, cluster } => (namespace.clone(), cluster),
        };
        write!(f, "{} {name}", self.kind())?;
        cluster.iter().try_for_each(|cluster| write!(f, " at {cluster}"))
    }
}
