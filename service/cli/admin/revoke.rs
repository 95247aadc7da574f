//! `brevet revoke`.

use std::{
    io::{IsTerminal, stdin, stdout},
    path::PathBuf,
};

use anyhow::{Result, anyhow, ensure};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Access, READERS, REVOKERS, Session, held, impact, no_database};
use crate::{
    cli::{
        login,
        output::{self, Format},
    },
    client::{Client, Error, login::LoginOffer},
    domain::{text::printable, tokens::id},
    server::revoke::{Preview, Revocation, Selection, impact::Impact},
};

const WHAT: [&str; 10] =
    ["token_id", "trust", "subject", "username", "target", "namespace", "key", "rule", "cluster", "this_token"];

#[derive(clap::Args)]
#[command(
    group = clap::ArgGroup::new("what"),
    group = clap::ArgGroup::new("anything").args(WHAT).multiple(true).required(true),
    override_usage = "brevet revoke <WHAT TO REVOKE> [OPTIONS]"
)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// The token in this file, or - for standard input. Whoever holds a token may revoke it, with no sign-in
    #[arg(long, value_name = "FILE", group = "what", conflicts_with_all = ["trust", "cluster", "block", "reason", "dry_run"])]
    this_token: Option<PathBuf>,
    /// Say what would die, and revoke nothing
    #[arg(long)]
    dry_run: bool,
    /// Fail if no live token matches. The revocation is filed all the same
    #[arg(long)]
    require_match: bool,
    /// On a terminal, do not ask first
    #[arg(long, short)]
    yes: bool,
    /// Revoke a trust, a cluster or a rule although that stops a connected replica of Brevet 0.1.0
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    access: Access,
}

/// A server of 0.1.0 does not count.
#[derive(Serialize, Deserialize)]
struct Answer {
    #[serde(flatten)]
    entry: Revocation,
    #[serde(flatten)]
    impact: Option<Impact>,
}

pub async fn run(args: Args) -> Result<()> {
    if let Some(path) = &args.this_token {
        return held::revoke(&args.access, path, args.format).await;
    }
    if args.dry_run {
        return dry_run(&args.access.sign_in(READERS).await?, &args).await;
    }
    revoke(&args).await.map_err(|error| no_database::advise(error, &args.selection))
}

async fn revoke(args: &Args) -> Result<()> {
    let session = args.access.sign_in(REVOKERS).await?;
    let was_asked =
        !args.yes && stdin().is_terminal() && stdout().is_terminal() && ask(&session, &args.selection).await?;

    let request = session.request(Method::POST, "/revocations").query(&[("force", args.force.then_some(true))]);
    let answer: Answer = session.send(request.json(&args.selection)).await?;
    if args.format.is_json() {
        output::json(&answer)?;
    } else {
        print(&answer, was_asked)?;
    }
    if answer.entry.selection.token_id.as_deref().is_some_and(|id| !id::is_well_formed(id)) {
        output::warn(
            "Brevet's token ids are 32 lower-case hex digits, so this one matches no token; a company JWT is revoked by its subject",
        );
    }
    match &answer.impact {
        Some(impact) => impact::warn(impact, !was_asked),
        None => output::warn("this server keeps no inventory, so it cannot say whether any token matched"),
    }
    warn_of_a_refresh(&session.client, &answer.entry.selection).await;
    let has_matched = answer.impact.is_some_and(|impact| impact.matched > 0);
    ensure!(
        has_matched || !args.require_match,
        "the revocation {} is filed, but is not known to have killed a token",
        answer.entry.id
    );
    Ok(())
}

/// `dryRun` goes in the body, where 0.1.0 refuses it. In the query it would be ignored, and the tokens revoked.
async fn preview(session: &Session, selection: &Selection) -> Result<Option<Preview>> {
    let mut body = json!(selection);
    body["dryRun"] = true.into();
    match session.send(session.request(Method::POST, "/revocations").json(&body)).await {
        Err(error) if error.to_string().contains("unknown field 'dryRun'") => Ok(None),
        answer => answer.map(Some),
    }
}

async fn dry_run(session: &Session, args: &Args) -> Result<()> {
    let preview = preview(session, &args.selection).await?;
    let preview = preview.ok_or_else(|| anyhow!("nothing was revoked: this server is too old for a dry run"))?;
    if args.format.is_json() {
        output::json(&preview)?;
    } else {
        print_preview(&preview)?;
    }
    impact::warn(&preview.impact, true);
    warn_of_a_refresh(&session.client, &preview.selection).await;
    ensure!(preview.impact.matched > 0 || !args.require_match, "no live token is known to match");
    Ok(())
}

/// Shows the preview and asks, if there is a reason to. Returns whether there was, and fails unless the answer is yes.
async fn ask(session: &Session, selection: &Selection) -> Result<bool> {
    match preview(session, selection).await {
        Ok(Some(preview)) if preview.impact.matched == 0 || !preview.impact.cautions.is_empty() => {
            print_preview(&preview)?;
            impact::warn(&preview.impact, true);
        }
        Ok(_) => return Ok(false),
        Err(error) if Error::status_in(&error).is_some_and(is_final) => return Err(error),
        Err(error) => output::warn(format_args!("cannot tell what this would kill: {error}")),
    }
    ensure!(output::confirm(if selection.block { "Block it?" } else { "Revoke it?" })?, "nothing was revoked");
    Ok(true)
}

/// A person's login refreshes by itself, which a subject's cutoff stops only if the ID token has `auth_time`.
async fn warn_of_a_refresh(client: &Client, selection: &Selection) {
    let Selection { trust: Some(trust), subject: Some(_), block: false, .. } = selection else { return };
    let may_lack_it = |offer: &LoginOffer| offer.trust == *trust && !offer.require_auth_time;
    if login::offers(client).await.is_ok_and(|offers| offers.iter().any(may_lack_it)) {
        output::warn(format_args!(
            "a person must now sign in again if the IdP puts auth_time in its ID tokens. Where it does not, a stolen \
             login refreshes in silence and gets new tokens, and only --block holds. The trust {trust} does not set \
             requireAuthTime"
        ));
    }
}

fn is_final(status: StatusCode) -> bool {
    status.is_client_error() && status != StatusCode::TOO_MANY_REQUESTS
}

fn print_preview(preview: &Preview) -> Result<()> {
    let verb = if preview.selection.block { "block" } else { "revoke" };
    output::line(format_args!("this would {verb} {} {}", preview.kind, printable(&preview.selection.describe())))?;
    impact::print(&preview.impact, "it would kill", true)
}

fn print(Answer { entry, impact }: &Answer, was_previewed: bool) -> Result<()> {
    let (selection, id) = (&entry.selection, entry.id);
    let verb = if selection.block { "blocked" } else { "revoked" };
    output::line(format_args!("{verb} {} {} (revocation {id})", entry.kind, printable(&selection.describe())))?;
    impact.iter().try_for_each(|impact| impact::print(impact, "it killed", !was_previewed))?;
    if selection.block {
        output::line(format_args!("nothing that matches works until: brevet revocations lift {id}"))
    } else if let Some(from) = &entry.fresh_from {
        output::line(format_args!("its company JWTs so far buy nothing; one issued from {from} works"))
    } else {
        Ok(())
    }
}
