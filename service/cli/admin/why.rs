//! `brevet why`.

use anyhow::Result;
use reqwest::Method;

use super::{READERS, Session};
use crate::{
    cli::output::{self, Format},
    client::{ServerArgs, SourceArgs},
    domain::text::printable,
    server::exchange::why::{WhyAnswer, WhyQuestion},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    server: ServerArgs,
    /// The target that was refused: NAMESPACE/SECRET, or NAMESPACE/SECRET@CLUSTER
    #[arg(long)]
    target: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> Result<()> {
    let (client, source) = args.server.with_source(&args.source)?;
    let question = WhyQuestion { jwt: source.jwt().await?.to_string(), target: args.target };
    let session = Session::with_first_granted(READERS, client, source).await?;
    let answer: WhyAnswer = session.send(session.request(Method::POST, "/why").json(&question)).await?;
    if args.format.is_json() {
        return output::json(&answer);
    }
    output::line(format_args!("{}: {}", if answer.allowed { "allowed" } else { "denied" }, printable(&answer.reason)))
}
