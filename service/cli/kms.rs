//! `brevet kms`.

use std::{net::SocketAddr, path::PathBuf};

use crate::components::kms;

#[derive(clap::Args)]
pub struct Args {
    /// The Unix socket to serve on: a path, or unix:///path
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// A YAML file that is one `seal:` block; it is read again when it changes
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Let this group use the socket too, for an apiserver that runs as another user
    #[arg(long, value_name = "GID")]
    socket_group: Option<u32>,
    /// Serve /healthz, /readyz and /metrics here, in plain HTTP
    #[arg(long, value_name = "ADDR")]
    ops_listen: Option<SocketAddr>,
}

pub async fn run(Args { socket, config, socket_group, ops_listen }: Args) -> anyhow::Result<()> {
    kms::run(kms::Options { socket, config, socket_group, ops_listen }).await
}
