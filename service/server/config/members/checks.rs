//! The mistakes that one member's entry can have by itself.

use anyhow::{Result, bail, ensure};
use url::Url;

use super::IN_CLUSTER_ISSUER;
use crate::{
    domain::{karmada::IMPERSONATOR_SUFFIX, placement::List, targets, text::quoted},
    server::config::{
        file::ClusterEntry,
        fleet::{MemberEntry, Mode},
        print,
    },
};

/// Checks a member's name as Karmada will, and that no name which is made from it means something else.
pub fn check_name(name: &str, mode: Mode) -> Result<()> {
    ensure!(
        name.len() <= 48 && targets::check_namespace(name).is_ok(),
        "Karmada takes a name of at most 48 lower-case letters, digits and inner dashes"
    );
    ensure!(!name.ends_with(IMPERSONATOR_SUFFIX), "this name would collide with another cluster's impersonator Secret");
    ensure!(
        mode == Mode::Push || name != "rbac-generator",
        "the agent of this name would be the user that holds every right in Karmada"
    );
    Ok(())
}

/// Whether this is a name by which every pod reaches the apiserver of its own cluster.
pub fn is_in_cluster(url: &str) -> bool {
    let Some(host) = Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned)) else { return false };
    let labels: Vec<&str> = host.trim_end_matches('.').split('.').collect();
    matches!(labels[..], ["kubernetes"] | ["kubernetes", "default"] | ["kubernetes", "default", "svc", ..])
}

pub fn list(entry: &MemberEntry, control_plane: &ClusterEntry) -> Result<Option<List>> {
    let Some(namespaces) = &entry.namespaces else {
        ensure!(entry.cluster_scoped.is_empty(), "clusterScoped needs `namespaces`, without which everything is open");
        return Ok(None);
    };
    let audit_only = entry.audit_only || control_plane.audit_only;
    List::new(namespaces, &entry.cluster_scoped, audit_only).map(Some).map_err(anyhow::Error::msg)
}

pub fn check_push(entry: &MemberEntry) -> Result<()> {
    let keys = [
        ("issuer", entry.issuer.is_some()),
        ("jwksFile", entry.jwks_file.is_some()),
        ("jwksUri", entry.jwks_uri.is_some()),
        ("caFile", entry.ca_file.is_some()),
        ("trust", entry.trust.is_some()),
        ("subject", entry.subject.is_some()),
    ];
    match keys.into_iter().find(|(_, is_set)| *is_set) {
        Some((key, _)) => bail!("{key} is for a pull member: a push member's tokens go to `karmada.projector`"),
        None => Ok(()),
    }
}

pub fn check_pull(entry: &MemberEntry, control_plane: &ClusterEntry) -> Result<()> {
    ensure!(
        entry.max_staleness.is_none(),
        "a pull member's token is for the control plane: set agentMaxStaleness on the cluster {}",
        quoted(&control_plane.name)
    );
    if let Some(key) = print::written(&entry.cluster_keys())?.keys().next() {
        bail!("{key} is for a push member: if this member's apiserver asks Brevet too, add it under `clusters`");
    }
    ensure!(
        control_plane.agents,
        "the agent would have no rights: set `authorizes: true` and `agents: true` on the cluster {}",
        quoted(&control_plane.name)
    );
    entry.subject.as_deref().map(check_subject).transpose()?;
    if entry.trust.is_some() {
        let has_keys = entry.jwks_file.is_some() || entry.jwks_uri.is_some() || entry.ca_file.is_some();
        ensure!(!has_keys && entry.issuer.is_none(), "trust takes the place of issuer, jwksFile, jwksUri and caFile");
        // Several members could share the trust, and the default would give one account the token of each.
        ensure!(entry.subject.is_some(), "with trust, say which `subject` is this member's agent");
        return Ok(());
    }
    let fetched_from = entry.jwks_uri.as_deref().or(entry.issuer.as_deref()).unwrap_or(IN_CLUSTER_ISSUER);
    ensure!(
        entry.jwks_file.is_some() || !is_in_cluster(fetched_from),
        "at {} Brevet would find the keys of its own cluster: save the member's keys with `kubectl get --raw \
         /openid/v1/jwks` and set jwksFile, or set an issuer or a jwksUri that leads to the member",
        quoted(fetched_from)
    );
    Ok(())
}

pub fn check_subject(subject: &str) -> Result<()> {
    ensure!(!subject.is_empty() && subject.trim() == subject, "subject is empty or has space around it");
    Ok(())
}
