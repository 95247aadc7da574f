//! `brevet tokens`.

use std::{convert::identity, num::NonZeroUsize};

use anyhow::{Result, anyhow, bail};
use serde_json::json;

use super::{Access, READERS, Session, warn_if_incomplete};
use crate::{
    cli::output::{self, ListFormat},
    domain::{
        text::{checked_name, quoted},
        tokens::id,
    },
    server::inventory::{Filter, Found, State, TokenView},
};

/// Enough of a fingerprint to tell a subject's company JWTs apart in a table.
const SHORT_FINGERPRINT: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Show this token, and the others of its company JWT: its id, JTI=…, or a whole line of an apiserver's audit log
    #[arg(value_name = "TOKEN", conflicts_with = "token_id")]
    token: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// List at most this many, newest first
    #[arg(long = "limit", default_value = "100", value_name = "COUNT")]
    most: NonZeroUsize,
    /// List all that match
    #[arg(long, conflicts_with = "most")]
    all: bool,
    #[command(flatten)]
    format: ListFormat,
    #[command(flatten)]
    access: Access,
}

pub async fn run(args: Args) -> Result<()> {
    // Checked here too, so that a whole token is never sent in a URL.
    let id = args.token.as_deref().or(args.filter.token_id.as_deref()).map(id::pasted);
    let id = id.transpose().and_then(|id| checked_name("the token's id", id.as_deref())).map_err(anyhow::Error::msg)?;
    let (session, most) = (args.access.sign_in(READERS).await?, if args.all { usize::MAX } else { args.most.get() });
    if let Some(id) = id {
        return show(&session, &args, id, most).await;
    }
    let found = session.search("/tokens", &args.filter, most, identity).await?;
    if args.format.is_json() {
        output::json(&found)?;
    } else {
        print(&found.items, args.format)?;
    }
    if found.items.is_empty() && args.filter.state.is_none() {
        output::warn("no live token matches; --state all also lists those that are revoked or have expired");
    }
    warn(&found);
    Ok(())
}

async fn show(session: &Session, args: &Args, id: String, most: usize) -> Result<()> {
    let state = args.filter.state.or(Some(State::All));
    let filter = Filter { token_id: Some(id.clone()), state, ..args.filter.clone() };
    let mut found = session.search::<TokenView>("/tokens", &filter, 1, identity).await?;
    let token = found.items.pop().ok_or_else(|| {
        warn_if_incomplete(&found.incomplete);
        anyhow!("the inventory has no token {} that you may see", quoted(&id))
    });
    let token = match token {
        Err(_) if !id::is_well_formed(&id) => {
            bail!("{} holds no id of a Brevet token, which is 32 lower-case hex digits", quoted(&id))
        }
        token => token?,
    };

    let mut others = Found { items: Vec::new(), next: None, incomplete: Vec::new() };
    if token.subject_fingerprint.is_some() {
        let (subject, subject_fingerprint) = (Some(token.subject.clone()), token.subject_fingerprint.clone());
        let filter = Filter { subject, subject_fingerprint, state: Some(State::All), ..Filter::default() };
        others = session.search::<TokenView>("/tokens", &filter, most.saturating_add(1), identity).await?;
        others.items.retain(|other| other.token_id != id);
    }
    if args.format.is_json() {
        output::json(&json!({"items": [token], "sameCompanyJwt": others.items, "incomplete": others.incomplete}))?;
    } else if args.format.is_csv() {
        print(&[&[token], &others.items[..]].concat(), args.format)?;
    } else {
        describe(&token)?;
        if others.items.is_empty() {
            output::line("\nNo other token of the same company JWT was found.")?;
        } else {
            output::line("\nThe other tokens of the same company JWT:")?;
            print(&others.items, args.format)?;
        }
    }
    warn(&others);
    Ok(())
}

fn warn(found: &Found<TokenView>) {
    if found.next.is_some() {
        output::warn("there may be older tokens: raise --limit, or pass --all");
    }
    warn_if_incomplete(&found.incomplete);
}

fn describe(token: &TokenView) -> Result<()> {
    let revocation = token.revocation.map(|id| format!(" (revocation {id})")).unwrap_or_default();
    let fields = [
        ("token", token.token_id.clone()),
        ("state", format!("{}{revocation}", token.state.name())),
        ("user name", token.username.clone()),
        ("groups", groups(&token.groups, token.groups_left_out)),
        ("target", token.target.clone()),
        ("cluster", token.cluster.clone().unwrap_or_else(|| "none".to_owned())),
        ("trust", token.trust.clone()),
        ("subject", token.subject.clone()),
        ("rule", token.rule.clone()),
        ("issued", token.issued_at.clone()),
        ("expires", token.expires_at.clone()),
        ("asked for from", token.address.clone().unwrap_or_default()),
        ("company JWT", token.subject_fingerprint.clone().unwrap_or_default()),
    ];
    let claims = token.claims.iter().map(|(name, value)| {
        (format!("claim {name}"), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
    });
    output::fields(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(claims))
}

fn print(tokens: &[TokenView], format: ListFormat) -> Result<()> {
    if !format.is_csv() {
        let rows = tokens.iter().cloned().map(|token| {
            let at = token.cluster.map(|cluster| format!("@{cluster}")).unwrap_or_default();
            let jwt = token.subject_fingerprint.unwrap_or_default().chars().take(SHORT_FINGERPRINT).collect();
            let (state, address) = (token.state.name().to_owned(), token.address.unwrap_or_default());
            [token.token_id, token.issued_at, state, token.username, token.subject, token.target + &at, address, jwt]
        });
        return format.rows(["TOKEN", "ISSUED", "STATE", "USER NAME", "SUBJECT", "TARGET", "ADDRESS", "JWT"], rows);
    }
    let headings = [
        "TOKEN",
        "ISSUED",
        "EXPIRES",
        "STATE",
        "USER NAME",
        "GROUPS",
        "TRUST",
        "SUBJECT",
        "TARGET",
        "CLUSTER",
        "RULE",
        "ADDRESS",
        "JWT",
        "CLAIMS",
    ];
    let rows = tokens.iter().cloned().map(|token| {
        [
            token.token_id,
            token.issued_at,
            token.expires_at,
            token.state.name().to_owned(),
            token.username,
            groups(&token.groups, token.groups_left_out),
            token.trust,
            token.subject,
            token.target,
            token.cluster.unwrap_or_default(),
            token.rule,
            token.address.unwrap_or_default(),
            token.subject_fingerprint.unwrap_or_default(),
            json!(token.claims).to_string(),
        ]
    });
    format.rows(headings, rows)
}

pub(super) fn groups(names: &[String], left_out: Option<i64>) -> String {
    names.join(", ") + &left_out.map(|count| format!(", and {count} more")).unwrap_or_default()
}
