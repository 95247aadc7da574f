//! The `clusters` section.

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::{
    Problems, Reach,
    callers::Callers,
    file::{ClusterEntry, ConfigFile},
    rules::patterns,
};
use crate::{
    policy::{Cluster, Clusters},
    support::text::quoted,
    targets::{self, Pattern},
};

/// What a cluster's webhooks need, beyond which tokens it accepts.
pub struct ClusterSettings {
    pub callers: Callers,
}

pub(super) fn compile(
    file: &ConfigFile,
    reach: Reach,
    problems: &mut Problems,
) -> (Clusters, HashMap<String, ClusterSettings>) {
    let (mut accepting, mut by_name) = (Vec::new(), HashMap::default());
    for entry in &file.clusters {
        let place = format!("cluster {}", quoted(&entry.name));
        let can_see_certificates = entry.caller_ca_file.is_none() || file.tls.is_some();
        problems.require(
            can_see_certificates,
            &place,
            "callerCaFile needs tls: a proxy would hide the caller's certificate",
        );
        accepting.extend(problems.keep(&place, cluster(entry)));
        if let Some(settings) = problems.keep(&place, settings(entry, reach)) {
            problems.require(
                by_name.insert(entry.name.clone(), settings).is_none(),
                &place,
                "another cluster has this name",
            );
        }
    }
    (Clusters::new(accepting), by_name)
}

fn settings(entry: &ClusterEntry, reach: Reach) -> Result<ClusterSettings> {
    Ok(ClusterSettings { callers: if reach == Reach::ConfigOnly { Callers::default() } else { Callers::load(entry)? } })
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
