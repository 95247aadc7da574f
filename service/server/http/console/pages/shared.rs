//! What several pages show of tokens and revocations.

use maud::{Markup, html};
use serde_json::Value;

use crate::{
    domain::roles::AdminRole,
    server::{
        http::console::{
            parts::{self, Tone, text},
            session::Session,
        },
        inventory::{Incomplete, State, TokenView},
        revoke::{Revocation, Selection},
    },
};

/// It is posted, so that a token or an audit line that is pasted stays out of addresses, histories and proxies' logs.
pub fn search_box(session: &Session) -> Markup {
    html! {
        form.search role="search" method="post" action=(session.visit.path("/search")) {
            (session.form_token())
            label.hidden for="q" { "Find tokens" }
            input #q type="search" name="q" required autocomplete="off" autocapitalize="off" spellcheck="false"
                placeholder="Token id, user, subject, target, or an apiserver's audit line";
            button.primary { "Search" }
        }
    }
}

/// An answer that may lack tokens must never pass for a whole one.
pub fn gaps(incomplete: &[Incomplete]) -> Markup {
    html! {
        @if !incomplete.is_empty() {
            (parts::notice(Tone::Warn, "This may not be all of them", html! {
                @for gap in incomplete { p { (parts::sentence(&gap.to_string())) } }
                p { "A revocation kills a token whether it is listed or not." }
            }))
        }
    }
}

pub fn state(state: State) -> Markup {
    let tone = match state {
        State::Live => Tone::Good,
        State::Revoked => Tone::Bad,
        State::Expired | State::All => Tone::Plain,
    };
    parts::badge(tone, state.name())
}

pub fn tokens(session: &Session, tokens: &[TokenView]) -> Markup {
    let row = |token: &TokenView| {
        let (id, page) = (&token.token_id, session.visit.link("/token", [("id", &token.token_id)]));
        // An id starts with its time, so it is the end that tells two apart.
        let short = id.get(id.len().saturating_sub(8)..).unwrap_or(id);
        [
            html! { a.id href=(page) { code { "…" (short) } } },
            holder(&token.username, &token.trust, &token.subject),
            place(&token.target, token.cluster.as_deref()),
            parts::time(&token.issued_at),
            parts::time(&token.expires_at),
            state(token.state),
        ]
    };
    parts::table(["Token", "User", "Target", "Issued", "Expires", "State"], tokens.iter().map(row))
}

/// The subject is left out where the user name only repeats it.
pub fn holder(username: &str, trust: &str, subject: &str) -> Markup {
    html! {
        (text(username)) @if username != format!("{trust}:{subject}") { small { (text(subject)) " of " (text(trust)) } }
    }
}

pub fn place(target: &str, cluster: Option<&str>) -> Markup {
    html! { (text(target)) @if let Some(cluster) = cluster { small { "at " (text(cluster)) } } }
}

/// A link to the tokens that one filter finds.
pub fn filter_link(session: &Session, name: &str, value: &str) -> Markup {
    html! { a href=(session.visit.link("/tokens", [(name, value)])) { (text(value)) } }
}

/// The same page, from this cursor on.
pub fn more(session: &Session, page: &str, cursor: Option<&str>, words: &str) -> Markup {
    let kept = session.visit.fields.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let link =
        |cursor| session.visit.link(page, kept.filter(|(name, _)| *name != "cursor").chain([("cursor", cursor)]));
    html! { @if let Some(link) = cursor.map(link) { div { a.button href=(link) { (words) } } } }
}

/// A selection as the fields of a form or a query, under the names that the admin API gives them.
pub fn fields_of(selection: &Selection) -> Vec<(String, String)> {
    let Ok(Value::Object(fields)) = serde_json::to_value(selection) else { return Vec::new() };
    let field = |(name, value): (String, Value)| match value {
        Value::String(text) if name != "reason" => Some((name, text)),
        Value::Bool(true) => Some((name, "true".to_owned())),
        _ => None,
    };
    fields.into_iter().filter_map(field).collect()
}

pub fn preview_link(session: &Session, selection: &Selection) -> String {
    session.visit.link("/revoke", fields_of(selection))
}

/// Whether to offer it. A tenant would be refused anything that can reach another namespace.
pub fn is_offered(session: &Session, selection: &Selection) -> bool {
    let is_within = selection.token_id.is_some() || selection.target.is_some() || selection.namespace.is_some();
    is_within || !session.is(AdminRole::Tenant)
}

/// An auditor may see what a revocation would kill, and no more.
pub fn revoke_verb(session: &Session) -> &'static str {
    if session.is(AdminRole::Auditor) { "Preview revoking" } else { "Revoke" }
}

pub fn kind_in_words(kind: &str) -> &str {
    if kind == "username" { "user name" } else { kind }
}

pub fn revocations(session: &Session, entries: &[Revocation]) -> Markup {
    let row = |entry: &Revocation| {
        let is_in_force = entry.selection.block && entry.lifted_by.is_none();
        let may_lift = session.is(AdminRole::Admin) || session.is(AdminRole::Tenant) && entry.tenant.is_some();
        let (tone, effect) = match (entry.selection.block, entry.lifts) {
            _ if is_in_force => (Tone::Bad, "blocked"),
            (true, _) => (Tone::Plain, "was blocked"),
            (false, Some(_)) => (Tone::Good, "lifted"),
            (false, None) => (Tone::Plain, "revoked"),
        };
        [
            html! {
                (text(&entry.selection.describe())) small {
                    (kind_in_words(&entry.kind)) " · " span.number { (entry.id) }
                }
            },
            html! {
                (parts::badge(tone, effect))
                @if is_in_force && may_lift {
                    " " a.button.small href=(session.visit.link("/lift", [("id", entry.id.to_string())])) { "Lift" }
                }
            },
            entry.selection.reason.as_deref().map(text).unwrap_or_default(),
            text(&entry.by),
            parts::time(&entry.created_at),
        ]
    };
    parts::table(["What", "Effect", "Reason", "By", "When"], entries.iter().map(row))
}

/// The console demands one, though the API does not: whoever reads the log later was not there.
pub fn reason_field() -> Markup {
    html! {
        label {
            "Reason" small { "It goes into the revocation log and the audit log." }
            input #reason name="reason" required maxlength="400" autocomplete="off";
        }
    }
}
