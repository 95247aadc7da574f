//! What Brevet and Karmada keep in the member itself.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{
    cli::fleet::{
        access::Access,
        agent::Agent,
        apiserver::Apiserver,
        karmada::{self, CLUSTERS_NAMESPACE, SYSTEM_NAMESPACE},
        objects::{
            CLUSTER_ROLE, CLUSTER_ROLE_BINDING, DEPLOYMENT, MEMBER_LABEL, Name, ROLE, ROLE_BINDING, SECRET, SERVICE,
            SERVICE_ACCOUNT, items,
        },
        permanent,
        steps::Steps,
        wait,
    },
    domain::{karmada::push_user, time::Span},
    server::members::Mode,
};

pub struct Member {
    cluster: Apiserver,
    timeout: Span,
    agent: Option<Value>,
    /// In the order of deletion. An agent's Deployment is last, since it leads a later run to the rest.
    objects: Vec<Name>,
}

impl Member {
    /// The inner error says why the member is out of reach. `id` is that of its Cluster, if it has one.
    pub async fn inspect(access: &Access, name: &str, id: Option<&str>) -> Result<Result<Self, String>> {
        let Some(cluster) = access.member().await? else {
            return Ok(Err("neither --member-kubeconfig nor --member-context is given".to_owned()));
        };
        let found = match cluster.id().await {
            Ok(found) => found,
            Err(why) => return Ok(Err(format!("{why:#}"))),
        };
        ensure!(
            id.is_none_or(|id| id.is_empty() || id == found),
            "nothing has changed: the member's kubeconfig leads to another cluster than {name}"
        );
        // A member that answers with errors must not be able to stop its own removal.
        Ok(Self::list(cluster, name, id == Some(&found), access.timeout).await.map_err(|why| format!("{why:#}")))
    }

    pub fn has_agent(&self) -> bool {
        self.agent.is_some()
    }

    /// `is_vouched_for` says that the member's Cluster has this cluster's id.
    async fn list(cluster: Apiserver, name: &str, is_vouched_for: bool, timeout: Span) -> Result<Self> {
        let agent = Agent::find(&cluster, name).await?;
        let mut objects = Vec::new();
        let selector = format!("{MEMBER_LABEL}={name}");
        for kind in
            [CLUSTER_ROLE_BINDING, ROLE_BINDING, CLUSTER_ROLE, ROLE, SERVICE_ACCOUNT, SERVICE, SECRET, DEPLOYMENT]
        {
            objects.extend(cluster.list(kind, None, &[("labelSelector", &selector)]).await?.iter().map(Name::of));
        }
        objects.extend(agent.as_ref().map(Agent::name));
        // With no Cluster to vouch for it, only an object with the member's name shows that this is the right cluster.
        let account = SERVICE_ACCOUNT.within(CLUSTERS_NAMESPACE, &format!("karmada-{name}"));
        if is_vouched_for || !objects.is_empty() || cluster.get(&account).await?.is_some() {
            objects.splice(0..0, of_karmada(&cluster, name, agent.as_ref()).await?);
        }
        let last_of_each = objects.iter().enumerate().filter(|(index, name)| !objects[index + 1..].contains(name));
        let objects = last_of_each.map(|(_, name)| name.clone()).collect();
        Ok(Self { cluster, timeout, agent: agent.map(|agent| agent.deployment), objects })
    }

    pub fn add_to<'s>(&'s self, steps: &mut Steps<'s>) {
        if !self.objects.is_empty() {
            steps.add("Delete Karmada's rights and components in the member", self.clear()).listing(&self.objects);
        }
    }

    async fn clear(&self) -> Result<()> {
        self.cluster.delete(&self.objects).await?;
        let Some(agent) = &self.agent else { return Ok(()) };
        wait::until(self.timeout, async || {
            ensure!(self.cluster.pods_of(agent).await?.is_empty(), "the agent's pods are still stopping");
            Ok(())
        })
        .await?;
        // Until it stopped, the agent put back what its Works hold.
        self.cluster.delete(&self.objects).await
    }
}

/// For a member that cannot be reached.
pub fn what_remains(mode: Option<Mode>) -> String {
    let what = match mode {
        Some(Mode::Push) => "Karmada's roles and bindings, and the gate if it has one",
        Some(Mode::Pull) => "karmada-agent with its account, role and kubeconfig",
        None => "whatever `join` made there",
    };
    format!("{what} (labelled {MEMBER_LABEL}), and any permanent token from `karmadactl`, which still works")
}

/// What `karmadactl`, `brevet setup --mode` or Karmada itself made, which has no label of ours.
async fn of_karmada(cluster: &Apiserver, member: &str, agent: Option<&Agent>) -> Result<Vec<Name>> {
    let mut found = permanent::made_by_karmada(cluster, member).await?;
    let mut maybe = Vec::new();
    for (name, secret) in ["brevet-karmada", "brevet-karmada-impersonator"].into_iter().zip(karmada::secrets(member)) {
        let binding = cluster.get(&CLUSTER_ROLE_BINDING.named(name)).await?.unwrap_or_default();
        if matches!(items(&binding["subjects"]), [user] if user["name"] == push_user(&secret.name)) {
            maybe.extend([CLUSTER_ROLE.named(name), CLUSTER_ROLE_BINDING.named(name)]);
        }
    }
    if let Some(agent) = agent {
        maybe.extend(agent.kubeconfig_secret().into_iter().chain(agent.old_secret()));
        // Another account may serve other pods too.
        if agent.account() == SERVICE_ACCOUNT.within(SYSTEM_NAMESPACE, "karmada-agent-sa") {
            maybe.extend([
                CLUSTER_ROLE_BINDING.named("karmada-agent"),
                CLUSTER_ROLE.named("karmada-agent"),
                agent.account(),
            ]);
        }
    }
    // These two come as Works, which Karmada can no longer delete.
    if !permanent::serves_others(cluster, member).await? {
        maybe.extend([CLUSTER_ROLE_BINDING.named("karmada-impersonator"), CLUSTER_ROLE.named("karmada-impersonator")]);
    }
    found.extend(cluster.existing(maybe).await?);
    Ok(found)
}
