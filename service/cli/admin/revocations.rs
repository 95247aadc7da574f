//! `brevet revocations`.

use anyhow::{Result, bail};
use reqwest::Method;

use super::Access;
use crate::{
    cli::output,
    routes::admin::{Revocation, Selection},
    support::text::printable,
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t = Action::List)]
    action: Action,
    /// The block to lift
    #[arg(required_if_eq("action", "lift"))]
    id: Option<i64>,
    /// List only the blocks in force
    #[arg(long)]
    blocks: bool,
    /// List at most this many, newest first
    #[arg(long, default_value = "100", value_name = "COUNT")]
    limit: std::num::NonZeroUsize,
    /// Why the block is lifted, for the log
    #[arg(long, value_name = "TEXT", requires = "id")]
    reason: Option<String>,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    List,
    /// End a block. No token comes back to life
    Lift,
}

pub async fn run(args: Args) -> Result<()> {
    match (args.action, args.id) {
        (Action::List, None) => list(&args).await,
        (Action::Lift, Some(id)) => lift(&args, id).await,
        _ => bail!("an id goes with lift: brevet revocations lift ID"),
    }
}

/// What an entry is about, after its kind.
pub fn subject_of(selection: &Selection) -> String {
    let Selection { token_id, subject, username, target, namespace, key, trust, cluster, .. } = selection;
    let name = [token_id, subject, username, target, namespace, key].into_iter().flatten().cloned();
    name.chain(trust.iter().map(|trust| format!(" of {trust}")))
        .chain(cluster.iter().map(|cluster| format!(" at {cluster}")))
        .collect()
}

async fn list(args: &Args) -> Result<()> {
    let route = if args.blocks { "/revocations?blocks=true" } else { "/revocations" };
    let page = args.access.sign_in().await?.list::<Revocation>(route, args.limit.get()).await?;
    if args.access.format.is_json() {
        return output::json(&page);
    }
    let rows = page.items.into_iter().map(|entry| {
        let effect = match (entry.selection.block, entry.lifted_by, entry.lifts) {
            (true, None, _) => "block".to_owned(),
            (true, Some(_), _) => "block, lifted".to_owned(),
            (false, _, Some(block)) => format!("lifts {block}"),
            (false, _, None) => "revoke".to_owned(),
        };
        let what = subject_of(&entry.selection);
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
    output::table(["ID", "TIME", "EFFECT", "KIND", "WHAT", "BY", "REASON"], rows)?;
    if page.next.is_some() {
        output::warn("there are older entries: raise --limit");
    }
    Ok(())
}

async fn lift(args: &Args, id: i64) -> Result<()> {
    let session = args.access.sign_in().await?;
    let request = session.request(Method::DELETE, &format!("/revocations/{id}")).query(&[("reason", &args.reason)]);
    let entry: Revocation = session.send(request).await?;
    if args.access.format.is_json() {
        return output::json(&entry);
    }
    output::line(format_args!(
        "lifted the block on {} {}; its old tokens stay dead",
        entry.kind,
        printable(&subject_of(&entry.selection))
    ))
}
