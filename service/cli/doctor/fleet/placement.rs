//! Whether each member's list of namespaces is in force, and what lies outside it.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{outside::Seen, row::Row};
use crate::{
    cli::{
        fleet::{apiserver::Apiserver, objects::Name},
        kube_api::sanitized,
        placement::control_plane::{self, Installed, OutOfBounds},
    },
    domain::placement::{List, Lists},
};

/// For one member. A count stands for the rest.
const MOST_LISTED: usize = 100;

/// What is read once for the whole fleet.
pub struct Placement {
    lists: Lists,
    installed: Installed,
    /// By member: how many bindings pass over it, and the first of them.
    passed_over: BTreeMap<String, (usize, Name)>,
}

impl Placement {
    pub async fn gather(karmada: &Apiserver, fleet: &BTreeMap<String, Seen>) -> Result<Self> {
        let mut lists = Lists::default();
        for member in fleet.values().filter_map(|seen| seen.member.as_ref()) {
            let list =
                member.namespaces.as_ref().map(|open| List::new(open, &member.cluster_scoped, member.audit_only));
            lists.add(&member.name, list.transpose().map_err(anyhow::Error::msg)?);
        }
        let mut passed_over = BTreeMap::new();
        if lists.listed().next().is_some() {
            for (binding, member) in control_plane::passing_over(karmada, &lists).await? {
                passed_over.entry(member.to_owned()).or_insert((0, binding)).0 += 1;
            }
        }
        Ok(Self { lists, installed: control_plane::installed(karmada).await?, passed_over })
    }

    pub async fn examine(&self, row: &mut Row, seen: &Seen, karmada: &Apiserver) {
        let (name, Some(cluster)) = (row.name.clone(), &seen.cluster) else { return };
        let join = format!("run `brevet join {name}`");
        let (is_covered, is_tainted) = (self.installed.members.contains(&name), control_plane::is_tainted(cluster));
        let Some(list) = self.lists.get(&name) else {
            if is_covered || is_tainted {
                row.warn(
                    "list-left-over",
                    "it has no `namespaces`, but the control plane still treats it as if it had",
                    join,
                );
            }
            return;
        };
        if !is_covered {
            row.fail(
                "list-not-enforced",
                "the placement webhooks do not cover it, so every namespace can reach it",
                &join,
            );
        } else if let Err(why) = control_plane::probe(karmada, &name, list.audit_only, true).await {
            row.fail("list-not-enforced", format!("{why:#}"), format!("{join}, if need be with --webhook-url"));
        } else if !is_tainted {
            row.warn(
                "not-tainted",
                "its Cluster lacks the taint that keeps the scheduler off it while Brevet is down",
                &join,
            );
        }
        if list.audit_only {
            row.warn("list-audit-only", "its list is only audited", format!("remove `auditOnly`, and {join}"));
        }
        if let Some((count, first)) = self.passed_over.get(&name).filter(|_| is_tainted) {
            let message =
                format!("bindings that it is open to were last written before it was: {count}, such as {first}");
            row.warn("passed-over", message, &join);
        }
        match control_plane::out_of_bounds(karmada, &name, list).await {
            Ok(found) => report(row, &found),
            Err(why) => {
                row.skip("works-not-listed", format!("{why:#}"), "use an admin's kubeconfig for the control plane")
            }
        }
    }
}

fn report(row: &mut Row, found: &[OutOfBounds]) {
    let fix = "open the member to it, or take it off the member as docs/placement.md says under \"Changing a list\"";
    for OutOfBounds { work, object, reason } in found.iter().take(MOST_LISTED) {
        row.warn("out-of-bounds", sanitized(&format!("{object} is placed on it by {work}, but {reason}")), fix);
    }
    if found.len() > MOST_LISTED {
        row.warn("out-of-bounds", format!("so are {} more Works", found.len() - MOST_LISTED), fix);
    }
}
