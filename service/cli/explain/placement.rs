//! `brevet explain --place`.

use anyhow::{Result, anyhow, ensure};
use serde_json::json;

use crate::{
    cli::output::{self, Format},
    domain::{
        placement::{Closed, Kind, List, Subject},
        targets,
    },
    server::config::{Config, unknown},
};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "About placement")]
pub struct PlacementArgs {
    /// Ask which members are open to a namespace, or to a cluster-scoped object written as Kind.group/name
    #[arg(long, value_name = "WHAT", conflicts_with_all = ["target", "trust", "source", "agent", "request"])]
    pub place: Option<String>,
    /// Ask about this member alone
    #[arg(long, value_name = "MEMBER", requires = "place")]
    on: Option<String>,
}

pub fn run(config: &Config, what: &str, args: &PlacementArgs, format: Format) -> Result<()> {
    let kind = what.starts_with(|c: char| c.is_ascii_uppercase()).then(|| what.parse::<Kind>());
    let kind = kind.transpose().map_err(|why| anyhow!("--place: {why}"))?;
    let subject = match &kind {
        Some(Kind { group, kind, .. }) => {
            Subject::ClusterScoped { group, kind, name: what.split_once('/').map_or("", |(_, name)| name) }
        }
        None => targets::check_namespace(what).map(|()| Subject::Namespace(what))?,
    };
    let all = config.members.all();
    ensure!(!all.is_empty(), "the config has no `members`, so Brevet has no say in placement");
    let asked: Vec<_> = all.iter().filter(|member| args.on.as_ref().is_none_or(|on| *on == member.name)).collect();
    let on = args.on.as_deref().unwrap_or_default();
    ensure!(!asked.is_empty(), "{}", unknown("member", on, all.iter().map(|member| member.name.as_str())));

    let answers = asked.iter().map(|member| {
        let (is_allowed, reason) = answer(&member.name, member.list.as_ref(), subject);
        (member, is_allowed, reason)
    });
    if format.is_json() {
        let members = answers.map(|(member, is_allowed, reason)| {
            let audit_only = member.list.as_ref().is_some_and(|list| list.audit_only);
            json!({"name": member.name, "allowed": is_allowed, "reason": reason, "auditOnly": audit_only})
        });
        return output::json(&json!({"members": members.collect::<Vec<_>>()}));
    }
    for (_, is_allowed, reason) in answers {
        output::line(format_args!("{}: {reason}", if is_allowed { "allowed" } else { "denied" }))?;
    }
    Ok(())
}

fn answer(member: &str, list: Option<&List>, subject: Subject<'_>) -> (bool, String) {
    match list {
        None => (true, format!("the member {member} has no `namespaces`, so it is open to everything")),
        Some(list) if list.opens(subject) => (true, format!("the member {member} is open to {subject}")),
        Some(list) => {
            let audit_only = if list.audit_only { ". With auditOnly this is only logged" } else { "" };
            (false, Closed::To(subject).reason(member) + audit_only)
        }
    }
}
