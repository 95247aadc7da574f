//! `brevet doctor`.

use std::{io::Write, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    admin::read_token,
    output::{self, Format},
};
use crate::{
    client::{ServerArgs, SourceArgs},
    doctor::{self, Check, Event, Options, Report, Status, Step, VersionSource},
    net::outbound,
    support::{duration::Span, signals, text::printable},
    targets::{self, Wanted},
};

pub type Args = Box<Flags>;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    server: ServerArgs,
    /// What to get a token for: NAMESPACE/SECRET, or NAMESPACE/SECRET@CLUSTER
    #[arg(long)]
    target: String,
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
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Optional {
    Cluster,
    Revocation,
    PermanentTokens,
    AgentBindings,
    KarmadaVersion,
}

pub async fn run(args: Args) -> Result<()> {
    let (is_json, strict) = (args.format.is_json(), args.strict);
    let show = |event: Event<'_>| match event {
        Event::Checked(check) if !is_json => drop(output::line(describe(check))),
        Event::Checked(_) => {}
        Event::Progress(text) => drop(writeln!(std::io::stderr(), "{:27}{}", "", printable(&text))),
    };
    let mut report = Report::new(args.skip.iter().map(|check| check.step()).collect(), &show);
    doctor::examine(&args.options()?, &mut report, &signals::shutdown()?).await;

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
        Ok(Options {
            client: self.server.client()?,
            ca_file: self.server.ca_file,
            source: self.source.required()?,
            target: self.target.parse::<Wanted>()?.to_string(),
            caller_token: self.caller_token_file.as_deref().map(read_token).transpose()?,
            kubeconfig: self.kubeconfig,
            apiserver: apiserver.context("cannot use --apiserver")?.map(|url| (url, self.apiserver_ca_file)),
            karmada: self.karmada_version.map(VersionSource::Given).or(self.host_kubeconfig.map(host)),
            wait: self.wait.0,
        })
    }
}

impl Optional {
    fn step(self) -> Step {
        match self {
            Self::Cluster => Step::Cluster,
            Self::Revocation => Step::Revocation,
            Self::PermanentTokens => Step::PermanentTokens,
            Self::AgentBindings => Step::AgentBindings,
            Self::KarmadaVersion => Step::KarmadaVersion,
        }
    }
}

fn describe(Check { name, finding }: &Check) -> String {
    let status = match finding.status {
        Status::Passed => "ok",
        Status::Warning => "WARNING",
        Status::Failed => "FAILED",
        Status::Skipped => "skipped",
    };
    let line = format!("{status:9}{name:18}{}", printable(&finding.message));
    match finding.cause.zip(finding.mend.as_deref()) {
        Some((cause, mend)) => format!("{line}\n{:27}mend ({cause}): {}", "", printable(mend)),
        None => line,
    }
}
