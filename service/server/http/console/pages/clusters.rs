//! Clusters and members: who can get in, and who holds tokens now.

use std::sync::Arc;

use axum::response::Response;
use maud::{Markup, html};

use super::{PAGE, followers, shared};
use crate::{
    domain::time::Span,
    server::{
        access::RuleView,
        http::console::{
            parts::{self, Tone, text},
            session::Session,
        },
        inventory::{Filter, Found, Holder},
        members::{MemberView, Mode},
        overview::ClusterView,
        roles::AdminError,
    },
};

pub async fn list(session: Arc<Session>) -> Result<Response, AdminError> {
    let visit = &session.visit;
    let [part, after] = ["name", "cursor"].map(|field| visit.field(field).unwrap_or_default());
    let page =
        session.server().list_clusters(&session.operator, PAGE, |name| name > after && name.contains(part)).await?;
    let row = |cluster: &ClusterView| {
        [
            html! { a href=(visit.link("/cluster", [("name", &cluster.name)])) { (text(&cluster.name)) } },
            kind(cluster),
            cluster.accepts.as_deref().map(parts::list).unwrap_or_default(),
            html! { @for follower in &cluster.followers { (followers::badge(follower.state)) " " } },
        ]
    };
    let content = html! {
        h1 { "Clusters and members" }
        form.search role="search" method="get" action=(visit.path("/clusters")) {
            label.hidden for="name" { "A part of the name" }
            input #name type="search" name="name" value=(part) placeholder="A part of the name" autocapitalize="off"
                spellcheck="false";
            button { "Filter" }
        }
        section.card aria-label="Results" {
            @if !page.items.is_empty() { (parts::table(["Name", "Kind", "Accepts", "Followers"], page.items.iter().map(row))) }
            @else if part.is_empty() { (parts::empty("The config has no cluster and no member.")) }
            @else { (parts::empty("No cluster or member has that in its name.")) }
            (shared::more(&session, "/clusters", page.next.as_deref(), "Next page"))
        }
    };
    Ok(session.page("Clusters", content))
}

pub async fn show(session: Arc<Session>) -> Result<Response, AdminError> {
    let (server, operator, visit) = (session.server(), &session.operator, &session.visit);
    let name = visit.field("name").unwrap_or_default();
    let cluster = server.list_clusters(operator, 1, |known| known == name).await?.items.pop();
    let cluster =
        cluster.ok_or_else(|| AdminError::NotFound("the config has no cluster or member of that name".into()))?;
    // No token works at a pull member. What it has are its agent's tokens, for the control plane.
    let agent = cluster.member.iter().filter(|_| cluster.accepts.is_none()).find_map(|member| member.usernames.first());
    let filter = Filter { limit: Some(PAGE as i64), ..Filter::default() };
    let (filter, query) = match agent {
        Some(agent) => (Filter { username: Some(agent.clone()), ..filter }, ("username", agent.as_str())),
        None => (Filter { cluster: Some(name.to_owned()), ..filter }, ("cluster", name)),
    };
    let holders = server.find_holders(operator, &filter).await;
    let rules = match agent {
        Some(_) => None,
        None => Some(server.rules_for(operator, name, Some(PAGE as i64), visit.field("cursor")).await),
    };

    let content = html! {
        div { h1 { (text(name)) } div.soft { (kind(&cluster)) } }
        section.card aria-label="Settings" { (settings(&cluster)) }
        @if !cluster.followers.is_empty() { section.card { h2 { "Followers" } (followers::table(&cluster.followers)) } }
        section.card {
            div.row.apart {
                h2 { "Who holds tokens now" } a href=(visit.link("/tokens", [query])) { "See each token, or revoke" }
            }
            (session.part(holders, |found| holders_table(&session, &found)))
        }
        @if let Some(rules) = rules {
            section.card {
                div {
                    h2 { "Who can get in" }
                    small { "The first rule that matches decides. The cluster's RBAC says what a user may then do." }
                }
                (session.part(rules, |page| html! {
                    @if page.items.is_empty() { (parts::empty("No rule gives a token that works here.")) }
                    @else { (parts::table(["Rule", "Targets", "When", "As"], page.items.iter().map(rule))) }
                    (shared::more(&session, "/cluster", page.next.as_deref(), "More rules"))
                }))
            }
        }
    };
    Ok(session.page(name, content))
}

fn kind(cluster: &ClusterView) -> Markup {
    let Some(member) = &cluster.member else { return html! { "Cluster" } };
    html! {
        (if member.mode == Mode::Push { "Push" } else { "Pull" }) " member of " (text(&member.control_plane))
        @if member.keys.as_ref().is_some_and(|keys| keys.error.is_some()) {
            " " (parts::badge(Tone::Bad, "keys failing"))
        }
    }
}

fn settings(cluster: &ClusterView) -> Markup {
    let of_member = |show: fn(&MemberView) -> Markup| cluster.member.as_ref().map(show).unwrap_or_default();
    let webhook = if cluster.authorizes { "In use, by the config" } else { "Not in use, by the config" };
    parts::facts([
        ("Accepts", cluster.accepts.as_deref().map(parts::list).unwrap_or_default()),
        ("Authorization webhook", html! { @if cluster.accepts.is_some() { (webhook) } }),
        ("Its tokens go to", of_member(|member| html! { (text(&member.subject)) " of " (text(&member.trust)) })),
        ("User names", of_member(|member| parts::list(&member.usernames))),
        ("Issuer", of_member(|member| member.issuer.as_deref().map(text).unwrap_or_default())),
        (
            "Its keys fail",
            of_member(|member| {
                member.keys.iter().flat_map(|keys| &keys.error).next().map(|why| text(why)).unwrap_or_default()
            }),
        ),
        (
            "Takes work from",
            of_member(|member| {
                html! {
                    @match &member.namespaces {
                        None => "Every namespace",
                        Some(names) if names.is_empty() => "No namespace",
                        Some(names) => (parts::list(names)),
                    }
                    @if member.audit_only { " " (parts::badge(Tone::Warn, "only audited")) }
                }
            }),
        ),
    ])
}

fn holders_table(session: &Session, found: &Found<Holder>) -> Markup {
    let row = |holder: &Holder| {
        let query = [("subject", &holder.subject), ("trust", &holder.trust), ("target", &holder.target)];
        let query = query.into_iter().chain(holder.cluster.iter().map(|cluster| ("cluster", cluster)));
        [
            shared::holder(&holder.username, &holder.trust, &holder.subject),
            parts::list(&holder.groups),
            html! { (text(&holder.target)) small { "by the rule " (text(&holder.rule)) } },
            html! { a href=(session.visit.link("/tokens", query)) { (parts::counted(holder.tokens, "token")) } },
            parts::time(&holder.last_issued_at),
        ]
    };
    html! {
        (shared::gaps(&found.incomplete))
        @if !found.items.is_empty() {
            (parts::table(["User", "Groups", "Target", "Live", "Latest"], found.items.iter().map(row)))
        }
        @else if found.next.is_none() { (parts::empty("No live token is recorded.")) }
        @if found.next.is_some() {
            @let rest = html! { code { "brevet access" } " reads them all." };
            (parts::notice(Tone::Plain, "Only the latest tokens are counted here", rest))
        }
    }
}

fn rule(rule: &RuleView) -> [Markup; 4] {
    let life = Span::from_secs(rule.ttl_seconds.unsigned_abs());
    [
        html! {
            (text(&rule.name)) small {
                "JWTs of " (text(&rule.trust)) ", for " (life) @if rule.confined { ", confined" }
            }
        },
        parts::list(&rule.targets),
        html! { code { (expression(&rule.when)) } },
        html! {
            code { (expression(&rule.username)) }
            @if let Some(groups) = &rule.groups { small { "in " code { (expression(groups)) } } }
        },
    ]
}

/// An expression may be written on several lines.
fn expression(source: &str) -> Markup {
    html! { @for line in source.lines() { (text(line)) " " } }
}
