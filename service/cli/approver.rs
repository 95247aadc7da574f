//! `brevet approver`, with `check` and `explain`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec as Spec;
use rcgen::KeyPair;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{cert, output};
use crate::{
    components::approver::{
        config::{Config, Loaded},
        controller::{self, Options},
        decision::Verdict,
    },
    domain::{
        text::{printable, quoted},
        time::rfc3339,
    },
    infra::{clock, files::shown, observe::audit, signals, yaml},
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The approver's config
    #[arg(long, value_name = "FILE", required = true)]
    config: Option<PathBuf>,
    /// The cluster [default: KUBECONFIG, ~/.kube/config or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "ADDR")]
    ops_listen: Option<SocketAddr>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Validate the config and its CA
    Check {
        /// The approver's config
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Say which rule decides a request, and why
    Explain(Box<Explain>),
}

#[derive(clap::Args)]
struct Explain {
    /// The approver's config; its CA is not read
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// A request as `kubectl get csr NAME -o yaml` prints it; - for standard input
    #[arg(long, value_name = "FILE", conflicts_with = "Request", required_unless_present = "username")]
    csr: Option<PathBuf>,
    /// The requester's name
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// One of the requester's groups (repeatable)
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// One of the requester's extra values (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    extra: Vec<(String, String)>,
    #[command(flatten)]
    request: cert::Request,
    #[command(flatten)]
    format: output::Format,
}

pub async fn run(args: Args) -> Result<()> {
    match args.command {
        Some(Command::Check { config }) => check(&config, false),
        Some(Command::Explain(args)) => explain(*args),
        None => {
            audit::check_standard_output()?;
            let config = args.config.context("--config is required")?;
            let options = Options { config, kubeconfig: args.kubeconfig, ops_listen: args.ops_listen };
            controller::run(options, signals::shutdown()?).await
        }
    }
}

pub fn check(path: &Path, skips_files: bool) -> Result<()> {
    let Loaded { policy, authority, warnings } =
        if skips_files { Loaded::without_ca(&Config::read(path)?)? } else { Loaded::from_file(path, clock::now())? };
    warnings.iter().for_each(output::warn);
    let signing = match (&policy.own_signer, authority) {
        (Some(name), Some(ca)) => format!("signs for {} until {}", quoted(name), rfc3339(ca.not_after)),
        (Some(name), None) => format!("signs for {} with a CA that was not read", quoted(name)),
        (None, _) => "no signer of its own".to_owned(),
    };
    let count = policy.rules.len();
    output::line(format!("{} is valid: {count} rule{}, {signing}", shown(path), if count == 1 { "" } else { "s" }))
}

fn explain(args: Explain) -> Result<()> {
    let policy = Config::read(&args.config)?.policy()?;
    let mut spec = match &args.csr {
        Some(path) => read_spec(path)?,
        None => args.request.order()?.spec(&KeyPair::generate()?)?,
    };
    spec.username = args.username.or(spec.username);
    spec.groups.get_or_insert_default().extend(args.group);
    for (key, value) in args.extra {
        spec.extra.get_or_insert_default().entry(key).or_default().push(value);
    }

    let decision = policy.decide(&spec);
    let (verdict, refusal) = match &decision.verdict {
        Verdict::Permit(_) => ("approved", None),
        Verdict::Refuse(refusal) => ("denied", Some(refusal)),
        Verdict::Leave(refusal) => ("left alone", Some(refusal)),
    };
    if args.format.is_json() {
        return output::json(&json!({
            "verdict": verdict,
            "rule": decision.rule,
            "reason": refusal.map(|refusal| refusal.reason()),
            "message": refusal.map(ToString::to_string),
            "skipped": decision.skipped,
            "names": decision.names,
        }));
    }
    let names = printable(&json!(decision.names).to_string()).into_owned();
    let requester = quoted(spec.username.as_deref().unwrap_or_default());
    output::line(format!("{requester} asks {} for {names}", quoted(&spec.signer_name)))?;
    for skipped in &decision.skipped {
        output::line(format!("rule {}: {}", quoted(skipped.rule), skipped.why))?;
    }
    output::line(match decision.rule {
        Some(rule) => format!("rule {}: matches", quoted(rule)),
        None => "no rule for this signer matches".to_owned(),
    })?;
    output::line(refusal.map_or(verdict.to_owned(), |refusal| format!("{verdict} ({}): {refusal}", refusal.reason())))
}

fn read_spec(path: &Path) -> Result<Spec> {
    let object: Value = yaml::load(if path == "-" { Path::new("/dev/stdin") } else { path })?;
    let spec = Spec::deserialize(&object["spec"]).ok().filter(|spec| !spec.signer_name.is_empty());
    spec.with_context(|| format!("{} is not one request: save `kubectl get csr NAME -o yaml`", shown(path)))
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write it as KEY=VALUE")
}
