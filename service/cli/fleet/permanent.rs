//! The service-account tokens in a member that never expire, and which of them Karmada made.

use anyhow::Result;
use serde_json::Value;

use super::{
    apiserver::Apiserver,
    karmada::CLUSTERS_NAMESPACE,
    objects::{
        CLUSTER_ROLE, CLUSTER_ROLE_BINDING, Name, ROLE_BINDING, SECRET, SERVICE_ACCOUNT, annotation, items, text,
    },
};

const IMPERSONATOR: &str = "karmada-impersonator";

pub struct PermanentToken {
    pub secret: Name,
    pub account: String,
}

/// Every such token in the cluster. No Secret's data is read.
pub async fn tokens(cluster: &Apiserver) -> Result<Vec<PermanentToken>> {
    let secrets = cluster.list(SECRET, None, &[("fieldSelector", "type=kubernetes.io/service-account-token")]).await?;
    let token = |secret: &Value| PermanentToken {
        secret: Name::of(secret),
        account: annotation(secret, "kubernetes.io/service-account.name").unwrap_or_default().to_owned(),
    };
    Ok(secrets.iter().map(token).collect())
}

/// One line for each such token, with the roles that are bound to its account.
pub async fn described(cluster: &Apiserver) -> Result<Vec<String>> {
    let tokens = tokens(cluster).await?;
    if tokens.is_empty() {
        return Ok(Vec::new());
    }
    let bindings = [cluster.list(CLUSTER_ROLE_BINDING, None, &[]).await?, cluster.list(ROLE_BINDING, None, &[]).await?];
    let describe = |token: &PermanentToken| {
        let roles: Vec<String> = bindings.iter().flatten().filter(|each| token.is_bound_by(each)).map(role).collect();
        format!("{} ({})", token.secret, if roles.is_empty() { "no role".to_owned() } else { roles.join(", ") })
    };
    Ok(tokens.iter().map(describe).collect())
}

/// What `karmadactl join` or an agent made for this member, in the order in which to delete it. The cluster must be
/// known to be that member, since the impersonator's account has the same name in every one.
pub async fn made_by_karmada(cluster: &Apiserver, member: &str) -> Result<Vec<Name>> {
    let own = format!("karmada-{member}");
    let mut accounts = vec![own.as_str()];
    accounts.extend((!serves_others(cluster, member).await?).then_some(IMPERSONATOR));
    let is_karmadas = |token: &PermanentToken| {
        token.secret.namespace.as_deref() == Some(CLUSTERS_NAMESPACE) && accounts.contains(&token.account.as_str())
    };
    let secrets = tokens(cluster).await?.into_iter().filter(is_karmadas).map(|token| token.secret);
    // The accounts go first: an old Kubernetes makes a new token for an account that has none.
    let role = format!("karmada-controller-manager:{own}");
    let accounts = accounts.iter().map(|account| SERVICE_ACCOUNT.within(CLUSTERS_NAMESPACE, account));
    let rbac = [CLUSTER_ROLE_BINDING.named(&role), CLUSTER_ROLE.named(&role)];
    Ok(cluster.existing(accounts.chain(rbac)).await?.into_iter().chain(secrets).collect())
}

/// Whether the cluster is also a member under another name. All of its control planes share one impersonator.
pub async fn serves_others(cluster: &Apiserver, member: &str) -> Result<bool> {
    let accounts = cluster.list(SERVICE_ACCOUNT, Some(CLUSTERS_NAMESPACE), &[]).await?;
    let mut names = accounts.iter().filter_map(|account| text(&account["metadata"]["name"]).strip_prefix("karmada-"));
    Ok(names.any(|name| name != member && name != "impersonator"))
}

impl PermanentToken {
    /// Groups that hold every account, such as `system:authenticated`, say nothing about this one and are left out.
    fn is_bound_by(&self, binding: &Value) -> bool {
        let namespace = self.secret.namespace.as_deref().unwrap_or_default();
        items(&binding["subjects"]).iter().any(|subject| {
            let name = text(&subject["name"]);
            match text(&subject["kind"]) {
                "ServiceAccount" => {
                    let within = subject["namespace"].as_str().or(binding["metadata"]["namespace"].as_str());
                    name == self.account && within == Some(namespace)
                }
                "User" => name == format!("system:serviceaccount:{namespace}:{}", self.account),
                _ => name == format!("system:serviceaccounts:{namespace}"),
            }
        })
    }
}

fn role(binding: &Value) -> String {
    let name = text(&binding["roleRef"]["name"]);
    binding["metadata"]["namespace"].as_str().map_or(name.to_owned(), |namespace| format!("{name} in {namespace}"))
}
