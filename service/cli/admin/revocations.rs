//! `brevet revocations`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::error::ErrorKind;
use reqwest::Method;

use super::{Access, READERS, REVOKERS, refile};
use crate::{
    cli::output::{self, ListFormat},
    domain::revocation::Selection,
    domain::text::printable,
    server::revoke::{Revocation, refile::RefileOptions},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t = Action::List)]
    action: Action,
    /// The block to lift; or the audit logs and exports to refile, with - for standard input
    #[arg(value_name = "ID|FILE", required_if_eq_any([("action", "lift"), ("action", "refile")]))]
    what: Vec<PathBuf>,
    /// List only the blocks in force
    #[arg(long)]
    blocks: bool,
    /// List at most this many, newest first
    #[arg(long, default_value = "100", value_name = "COUNT")]
    limit: std::num::NonZeroUsize,
    /// List every entry. With -o json, that is an export
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Why the block is lifted, for the log
    #[arg(long, value_name = "TEXT", requires = "what")]
    reason: Option<String>,
    /// With refile: say what is missing, and file nothing
    #[arg(long)]
    dry_run: bool,
    /// With refile: also file what stops a replica of 0.1.0, and blocks that may have been lifted long ago
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: ListFormat,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    List,
    /// End a block. No token comes back to life
    Lift,
    /// File again what the database has lost, as after a restore. It is safe to run twice
    Refile,
}

pub async fn run(args: Args) -> Result<()> {
    ensure!(
        !(args.dry_run || args.force) || matches!(args.action, Action::Refile),
        "--dry-run and --force go with refile"
    );
    match args.action {
        Action::List => {
            ensure!(args.what.is_empty(), "an id goes with lift: brevet revocations lift ID");
            list(&args).await
        }
        Action::Lift => match args.what.iter().map(|id| id.to_str()?.parse().ok()).collect::<Vec<_>>()[..] {
            [Some(id)] => lift(&args, id).await,
            _ => clap::Error::raw(ErrorKind::InvalidValue, "lift takes one id, which is a number\n").exit(),
        },
        Action::Refile => {
            ensure!(args.reason.is_none(), "--reason goes with lift: an entry is refiled with the reason that it had");
            let options = RefileOptions { dry_run: args.dry_run, force: args.force };
            refile::run(&args.access, &args.what, options, args.format).await
        }
    }
}

async fn list(args: &Args) -> Result<()> {
    let route = if args.blocks { "/revocations?blocks=true" } else { "/revocations" };
    let most = if args.all { usize::MAX } else { args.limit.get() };
    let session = args.access.sign_in(READERS).await?;
    // First, since they need no database. A server of 0.1.0 has none, and no such route.
    if args.blocks
        && let Ok(in_config) = session.list::<Selection>("/config-blocks", most).await
    {
        for block in in_config.items {
            output::warn(format_args!("the config also blocks {}", block.as_config_block()));
        }
    }
    let page = session.list::<Revocation>(route, most).await?;
    if page.next.is_some() {
        output::warn("there are older entries: raise --limit, or pass --all");
    }
    if args.format.is_json() {
        return output::json(&page);
    }
    let rows = page.items.into_iter().map(|entry| {
        let effect = match (entry.selection.block, entry.lifted_by, entry.lifts) {
            (true, None, _) => "block".to_owned(),
            (true, Some(_), _) => "block, lifted".to_owned(),
            (false, _, Some(block)) => format!("lifts {block}"),
            (false, _, None) => "revoke".to_owned(),
        };
        let what = entry.selection.describe();
        [
            entry.id.to_string(),
            entry.created_at,
            effect,
            entry.kind,
            what,
            entry.by,
            entry.selection.reason.unwrap_or_default(),
        ]
    });
    args.format.rows(["ID", "TIME", "EFFECT", "KIND", "WHAT", "BY", "REASON"], rows)
}

async fn lift(args: &Args, id: i64) -> Result<()> {
    let session = args.access.sign_in(REVOKERS).await?;
    let request = session.request(Method::DELETE, &format!("/revocations/{id}")).query(&[("reason", &args.reason)]);
    let entry: Revocation = session.send(request).await?;
    if args.format.is_json() {
        return output::json(&entry);
    }
    output::line(format_args!(
        "lifted the block on {} {}; its old tokens stay dead",
        entry.kind,
        printable(&entry.selection.describe())
    ))
}
