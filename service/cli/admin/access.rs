//! `brevet access`: who can get into a cluster, and who did.

use anyhow::Result;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use super::{Access, tokens::groups, warn_if_incomplete};
use crate::{
    cli::output::{self, ListFormat},
    domain::{
        roles::AdminRole,
        text::printable,
        time::{Span, moment, rfc3339},
    },
    infra::clock,
    server::{
        access::RuleView,
        inventory::{Filter, Holder, Incomplete, State},
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// The cluster's name in the config
    #[arg(long, value_name = "NAME")]
    cluster: String,
    /// The start of the period: a time such as 2026-01-31T12:00:00Z, a day, or how long ago
    #[arg(long, value_name = "TIME", default_value = "24h", value_parser = time)]
    since: String,
    /// Its end. Without it, now
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<String>,
    /// Only one of the two tables. CSV holds one, which is that of the holders unless this says otherwise
    #[arg(long, value_enum)]
    only: Option<Part>,
    #[command(flatten)]
    format: ListFormat,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Rules,
    Holders,
}

#[derive(Serialize)]
struct Report<'a> {
    cluster: &'a str,
    since: &'a str,
    until: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rules: Option<Vec<RuleView>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    holders: Option<Vec<Holder>>,
    incomplete: Vec<Incomplete>,
}

pub async fn run(args: Args) -> Result<()> {
    let session = args.access.sign_in(&[AdminRole::Admin, AdminRole::Auditor]).await?;
    let only = args.only.or(args.format.is_csv().then_some(Part::Holders));
    let (cluster, since, until) = (args.cluster.as_str(), args.since.as_str(), args.until.as_deref());
    let mut report = Report { cluster, since, until, rules: None, holders: None, incomplete: Vec::new() };

    let route = format!("/clusters/{}/rules", utf8_percent_encode(cluster, NON_ALPHANUMERIC));
    match session.list(&route, if only == Some(Part::Holders) { 1 } else { usize::MAX }).await {
        Ok(rules) => report.rules = Some(rules.items).filter(|_| only != Some(Part::Holders)),
        // A cluster that has left the config still has a past, but a mistyped name must not pass for an unused cluster.
        Err(error) if only == Some(Part::Holders) => output::warn(error),
        Err(error) => return Err(error),
    }
    if only != Some(Part::Rules) {
        let [cluster, since, until] = [Some(cluster), Some(since), until].map(|text| text.map(str::to_owned));
        let filter = Filter { cluster, since, until, state: Some(State::All), ..Filter::default() };
        let found = session.search("/holders", &filter, usize::MAX, Holder::merge).await?;
        (report.holders, report.incomplete) = (Some(found.items), found.incomplete);
    }

    if args.format.is_json() { output::json(&report) } else { print(&report, args.format) }?;
    warn_if_incomplete(&report.incomplete);
    Ok(())
}

/// An age is turned into a time at once, so that every page is about the same period.
fn time(text: &str) -> Result<String, String> {
    moment(text, clock::now()).map(rfc3339)
}

fn print(report: &Report<'_>, format: ListFormat) -> Result<()> {
    let heading = |text: String| if format.is_csv() { Ok(()) } else { output::line(text) };
    let cluster = printable(report.cluster);
    if let Some(rules) = &report.rules {
        heading(format!(
            "The rules that can give a token for {cluster}. Each also gives brevet:namespace:<namespace>."
        ))?;
        let rows = rules.iter().cloned().map(|rule| {
            let (ttl, confined) = (Span::from_secs(rule.ttl_seconds as u64), if rule.confined { "yes" } else { "no" });
            let (targets, groups) = (rule.targets.join(", "), rule.groups.unwrap_or_default());
            let when = rule.when.split_whitespace().collect::<Vec<_>>().join(" ");
            [rule.name, rule.trust, targets, rule.username, groups, ttl.to_string(), confined.to_owned(), when]
        });
        format.rows(["RULE", "TRUST", "TARGETS", "USER NAME", "GROUPS", "TTL", "CONFINED", "WHEN"], rows)?;
    }
    let Some(holders) = &report.holders else { return Ok(()) };
    let gap = if report.rules.is_some() { "\n" } else { "" };
    heading(format!(
        "{gap}Who got a token for {cluster} from {} until {}:",
        report.since,
        report.until.unwrap_or("now")
    ))?;
    let rows = holders.iter().cloned().map(|one| {
        let (groups, tokens) = (groups(&one.groups, one.groups_left_out), one.tokens.to_string());
        [
            one.username,
            one.trust,
            one.subject,
            one.target,
            one.rule,
            tokens,
            one.first_issued_at,
            one.last_issued_at,
            groups,
        ]
    });
    format.rows(["USER NAME", "TRUST", "SUBJECT", "TARGET", "RULE", "TOKENS", "FIRST", "LAST", "GROUPS"], rows)
}
