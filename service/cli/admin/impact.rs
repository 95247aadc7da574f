//! Saying what a revocation kills, or would.

use anyhow::Result;

use super::warn_if_incomplete;
use crate::{cli::output, domain::text::printable, server::revoke::impact::Impact};

/// `opening` is like "it killed".
pub fn print(impact: &Impact, opening: &str, lists_holders: bool) -> Result<()> {
    let at_least = if impact.incomplete.is_empty() { "" } else { "at least " };
    if impact.matched == 0 {
        let known = if impact.incomplete.is_empty() { "" } else { " that the inventory has" };
        return output::line(format_args!("{opening} no live token{known}"));
    }
    let mut places: Vec<_> = impact
        .clusters
        .iter()
        .map(|share| format!("{} at {}", share.tokens, printable(share.cluster.as_deref().unwrap_or("no cluster"))))
        .collect();
    let elsewhere = impact.matched.saturating_sub(impact.clusters.iter().map(|share| share.tokens).sum());
    places.extend((elsewhere > 0).then(|| format!("{elsewhere} elsewhere")));
    let (tokens, subjects) = (counted(impact.matched, "live token"), counted(impact.subjects, "subject"));
    output::line(format_args!("{opening} {at_least}{tokens} of {subjects}: {}", places.join(", ")))?;
    if !lists_holders {
        return Ok(());
    }
    let rows = impact.holders.iter().cloned().map(|share| {
        [
            share.tokens.to_string(),
            share.username,
            share.trust,
            share.subject,
            share.target,
            share.cluster.unwrap_or_default(),
        ]
    });
    output::table(["TOKENS", "USER NAME", "TRUST", "SUBJECT", "TARGET", "CLUSTER"], rows)?;
    match impact.matched.saturating_sub(impact.holders.iter().map(|share| share.tokens).sum()) {
        0 => Ok(()),
        rest => output::line(format_args!("and {rest} more")),
    }
}

/// On standard error, so that it is seen also where the output is JSON or goes to a program.
pub fn warn(impact: &Impact, with_advice: bool) {
    match (impact.matched, impact.already_dead) {
        (0, 0) if !impact.incomplete.is_empty() => {
            output::warn("NO LIVE TOKEN MATCHES in the inventory, which may be incomplete: check the name");
        }
        (0, 0) => output::warn("NO LIVE TOKEN MATCHES. If a token has leaked, this does not stop it"),
        (0, dead) => {
            output::warn(format_args!("NO LIVE TOKEN MATCHES, only {} revoked before", counted(dead, "token")))
        }
        _ => {}
    }
    if !with_advice {
        return;
    }
    for suggestion in &impact.suggestions {
        output::warn(format_args!("did you mean {}? brevet revoke {}", suggestion.text, suggestion.selection.flags()));
    }
    impact.cautions.iter().for_each(|caution| output::warn(&caution.detail));
    warn_if_incomplete(&impact.incomplete);
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
