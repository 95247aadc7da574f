//! `brevet projector`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;

use crate::{
    client::{ComponentServerArgs, SourceArgs},
    components::projector::Projector,
    infra::{kubernetes, observe::ops, signals},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ComponentServerArgs,
    /// The cluster that holds the Secrets [default: KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Serve only this namespace; may be repeated [default: all]
    #[arg(long, short, value_name = "NAME", value_delimiter = ',', value_parser = namespace)]
    namespace: Vec<String>,
    /// Serve /healthz, /readyz and /metrics here, in plain HTTP
    #[arg(long, value_name = "ADDR")]
    ops_listen: Option<SocketAddr>,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let stop = signals::shutdown()?;
    let (brevet, source) = (args.server.client()?, args.source.required()?.repeatable()?);
    let cluster = kubernetes::client(args.kubeconfig.as_deref()).await?;
    let projector = Projector::new(brevet, source, cluster, args.namespace);
    if let Some(address) = args.ops_listen {
        ops::spawn(address, projector.ops_routes()).await?;
    }
    // Each write is one atomic patch, so there is nothing to finish before stopping.
    stop.run_until_cancelled(projector.run()).await;
    Ok(())
}

/// An empty name, from an unset variable say, must not come to mean every namespace.
fn namespace(name: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    if (1..=63).contains(&name.len()) && name.bytes().all(is_allowed) {
        Ok(name.to_owned())
    } else {
        Err("a namespace's name is 1 to 63 lower-case letters, digits and '-'")
    }
}
