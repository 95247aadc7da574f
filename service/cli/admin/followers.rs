//! `brevet followers`.

use anyhow::Result;
use reqwest::Method;

use super::{Access, READERS, Session};
use crate::{
    cli::output::{self, ListFormat},
    domain::feed::roster::Follower,
    server::feed::FollowerList,
};

pub const HEADINGS: [&str; 7] = ["CLUSTER", "FOLLOWER", "KIND", "VERSION", "STATE", "LAG", "ADDRESS"];

#[derive(clap::Args)]
pub struct Args {
    /// Only those that lag or have fallen silent
    #[arg(long)]
    behind: bool,
    #[command(flatten)]
    format: ListFormat,
    #[command(flatten)]
    access: Access,
}

pub async fn run(args: Args) -> Result<()> {
    let mut list = all(&args.access.sign_in(READERS).await?).await?;
    list.items.retain(|follower| !args.behind || follower.state.is_behind());
    if args.format.is_json() { output::json(&list) } else { args.format.rows(HEADINGS, list.items.iter().map(cells)) }
}

/// Warns if some may be missing.
pub async fn all(session: &Session) -> Result<FollowerList> {
    let mut all = FollowerList::default();
    loop {
        let query = [("limit", Some("1000".to_owned())), ("cursor", all.next.take())];
        let page: FollowerList = session.send(session.request(Method::GET, "/followers").query(&query)).await?;
        all.items.extend(page.items);
        (all.next, all.incomplete) = (page.next, all.incomplete || page.incomplete);
        if all.next.is_none() {
            if all.incomplete {
                output::warn(
                    "the database cannot be asked, so other replicas' followers, and silent ones, may be missing",
                );
            }
            return Ok(all);
        }
    }
}

pub fn cells(follower: &Follower) -> [String; 7] {
    let Follower { cluster, name, kind, version, state, address, .. } = follower.clone();
    [cluster, name, kind, version, state.name().to_owned(), follower.lag(), address]
}
