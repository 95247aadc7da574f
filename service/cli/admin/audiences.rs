//! `brevet audiences`.

use anyhow::{Result, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;

use super::{ADMINISTRATORS, Access, READERS};
use crate::{
    cli::output::{self, ListFormat},
    domain::text::printable,
    server::{audiences::Released, http::admin::audiences::Audience},
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t = Action::List)]
    action: Action,
    /// The audience to release, such as team-a-deployer
    #[arg(required_if_eq("action", "release"), value_parser = clap::builder::NonEmptyStringValueParser::new())]
    audience: Option<String>,
    /// Why the audience is released, for the log
    #[arg(long, value_name = "TEXT", requires = "audience")]
    reason: Option<String>,
    #[command(flatten)]
    format: ListFormat,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    List,
    /// Take an audience from its owner, whose tokens are revoked
    Release,
}

pub async fn run(args: Args) -> Result<()> {
    match (args.action, &args.audience) {
        (Action::List, None) => list(&args).await,
        (Action::Release, Some(audience)) => release(&args, audience).await,
        _ => bail!("an audience goes with release: brevet audiences release AUDIENCE"),
    }
}

async fn release(args: &Args, audience: &str) -> Result<()> {
    let session = args.access.sign_in(ADMINISTRATORS).await?;
    let route = format!("/audiences/{}", utf8_percent_encode(audience, NON_ALPHANUMERIC));
    let request = session.request(Method::DELETE, &route).query(&[("reason", &args.reason)]);
    let released: Released = session.send(request).await?;
    if args.format.is_json() {
        return output::json(&released);
    }
    let (audience, target) = (printable(&released.audience), printable(&released.target));
    output::line(format_args!(
        "released {audience}; the tokens of {target} are dead (revocation {})",
        released.revocation
    ))
}

async fn list(args: &Args) -> Result<()> {
    let page = args.access.sign_in(READERS).await?.list::<Audience>("/audiences", usize::MAX).await?;
    if args.format.is_json() {
        return output::json(&page);
    }
    let rows = page.items.into_iter().map(|owned| {
        let how = if owned.configured { "config" } else { "first use" };
        [owned.audience, owned.target, how.to_owned(), owned.since.unwrap_or_default()]
    });
    args.format.rows(["AUDIENCE", "OWNER", "BY", "FIRST TOKEN"], rows)
}
