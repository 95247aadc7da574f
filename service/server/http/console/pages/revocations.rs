//! The revocation log, and lifting a block.

use std::sync::Arc;

use axum::response::Response;
use maud::html;

use super::{PAGE, shared};
use crate::{
    domain::roles::AdminRole,
    server::{
        http::console::{
            parts::{self, Tone, text},
            session::Session,
        },
        roles::AdminError,
    },
};

pub async fn list(session: Arc<Session>) -> Result<Response, AdminError> {
    let (visit, blocks_only) = (&session.visit, session.visit.field("blocks") == Some("true"));
    let before = visit.field("cursor").map(|_| number(&session, "cursor")).transpose()?;
    let page = session.server().list_revocations(&session.operator, Some(PAGE as i64), before, blocks_only).await?;
    let content = html! {
        div {
            h1 { "Revocations" }
            small {
                "Blocks in force stay. Most other entries go after a day, and the audit log is the lasting record."
            }
        }
        section.card aria-label="Entries" {
            nav.row aria-label="Kind" {
                a.chip href=(visit.path("/revocations")) aria-current=[(!blocks_only).then_some("true")] { "All" }
                a.chip href=(visit.link("/revocations", [("blocks", "true")]))
                    aria-current=[blocks_only.then_some("true")] {
                    "Blocks in force"
                }
            }
            @if !page.items.is_empty() {
                (shared::revocations(&session, &page.items))
            } @else if blocks_only {
                (parts::empty("No block is in force."))
            } @else {
                p.empty {
                    "Nothing has been revoked lately. To revoke, start from " a href=(visit.path("/tokens")) {
                        "a token or a search"
                    }
                    "."
                }
            }
            (shared::more(&session, "/revocations", page.next.as_deref(), "Older entries"))
        }
    };
    Ok(session.page("Revocations", content))
}

pub async fn ask_to_lift(session: Arc<Session>) -> Result<Response, AdminError> {
    let id = number(&session, "id")?;
    let page = session.server().list_revocations(&session.operator, Some(1), Some(id.saturating_add(1)), true).await?;
    let block = page.items.first().filter(|block| block.id == id);
    let block = block.ok_or_else(|| AdminError::NotFound(format!("no block {id} is in force")))?;
    let content = html! {
        h1 { "Lift the block on the " (shared::kind_in_words(&block.kind)) " " (text(&block.selection.describe())) "?" }
        section.card aria-label="The block" {
            (parts::facts([
                ("Blocked by", text(&block.by)),
                ("When", parts::time(&block.created_at)),
                ("Because", block.selection.reason.as_deref().map(text).unwrap_or_default()),
            ]))
            p { "New tokens can then be issued again. No token comes back to life." }
            @if !session.is(AdminRole::Auditor) {
                form.stack method="post" action=(session.visit.path("/lift")) {
                    (session.form_token())
                    input type="hidden" name="id" value=(id);
                    (shared::reason_field())
                    div.row {
                        button.primary { "Lift now" } a.button href=(session.visit.path("/revocations")) { "Cancel" }
                    }
                }
            }
        }
    };
    Ok(session.page("Lift a block", content))
}

pub async fn lift(session: Arc<Session>) -> Result<Response, AdminError> {
    let reason = session.visit.field("reason").map(str::to_owned);
    let reason =
        reason.ok_or_else(|| AdminError::Invalid("nothing was lifted: go back, and give a reason".to_owned()))?;
    let entry = session.server().lift(&session.operator, number(&session, "id")?, Some(reason)).await?;
    let content = html! {
        h1 { "Lifted the block on the " (shared::kind_in_words(&entry.kind)) " " (text(&entry.selection.describe())) }
        (parts::notice(Tone::Good, "New tokens can be issued again", html! {
            "That is, unless another block names them too. No token has come back to life."
        }))
        div { a.button href=(session.visit.link("/revocations", [("blocks", "true")])) { "See the blocks in force" } }
    };
    Ok(session.page("Lifted", content))
}

fn number(session: &Session, field: &str) -> Result<i64, AdminError> {
    let number = session.visit.field(field).and_then(|text| text.parse().ok());
    number.ok_or_else(|| AdminError::Invalid(format!("the {field} must be a revocation's number")))
}
