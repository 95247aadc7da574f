//! What the control plane holds for a member, and the two ways to delete its Cluster.

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use crate::{
    cli::{
        fleet::{
            apiserver::Apiserver,
            karmada::{self, CLUSTERS_NAMESPACE, SYSTEM_NAMESPACE},
            objects::{CLUSTER, LEASE, Name, WORK, items},
            steps::Steps,
            wait,
        },
        kube_api::sanitized,
        placement::control_plane::{self as placement, Installed},
    },
    domain::time::Span,
};

pub struct ControlPlane<'a> {
    karmada: Apiserver,
    name: &'a str,
    timeout: Span,
    pub cluster: Option<Value>,
    /// With the RBAC from `karmadactl register`.
    secrets: Vec<Name>,
    /// The member's Leases.
    leftovers: Vec<Name>,
    placement: Installed,
}

impl<'a> ControlPlane<'a> {
    pub async fn inspect(karmada: Apiserver, name: &'a str, timeout: Span) -> Result<Self> {
        let leases =
            [LEASE.within(CLUSTERS_NAMESPACE, name), LEASE.within(SYSTEM_NAMESPACE, &format!("karmada-agent-{name}"))];
        Ok(Self {
            cluster: karmada.get(&CLUSTER.named(name)).await?,
            secrets: karmada.existing(karmada::secrets(name).into_iter().chain(karmada::agent_rbac(name))).await?,
            leftovers: karmada.existing(leases).await?,
            placement: placement::installed(&karmada).await?,
            karmada,
            name,
            timeout,
        })
    }

    pub fn add_secrets<'s>(&'s self, steps: &mut Steps<'s>) {
        if !self.secrets.is_empty() {
            steps
                .add("Delete the member's Secrets and rights on the control plane", self.karmada.delete(&self.secrets))
                .listing(&self.secrets);
        }
    }

    pub fn add_leftovers<'s>(&'s self, steps: &mut Steps<'s>) {
        if self.cluster.is_none() {
            self.add_uncovering(steps);
        }
        if !self.leftovers.is_empty() {
            let work = self.karmada.delete(&self.leftovers);
            steps.add("Delete what remains of the member on the control plane", work).listing(&self.leftovers);
        }
    }

    pub fn add_deletion_with_workloads<'s>(&'s self, steps: &mut Steps<'s>) -> Result<()> {
        if let Some(why) = self.cluster.as_ref().and_then(karmada::unreadiness) {
            bail!(
                "Karmada cannot delete the workloads, since the Cluster is not Ready ({why}): leave them, or fix that"
            );
        }
        let title = "Delete the Cluster, and with it all workloads and namespaces that Karmada made in the member";
        self.add_deletion(steps, title, false);
        Ok(())
    }

    /// `is_cut_off` says that Karmada's rights or its agent are removed from the member before this step.
    pub fn add_deletion_without_workloads<'s>(&'s self, steps: &mut Steps<'s>, is_cut_off: bool) {
        if self.cluster.is_none() {
            return;
        }
        if !is_cut_off {
            steps.add("Wait until Karmada has lost touch with the member", self.wait_until_lost());
        }
        let title = "Delete the Cluster. Its workloads go on running in the member, and Karmada places them anew";
        self.add_deletion(steps, title, true);
    }

    /// No Work gets in once the Cluster is being deleted, so the placement webhooks can let the member go then. They must
    /// where Brevet stops answering them with the last member: on a verifying replica, or for a second control plane.
    fn add_deletion<'s>(&'s self, steps: &mut Steps<'s>, title: &str, keeps_workloads: bool) {
        let delete = async move {
            self.release_works(keeps_workloads).await?;
            self.karmada.delete(&[CLUSTER.named(self.name)]).await
        };
        steps.add(title, delete).listing([CLUSTER.named(self.name)]);
        self.add_uncovering(steps);
        steps.add("Wait until Karmada has removed it", self.wait_until_gone(keeps_workloads));
    }

    fn add_uncovering<'s>(&'s self, steps: &mut Steps<'s>) {
        placement::add_uncovering(steps, &self.karmada, &self.placement, self.name, self.timeout);
    }

    /// An agent that still runs would see its Works deleted, through a watch that outlives its token, and would delete
    /// the workloads. It deletes nothing while its Cluster is not Ready.
    async fn wait_until_lost(&self) -> Result<()> {
        wait::until(self.timeout, async || {
            let cluster = self.karmada.get(&CLUSTER.named(self.name)).await?;
            ensure!(
                cluster.is_none_or(|cluster| karmada::unreadiness(&cluster).is_some()),
                "the Cluster is still Ready. That ends within a minute, unless an agent has a credential that is not \
                 Brevet's: then stop that agent, or give the member's kubeconfig"
            );
            Ok(())
        })
        .await
    }

    async fn wait_until_gone(&self, keeps_workloads: bool) -> Result<()> {
        let name = CLUSTER.named(self.name);
        wait::until(self.timeout, async || {
            // Karmada's controllers put the finalizer back whenever they write a Work.
            self.release_works(keeps_workloads).await?;
            let Some(cluster) = self.karmada.get(&name).await? else { return Ok(()) };
            bail!("the Cluster is held by {}", sanitized(&cluster["metadata"]["finalizers"].to_string()))
        })
        .await
    }

    /// Lets the Works whose objects stay be deleted without them. An agent can add finalizers to its Works, so all of them go.
    async fn release_works(&self, keeps_workloads: bool) -> Result<()> {
        // In a member that has a list, Karmada may not delete a namespace, and would wait for ever.
        let has_list = self.placement.members.contains(self.name);
        if !keeps_workloads && !has_list {
            return Ok(());
        }
        let stays = |work: &Value| {
            keeps_workloads || (has_list && work["spec"]["workload"]["manifests"][0]["kind"] == "Namespace")
        };
        for work in self.karmada.list(WORK, Some(&karmada::execution_namespace(self.name)), &[]).await? {
            if stays(&work) && !items(&work["metadata"]["finalizers"]).is_empty() {
                self.karmada.patch(&Name::of(&work), json!({"metadata": {"finalizers": null}})).await?;
            }
        }
        Ok(())
    }
}
