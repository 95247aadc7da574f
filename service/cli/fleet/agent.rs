//! Finding karmada-agent in a member, however it was installed, and reading its Deployment.

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::Deployment;
use serde_json::{Value, json};

use super::{
    apiserver::Apiserver,
    objects::{DEPLOYMENT, Name, SECRET, SERVICE_ACCOUNT, annotation, items, text},
};

/// On an agent's Deployment: the Secret with the credential that it used before `join`, until that is deleted.
pub const OLD_SECRET: &str = "brevet.dev/old-secret";
/// The Secret that holds the kubeconfig of an agent which signs in through Brevet.
pub const KUBECONFIG_SECRET: &str = "brevet-karmada-agent";

#[derive(Clone)]
pub struct Agent {
    pub deployment: Value,
    /// The index of the agent's container.
    pub container: usize,
}

impl Agent {
    pub async fn find(cluster: &Apiserver, member: &str) -> Result<Option<Self>> {
        let deployments = cluster.list(DEPLOYMENT, None, &[]).await?;
        let mut agents = deployments.into_iter().filter_map(|deployment| Self::of(deployment, member));
        match (agents.next(), agents.next()) {
            (Some(one), Some(other)) => {
                bail!("both {} and {} run an agent for {member}: delete one of them", one.name(), other.name())
            }
            (agent, _) => Ok(agent),
        }
    }

    /// `None` unless the Deployment runs this member's agent.
    pub fn of(deployment: Value, member: &str) -> Option<Self> {
        let is_agent = |container: &Value| {
            flag(container, "cluster-name") == Some(member) && flag(container, "karmada-kubeconfig").is_some()
        };
        let container = items(&deployment["spec"]["template"]["spec"]["containers"]).iter().position(is_agent)?;
        // The member chooses what it answers, and `join` writes into these parts, which panics at another type.
        let typed = json!({"metadata": {"labels": deployment["metadata"]["labels"], "annotations": deployment["metadata"]["annotations"]}, "spec": deployment["spec"]});
        let is_sound = deployment["metadata"].is_object() && serde_json::from_value::<Deployment>(typed).is_ok();
        is_sound.then_some(Self { deployment, container })
    }

    pub fn name(&self) -> Name {
        Name::of(&self.deployment)
    }

    pub fn namespace(&self) -> &str {
        text(&self.deployment["metadata"]["namespace"])
    }

    pub fn pod(&self) -> &Value {
        &self.deployment["spec"]["template"]["spec"]
    }

    pub fn image(&self) -> &str {
        text(&self.pod()["containers"][self.container]["image"])
    }

    pub fn account(&self) -> Name {
        SERVICE_ACCOUNT.within(self.namespace(), self.pod()["serviceAccountName"].as_str().unwrap_or("default"))
    }

    pub fn flag(&self, name: &str) -> Option<&str> {
        flag(&self.pod()["containers"][self.container], name)
    }

    /// The volume that holds its kubeconfig for the control plane, and the file's name there.
    pub fn kubeconfig_volume(&self) -> Option<(&Value, &str)> {
        let (folder, file) = self.flag("karmada-kubeconfig")?.rsplit_once('/')?;
        let mounts = items(&self.pod()["containers"][self.container]["volumeMounts"]);
        let mount = mounts.iter().find(|mount| text(&mount["mountPath"]).trim_end_matches('/') == folder)?;
        Some((items(&self.pod()["volumes"]).iter().find(|volume| volume["name"] == mount["name"])?, file))
    }

    pub fn kubeconfig_secret(&self) -> Option<Name> {
        Some(SECRET.within(self.namespace(), self.kubeconfig_volume()?.0["secret"]["secretName"].as_str()?))
    }

    pub fn uses_brevet(&self) -> bool {
        self.kubeconfig_secret().is_some_and(|secret| secret.name == KUBECONFIG_SECRET)
    }

    /// The Secret with its credential from before `join`, whether it is still in use or not.
    pub fn old_secret(&self) -> Option<Name> {
        let noted = annotation(&self.deployment, OLD_SECRET).map(|name| SECRET.within(self.namespace(), name));
        if self.uses_brevet() { noted } else { self.kubeconfig_secret() }
    }
}

/// The last value of a flag, which may be written as one word or as two.
fn flag<'a>(container: &'a Value, name: &str) -> Option<&'a str> {
    let words: Vec<&str> = items(&container["command"]).iter().chain(items(&container["args"])).map(text).collect();
    words.iter().enumerate().rev().find_map(|(index, word)| match word.strip_prefix("--")?.strip_prefix(name)? {
        "" => words.get(index + 1).copied(),
        rest => rest.strip_prefix('='),
    })
}
