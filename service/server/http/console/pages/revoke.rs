//! Revoking: first what would die, then what did.

use std::sync::Arc;

use axum::response::Response;
use maud::{Markup, html};

use super::shared::{self, kind_in_words};
use crate::{
    domain::roles::AdminRole,
    server::{
        http::console::{
            parts::{self, Tone, counted, text},
            session::Session,
        },
        revoke::{
            Preview, Revoked, Selection,
            impact::{Impact, Share},
        },
        roles::AdminError,
    },
};

pub async fn preview(session: Arc<Session>) -> Result<Response, AdminError> {
    let Preview { kind, selection, impact } = session.server().preview(&session.operator, &session.fields()?).await?;
    let verb = if selection.block { "Block" } else { "Revoke" };
    let headline = match impact.matched {
        0 => "No live token matches".to_owned(),
        matched => format!("{} would die", counted(matched, "live token")),
    };
    let content = html! {
        h1 { (verb) " the " (kind_in_words(&kind)) " " (text(&selection.describe())) "?" }
        @for caution in &impact.cautions { (parts::notice(Tone::Bad, "Think twice", parts::sentence(&caution.detail))) }
        section.card { (extent(&session, &headline, &impact, selection.block)) }
        section.card aria-label="Confirm" {
            @if !["token", "key"].contains(&kind.as_str()) {
                nav.row aria-label="Effect" {
                    @for (block, name) in [(false, "Revoke only"), (true, "Also block")] {
                        a.chip href=(shared::preview_link(&session, &Selection { block, ..selection.clone() }))
                            aria-current=[(block == selection.block).then_some("true")] { (name) }
                    }
                }
            }
            p { (what_follows(&kind, selection.block)) " No token comes back to life." }
            (sign_in_note(&session, &selection))
            @if session.is(AdminRole::Auditor) {
                p.soft { "An auditor changes nothing, so this is only a preview." }
            } @else {
                form.stack method="post" action=(session.visit.path("/revoke")) {
                    (session.form_token())
                    @for (name, value) in shared::fields_of(&selection) {
                        input type="hidden" name=(name) value=(value);
                    }
                    (shared::reason_field())
                    div.row {
                        button.danger { (verb) " now" } a.button href=(session.visit.path("/tokens")) { "Cancel" }
                    }
                }
            }
        }
    };
    Ok(session.page(verb, content))
}

pub async fn revoke(session: Arc<Session>) -> Result<Response, AdminError> {
    let asked: Selection = session.fields()?;
    if asked.reason.is_none() {
        return Err(AdminError::Invalid("nothing was revoked: go back, and give a reason".to_owned()));
    }
    let Revoked { revocation, impact } =
        session.server().revoke_as(&session.operator, &asked, false).await.map_err(|error| match error {
            AdminError::Unavailable(why) => AdminError::Unavailable(format!(
                "{why}. With no database, add this under `blocks` in Brevet's config: {}",
                asked.as_config_block()
            )),
            error => error,
        })?;
    let (selection, visit) = (&revocation.selection, &session.visit);
    let verb = if selection.block { "Blocked" } else { "Revoked" };
    let headline = match impact.matched {
        0 => "It killed no token that is recorded".to_owned(),
        matched => format!("It killed {}", counted(matched, "live token")),
    };
    // A revocation that may be a slip must not look like a success.
    let tone = if impact.matched == 0 { Tone::Plain } else { Tone::Good };
    let content = html! {
        h1 { (verb) " the " (kind_in_words(&revocation.kind)) " " (text(&selection.describe())) }
        (parts::notice(tone, &format!("Revocation {} is in force", revocation.id), html! {
            (what_follows(&revocation.kind, selection.block))
            @if let Some(from) = revocation.fresh_from.as_ref().filter(|_| !selection.block) {
                " One from " (from) " or later works."
            }
            " An apiserver with only the token webhook may accept a dead token for 10 s more, or longer if it "
            "caches answers, and keeps open watches going."
        }))
        (sign_in_note(&session, selection))
        section.card { (extent(&session, &headline, &impact, selection.block)) }
        div.row {
            a.button href=(visit.path("/revocations")) { "See the revocations" }
            a.button href=(visit.path("/tokens")) { "See the live tokens" }
        }
    };
    Ok(session.page(verb, content))
}

fn what_follows(kind: &str, block: bool) -> &'static str {
    match kind {
        _ if block => "Nothing that matches works or is issued until the block is lifted.",
        "subject" => "The subject needs a new company JWT before it gets another token.",
        "key" => "The key is destroyed, and the next one takes over.",
        _ => "New tokens can be issued at once.",
    }
}

/// A person's login refreshes by itself, and that must not come as a surprise.
fn sign_in_note(session: &Session, selection: &Selection) -> Markup {
    let trust = selection.trust.as_deref().filter(|_| selection.subject.is_some() && !selection.block);
    match trust.and_then(|trust| session.operator.config().trusts.named(trust)?.login.as_deref()) {
        None => html! {},
        Some(login) if login.offer.require_auth_time => {
            html! { p { "A person must sign in again at the IdP: no refresh will do." } }
        }
        Some(_) => parts::notice(
            Tone::Warn,
            "Only a block is sure to hold",
            "A person must sign in again if the IdP puts auth_time in its ID tokens. Where it does not, a stolen login \
             refreshes in silence and gets new tokens. This trust does not set requireAuthTime.",
        ),
    }
}

fn extent(session: &Session, headline: &str, impact: &Impact, block: bool) -> Markup {
    let row = |share: &Share| {
        [
            shared::holder(&share.username, &share.trust, &share.subject),
            shared::place(&share.target, share.cluster.as_deref()),
            html! { span.number { (parts::number(share.tokens)) } },
        ]
    };
    let is_a_slip = impact.matched + impact.already_dead == 0;
    html! {
        div {
            h2.figure.warn[impact.matched == 0] { (headline) }
            p.soft {
                @if impact.matched > 0 {
                    "Held by " (counted(impact.subjects, "subject")) ", at "
                    @for (position, share) in impact.clusters.iter().enumerate() {
                        @if position > 0 { ", " }
                        (text(share.cluster.as_deref().unwrap_or("no cluster"))) " (" (parts::number(share.tokens)) ")"
                    }
                    ". "
                }
                @if impact.already_dead > 0 {
                    "It names " (counted(impact.already_dead, "token")) " that had died already."
                }
                @if is_a_slip {
                    "Names are compared exactly. If this one is mistyped, the token that you mean goes on working."
                }
            }
        }
        @for suggestion in &impact.suggestions {
            @let link = shared::preview_link(session, &Selection { block, ..suggestion.selection.clone() });
            p { "Did you mean " a href=(link) { (text(&suggestion.text.replace('`', ""))) } "?" }
        }
        (shared::gaps(&impact.incomplete))
        @if !impact.holders.is_empty() { (parts::table(["User", "Target", "Tokens"], impact.holders.iter().map(row))) }
        @if impact.holders.iter().map(|share| share.tokens).sum::<u64>() < impact.matched {
            small { "Only those with the most are listed." }
        }
    }
}
