//! Finding the apiserver that a controller or a tool should talk to.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::support::files::shown;

/// The named kubeconfig's current context; else `KUBECONFIG`, `~/.kube/config` or the pod's service account.
pub async fn config(kubeconfig: Option<&Path>) -> Result<Config> {
    let Some(path) = kubeconfig else {
        // The cause is left out: a parse error quotes the file, which holds credentials.
        return Config::infer().await.map_err(|_| {
            anyhow!("no usable kubeconfig in KUBECONFIG or ~/.kube/config, and this is not a pod: pass --kubeconfig")
        });
    };
    let file = Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, _) => anyhow!("cannot read {}: {cause}", shown(path)),
        _ => anyhow!("{} is not a valid kubeconfig: `kubectl config view --kubeconfig` on it says why", shown(path)),
    })?;
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .with_context(|| format!("cannot use the kubeconfig {}", shown(path)))
}

pub async fn client(kubeconfig: Option<&Path>) -> Result<kube::Client> {
    kube::Client::try_from(config(kubeconfig).await?).context("cannot set up the Kubernetes client")
}
