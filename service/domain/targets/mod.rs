//! Targets (`namespace/secret`), their audiences (`namespace-secret`), and the patterns that match them.

pub mod glob;
mod index;
mod pattern;
#[cfg(test)]
mod tests;

use std::{cmp::Ordering, fmt, str::FromStr};

pub use self::{
    index::{PatternIndex, merge},
    pattern::Pattern,
};
use crate::domain::text::quoted;

/// The namespace of the targets that open Brevet's own API.
pub const BREVET: &str = "brevet";

/// Audiences that belong to the platform. A pattern with a wildcard in its namespace never matches them.
const RESERVED: [&str; 5] = ["brevet-", "kube-", "karmada-system-", "karmada-cluster-", "karmada-es-"];

/// What a token is for: a Secret, or a named credential, in a namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// `<namespace>-<secret>`, in one allocation, since a fleet's config holds a hundred thousand targets.
    audience: Box<str>,
    namespace_length: usize,
}

/// A target as a client may write it: `team-a/db`, `team-a-db`, and either with `@cluster`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub name: Name,
    pub cluster: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    Pair(Target),
    /// An audience. It may fit several targets: `a-b-c` is the audience of both `a/b-c` and `a-b/c`.
    Flat(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TargetError {
    #[error("{} is not a target: write namespace/secret, like team-a/deployer", quoted(.0))]
    Shape(String),
    #[error("{} is not a namespace: use at most 63 lower-case letters, digits and inner dashes", quoted(.0))]
    Namespace(String),
    #[error("{} is not a Secret's name: use at most 253 lower-case letters, digits, inner dashes and dots", quoted(.0))]
    Secret(String),
    #[error("{} is not a cluster's name: use at most 253 lower-case letters, digits, inner dashes and dots", quoted(.0))]
    Cluster(String),
}

impl Target {
    pub fn new(namespace: &str, secret: &str) -> Result<Self, TargetError> {
        check_namespace(namespace)?;
        if !is_subdomain(secret) {
            return Err(TargetError::Secret(secret.to_owned()));
        }
        Ok(Self { audience: [namespace, "-", secret].concat().into(), namespace_length: namespace.len() })
    }

    /// The target that opens the admin API.
    pub fn admin() -> Self {
        Self { audience: [BREVET, "-admin"].concat().into(), namespace_length: BREVET.len() }
    }

    /// Every target that has this audience.
    pub fn readings(audience: &str) -> impl Iterator<Item = Self> {
        let dashes = audience.match_indices('-').take_while(|(at, _)| *at <= 63);
        dashes.filter_map(|(at, _)| Self::new(&audience[..at], &audience[at + 1..]).ok())
    }

    pub fn namespace(&self) -> &str {
        &self.audience[..self.namespace_length]
    }

    pub fn secret(&self) -> &str {
        &self.audience[self.namespace_length + 1..]
    }

    pub fn audience(&self) -> String {
        self.as_audience().to_owned()
    }

    pub fn as_audience(&self) -> &str {
        &self.audience
    }

    /// The platform's prefix that its audience starts with, if any.
    pub fn reserved_prefix(&self) -> Option<&'static str> {
        reserved_prefix(&self.audience)
    }
}

/// The platform's prefix that an audience starts with, if any.
pub fn reserved_prefix(audience: &str) -> Option<&'static str> {
    RESERVED.into_iter().find(|prefix| audience.starts_with(prefix))
}

pub fn check_namespace(name: &str) -> Result<(), TargetError> {
    if name.len() <= 63 && is_label(name) { Ok(()) } else { Err(TargetError::Namespace(name.to_owned())) }
}

pub fn check_cluster(name: &str) -> Result<(), TargetError> {
    if is_subdomain(name) { Ok(()) } else { Err(TargetError::Cluster(name.to_owned())) }
}

fn is_subdomain(name: &str) -> bool {
    name.len() <= 253 && name.split('.').all(is_label)
}

fn is_label(name: &str) -> bool {
    let is_allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    !name.is_empty() && !name.starts_with('-') && !name.ends_with('-') && name.bytes().all(is_allowed)
}

impl Ord for Target {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.namespace(), self.secret()).cmp(&(other.namespace(), other.secret()))
    }
}

impl PartialOrd for Target {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl FromStr for Target {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let (namespace, secret) = text.split_once('/').ok_or_else(|| TargetError::Shape(text.to_owned()))?;
        Self::new(namespace, secret)
    }
}

impl FromStr for Wanted {
    type Err = TargetError;

    fn from_str(text: &str) -> Result<Self, TargetError> {
        let text = text.trim();
        let (name, cluster) = text.split_once('@').map_or((text, None), |(name, cluster)| (name, Some(cluster)));
        cluster.map(check_cluster).transpose()?;
        let is_flat = !name.contains('/') && Target::readings(name).next().is_some();
        let name = if is_flat { Name::Flat(name.to_owned()) } else { Name::Pair(name.parse()?) };
        Ok(Self { name, cluster: cluster.map(str::to_owned) })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.secret())
    }
}

impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Name::Pair(target) => target.fmt(f)?,
            Name::Flat(audience) => f.write_str(audience)?,
        }
        self.cluster.iter().try_for_each(|cluster| write!(f, "@{cluster}"))
    }
}

impl serde::Serialize for Target {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
