//! Where Karmada keeps what belongs to a member, and how to read its Cluster.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::{
    apiserver::Apiserver,
    objects::{CLUSTER, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, Name, ROLE, ROLE_BINDING, SECRET, annotation, items, text},
    wait,
};
pub use crate::domain::karmada::{CLUSTERS_NAMESPACE, execution_namespace};
use crate::{
    cli::kube_api::sanitized,
    domain::{
        karmada::{IMPERSONATOR_SUFFIX, secret_names},
        time::Span,
    },
    server::members::Mode,
};

/// Holds the agent or the gate in a member.
pub const SYSTEM_NAMESPACE: &str = "karmada-system";
/// The projector fills the Secrets that have this label.
pub const TOKEN_LABEL: &str = "brevet.dev/token";
/// The annotation that has it fill another key than `token`.
pub const KEY: &str = "brevet.dev/key";

/// Refuses a cluster that is no control plane, which happens when two kubeconfigs are swapped.
pub async fn check_control_plane(karmada: &Apiserver) -> Result<()> {
    ensure!(
        karmada.document(&format!("/apis/{}", CLUSTER.0)).await?.is_some(),
        "{} serves no Clusters, so it is not karmada-apiserver: name that with --kubeconfig or --karmada-context",
        karmada.api.url
    );
    Ok(())
}

/// A member's two Secrets on the control plane: Karmada's own, and that of the cluster proxy.
///
/// A Cluster's `spec` names them too, but an agent can write it, so no Secret is ever read or deleted by that name.
pub fn secrets(member: &str) -> [Name; 2] {
    secret_names(member).map(|name| SECRET.within(CLUSTERS_NAMESPACE, &name))
}

/// The member that one of those Secrets is for.
pub fn member_of(secret: &str) -> &str {
    secret.strip_suffix(IMPERSONATOR_SUFFIX).unwrap_or(secret)
}

pub fn is_projected(secret: &Value) -> bool {
    secret["metadata"]["labels"][TOKEN_LABEL] == "true"
}

/// Whether the token that Karmada reads from this Secret is Brevet's.
pub fn is_switched(secret: &Value) -> bool {
    is_projected(secret) && annotation(secret, KEY).is_none()
}

/// What `karmadactl register` gives an agent on the control plane.
pub fn agent_rbac(member: &str) -> [Name; 6] {
    let [all, secret, work] = ["", "-secret", "-work"].map(|suffix| format!("system:karmada:{member}:agent{suffix}"));
    let works = execution_namespace(member);
    [
        CLUSTER_ROLE_BINDING.named(&all),
        CLUSTER_ROLE.named(&all),
        ROLE_BINDING.within(CLUSTERS_NAMESPACE, &secret),
        ROLE.within(CLUSTERS_NAMESPACE, &secret),
        ROLE_BINDING.within(&works, &work),
        ROLE.within(&works, &work),
    ]
}

pub fn mode_of(cluster: &Value) -> Mode {
    if cluster["spec"]["syncMode"] == "Pull" { Mode::Pull } else { Mode::Push }
}

/// Why a Cluster is not Ready, or `None` if it is.
pub fn unreadiness(cluster: &Value) -> Option<String> {
    match items(&cluster["status"]["conditions"]).iter().find(|condition| condition["type"] == "Ready") {
        Some(condition) if condition["status"] == "True" => None,
        Some(condition) => Some(sanitized(text(&condition["message"]))),
        None => Some("it has no status yet".to_owned()),
    }
}

pub async fn wait_until_ready(karmada: &Apiserver, member: &str, timeout: Span) -> Result<()> {
    wait::until(timeout, async || {
        let Some(cluster) = karmada.get(&CLUSTER.named(member)).await? else { bail!("the Cluster is gone") };
        unreadiness(&cluster).map_or(Ok(()), |why| bail!("the Cluster is not Ready: {why}"))
    })
    .await
}
