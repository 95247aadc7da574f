//! `brevet doctor`.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{Event, Optional, Options, Report, Status, TokenFrom, VersionSource, fleet};
use crate::{
    cli::{
        admin::{Session, read_token},
        output::{self, Format},
    },
    client::{ServerArgs, SourceArgs},
    domain::{
        targets::{self, Wanted},
        text::printable,
        time::Span,
    },
    infra::{net::outbound, signals},
};

pub type Args = Box<Flags>;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    server: ServerArgs,
    /// What to get a token for: NAMESPACE/SECRET, or NAMESPACE/SECRET@CLUSTER
    #[arg(long, required_unless_present = "fleet")]
    target: Option<String>,
    /// The cluster, and best an admin's credential there [default: KUBECONFIG, ~/.kube/config, or the pod's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Send the token here, such as to a gate, and not to the kubeconfig's server
    #[arg(long, value_name = "URL")]
    apiserver: Option<String>,
    /// The CA of --apiserver [default: the system's CAs]
    #[arg(long, value_name = "FILE", requires = "apiserver")]
    apiserver_ca_file: Option<PathBuf>,
    /// A file with the cluster's caller token, if its webhooks demand one
    #[arg(long, value_name = "FILE")]
    caller_token_file: Option<PathBuf>,
    /// The cluster that runs Karmada's pods, to read its version from
    #[arg(long, value_name = "FILE")]
    host_kubeconfig: Option<PathBuf>,
    /// Their namespace
    #[arg(long, value_name = "NAME", default_value = "karmada-system", requires = "host_kubeconfig")]
    host_namespace: String,
    /// Karmada's version, in place of --host-kubeconfig
    #[arg(long, value_name = "VERSION", conflicts_with = "host_kubeconfig")]
    karmada_version: Option<String>,
    /// How long to go on measuring while the cluster accepts the revoked token
    #[arg(long, value_name = "DURATION", default_value = "150s")]
    wait: Span,
    /// Leave these checks out
    #[arg(long, value_name = "CHECK", value_enum, value_delimiter = ',')]
    skip: Vec<Optional>,
    /// Fail on a warning too, and on a check that could not be made
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,

    /// In place of testing one token, list every member of the control plane in --kubeconfig, with its problems
    #[arg(long, help_heading = "Fleet")]
    #[arg(conflicts_with_all = ["target", "apiserver", "caller_token_file", "host_kubeconfig", "karmada_version", "skip"])]
    fleet: bool,
    /// The control plane's context [default: the current one]
    #[arg(long, help_heading = "Fleet", value_name = "NAME", conflicts_with = "target")]
    karmada_context: Option<String>,
    /// A kubeconfig whose current context is a member, or whose contexts have members' names; may be repeated
    #[arg(long, help_heading = "Fleet", value_name = "FILE", conflicts_with = "target")]
    member_kubeconfig: Vec<PathBuf>,
    /// The control plane's name in Brevet's config [default: its karmada.cluster]
    #[arg(long, help_heading = "Fleet", value_name = "NAME", conflicts_with = "target")]
    control_plane: Option<String>,
    /// A file with a brevet/admin token, or - for standard input. Without it, a company JWT is exchanged for one
    #[arg(long, help_heading = "Fleet", env = "BREVET_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (is_json, strict) = (args.format.is_json(), args.strict);
    if args.fleet {
        let brevet = Session::open(&args.server, &args.source, args.token_file.as_deref()).await?;
        let Flags { kubeconfig, karmada_context, member_kubeconfig: member_kubeconfigs, control_plane, .. } = *args;
        let options =
            fleet::Options { brevet, kubeconfig, karmada_context, member_kubeconfigs, control_plane, is_json, strict };
        return fleet::run(options).await;
    }
    let show = |event: Event<'_>| match event {
        Event::Checked(check) if !is_json => drop(output::line(check)),
        Event::Checked(_) => {}
        Event::Progress(text) => drop(writeln!(std::io::stderr(), "{:27}{}", "", printable(&text))),
    };
    let mut report = Report::new(args.skip.iter().map(|check| check.step()).collect(), &show);
    super::examine(&args.options()?, &mut report, &signals::shutdown()?).await;

    let [passed, failed, warnings, skipped] =
        [Status::Passed, Status::Failed, Status::Warning, Status::Skipped].map(|status| report.count(status));
    let sum = format!("passed {passed}, failed {failed}, warnings {warnings}, skipped {skipped}");
    let ok = report.is_ok(strict);
    if is_json {
        output::json(&json!({"version": 1, "ok": ok, "checks": report.checks}))?;
    } else if ok {
        output::line(format_args!("ok: {sum}"))?;
    }
    ensure!(!report.was_interrupted, "interrupted: {sum}");
    ensure!(ok, "{sum}{}", if failed == 0 { ", and --strict allows neither of the last two" } else { "" });
    Ok(())
}

impl Flags {
    fn options(self) -> Result<Options> {
        targets::check_namespace(&self.host_namespace).context("cannot use --host-namespace")?;
        let apiserver = self.apiserver.map(|url| outbound::secure_url(url.trim())).transpose();
        let host = |kubeconfig| VersionSource::Host { kubeconfig, namespace: self.host_namespace };
        let (client, source) = self.server.with_source(&self.source)?;
        Ok(Options {
            ca_file: client.ca_file().map(PathBuf::from),
            token: TokenFrom::Exchange {
                source,
                target: self.target.unwrap_or_default().parse::<Wanted>()?.to_string(),
            },
            caller_token: self.caller_token_file.as_deref().map(read_token).transpose()?,
            kubeconfig: self.kubeconfig,
            apiserver: apiserver.context("cannot use --apiserver")?.map(|url| (url, self.apiserver_ca_file)),
            karmada: self.karmada_version.map(VersionSource::Given).or(self.host_kubeconfig.map(host)),
            wait: self.wait.0,
            client,
        })
    }
}
