//! The `clusters` section.

use anyhow::{Result, ensure};

use super::{
    FilesToRead, Problems,
    callers::Callers,
    file::{ClusterEntry, ConfigFile},
    problems::Names,
    rules::patterns,
    server::MAX_STALENESS,
};
use crate::domain::{
    authorization::{AgentPolicy, guard::Guard},
    feed::Staleness,
    karmada::{CLUSTERS_NAMESPACE, IMPERSONATOR_SUFFIX},
    policy::{Cluster, Clusters},
    targets::{self, Pattern, Target},
    time::Span,
};

/// What a cluster's webhooks need, beyond which tokens it accepts.
pub struct ClusterSettings {
    pub callers: Callers,
    /// `None` unless `agents: true`.
    pub agents: Option<AgentPolicy>,
    /// What the gate does with agents. `None` unless `agents: true`.
    pub guard: Option<Guard>,
    pub audit_only: bool,
    /// A `brevet:` group may arrive without its token's state.
    pub proxied: bool,
    pub staleness: Staleness,
    /// On a follower that has not heard from its server yet, and so cannot tell what agents may do.
    pub is_unknown: bool,
}

/// A cluster has the same position in both results, unless there is a problem. A config with one is never used.
pub(super) fn compile(
    file: &ConfigFile,
    files_to_read: FilesToRead,
    problems: &mut Problems,
) -> (Clusters, Vec<ClusterSettings>) {
    let count = file.clusters.len();
    let (mut accepting, mut all_settings) = (Vec::with_capacity(count), Vec::with_capacity(count));
    let (mut names, server_staleness) = (Names::default(), file.max_staleness.unwrap_or(MAX_STALENESS));
    for entry in &file.clusters {
        let place = entry.origin.place("cluster", &entry.name);
        let can_see_certificates = entry.caller_ca_file.is_none() || file.tls.is_some();
        problems.require(
            can_see_certificates,
            &place,
            "callerCaFile needs tls: a proxy would hide the caller's certificate",
        );
        let cluster = problems.keep(&place, cluster(entry));
        let impersonator = Target::new(CLUSTERS_NAMESPACE, &format!("{}{IMPERSONATOR_SUFFIX}", entry.name)).ok();
        let is_member = cluster.as_ref().zip(impersonator).is_some_and(|(cluster, target)| cluster.accepts(&target));
        accepting.extend(cluster);
        all_settings.extend(problems.keep(&place, settings(entry, is_member, server_staleness, files_to_read)));
        names.claim(&place, problems);
    }
    (Clusters::new(accepting), all_settings)
}

fn settings(
    entry: &ClusterEntry,
    is_member: bool,
    server_staleness: Span,
    files_to_read: FilesToRead,
) -> Result<ClusterSettings> {
    ensure!(
        [entry.max_staleness, entry.agent_max_staleness].iter().flatten().all(|span| span.seconds() >= 1),
        "maxStaleness and agentMaxStaleness must be at least 1s"
    );
    let tokens = entry.max_staleness.unwrap_or(server_staleness);
    ensure!(
        entry.authorizes || !(entry.agents || entry.audit_only),
        "agents and auditOnly need `authorizes: true`, and an apiserver that calls the authorization webhook"
    );
    ensure!(
        entry.agents || (!entry.agents_register && entry.agent_grants.is_empty()),
        "agentsRegister and agentGrants need `agents: true`"
    );
    ensure!(
        entry.agents || (!entry.agents_via_gate && entry.agent_cluster_fields.is_empty()),
        "agentsViaGate and agentClusterFields need `agents: true`"
    );
    let guard = entry.agents.then(|| Guard::new(entry.agents_via_gate, entry.audit_only, &entry.agent_cluster_fields));
    let agents = entry.agents.then(|| AgentPolicy::new(entry.agents_register, &entry.agent_grants));
    Ok(ClusterSettings {
        callers: Callers::load(entry, files_to_read != FilesToRead::ConfigOnly)?,
        agents: agents.transpose().map_err(anyhow::Error::msg)?,
        guard: guard.transpose().map_err(anyhow::Error::msg)?,
        audit_only: entry.audit_only,
        proxied: entry.proxied.unwrap_or(is_member),
        staleness: Staleness { tokens, agents: entry.agent_max_staleness.unwrap_or(tokens) },
        is_unknown: false,
    })
}

fn cluster(entry: &ClusterEntry) -> Result<Cluster> {
    let name = &entry.name;
    targets::check_cluster(name)?;
    ensure!(!name.ends_with(IMPERSONATOR_SUFFIX), "this name would collide with another cluster's impersonator Secret");
    let accepts = patterns(&entry.accepted()).map_err(anyhow::Error::msg)?;
    ensure!(accepts.iter().all(|pattern| pattern.cluster().is_none()), "accepts takes no @cluster: only rules do");
    ensure!(!accepts.iter().any(Pattern::is_brevets), "no cluster may accept a brevet/ target");
    Ok(Cluster { name: name.clone(), accepts, authorizes: entry.authorizes })
}
