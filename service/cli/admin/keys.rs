//! `brevet keys`.

use anyhow::Result;
use reqwest::Method;

use super::{ADMINISTRATORS, Access, READERS};
use crate::{
    cli::output::{self, ListFormat},
    domain::tokens::Algorithm,
    server::{
        http::admin::keys::{Rotation, SigningKey},
        keys::Stage,
        paging::Page,
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_enum, default_value_t = Action::List)]
    action: Action,
    /// Only the keys of ES256, or of RS256
    #[arg(long, value_parser = |name: &str| Algorithm::named(name).ok_or("it must be ES256 or RS256"))]
    algorithm: Option<Algorithm>,
    #[command(flatten)]
    format: ListFormat,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    List,
    /// Let the next key take over. Tokens that the old one signed keep working
    Rotate,
}

pub async fn run(args: Args) -> Result<()> {
    let session =
        args.access.sign_in(if matches!(args.action, Action::List) { READERS } else { ADMINISTRATORS }).await?;
    let request = match args.action {
        Action::List => session.request(Method::GET, "/keys"),
        Action::Rotate => session.request(Method::POST, "/keys/rotate").json(&Rotation { algorithm: args.algorithm }),
    };
    let mut page: Page<SigningKey> = session.send(request).await?;
    page.items.retain(|key| args.algorithm.is_none_or(|algorithm| algorithm == key.algorithm));
    if args.format.is_json() {
        return output::json(&page);
    }
    let rows = page.items.into_iter().map(|key| {
        let state = match key.state {
            Stage::Next => "next",
            Stage::Current => "current",
            Stage::Retired => "retired",
        };
        let (from, until) = (key.active_from.unwrap_or_default(), key.published_until.unwrap_or_default());
        [key.kid, key.algorithm.name().to_owned(), state.to_owned(), from, until]
    });
    args.format.rows(["KID", "ALGORITHM", "STATE", "SIGNS FROM", "PUBLISHED UNTIL"], rows)
}
