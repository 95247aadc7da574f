//! `brevet revocations refile`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result, ensure};
use reqwest::{Method, StatusCode};
use serde_json::json;

use super::{ADMINISTRATORS, Access, Session, log_file};
use crate::{
    cli::output::{self, ListFormat},
    client::Error,
    server::revoke::{
        Revocation,
        refile::{RefileOptions, Refiled, Refiling},
    },
};

pub async fn run(access: &Access, files: &[PathBuf], options: RefileOptions, format: ListFormat) -> Result<()> {
    let (mut entries, mut problems) = (Vec::new(), Vec::new());
    for file in files {
        let contents = log_file::read(file)?;
        entries.extend(contents.entries);
        problems.extend(contents.problems);
    }
    let (mut session, mut done) = (access.sign_in(ADMINISTRATORS).await?, Vec::new());
    for entry in in_order(entries) {
        match send(&mut session, &entry, options).await {
            Ok(outcome) => done.push((entry, outcome)),
            Err(error) if matches!(Error::status_in(&error), Some(StatusCode::BAD_REQUEST | StatusCode::CONFLICT)) => {
                problems.push(format!("the revocation {}: {error}", entry.id));
            }
            Err(error) => {
                let (id, count) = (entry.id, done.len());
                return Err(error)
                    .context(format!("stopped at {id}, after {count} entries; it is safe to run this again"));
            }
        }
    }
    report(&done, options.dry_run, format)?;
    problems.iter().for_each(output::warn);
    ensure!(problems.is_empty(), "not all could be refiled: the warnings say what was left out");
    Ok(())
}

/// Each entry once, with each lift folded into its block, so that a block that had ended is never in force again.
/// Keys come first, since a leaked key can make any token.
fn in_order(entries: Vec<Revocation>) -> Vec<Revocation> {
    let first_ids: BTreeMap<_, _> = entries.iter().filter_map(|entry| Some((entry.id, entry.refiles?))).collect();
    let first_id = |id: i64| first_ids.get(&id).copied().unwrap_or(id);
    let (mut lifts, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| entry.lifts.is_some());
    let mut by_id = BTreeMap::<i64, Revocation>::new();
    for entry in others {
        let lifted_by = entry.lifted_by;
        let known = by_id.entry(first_id(entry.id)).or_insert(entry);
        known.lifted_by = known.lifted_by.or(lifted_by);
    }
    lifts.retain(|lift| {
        let block = lift.lifts.and_then(|block| by_id.get_mut(&first_id(block)));
        block.map(|block| block.lifted_by = Some(lift.id)).is_none()
    });
    lifts.into_iter().for_each(|lift| drop(by_id.insert(lift.id, lift)));
    let mut ordered: Vec<_> = by_id.into_values().collect();
    ordered.sort_by_key(|entry| entry.selection.key.is_none());
    ordered
}

async fn send(session: &mut Session, entry: &Revocation, options: RefileOptions) -> Result<Refiling> {
    let ask = async |session: &Session| {
        let request = session.request(Method::POST, "/refilings").query(&options).json(entry);
        session.send(request).await.map(|Refiled { outcome }| outcome)
    };
    match ask(session).await {
        // An entry that has just been refiled may have killed this very token.
        Err(error) if Error::status_in(&error) == Some(StatusCode::UNAUTHORIZED) => {
            if session.sign_in_again().await? {
                ask(session).await
            } else {
                Err(error)
            }
        }
        outcome => outcome,
    }
}

fn report(done: &[(Revocation, Refiling)], is_dry_run: bool, format: ListFormat) -> Result<()> {
    if format.is_json() {
        let items: Vec<_> = done.iter().map(|(entry, outcome)| json!({"id": entry.id, "outcome": outcome})).collect();
        return output::json(&json!({"items": items, "dryRun": is_dry_run}));
    }
    let changes = done.iter().filter_map(|(entry, outcome)| {
        let change = match outcome {
            Refiling::Filed if entry.selection.block && entry.lifted_by.is_none() => "block",
            Refiling::Filed => "revoke",
            Refiling::Lifted => "lift",
            Refiling::Present | Refiling::Obsolete => return None,
        };
        let (id, what) = (entry.id.to_string(), entry.selection.describe());
        Some([id, entry.created_at.clone(), change.to_owned(), entry.kind.clone(), what, entry.by.clone()])
    });
    let (headings, changes) = (["ID", "TIME", "EFFECT", "KIND", "WHAT", "BY"], changes.collect::<Vec<_>>());
    if format.is_csv() {
        return format.rows(headings, changes);
    }
    if !changes.is_empty() {
        format.rows(headings, changes)?;
    }
    let [filed, lifted, present, obsolete] = [Refiling::Filed, Refiling::Lifted, Refiling::Present, Refiling::Obsolete]
        .map(|wanted| done.iter().filter(|(_, outcome)| *outcome == wanted).count());
    let opening = if is_dry_run {
        format!("would file {filed} and lift {lifted}")
    } else {
        format!("filed {filed} and lifted {lifted}")
    };
    output::line(format_args!(
        "{opening}; the database had {present} already, and {obsolete} can match nothing any more"
    ))
}
