//! One token: whose it is, what else its company JWT was exchanged for, and the ways to revoke it.

use std::sync::Arc;

use axum::response::Response;
use http::StatusCode;
use maud::{Markup, html};
use serde_json::Value;

use super::shared::{self, filter_link};
use crate::{
    domain::roles::AdminRole,
    server::{
        http::console::{
            parts::{self, Tone, text},
            session::Session,
        },
        inventory::{Filter, Incomplete, State, TokenView},
        revoke::Selection,
        roles::AdminError,
    },
};

const MOST_SIBLINGS: i64 = 10;

pub async fn show(session: Arc<Session>) -> Result<Response, AdminError> {
    let (server, operator) = (session.server(), &session.operator);
    let id = session.visit.field("id").ok_or_else(|| AdminError::Invalid("the address names no token".to_owned()))?;
    let all = Filter { state: Some(State::All), ..Filter::default() };
    let found = server.find_tokens(operator, &Filter { token_id: Some(id.to_owned()), ..all.clone() }).await?;
    let Some(token) = found.items.first() else { return Ok(unknown(&session, id, &found.incomplete)) };

    let mut siblings = None;
    if let Some(fingerprint) = &token.subject_fingerprint {
        let (subject, subject_fingerprint) = (Some(token.subject.clone()), Some(fingerprint.clone()));
        let filter = Filter { subject, subject_fingerprint, limit: Some(MOST_SIBLINGS + 1), ..all };
        let query = [("subject", token.subject.as_str()), ("subjectFingerprint", fingerprint), ("state", "all")];
        siblings = Some((server.find_tokens(operator, &filter).await, session.visit.link("/tokens", query)));
    }
    let content = html! {
        div { div.row { h1 { "Token" } (shared::state(token.state)) } code.soft { (token.token_id) } }
        div.columns {
            section.card { h2 { "Whose it is" } (facts(&session, token)) }
            section.card {
                div { h2 { "Revoke" } small { "Each leads to a preview first." } } (choices(&session, token))
            }
        }
        @if let Some((siblings, link)) = siblings {
            section.card {
                h2 { "Other tokens from the same company JWT" }
                (session.part(siblings, |mut found| {
                    found.items.retain(|other| other.token_id != token.token_id);
                    html! {
                        (shared::gaps(&found.incomplete))
                        @if !found.items.is_empty() { (shared::tokens(&session, &found.items)) }
                        @else if found.next.is_none() { (parts::empty("No other is recorded.")) }
                        @if found.next.is_some() { div { a.button href=(link) { "See them all" } } }
                    }
                }))
            }
        }
    };
    Ok(session.page("Token", content))
}

/// To a tenant, a neighbour's token looks the same.
fn unknown(session: &Session, id: &str, incomplete: &[Incomplete]) -> Response {
    let content = html! {
        div { h1 { "No such token is recorded" } code.soft { (text(id)) } }
        (shared::gaps(incomplete))
        section.card {
            @if session.is(AdminRole::Tenant) {
                p {
                    "It is not among the records of your namespaces. One that another replica has just issued takes "
                    "up to 2 s to appear."
                }
            } @else {
                p {
                    "One that another replica has just issued takes up to 2 s to appear. Revoking an id needs no "
                    "record."
                }
                @let selection = Selection { token_id: Some(id.to_owned()), ..Selection::default() };
                div {
                    a.button href=(shared::preview_link(session, &selection)) {
                        (shared::revoke_verb(session)) " this id"
                    }
                }
            }
        }
        (shared::search_box(session))
    };
    let mut response = session.page("No such token", content);
    *response.status_mut() = StatusCode::NOT_FOUND;
    response
}

fn facts(session: &Session, token: &TokenView) -> Markup {
    let of_subject = session.visit.link("/tokens", [("trust", &token.trust), ("subject", &token.subject)]);
    let revoked_by = |id: i64| {
        let from_it = session.visit.link("/revocations", [("cursor", id.saturating_add(1).to_string())]);
        html! { a href=(from_it) { "Revocation " (id) } }
    };
    let own = [
        ("User name", filter_link(session, "username", &token.username)),
        ("Subject", html! { a href=(of_subject) { (text(&token.subject)) } " of " (text(&token.trust)) }),
        (
            "Groups",
            html! {
                (parts::list(&token.groups)) @if let Some(more) = token.groups_left_out { ", and " (more) " more" }
            },
        ),
        ("Target", filter_link(session, "target", &token.target)),
        (
            "Cluster",
            token.cluster.as_deref().map_or(html! { "None accepts it" }, |it| filter_link(session, "cluster", it)),
        ),
        ("Rule", filter_link(session, "rule", &token.rule)),
        ("Issued", parts::time(&token.issued_at)),
        ("Expires", parts::time(&token.expires_at)),
        ("Killed by", token.revocation.map(revoked_by).unwrap_or_default()),
        ("Asked from", token.address.as_deref().map(text).unwrap_or_default()),
        ("Signing key", html! { code { (token.kid) } }),
    ];
    let claim = |value: &Value| value.as_str().map_or_else(|| text(&value.to_string()), text);
    html! {
        (parts::facts(own))
        // Apart from the rest, so that no claim can pass for one of the facts.
        @if !token.claims.is_empty() {
            h2 { "Recorded claims" }
            (parts::facts(token.claims.iter().map(|(name, value)| (name.as_str(), claim(value)))))
        }
    }
}

fn choices(session: &Session, token: &TokenView) -> Markup {
    let (none, some) = (Selection::default, |name: &String| Some(name.clone()));
    let choices = [
        ("this token", "Its holder can get another at once.", Selection { token_id: some(&token.token_id), ..none() }),
        (
            "its subject",
            "All of the subject's tokens, and the company JWTs that it holds now. Choose this after a leak.",
            Selection { trust: some(&token.trust), subject: some(&token.subject), ..none() },
        ),
        (
            "its user name",
            "Every token with this name, whoever holds it.",
            Selection { username: some(&token.username), ..none() },
        ),
        (
            "its target",
            "Every token for this target, at every cluster.",
            Selection { target: some(&token.target), ..none() },
        ),
    ];
    let is_useful = |selection: &Selection| selection.token_id.is_none() || token.state == State::Live;
    html! {
        @if token.state != State::Live {
            (parts::notice(Tone::Plain, &format!("It is {}", token.state.name()), "Its holder may have others."))
        }
        ul.choices {
            @for (what, effect, selection) in &choices {
                @if shared::is_offered(session, selection) && is_useful(selection) {
                    li {
                        a.button href=(shared::preview_link(session, selection)) {
                            (shared::revoke_verb(session)) " " (what)
                        }
                        small { (effect) }
                    }
                }
            }
        }
    }
}
