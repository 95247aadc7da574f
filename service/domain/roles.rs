//! The roles that may use the admin API. Each has a target of its own, which rules give like any other.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{
    targets::{self, BREVET},
    tokens::TokenFacts,
};

/// Few enough that a token and a query can hold them.
pub const MOST_NAMESPACES: usize = 500;
pub const TENANTS_SHARE: &str = "brevet/tenant";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum AdminRole {
    Admin,
    Auditor,
    Tenant,
}

impl AdminRole {
    /// From the highest to the lowest.
    pub const ALL: [Self; 3] = [Self::Admin, Self::Auditor, Self::Tenant];

    pub fn of(token: &TokenFacts<'_>) -> Option<Self> {
        Self::ALL.into_iter().find(|role| token.is_for_brevet(role.name()))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Auditor => "auditor",
            Self::Tenant => "tenant",
        }
    }

    pub fn target(self) -> String {
        format!("{BREVET}/{}", self.name())
    }
}

impl fmt::Display for AdminRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Those of these names that a tenant may look after, in order. A rule usually passes on all of a caller's groups, so
/// a name that is no namespace, or is one of the platform's, is left out and is no error.
pub fn tenant_namespaces(mut names: Vec<String>) -> Result<Vec<String>, String> {
    names.retain(|name| targets::check_namespace(name).is_ok() && !is_platform_namespace(name));
    names.sort();
    names.dedup();
    if names.len() > MOST_NAMESPACES {
        return Err(format!("a tenant may have {MOST_NAMESPACES} namespaces, and this one would have {}", names.len()));
    }
    Ok(names)
}

/// Whose share of a buffer, a queue or the inventory a token uses. That is its namespace's, but every tenant can get
/// `brevet/tenant` at will, and must not use up the room of the administrators' tokens that way.
pub fn share_of<'a>(namespace: &'a str, secret: &str) -> &'a str {
    if namespace == BREVET && secret == AdminRole::Tenant.name() { TENANTS_SHARE } else { namespace }
}

/// Brevet's, Kubernetes' and Karmada's own.
pub fn is_platform_namespace(name: &str) -> bool {
    targets::reserved_prefix(&format!("{name}-")).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_never_gets_a_namespace_of_the_platform_or_a_pattern() {
        let platform = ["brevet", "kube-system", "karmada-system", "karmada-cluster", "karmada-es-member1"];
        let names = platform.into_iter().chain(["team-b", "*", "Domain Users", "", "team-a", "team-b"]);
        assert_eq!(tenant_namespaces(names.map(str::to_owned).collect()).unwrap(), ["team-a", "team-b"]);
        assert!(tenant_namespaces((0..=MOST_NAMESPACES).map(|n| format!("n{n}")).collect()).is_err());
    }
}
