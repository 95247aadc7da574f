//! The list of tokens. Its filters are the admin API's, and stand in the address, so a search can be shared.

use std::{collections::BTreeSet, sync::Arc};

use axum::response::Response;
use maud::{Markup, html};

use super::{PAGE, shared};
use crate::server::{
    http::console::{
        parts::{self, text},
        session::Session,
    },
    inventory::{Filter, State, TokenView},
    revoke::Selection,
    roles::AdminError,
};

const FILTERS: [(&str, &str, &str); 9] = [
    ("username", "User name", ""),
    ("subject", "Subject", ""),
    ("trust", "Trust", ""),
    ("target", "Target", "namespace/secret"),
    ("namespace", "Namespace", ""),
    ("cluster", "Cluster", ""),
    ("rule", "Rule", ""),
    ("since", "Issued since", "2h, or 2026-01-31"),
    ("until", "Issued before", "2026-01-31T12:00:00Z"),
];

pub async fn list(session: Arc<Session>) -> Result<Response, AdminError> {
    let (visit, filter) = (&session.visit, Filter { limit: Some(PAGE as i64), ..session.fields()? });
    let found = session.server().find_tokens(&session.operator, &filter).await?;
    let shown = filter.state.unwrap_or_default();
    let given = || {
        visit.fields.iter().map(|(name, value)| (name.as_str(), value.as_str())).filter(|(name, _)| *name != "cursor")
    };
    let without = |left_out: &'static str| given().filter(move |(name, _)| *name != left_out);
    let in_state = |state: State| visit.link("/tokens", without("state").chain([("state", state.name())]));
    let offers: Vec<_> =
        revocable(&filter, &found.items).into_iter().filter(|(_, it)| shared::is_offered(&session, it)).collect();

    let content = html! {
        h1 { "Tokens" }
        (shared::search_box(&session))
        section.card aria-label="Results" {
            div.row.apart {
                nav.row aria-label="State" {
                    @for state in [State::Live, State::Revoked, State::Expired, State::All] {
                        a.chip href=(in_state(state)) aria-current=[(state == shown).then_some("true")] {
                            (state.name())
                        }
                    }
                }
                div.row {
                    @for (name, value) in without("state") {
                        a.chip href=(visit.link("/tokens", given().filter(|(other, _)| *other != name))) {
                            span.hidden { "Remove the filter " }
                            span.soft { (name) " " } (text(value)) span aria-hidden="true" { " ×" }
                        }
                    }
                }
            }
            (filter_form(&session, shown))
            @if !offers.is_empty() {
                div.row {
                    @for (kind, selection) in &offers {
                        a.button href=(shared::preview_link(&session, selection)) {
                            span { (shared::revoke_verb(&session)) " the " (kind) " " (text(&selection.describe())) }
                        }
                    }
                    small { "A preview comes first. It counts all that would die, whatever the other filters are." }
                }
            }
            (shared::gaps(&found.incomplete))
            @if !found.items.is_empty() {
                (shared::tokens(&session, &found.items))
            } @else if found.next.is_some() {
                (parts::empty("None of the records that were read so far matches, and there are older ones."))
            } @else {
                p.empty {
                    "No " @if shown != State::All { (shown.name()) " " } "token is recorded"
                    @if without("state").count() > 0 { " for this search. Names are compared exactly." } @else { "." }
                    @if shown != State::All { " " a href=(in_state(State::All)) { "Look in every state" } }
                    @else if let Some((_, selection)) = offers.first() {
                        " " a href=(shared::preview_link(&session, selection)) { "Look for similar names" }
                    }
                }
            }
            (shared::more(&session, "/tokens", found.next.as_deref(), "Older tokens"))
        }
    };
    Ok(session.page("Tokens", content))
}

fn filter_form(session: &Session, state: State) -> Markup {
    html! {
        details {
            summary { "More filters" }
            form.stack method="get" action=(session.visit.path("/tokens")) {
                div.fields {
                    @for (name, label, example) in FILTERS {
                        label {
                            (label) input name=(name) value=[session.visit.field(name)] placeholder=(example)
                            autocapitalize="off" spellcheck="false";
                        }
                    }
                }
                input type="hidden" name="state" value=(state.name());
                div { button { "Filter" } }
            }
        }
    }
}

/// One revocation for each name in the filter. A subject's needs a trust, which the tokens that were found can supply.
fn revocable(filter: &Filter, found: &[TokenView]) -> Vec<(&'static str, Selection)> {
    let Filter { token_id, trust, subject, username, target, namespace, cluster, rule, .. } = filter.clone();
    let (none, at) = (Selection::default, || Selection { cluster: cluster.clone(), ..Selection::default() });
    let trusts: BTreeSet<_> = trust.iter().chain(found.iter().map(|token| &token.trust)).cloned().collect();
    let of_subject =
        |trust| Some(("subject", Selection { trust: Some(trust), subject: Some(subject.clone()?), ..none() }));
    let mut offers: Vec<_> = trusts.into_iter().filter_map(of_subject).collect();
    offers.extend(token_id.map(|id| ("token", Selection { token_id: Some(id), ..none() })));
    offers.extend(username.map(|name| ("user name", Selection { username: Some(name), ..at() })));
    offers.extend(target.map(|target| ("target", Selection { target: Some(target), ..at() })));
    offers.extend(namespace.map(|name| ("namespace", Selection { namespace: Some(name), ..at() })));
    offers.extend(rule.map(|rule| ("rule", Selection { rule: Some(rule), ..none() })));
    // These reach so far that they are offered only when they are all that was asked for.
    if offers.is_empty() && subject.is_none() {
        offers.extend(trust.map(|trust| ("trust", Selection { trust: Some(trust), ..none() })));
        offers.extend(cluster.is_some().then(|| ("cluster", at())));
    }
    offers
}
