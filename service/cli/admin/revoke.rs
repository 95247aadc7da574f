//! `brevet revoke`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use reqwest::Method;

use super::{Access, read_token};
use crate::{
    cli::output,
    routes::admin::{Revocation, Selection},
    support::text::printable,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// The token in this file, or - for standard input. Whoever holds a token may revoke it, with no sign-in
    #[arg(long, value_name = "FILE", group = "what", conflicts_with_all = ["cluster", "block", "reason"])]
    this_token: Option<PathBuf>,
    #[command(flatten)]
    access: Access,
}

pub async fn run(args: Args) -> Result<()> {
    if let Some(path) = &args.this_token {
        return revoke_held(&args.access, path).await;
    }
    let session = args.access.sign_in().await?;
    let entry: Revocation = session.send(session.request(Method::POST, "/revocations").json(&args.selection)).await?;
    let selection = &entry.selection;
    if selection
        .token_id
        .as_ref()
        .is_some_and(|id| id.len() != 32 || !id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
    {
        output::warn(
            "Brevet's token ids are 32 lower-case hex digits, so this one matches no token; a company JWT is revoked by its subject",
        );
    }
    if args.access.format.is_json() {
        return output::json(&entry);
    }
    let verb = if selection.block { "blocked" } else { "revoked" };
    output::line(format_args!(
        "{verb} {} {} (revocation {})",
        entry.kind,
        printable(&super::revocations::subject_of(selection)),
        entry.id
    ))?;
    if selection.block {
        output::line(format_args!("nothing that matches works until: brevet revocations lift {}", entry.id))
    } else if let Some(from) = &entry.fresh_from {
        output::line(format_args!("its company JWTs so far buy nothing; one issued from {from} works"))
    } else {
        Ok(())
    }
}

/// `/revoke` answers 200 for any text at all, so a wrong file or server would pass for success without the question.
async fn revoke_held(access: &Access, path: &Path) -> Result<()> {
    let (client, token) = (access.server.client()?, read_token(path)?);
    let claims = client.introspect(&token).await;
    client.revoke(&token).await?;
    ensure!(
        !matches!(claims, Ok(None)),
        "nothing was revoked: the token is dead already, or is not from {}",
        client.url()
    );
    let id = claims.ok().flatten().map(|claims| claims["jti"].clone()).unwrap_or_default();
    if access.format.is_json() {
        return output::json(&serde_json::json!({"kind": "token", "tokenId": id}));
    }
    output::line(format_args!("revoked token {}", printable(id.as_str().unwrap_or_default())))
}
