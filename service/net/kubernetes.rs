//! Finding the apiserver that a controller or a tool should talk to.

use std::{env, path::Path};

use anyhow::{Context, Result, anyhow};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::support::files::shown;

/// The named kubeconfig's current context; else `KUBECONFIG`, `~/.kube/config` or the pod's service account.
pub async fn config(kubeconfig: Option<&Path>) -> Result<Config> {
    let Some(path) = kubeconfig else { return by_default().await };
    let file = Kubeconfig::read_from(path).map_err(|error| match error {
        KubeconfigError::ReadConfig(cause, _) => anyhow!("cannot read {}: {cause}", shown(path)),
        _ => anyhow!("{} is not a valid kubeconfig: `kubectl config view --kubeconfig` on it says why", shown(path)),
    })?;
    Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .with_context(|| format!("cannot use the kubeconfig {}", shown(path)))
}

/// A kubeconfig that is broken is an error. `Config::infer` would go on in silence with the pod's own cluster.
async fn by_default() -> Result<Config> {
    let is_named = env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    if !is_named && !env::home_dir().is_some_and(|home| home.join(".kube/config").exists()) {
        return Config::incluster().map_err(|_| {
            anyhow!("no usable kubeconfig in KUBECONFIG or ~/.kube/config, and this is not a pod: pass --kubeconfig")
        });
    }
    // The cause is left out: a parse error quotes the file, which holds credentials.
    Config::from_kubeconfig(&KubeConfigOptions::default()).await.map_err(|_| {
        let place = if is_named { "KUBECONFIG" } else { "~/.kube/config" };
        anyhow!("no usable kubeconfig in {place}: `kubectl config view --minify` says why; or pass --kubeconfig")
    })
}

pub async fn client(kubeconfig: Option<&Path>) -> Result<kube::Client> {
    kube::Client::try_from(config(kubeconfig).await?).context("cannot set up the Kubernetes client")
}

/// Why a request to the apiserver failed, in one line that holds no secret.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        // The first can quote a Secret, and the second a credential plugin's output.
        kube::Error::SerdeError(_) => "the apiserver's answer cannot be parsed".to_owned(),
        kube::Error::Auth(_) => "the kubeconfig's credential cannot be read".to_owned(),
        other => anyhow::Chain::new(other).last().map(ToString::to_string).unwrap_or_default(),
    }
}
