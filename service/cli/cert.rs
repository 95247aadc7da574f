//! `brevet cert`.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, ensure};

use crate::{
    components::cert::{folder::Folder, renewer::Renewer},
    domain::{
        certificates::{
            names::Names,
            order::{Order, SHORTEST_LIFETIME},
        },
        time::Span,
    },
    infra::signals,
};

#[derive(clap::Args)]
#[command(mut_arg("usage", |usage| usage.required(true)))]
pub struct Args {
    #[command(flatten)]
    request: Box<Request>,
    /// The folder for tls.crt, tls.key, tls.pem (the two in one file) and ca.crt
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Keep running, and renew with a new key before the certificate ends, or on SIGHUP
    #[arg(long)]
    watch: bool,
    /// Certify the key that is in the folder again, for readers that open tls.crt and tls.key apart, as etcd does
    #[arg(long)]
    keep_key: bool,
    /// The cluster [default: KUBECONFIG, ~/.kube/config or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// What to write as ca.crt [default: the signer's CA; for a kubernetes.io signer, the kubeconfig's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The permissions of tls.key and tls.pem, in octal
    #[arg(long, value_name = "MODE", default_value = "0600", value_parser = mode)]
    key_mode: u32,
    /// How long to wait for one certificate
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: Span,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "ADDR", requires = "watch")]
    ops_listen: Option<SocketAddr>,
}

/// The flags that describe a certificate. `brevet approver explain` takes them too.
#[derive(clap::Args)]
pub struct Request {
    /// The signer to ask
    #[arg(long, value_name = "NAME", default_value = "brevet.dev/workload")]
    signer: String,
    /// What the certificate is for; both may be given, as server,client
    #[arg(long, value_enum, value_delimiter = ',')]
    usage: Vec<Usage>,
    /// The subject's common name: to Kubernetes and etcd, the user
    #[arg(long, value_name = "NAME")]
    common_name: Option<String>,
    /// An organization: to Kubernetes, a group (repeatable)
    #[arg(long, value_name = "NAME")]
    organization: Vec<String>,
    /// A DNS name (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    dns_name: Vec<String>,
    /// An IP address (repeatable)
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    ip_address: Vec<IpAddr>,
    /// A URI, such as a SPIFFE ID (repeatable)
    #[arg(long)]
    uri: Vec<String>,
    /// How long the certificate lasts; at least 10m
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    lifetime: Span,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Usage {
    #[value(alias = "server auth")]
    Server,
    #[value(alias = "client auth")]
    Client,
}

pub async fn run(args: Args) -> Result<()> {
    let renewer = Renewer {
        order: args.request.order()?,
        folder: Folder::open(args.out, args.key_mode)?,
        kubeconfig: args.kubeconfig,
        ca_file: args.ca_file,
        timeout: args.timeout,
        keep_key: args.keep_key,
    };
    let stop = signals::shutdown()?;
    if args.watch {
        return renewer.watch(args.ops_listen, &stop).await;
    }
    stop.run_until_cancelled(renewer.once()).await.context("stopped before a certificate came")?.map(drop)
}

impl Request {
    pub fn order(self) -> Result<Order> {
        let tidy = |name: &String| name.trim().trim_end_matches('.').to_ascii_lowercase();
        let names = Names {
            common_name: self.common_name.unwrap_or_default(),
            organizations: self.organization,
            dns_names: self.dns_name.iter().map(tidy).collect(),
            ip_addresses: self.ip_address.iter().map(IpAddr::to_canonical).collect(),
            uris: self.uri,
        };
        names.check().map_err(|why| anyhow!(why))?;
        ensure!(
            names != Names::default(),
            "the certificate would name nothing: pass --common-name, --dns-name, --ip-address or --uri"
        );
        ensure!(!self.usage.is_empty(), "pass --usage server, client or server,client");
        let seconds = self.lifetime.seconds();
        ensure!(seconds >= SHORTEST_LIFETIME, "--lifetime must be at least 10m, the least that Kubernetes accepts");
        let purposes = [(Usage::Server, "server auth"), (Usage::Client, "client auth")];
        let purposes = purposes.into_iter().filter(|(usage, _)| self.usage.contains(usage)).map(|(_, word)| word);
        Ok(Order {
            signer: self.signer,
            names,
            usages: ["digital signature"].into_iter().chain(purposes).map(String::from).collect(),
            expiration_seconds: seconds
                .try_into()
                .map_err(|_| anyhow!("--lifetime is more than Kubernetes accepts"))?,
        })
    }
}

fn mode(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text, 8).ok().filter(|mode| *mode <= 0o777).ok_or("write it in octal, like 0640")
}
