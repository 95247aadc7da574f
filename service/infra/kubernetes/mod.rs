//! Finding the apiserver that a controller or a tool should talk to.

pub mod call;
pub mod credential;
pub mod dial;
mod exec;
mod kubeconfig;
pub mod managed_fields;
mod proxy;
mod settings;
mod transport;

use std::{
    env,
    error::Error,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use kube::Config;

use self::{credential::Credential, kubeconfig::Kubeconfig};
use crate::infra::{files::shown, net::tls};

/// The named kubeconfig's current context; else `KUBECONFIG`, `~/.kube/config` or the pod's service account.
pub async fn config(kubeconfig: Option<&Path>) -> Result<Config> {
    config_at(kubeconfig, None).await
}

/// The same, with this context in place of the current one.
pub async fn config_at(path: Option<&Path>, context: Option<&str>) -> Result<Config> {
    if let Some(path) = path {
        return load(&[path.to_owned()], context).with_context(|| format!("cannot use the kubeconfig {}", shown(path)));
    }
    // A kubeconfig that is broken or missing is an error. kubectl would go on in silence with the pod's own cluster.
    if let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        let exists = |path: &PathBuf| !path.as_os_str().is_empty() && path.try_exists().unwrap_or(true);
        let paths: Vec<_> = env::split_paths(&list).filter(exists).collect();
        ensure!(!paths.is_empty(), "no usable kubeconfig in KUBECONFIG: none of its files exists");
        return load(&paths, context).context("no usable kubeconfig in KUBECONFIG");
    }
    if let Some(path) = env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.exists()) {
        return load(&[path], context).context("no usable kubeconfig in ~/.kube/config");
    }
    ensure!(context.is_none(), "a context is named, and there is no kubeconfig in KUBECONFIG or ~/.kube/config");
    Config::incluster().map_err(|_| {
        anyhow!("no usable kubeconfig in KUBECONFIG or ~/.kube/config, and this is not a pod: pass --kubeconfig")
    })
}

pub async fn client(kubeconfig: Option<&Path>) -> Result<kube::Client> {
    signed_in(config(kubeconfig).await?).await
}

/// Every client is made here or by [`signed_in`]. An exec plugin first runs at the first request.
pub fn client_for(config: Config) -> Result<kube::Client> {
    let credential = Credential::new(&config)?;
    transport::client(config, credential)
}

/// Runs an exec plugin now, so that its failure is an error and a person's login counts against no request's time.
pub async fn signed_in(config: Config) -> Result<kube::Client> {
    let credential = Credential::new(&config)?;
    credential.current().await?;
    transport::client(config, credential)
}

fn load(paths: &[PathBuf], context: Option<&str>) -> Result<Config> {
    let mut merged = Kubeconfig::default();
    paths.iter().try_for_each(|path| merged.add(path))?;
    settings::config(merged.select(context)?)
}

/// Why a request to the apiserver failed, in one line that holds no secret.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        // Not shown as it is: a parse error can quote a Secret.
        kube::Error::SerdeError(_) => "the apiserver's answer cannot be parsed".to_owned(),
        other => root_cause(other),
    }
}

/// Why there was no answer from the apiserver.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    tls::describe(error, dial::CA_SETTING)
        .unwrap_or_else(|| anyhow::Chain::new(error).last().map(ToString::to_string).unwrap_or_default())
}
