//! One exchange rule, compiled.

use super::{
    Caller,
    clusters::Cluster,
    expression::{Expression, Failure, Scope, Variable},
    names,
};
use crate::domain::{
    roles::{AdminRole, tenant_namespaces},
    targets::{self, Pattern, Target, glob::Glob},
    text::{is_unprintable, quoted},
    tokens::{Algorithm, namespace_group},
};

/// What a rule's expressions may use.
pub const VARIABLES: [Variable; 2] = [
    Variable { name: "claims", fields: None },
    Variable { name: "target", fields: Some(&["namespace", "secret", "cluster"]) },
];

pub struct Rule {
    pub name: String,
    pub trust: String,
    pub targets: Vec<Pattern>,
    pub when: Expression,
    pub username: Option<Expression>,
    pub groups: Option<Expression>,
    pub audience: Option<Expression>,
    /// For `brevet/tenant`.
    pub namespaces: Option<Expression>,
    /// In seconds.
    pub ttl: i64,
    pub algorithm: Algorithm,
    pub outlive_subject: bool,
    pub allow_system_names: Vec<Glob>,
    pub confine: bool,
}

/// Who a token says its holder is, and to whom it says so.
#[derive(Debug, PartialEq)]
pub struct Identity {
    pub username: String,
    pub groups: Vec<String>,
    pub audience: String,
    /// Those that the holder of a `brevet/tenant` token looks after.
    pub namespaces: Vec<String>,
}

/// Why a rule that matches gives no token.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// This reveals part of the rule, so the caller is not told.
    #[error("its `{0}` failed: {1}")]
    Expression(&'static str, Failure),
    #[error("{0}")]
    Value(String),
}

impl Rule {
    pub fn covers(&self, target: &Target, cluster: Option<&str>) -> bool {
        self.targets.iter().any(|pattern| pattern.matches(target, cluster))
    }

    /// Whether it can give a token that works at this cluster.
    pub fn reaches(&self, cluster: &Cluster) -> bool {
        let is_for_it = |pattern: &Pattern| {
            !pattern.is_brevets()
                && pattern.cluster().is_none_or(|at| at.matches(&cluster.name))
                && cluster.accepts.iter().any(|accepted| accepted.overlaps(pattern))
        };
        self.audience.is_none() && self.targets.iter().any(is_for_it)
    }

    /// Whether it gives this role. Targets under `brevet/` are always spelled out.
    pub fn gives(&self, role: AdminRole) -> bool {
        self.targets.iter().filter_map(Pattern::spelled).any(|target| target.to_string() == role.target())
    }

    pub(super) fn identity(&self, caller: Caller<'_>, target: &Target, scope: &Scope<'_>) -> Result<Identity, Fault> {
        let failed = |key: &'static str| move |failure: Failure| Fault::Expression(key, failure);
        let username = match &self.username {
            Some(username) => username.string(scope).map_err(failed("username"))?,
            None => [caller.trust, ":", caller.claims.subject()].concat(),
        };
        let groups = self.groups.as_ref().map(|groups| groups.strings(scope)).transpose().map_err(failed("groups"))?;
        let mut groups = groups.unwrap_or_default();
        std::iter::once(&username)
            .chain(&groups)
            .try_for_each(|name| names::check(name, &self.allow_system_names))
            .map_err(Fault::Value)?;
        groups.push(namespace_group(target.namespace()));

        let audience = match &self.audience {
            Some(audience) => {
                checked_audience(audience.string(scope).map_err(failed("audience"))?, target).map_err(Fault::Value)?
            }
            None => target.audience(),
        };
        let is_tenant = target.namespace() == targets::BREVET && target.secret() == AdminRole::Tenant.name();
        let namespaces = self.namespaces.as_ref().filter(|_| is_tenant).map(|namespaces| namespaces.strings(scope));
        let namespaces = namespaces.transpose().map_err(failed("namespaces"))?.unwrap_or_default();
        Ok(Identity { username, groups, audience, namespaces: tenant_namespaces(namespaces).map_err(Fault::Value)? })
    }
}

fn checked_audience(audience: String, target: &Target) -> Result<String, String> {
    if audience.is_empty()
        || audience.len() > names::LONGEST
        || audience.trim() != audience
        || audience.contains(is_unprintable)
    {
        return Err(format!(
            "the audience {} is empty, too long, or holds a character that cannot be seen",
            quoted(&audience)
        ));
    }
    // An audience built from claims must not reach what a wildcard cannot.
    match targets::reserved_prefix(&audience) {
        Some(prefix) if target.reserved_prefix() != Some(prefix) => {
            Err(format!("the audience {} starts with {prefix}, which is reserved for the platform", quoted(&audience)))
        }
        _ => Ok(audience),
    }
}
