//! An included file and the keys for a Karmada fleet, as written. The comments here become their JSON Schema.

use std::{fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;

use super::{BlockEntry, ClusterEntry, RuleEntry, TestEntry, TrustEntry};
use crate::{
    domain::{authorization::Grant, time::Span},
    server::config::problems::{Origin, with_lines},
};

/// A file that the configuration of `brevet serve` includes. Relative paths start at this file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "Brevet included file")]
pub struct IncludedFile {
    /// The issuers whose JWTs may be exchanged.
    #[serde(default, deserialize_with = "with_lines")]
    pub trust: Vec<TrustEntry>,
    /// They come after the rules of the main file, and of the included files whose names come first.
    #[serde(default, deserialize_with = "with_lines")]
    pub rules: Vec<RuleEntry>,
    /// The apiservers that may ask about tokens.
    #[serde(default, deserialize_with = "with_lines")]
    pub clusters: Vec<ClusterEntry>,
    /// Karmada's member clusters.
    #[serde(default, deserialize_with = "with_lines")]
    pub members: Vec<MemberEntry>,
    /// Nothing that matches one works or is issued while it stands here.
    #[serde(default, deserialize_with = "with_lines")]
    pub blocks: Vec<BlockEntry>,
    /// Run against the whole configuration.
    #[serde(default, deserialize_with = "with_lines")]
    pub tests: Vec<TestEntry>,
    #[serde(default, rename = "include", alias = "karmada", deserialize_with = "only_in_the_main_file")]
    #[schemars(skip)]
    _misplaced: (),
}

/// What all members have in common.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KarmadaEntry {
    /// The control plane's name in `clusters`.
    pub cluster: String,
    /// Who fills the Secrets of push members. Required if there is one.
    pub projector: Option<ProjectorEntry>,
}

/// What differs from `karmada` for one member.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct KarmadaOverride {
    /// The control plane's name in `clusters`. Default: that of `karmada`.
    pub cluster: Option<String>,
    /// Who fills a push member's Secrets. Default: that of `karmada`, if the control plane is the same.
    pub projector: Option<ProjectorEntry>,
}

/// The JWT of a projector.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ProjectorEntry {
    /// The name in `trust` that accepts it.
    pub trust: String,
    /// Its `sub`, such as system:serviceaccount:karmada-system:brevet-projector.
    pub subject: String,
}

/// With `push`, the control plane calls the member's apiserver. With `pull`, the member's agent calls the control plane.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    // Karmada's own `syncMode` has the capital letter.
    #[serde(alias = "Push")]
    Push,
    #[serde(alias = "Pull")]
    Pull,
}

/// A push member stands for a cluster and a rule, and a pull member for a trust and a rule.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct MemberEntry {
    /// The name of its Cluster in Karmada.
    pub name: String,
    pub mode: Mode,
    pub karmada: Option<KarmadaOverride>,

    /// Only these namespaces may place work on it. `*` matches any part of a name. Default: all may.
    #[serde(default, deserialize_with = "closed_if_empty")]
    pub namespaces: Option<Vec<String>>,
    /// With `namespaces`: the cluster-scoped objects that may be placed on it, as Kind.group or Kind.group/name.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    pub cluster_scoped: Vec<String>,

    /// Pull: the issuer of its service-account tokens. Default: https://kubernetes.default.svc.cluster.local, which
    /// needs jwksFile or jwksUri.
    pub issuer: Option<String>,
    /// Pull: that issuer's keys, if Brevet cannot reach it.
    pub jwks_file: Option<PathBuf>,
    /// Pull: where those keys are, if the issuer has no discovery.
    pub jwks_uri: Option<String>,
    /// Pull: the CA of the issuer's TLS certificate, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Pull: in place of the four keys above, a name in `trust` that has the member's keys already, as when the member
    /// is the cluster that runs the projector.
    pub trust: Option<String>,
    /// Pull: the `sub` that gets the agent's token. Default: system:serviceaccount:karmada-system:brevet-projector.
    pub subject: Option<String>,

    /// Push: patterns of the targets that it accepts besides Karmada's two.
    pub accepts: Option<Vec<String>>,
    /// Push: as for a cluster.
    #[serde(default)]
    pub authorizes: bool,
    /// Push: as for a cluster.
    #[serde(default)]
    pub agents: bool,
    /// Push: as for a cluster.
    #[serde(default)]
    pub agents_via_gate: bool,
    /// Push: as for a cluster.
    #[serde(default)]
    pub agents_register: bool,
    /// Push: as for a cluster.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    pub agent_cluster_fields: Vec<String>,
    /// Push: as for a cluster.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    pub agent_grants: Vec<Grant>,
    /// With `namespaces`: only log what the list would refuse. Push, with `authorizes`: also as for a cluster.
    #[serde(default)]
    pub audit_only: bool,
    /// Push: as for a cluster.
    pub proxied: Option<bool>,
    /// Push: as for a cluster.
    pub caller_token_file: Option<PathBuf>,
    /// Push: as for a cluster.
    pub caller_ca_file: Option<PathBuf>,
    /// Push: as for a cluster.
    #[serde(default, deserialize_with = "crate::infra::yaml::list")]
    pub follower_token_hashes: Vec<String>,
    /// Push: as for a cluster. For pull members, set agentMaxStaleness on the control plane.
    pub max_staleness: Option<Span>,
    /// Push: as for a cluster.
    pub agent_max_staleness: Option<Span>,

    #[serde(skip)]
    pub origin: Origin,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Push { "push" } else { "pull" })
    }
}

impl MemberEntry {
    /// A cluster with no name, and the keys that the member shares with one. `flatten` would save listing them, but it
    /// loses the line and the suggestion in the error about an unknown key.
    pub fn cluster_keys(&self) -> ClusterEntry {
        ClusterEntry {
            accepts: self.accepts.clone(),
            authorizes: self.authorizes,
            agents: self.agents,
            agents_via_gate: self.agents_via_gate,
            agents_register: self.agents_register,
            agent_cluster_fields: self.agent_cluster_fields.clone(),
            agent_grants: self.agent_grants.clone(),
            audit_only: self.audit_only && (self.authorizes || self.namespaces.is_none()),
            proxied: self.proxied,
            caller_token_file: self.caller_token_file.clone(),
            caller_ca_file: self.caller_ca_file.clone(),
            follower_token_hashes: self.follower_token_hashes.clone(),
            max_staleness: self.max_staleness,
            agent_max_staleness: self.agent_max_staleness,
            ..ClusterEntry::default()
        }
    }
}

/// Deleting the last entry of a list leaves null in YAML, and that must not open the member to everybody.
fn closed_if_empty<'de, D: Deserializer<'de>>(list: D) -> Result<Option<Vec<String>>, D::Error> {
    crate::infra::yaml::list(list).map(Some)
}

fn only_in_the_main_file<'de, D: Deserializer<'de>>(_: D) -> Result<(), D::Error> {
    Err(de::Error::custom("only the main file may have `include` and `karmada`: move this key there"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_takes_every_key_of_a_cluster() {
        let (member, cluster) = (schemars::schema_for!(MemberEntry), schemars::schema_for!(ClusterEntry));
        for key in cluster.as_value()["properties"].as_object().unwrap().keys() {
            assert!(member.as_value()["properties"].get(key).is_some(), "add {key} to MemberEntry and cluster_keys");
        }
    }
}
