//! Patterns over targets: `team-*/deployer`, `*/deployer@karmada-*`.

use std::{fmt, str::FromStr};

use super::{BREVET, Target, check_cluster, glob::Glob};
use crate::domain::text::quoted;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub(super) namespace: Glob,
    pub(super) secret: Glob,
    pub(super) cluster: Option<Glob>,
}

impl Pattern {
    /// `cluster` is the one that the token would work at. A pattern without `@` does not care.
    pub fn matches(&self, target: &Target, cluster: Option<&str>) -> bool {
        self.namespace.matches(target.namespace())
            && self.secret.matches(target.secret())
            && self.cluster.as_ref().is_none_or(|pattern| cluster.is_some_and(|cluster| pattern.matches(cluster)))
            && (self.namespace.literal().is_some() || target.reserved_prefix().is_none())
    }

    /// The one target that it matches, if it has no wildcard before the `@`.
    pub fn spelled(&self) -> Option<Target> {
        Target::new(self.namespace.literal()?, self.secret.literal()?).ok()
    }

    pub fn is_brevets(&self) -> bool {
        self.namespace.literal() == Some(BREVET)
    }

    pub fn cluster(&self) -> Option<&Glob> {
        self.cluster.as_ref()
    }

    /// Whether some target matches both, clusters aside.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self.spelled(), other.spelled()) {
            (Some(target), _) => other.without_cluster().matches(&target, None),
            (_, Some(target)) => self.without_cluster().matches(&target, None),
            _ => self.namespace.overlaps(&other.namespace) && self.secret.overlaps(&other.secret),
        }
    }

    /// Whether a target of this pattern, and one of `other` with a longer namespace, can have the same audience.
    ///
    /// Such targets have the forms `n/m-s` and `n-m/s`, so this pattern's secret and the other's namespace must both
    /// allow a dash.
    pub fn can_collide_with(&self, other: &Self) -> bool {
        let around = |before: &dyn fmt::Display, after: &dyn fmt::Display| Glob::new(&format!("{before}-{after}"));
        other.namespace.overlaps(&around(&self.namespace, &"*"))
            && self.secret.overlaps(&around(&"*", &other.secret))
            && around(&self.namespace, &self.secret).overlaps(&around(&other.namespace, &other.secret))
    }

    fn without_cluster(&self) -> Self {
        Self { cluster: None, ..self.clone() }
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (pair, cluster) = text.split_once('@').map_or((text, None), |(pair, cluster)| (pair, Some(cluster)));
        let invalid = |why: &str| format!("{} is not a pattern: {why}", quoted(text));
        let (namespace, secret) =
            pair.split_once('/').ok_or_else(|| invalid("write namespace/secret, like */deployer"))?;
        // A pattern is valid if it would be a valid name with a letter in place of each wildcard.
        let sample = |part: &str| part.replace('*', "x");
        if Target::new(&sample(namespace), &sample(secret)).is_err()
            || cluster.is_some_and(|cluster| check_cluster(&sample(cluster)).is_err())
        {
            return Err(invalid(
                "each part takes lower-case letters, digits, inner dashes and *; a namespace has no dots",
            ));
        }
        if namespace == BREVET && secret.contains('*') {
            return Err(invalid("under brevet/ the secret must be spelled out, like brevet/admin"));
        }
        Ok(Self { namespace: Glob::new(namespace), secret: Glob::new(secret), cluster: cluster.map(Glob::new) })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.secret)?;
        self.cluster.iter().try_for_each(|cluster| write!(f, "@{cluster}"))
    }
}
