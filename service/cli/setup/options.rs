//! The flags of `brevet setup`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::{Context, Result, ensure};

use crate::domain::{
    targets::{self, Target},
    text::{is_unprintable, looks_like_token},
};

#[derive(clap::Args)]
pub struct Options {
    /// The server's config file. Of the files that it names, only the cluster's callerTokenFile is read
    #[arg(long, short, env = "BREVET_CONFIG", value_name = "FILE")]
    pub config: PathBuf,
    /// The cluster's name in the config or, with --mode, the new member's
    #[arg(long, value_name = "NAME")]
    pub cluster: String,
    /// What will ask Brevet about tokens
    #[arg(long = "for", value_name = "WHAT", value_enum, default_value_t = Host::Apiserver)]
    pub host: Host,
    /// Verify beside the apiserver, or in the gate, from Brevet's feed: a static pod, or a sidecar with no database
    #[arg(long)]
    pub follow: bool,
    /// The folder to write to [default: brevet-NAME]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Replace files that differ
    #[arg(long)]
    pub force: bool,
    /// Brevet's URL, as the cluster and its users reach it [default: the config's issuer]
    #[arg(long, value_name = "URL")]
    pub server: Option<String>,
    /// The CA of Brevet's TLS certificate, in PEM [default: the system's CAs]
    #[arg(long, env = "BREVET_CA_FILE", value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// A copy of the cluster's callerTokenFile, where the config's path is not at hand
    #[arg(long, value_name = "FILE")]
    pub caller_token_file: Option<PathBuf>,
    /// Where the apiserver or the gate will see the files in mounted/
    #[arg(long, value_name = "FOLDER", default_value = "/etc/brevet", value_parser = absolute)]
    pub mount_path: String,
    /// The cluster's URL, or its gate's. With --mode pull, the control plane's
    #[arg(long, value_name = "URL")]
    pub apiserver: Option<String>,
    /// The CA of --apiserver, in PEM
    #[arg(long, value_name = "FILE", requires = "apiserver")]
    pub apiserver_ca_file: Option<PathBuf>,
    /// The namespace of the Karmada resource, or of the gate [default: karmada-system, or brevet]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,

    /// Write a binding and a kubeconfig for this NAMESPACE/SECRET; may be repeated [default: those that the cluster's `accepts` spells out]
    #[arg(long, help_heading = "Users", conflicts_with = "mode")]
    pub target: Vec<Target>,
    /// The ClusterRole that a target's tokens get in its namespace
    #[arg(long, help_heading = "Users", value_name = "NAME", default_value = "view", value_parser = plain)]
    pub role: String,
    /// Where the user's kubectl will find the company JWT
    #[arg(long, help_heading = "Users", value_name = "FILE", default_value = "/var/run/brevet/jwt", value_parser = absolute)]
    pub from_file: String,
    /// Or a command that prints it
    #[arg(long, help_heading = "Users", value_name = "COMMAND", conflicts_with = "from_file", value_parser = plain)]
    pub from_command: Option<String>,

    /// Write all that a new Karmada member needs
    #[arg(long, help_heading = "Members", value_enum, requires = "apiserver_ca_file")]
    pub mode: Option<Mode>,
    /// The trust of the projector's company JWT [default: that of karmada.projector in the config; with pull, a new one named as the member]
    #[arg(long, help_heading = "Members", value_name = "NAME", requires = "mode")]
    pub trust: Option<String>,
    /// That JWT's `sub`
    #[arg(long, help_heading = "Members", value_name = "SUB", value_parser = plain)]
    #[arg(default_value = "system:serviceaccount:karmada-system:brevet-projector")]
    pub projector_subject: String,
    /// The control plane's name in the config [default: the only cluster with `agents: true`; with push, karmada]
    #[arg(long, help_heading = "Members", value_name = "NAME", requires = "mode")]
    pub control_plane: Option<String>,
    /// The uid of the member's namespace kube-system
    #[arg(long, help_heading = "Members", value_name = "UID", requires = "mode", value_parser = plain)]
    pub cluster_id: Option<String>,
    /// With pull, the issuer of the member's service-account tokens
    #[arg(long, help_heading = "Members", value_name = "URL", value_parser = plain)]
    #[arg(default_value = "https://kubernetes.default.svc.cluster.local")]
    pub member_issuer: String,

    /// Their image
    #[arg(long, help_heading = "Sidecars and followers", value_parser = plain)]
    #[arg(default_value = concat!("brevet:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// The sidecar's port on loopback
    #[arg(long, help_heading = "Sidecars and followers", value_name = "PORT", default_value_t = 8443)]
    #[arg(value_parser = clap::value_parser!(u16).range(1024..))]
    pub sidecar_port: u16,
    /// Where the sidecar serves metrics and health; the KMS sidecar takes the next free port from 9090 [default: [::]:9090, or for a static pod 127.0.0.1:9090]
    #[arg(long, help_heading = "Sidecars and followers", value_name = "ADDR")]
    pub sidecar_ops_listen: Option<SocketAddr>,
    /// The ConfigMap in --namespace from which the sidecar learns of pull members, if the config has `karmada`
    #[arg(long, help_heading = "Sidecars and followers", value_name = "NAME", default_value = "brevet-members", value_parser = plain)]
    pub members_config_map: String,

    /// Encrypt Secrets in etcd through `brevet kms`, whose config this is
    #[arg(long, help_heading = "Encryption", value_name = "FILE")]
    pub kms_config: Option<PathBuf>,
    /// The plugin's socket
    #[arg(long, help_heading = "Encryption", value_name = "PATH", value_parser = absolute)]
    #[arg(default_value = "/run/brevet-kms/kms.sock")]
    pub kms_socket: String,
    /// Read encrypted Secrets but write plain ones: the first roll-out, where there are several apiservers
    #[arg(long, help_heading = "Encryption", requires = "kms_config")]
    pub kms_read_only: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Host {
    /// A kube-apiserver whose flags you set
    Apiserver,
    /// karmada-apiserver, with Brevet as its sidecar
    KarmadaOperator,
    /// `brevet gate`, in front of any apiserver
    Gate,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Mode {
    Push,
    Pull,
}

impl Options {
    pub(super) fn folder(&self) -> PathBuf {
        self.out.clone().unwrap_or_else(|| format!("brevet-{}", self.cluster).into())
    }

    /// The path at which the apiserver or the gate will see one of the files in `mounted/`.
    pub(super) fn mounted(&self, name: &str) -> String {
        format!("{}/{name}", self.mount_path)
    }

    /// Makes the checks that clap cannot express, and refuses a flag that would otherwise be silently ignored.
    pub(super) fn check(&self) -> Result<()> {
        targets::check_cluster(&self.cluster)?;
        self.control_plane.as_deref().map(targets::check_cluster).transpose().context("cannot use --control-plane")?;
        let is_pull = self.mode == Some(Mode::Pull);
        ensure!(
            !is_pull || (self.host == Host::Apiserver && !self.follow),
            "--mode pull takes no --for and no --follow: only the control plane sees the agent's token"
        );
        ensure!(
            self.kms_config.is_none() || !(is_pull || self.host == Host::Gate),
            "--kms-config sets an apiserver's flags, which --for gate and --mode pull leave alone"
        );
        Ok(())
    }
}

/// Refuses control characters and tokens, because these values go into files of one flag a line, and onto the terminal.
fn plain(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("it is empty"),
        text if text.contains(is_unprintable) || looks_like_token(text) => {
            Err("it holds a control character or a token")
        }
        text => Ok(text.to_owned()),
    }
}

fn absolute(text: &str) -> Result<String, &'static str> {
    let path = plain(text)?.trim_end_matches('/').to_owned();
    if path.starts_with('/') { Ok(path) } else { Err("it is read elsewhere, so it must be an absolute path below /") }
}

fn namespace(text: &str) -> Result<String, targets::TargetError> {
    targets::check_namespace(text).map(|()| text.to_owned())
}
