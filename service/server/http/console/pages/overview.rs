//! The first page: is anything wrong, and what is blocked.

use std::sync::Arc;

use axum::response::Response;
use maud::{Markup, html};

use super::{chart, shared};
use crate::{
    domain::roles::AdminRole,
    server::{
        http::console::{
            parts::{self, Tone, counted, text},
            session::Session,
        },
        overview::{Health, IssuerHealth, KeyHealth},
        roles::AdminError,
    },
};

const MOST_BLOCKS: i64 = 10;
const PERIODS: [(&str, i64); 2] = [("24 hours", 24), ("7 days", 168)];

pub async fn show(session: Arc<Session>) -> Result<Response, AdminError> {
    let (server, operator, visit) = (session.server(), &session.operator, &session.visit);
    let asked = visit.field("hours").and_then(|hours| hours.parse().ok());
    let hours = asked.filter(|asked| PERIODS.iter().any(|(_, hours)| hours == asked)).unwrap_or(24);
    // Issuers and keys are no tenant's business, and asking would only add a refusal to the audit log.
    let health = if session.is(AdminRole::Tenant) { None } else { Some(server.health(operator).await) };
    let (blocks, issued) = tokio::join!(
        server.list_revocations(operator, Some(MOST_BLOCKS), None, true),
        server.issued_over_time(operator, hours),
    );

    let in_config = match operator.config().blocks.written.is_empty() {
        true => Vec::new(),
        false => server.list_config_blocks(operator, Some(MOST_BLOCKS), None).await?.items,
    };

    let content = html! {
        div {
            h1 { "Overview" }
            @match operator.namespaces() {
                Some([]) => small { "You look after no namespace, so there is nothing to see." },
                Some(own) => small { "Your namespaces: " (parts::list(own)) },
                None => {},
            }
        }
        (shared::search_box(&session))
        @if let Some(Ok(Health { config_error: Some(why), .. })) = &health {
            (parts::notice(Tone::Bad, "The latest config was refused, and the one before is in force", text(why)))
        }
        div.tiles {
            @match session.behind() {
                None => (tile("This replica", Tone::Good, "Current", "It has every revocation.")),
                Some(age) => (tile("This replica", Tone::Warn, "Behind", &format!("By {} s.", age.as_secs()))),
            }
            @if let Some(Ok(health)) = &health { (health_tiles(health)) }
            @match &blocks {
                _ if !in_config.is_empty() => (tile("Blocks", Tone::Warn, "In force", "The config has some.")),
                Ok(page) if page.items.is_empty() => (tile("Blocks", Tone::Plain, "None", "Nobody is locked out.")),
                Ok(page) => {
                    @let count = format!("{}{} in force", page.items.len(), if page.next.is_some() { "+" } else { "" });
                    (tile("Blocks", Tone::Warn, &count, "What they name gets no token."))
                },
                Err(_) => (tile("Blocks", Tone::Warn, "Unknown", "The list cannot be read.")),
            }
        }
        section.card {
            div.row.apart {
                h2 { "Tokens issued" }
                div.row {
                    @for (name, period) in PERIODS {
                        a.chip href=(visit.link("/", [("hours", period.to_string())]))
                            aria-current=[(period == hours).then_some("true")] {
                            (name)
                        }
                    }
                }
            }
            (session.part(issued, |found| html! {
                (chart::bars(&session, &found.items)) (shared::gaps(&found.incomplete))
            }))
        }
        @if !blocks.as_ref().is_ok_and(|page| page.items.is_empty()) {
            section.card {
                div.row.apart {
                    h2 { "Blocks in force" } a href=(visit.link("/revocations", [("blocks", "true")])) { "All blocks" }
                }
                (session.part(blocks, |page| shared::revocations(&session, &page.items)))
            }
        }
        @if !in_config.is_empty() {
            section.card {
                div { h2 { "Blocks in the config" } small { "Removing one revives its tokens, unless they were revoked too." } }
                (parts::table(["What", "Why"], in_config.iter().map(|block| [text(&block.describe()), text(block.reason.as_deref().unwrap_or_default())])))
            }
        }
        @if let Some(health) = health { (session.part(health, |health| details(&health))) }
    };
    Ok(session.page("Overview", content))
}

fn tile(name: &str, tone: Tone, figure: &str, note: &str) -> Markup {
    html! { section.card { h2 { (name) } p class={ "figure " (tone) } { (figure) } small { (note) } } }
}

fn health_tiles(health: &Health) -> Markup {
    let trusts = counted(health.trusts as u64, "trust");
    html! {
        @match (health.trusts, health.failing_trusts) {
            (0, _) => (tile("Issuers", Tone::Warn, "None", "The config has no trust.")),
            (_, 0) => (tile("Issuers", Tone::Good, "All well", &format!("Brevet has the keys of {trusts}."))),
            (_, failing) => (tile("Issuers", Tone::Bad, &format!("{failing} failing"), &format!("Of {trusts}."))),
        }
        @if health.keys.iter().any(|key| key.signer.is_none()) {
            (tile("Signing keys", Tone::Bad, "Missing", "Exchanges fail. See the log."))
        } @else if health.keys.iter().any(|key| key.is_overdue) {
            (tile("Signing keys", Tone::Warn, "Overdue", "They work, but have not rotated."))
        } @else {
            (tile("Signing keys", Tone::Good, "All well", "They rotate on time."))
        }
        @match (counted(health.followers as u64, "follower"), health.followers_behind.0) {
            _ if health.followers == 0 => {},
            (all, 0) => (tile("Followers", Tone::Good, "All well", &format!("Brevet feeds {all}."))),
            (all, behind) => (tile("Followers", Tone::Bad, &format!("{behind} behind"), &format!("Of {all}."))),
        }
    }
}

fn details(health: &Health) -> Markup {
    let issuer = |issuer: &IssuerHealth| {
        let (tone, words) = match (issuer.is_up, issuer.keys) {
            (_, 0) => (Tone::Bad, "no keys".to_owned()),
            (true, keys) => (Tone::Good, counted(keys as u64, "key")),
            (false, _) => (Tone::Warn, "old keys".to_owned()),
        };
        [
            html! { (text(&issuer.trust)) small { (text(&issuer.issuer)) } },
            html! { (parts::badge(tone, &words)) @if let Some(why) = &issuer.problem { small { (text(why)) } } },
        ]
    };
    let key = |key: &KeyHealth| match &key.signer {
        Some((id, since)) => {
            [html! { (key.algorithm.name()) small { code { (id) } } }, since.map(parts::time_at).unwrap_or_default()]
        }
        None => [html! { (key.algorithm.name()) }, parts::badge(Tone::Bad, "no key")],
    };
    html! {
        @if let (1.., worst) = &health.followers_behind {
            section.card { h2 { "The followers that are furthest behind" } (super::followers::table(worst)) }
        }
        div.columns {
            section.card {
                h2 { "Issuers" }
                (parts::table(["Trust", "Keys"], health.issuers.iter().map(issuer)))
                @if health.trusts > health.issuers.len() {
                    small {
                        "And " (parts::number((health.trusts - health.issuers.len()) as u64))
                        " more. Those that fail come first."
                    }
                }
            }
            section.card { h2 { "Signing keys" } (parts::table(["Key", "Signs since"], health.keys.iter().map(key))) }
        }
    }
}
