//! `brevet explain`.

mod agent;
mod placement;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::{Map, Value};

use super::{
    output::{self, Format},
    serve::ConfigArg,
};
use crate::{
    client::SourceArgs,
    domain::{text::printable, time::Span, tokens::company::Unverified},
    infra::{clock, yaml},
    server::config::{
        Config, FilesToRead,
        explain::{self, Explanation, Question},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// The target, as a client would ask for it
    #[arg(long, required_unless_present_any = ["agent", "place"])]
    target: Option<String>,
    /// The trust [default: the one whose issuer the claims name, or the only one]
    #[arg(long, value_name = "NAME")]
    trust: Option<String>,
    /// The claims, in JSON or YAML: '{sub: ci, groups: [team-a]}'. Or give a company JWT, whose signature is not checked
    #[arg(long, group = "source")]
    claims: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    about: agent::AgentArgs,
    #[command(flatten)]
    placement: placement::PlacementArgs,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let config = Config::load(&args.config.path, FilesToRead::ConfigOnly)?;
    if let Some(member) = &args.about.agent {
        return agent::run(&config, member, &args.about, args.format);
    }
    if let Some(what) = &args.placement.place {
        return placement::run(&config, what, &args.placement, args.format);
    }
    let (claims, signed) = match (&args.claims, args.source.optional()?) {
        (Some(claims), _) => (yaml::parse(claims.as_bytes()).map_err(|why| anyhow!("--claims: {why}"))?, None),
        (None, Some(source)) => {
            let claims = Unverified::parse(&source.jwt().await?)?.into_claims()?;
            (claims.json().as_object().cloned().unwrap_or_default(), Some(claims))
        }
        (None, None) => {
            bail!("say whose claims: --claims '{{sub: ci, groups: [team-a]}}', or --from-file with a company JWT")
        }
    };
    let trust = args.trust.map_or_else(|| only_trust(&config, &claims), Ok)?;
    if let (Some(claims), Some(trust)) = (signed, config.trusts.named(&trust))
        && let Err(flaw) = claims.check(&trust.audiences, trust.clock_skew, clock::now())
    {
        output::warn(format_args!("an exchange would stop before policy: {flaw}"));
    }
    let answer = explain::explain(&config, &Question { trust, claims, target: args.target.unwrap_or_default() }, None)
        .map_err(anyhow::Error::msg)?;
    if args.format.is_json() { output::json(&answer) } else { print(&answer) }
}

fn only_trust(config: &Config, claims: &Map<String, Value>) -> Result<String> {
    let issuer = claims.get("iss").and_then(Value::as_str);
    let mut fitting = config.trusts.all().iter().filter(|trust| issuer.is_none_or(|issuer| issuer == trust.issuer));
    let first = fitting.next().context("no trust has the issuer that the claims name; issuers are compared exactly")?;
    anyhow::ensure!(fitting.next().is_none(), "several trusts fit: name one with --trust");
    Ok(first.name.clone())
}

fn print(answer: &Explanation) -> Result<()> {
    output::line(format_args!("{}: {}", if answer.allowed { "allowed" } else { "denied" }, answer.reason))?;
    if let Some(grant) = &answer.grant {
        let confined = if grant.confined { ", confined to its namespace" } else { "" };
        let fields = [
            ("username", grant.username.clone()),
            ("groups", grant.groups.join(", ")),
            ("audience", grant.audience.clone()),
            ("cluster", grant.cluster.clone().unwrap_or_else(|| "none".to_owned())),
            (
                "token",
                format!("{}, at most {}{confined}", grant.algorithm.name(), Span::from_secs(grant.ttl_seconds as u64)),
            ),
        ];
        fields.iter().try_for_each(|(name, value)| output::line(format_args!("  {name:<10}{}", printable(value))))?;
        if grant.cluster.is_none() && !grant.audience.starts_with("brevet-") {
            output::warn(
                "no cluster takes this token. Unless it is for a cloud, add its target to a cluster's `accepts`",
            );
        }
    }
    if answer.rules.is_empty() {
        return Ok(());
    }
    output::line("")?;
    output::table(["RULE", "OUTCOME"], answer.rules.iter().map(|step| [step.rule.clone(), step.outcome.clone()]))
}
