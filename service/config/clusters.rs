//! The `clusters` section.

use std::collections::HashSet;

use anyhow::{Result, ensure};

use super::{
    Problems, Reach,
    callers::Callers,
    file::{ClusterEntry, ConfigFile},
    rules::patterns,
};
use crate::{
    agents::AgentPolicy,
    policy::{Cluster, Clusters},
    support::text::quoted,
    targets::{self, Pattern, Target},
};

/// What a cluster's webhooks need, beyond which tokens it accepts.
pub struct ClusterSettings {
    pub callers: Callers,
    /// `None` unless `agents: true`.
    pub agents: Option<AgentPolicy>,
    pub audit_only: bool,
    /// A `brevet:` group may arrive without its token's state.
    pub proxied: bool,
}

/// The two lists are in step unless there is a problem, and a config with one is never used.
pub(super) fn compile(file: &ConfigFile, reach: Reach, problems: &mut Problems) -> (Clusters, Vec<ClusterSettings>) {
    let (mut accepting, mut all_settings, mut names) = (Vec::new(), Vec::new(), HashSet::new());
    for entry in &file.clusters {
        let place = format!("cluster {}", quoted(&entry.name));
        let can_see_certificates = entry.caller_ca_file.is_none() || file.tls.is_some();
        problems.require(
            can_see_certificates,
            &place,
            "callerCaFile needs tls: a proxy would hide the caller's certificate",
        );
        let cluster = problems.keep(&place, cluster(entry));
        let impersonator = Target::new("karmada-cluster", &format!("{}-impersonator", entry.name)).ok();
        let is_member = cluster.as_ref().zip(impersonator).is_some_and(|(cluster, target)| cluster.accepts(&target));
        accepting.extend(cluster);
        all_settings.extend(problems.keep(&place, settings(entry, is_member, reach)));
        problems.require(names.insert(&entry.name), &place, "another cluster has this name");
    }
    (Clusters::new(accepting), all_settings)
}

fn settings(entry: &ClusterEntry, is_member: bool, reach: Reach) -> Result<ClusterSettings> {
    ensure!(
        entry.authorizes || !(entry.agents || entry.audit_only),
        "agents and auditOnly need `authorizes: true`, and an apiserver that calls the authorization webhook"
    );
    ensure!(
        entry.agents || (!entry.agents_register && entry.agent_grants.is_empty()),
        "agentsRegister and agentGrants need `agents: true`"
    );
    let agents = entry.agents.then(|| AgentPolicy::new(entry.agents_register, &entry.agent_grants));
    Ok(ClusterSettings {
        callers: if reach == Reach::ConfigOnly { Callers::default() } else { Callers::load(entry)? },
        agents: agents.transpose().map_err(anyhow::Error::msg)?,
        audit_only: entry.audit_only,
        proxied: entry.proxied.unwrap_or(is_member),
    })
}

fn cluster(entry: &ClusterEntry) -> Result<Cluster> {
    let name = &entry.name;
    targets::check_cluster(name)?;
    ensure!(!name.ends_with("-impersonator"), "this name would collide with another cluster's impersonator Secret");
    let default = || vec![format!("karmada-cluster/{name}"), format!("karmada-cluster/{name}-impersonator")];
    let accepts = patterns(&entry.accepts.clone().unwrap_or_else(default)).map_err(anyhow::Error::msg)?;
    ensure!(accepts.iter().all(|pattern| pattern.cluster().is_none()), "accepts takes no @cluster: only rules do");
    ensure!(!accepts.iter().any(Pattern::is_brevets), "no cluster may accept a brevet/ target");
    Ok(Cluster { name: name.clone(), accepts, authorizes: entry.authorizes })
}
