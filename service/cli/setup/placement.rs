//! The webhooks that enforce `members[].namespaces`, for a control plane whose members have any.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};

use super::{options::Host, plan::Plan, site::Site};
use crate::cli::placement::webhooks;

/// They call the full servers also where the apiserver has a sidecar, since that one does not know every member.
pub fn plan(site: &Site<'_>, plan: &mut Plan) -> Result<()> {
    let (name, brevet) = (&site.cluster.name, &site.brevet);
    let lists = site.config.members.placement(name).into_iter().flat_map(|lists| lists.listed());
    let members: BTreeSet<_> = lists.map(|(member, _)| member.to_owned()).collect();
    if members.is_empty() {
        return Ok(());
    }
    ensure!(
        brevet.is_tls(),
        "members have `namespaces`, and an admission webhook must be https: give --server an https URL"
    );
    let client = webhooks::client_config(brevet.url(), name, brevet.ca.as_deref());
    let configurations = webhooks::configurations(&members, &client)?;
    let file = plan.yaml("placement-webhooks.yaml", "keeps each member to its namespaces", &configurations)?;
    plan.apply("Turn on the placement webhooks. `brevet join` keeps them up to date from now on:", name, &file);
    let demands_credential = site.cluster.caller_token_file.is_some() || site.cluster.caller_ca_file.is_some();
    if demands_credential && site.options.host != Host::Apiserver {
        plan.warn(format!(
            "the apiserver must show the cluster's caller credential to {}: give it --admission-control-config-file, \
             with a kubeconfig for both ValidatingAdmissionWebhook and MutatingAdmissionWebhook",
            brevet.host_and_port()
        ));
    }
    Ok(())
}
