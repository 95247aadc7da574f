//! The flags that tell `join` and `leave` where the clusters, Brevet and its members' files are.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{
    apiserver::Apiserver,
    files::Place,
    karmada,
    objects::{CONFIG_MAP, DEPLOYMENT, Name},
};
use crate::{
    cli::admin::Session,
    client::{Client, ServerArgs, SourceArgs},
    domain::{targets, time::Span},
    infra::files::shown,
    server::members::{KarmadaView, MemberView},
};

#[derive(clap::Args)]
pub struct Access {
    /// How long to wait at any one step
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    pub timeout: Span,
    #[command(flatten)]
    pub server: ServerArgs,
    /// A file with a brevet/admin token, or - for standard input. Without it, a company JWT is exchanged for one
    #[arg(long, env = "BREVET_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// An admin's kubeconfig for the control plane [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, alias = "karmada-kubeconfig", help_heading = "Clusters", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The control plane's context [default: the current one]
    #[arg(long, help_heading = "Clusters", value_name = "NAME")]
    karmada_context: Option<String>,
    /// The control plane's name in Brevet's config [default: its karmada.cluster]
    #[arg(long, help_heading = "Clusters", value_name = "NAME")]
    control_plane: Option<String>,
    /// An admin's kubeconfig for the member [default, with --member-context: as --kubeconfig]
    #[arg(long, alias = "cluster-kubeconfig", help_heading = "Clusters", value_name = "FILE")]
    member_kubeconfig: Option<PathBuf>,
    /// The member's context
    #[arg(long, alias = "cluster-context", help_heading = "Clusters", value_name = "NAME")]
    member_context: Option<String>,
    /// A kubeconfig for the cluster that runs Brevet's and Karmada's pods [default, with --host-context: as --kubeconfig]
    #[arg(long, help_heading = "Clusters", value_name = "FILE")]
    host_kubeconfig: Option<PathBuf>,
    /// The host cluster's context
    #[arg(long, help_heading = "Clusters", value_name = "NAME")]
    host_context: Option<String>,

    /// A ConfigMap in the host cluster that Brevet includes; may be repeated [default: each brevet-members that a Deployment mounts]
    #[arg(long, help_heading = "The member's file", value_name = "NAMESPACE/NAME", value_parser = config_map)]
    members_config_map: Vec<Name>,
    /// Or a folder that Brevet includes
    #[arg(long, help_heading = "The member's file", value_name = "FOLDER", conflicts_with = "members_config_map")]
    members_dir: Option<PathBuf>,

    #[command(flatten)]
    source: SourceArgs,
}

/// The cluster that runs Brevet's and Karmada's pods.
pub struct Host {
    pub cluster: Apiserver,
    pub deployments: Vec<Value>,
}

impl Access {
    pub fn client(&self) -> Result<Client> {
        self.server.client_for(self.source.is_named() || self.token_file.is_some())
    }

    pub async fn brevet(&self) -> Result<Session> {
        Session::open(&self.server, &self.source, self.token_file.as_deref()).await
    }

    /// The control plane's name in the config. Two control planes may each have a Cluster of one name, but only one of
    /// them can be Brevet's member, and a command for the other must not touch that.
    pub fn control_plane_name(
        &self,
        shared: Option<&KarmadaView>,
        known: Option<&MemberView>,
    ) -> Result<Option<String>> {
        let name = self.control_plane.as_ref().or(shared.map(|shared| &shared.cluster));
        if let Some((MemberView { name, control_plane, .. }, meant)) = known.zip(name) {
            ensure!(
                control_plane == meant,
                "in Brevet's config, {name} is a member of {control_plane} and not of {meant}: if you mean that member, \
                 pass --control-plane {control_plane}"
            );
        }
        Ok(name.or(known.map(|known| &known.control_plane)).cloned())
    }

    pub async fn control_plane(&self) -> Result<Apiserver> {
        let (kubeconfig, context) = (self.kubeconfig.as_deref(), self.karmada_context.as_deref());
        let cluster = Apiserver::open("the control plane", kubeconfig, context).await?;
        karmada::check_control_plane(&cluster).await?;
        Ok(cluster)
    }

    pub async fn member(&self) -> Result<Option<Apiserver>> {
        self.if_named("the member", self.member_kubeconfig.as_ref(), self.member_context.as_deref()).await
    }

    pub async fn host(&self) -> Result<Option<Host>> {
        let named = self.if_named("the host cluster", self.host_kubeconfig.as_ref(), self.host_context.as_deref());
        let Some(cluster) = named.await? else { return Ok(None) };
        Ok(Some(Host { deployments: cluster.list(DEPLOYMENT, None, &[]).await?, cluster }))
    }

    /// `None` if the flags name neither a folder nor a host cluster.
    pub fn place(&self, host: Option<&Host>) -> Result<Option<Place>> {
        if let Some(folder) = &self.members_dir {
            ensure!(folder.is_dir(), "--members-dir is {}, which is not a folder", shown(folder));
            return Ok(Some(Place::Folder(folder.clone())));
        }
        if self.members_config_map.is_empty() {
            return host.map(|host| Place::found_in(host.cluster.clone(), &host.deployments)).transpose();
        }
        let host = host.context("--members-config-map needs --host-kubeconfig or --host-context")?;
        Ok(Some(Place::ConfigMaps(Box::new(host.cluster.clone()), self.members_config_map.clone())))
    }

    async fn if_named(
        &self,
        role: &'static str,
        kubeconfig: Option<&PathBuf>,
        context: Option<&str>,
    ) -> Result<Option<Apiserver>> {
        if kubeconfig.is_none() && context.is_none() {
            return Ok(None);
        }
        Apiserver::open(role, kubeconfig.or(self.kubeconfig.as_ref()).map(PathBuf::as_path), context).await.map(Some)
    }
}

fn config_map(text: &str) -> Result<Name, String> {
    let (namespace, name) = text.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or("write NAMESPACE/NAME")?;
    targets::check_namespace(namespace).map_err(|error| error.to_string())?;
    Ok(CONFIG_MAP.within(namespace, name))
}
