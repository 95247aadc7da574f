//! `brevet gate`.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Result;

use crate::{
    client::{CallerArgs, ComponentServerArgs, SourceArgs, Upstream},
    components::gate::{self, Options},
    domain::time::Span,
    infra::{observe::audit, signals},
};

/// Boxed, because these flags are far larger than any other command's.
pub type Args = Box<Flags>;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    brevet: ComponentServerArgs,
    /// This cluster's name under `clusters` in Brevet's config
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster: String,
    /// The apiserver, and the gate's own credential there [default: KUBECONFIG, ~/.kube/config, or the pod's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where callers connect, such as [::]:8443
    #[arg(long, value_name = "ADDR")]
    listen: SocketAddr,
    /// The certificate that callers see
    #[arg(long, value_name = "FILE")]
    tls_cert_file: PathBuf,
    /// Its key
    #[arg(long, value_name = "FILE")]
    tls_key_file: PathBuf,
    #[command(flatten)]
    caller: CallerArgs,
    /// How long a token that Brevet has accepted goes on while Brevet cannot be reached
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    grace: Span,
    /// The memory that the connections and streams of callers with a good token may hold [default: half of the
    /// container's limit, or 256]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u32).range(16..))]
    connection_memory_mib: Option<u32>,
    /// Where to serve /healthz, /readyz and /metrics, in plain HTTP [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    ops_listen: Option<SocketAddr>,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<()> {
    audit::check_standard_output()?;
    let options = Options {
        server: Upstream::new(args.brevet.client()?.url(), args.brevet.ca_file, args.cluster, args.caller)?,
        source: args.source.optional()?,
        kubeconfig: args.kubeconfig,
        listen: args.listen,
        tls_cert_file: args.tls_cert_file,
        tls_key_file: args.tls_key_file,
        grace: args.grace.0,
        connection_memory: args.connection_memory_mib.map(|mib| (mib as usize) << 20),
        ops_listen: args.ops_listen,
    };
    gate::run(options, signals::shutdown()?).await
}
