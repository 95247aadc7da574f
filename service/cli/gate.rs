//! `brevet gate`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;

use crate::{
    client::ServerArgs,
    gate::{self, Options, Server},
    support::{duration::Span, signals},
};

/// Boxed, being far larger than any other command's.
pub type Args = Box<Flags>;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    brevet: ServerArgs,
    /// This cluster's name under `clusters` in Brevet's config
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster: String,
    /// The apiserver, and the gate's own credential there [default: KUBECONFIG, ~/.kube/config, or the pod's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where callers connect, such as 0.0.0.0:8443
    #[arg(long, value_name = "ADDR")]
    listen: SocketAddr,
    /// The certificate that callers see
    #[arg(long, value_name = "FILE")]
    tls_cert_file: PathBuf,
    /// Its key
    #[arg(long, value_name = "FILE")]
    tls_key_file: PathBuf,
    /// The token to show to Brevet, if the cluster has a callerTokenFile
    #[arg(long, value_name = "FILE")]
    caller_token_file: Option<PathBuf>,
    /// The certificate to show to Brevet, if the cluster has a callerCaFile
    #[arg(long, value_name = "FILE", requires = "caller_key_file")]
    caller_cert_file: Option<PathBuf>,
    /// Its key
    #[arg(long, value_name = "FILE", requires = "caller_cert_file")]
    caller_key_file: Option<PathBuf>,
    /// How long a token that Brevet has accepted goes on while Brevet cannot be reached
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    grace: Span,
    /// Where to serve /healthz, /readyz and /metrics, in plain HTTP [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    ops_listen: Option<SocketAddr>,
}

pub async fn run(args: Args) -> Result<()> {
    let options = Options {
        server: Server {
            url: args.brevet.client()?.url().parse()?,
            cluster: args.cluster,
            ca_file: args.brevet.ca_file,
            caller_token_file: args.caller_token_file,
            caller_pair: args.caller_cert_file.zip(args.caller_key_file),
        },
        kubeconfig: args.kubeconfig,
        listen: args.listen,
        tls_cert_file: args.tls_cert_file,
        tls_key_file: args.tls_key_file,
        grace: args.grace.0,
        ops_listen: args.ops_listen,
    };
    gate::run(options, signals::shutdown()?).await
}
