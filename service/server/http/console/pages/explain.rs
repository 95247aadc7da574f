//! Claims and a target in, the deciding rule out.

use std::sync::Arc;

use axum::response::Response;
use maud::{Markup, html};
use serde_json::{Map, Value};

use crate::{
    domain::{text::looks_like_token, time::Span, tokens::jws::unverified_claims},
    infra::yaml,
    server::{
        config::explain::{Explanation, Question},
        http::console::{
            parts::{self, Tone, text},
            session::Session,
        },
        roles::AdminError,
    },
};

/// With more trusts than this, the name is typed.
const MOST_TRUSTS: usize = 100;
const MOST_STEPS: usize = 100;

/// The question is posted, since claims are personal and a whole JWT may be pasted.
pub async fn explain(session: Arc<Session>) -> Result<Response, AdminError> {
    let (server, operator, visit) = (session.server(), &session.operator, &session.visit);
    // The form lists the trusts.
    drop(server.begin_reading_all(operator, "trusts").await?);
    let [trust, target, written] = ["trust", "target", "claims"].map(|name| visit.field(name).unwrap_or_default());
    let claims = read(written);
    let mut answer = None;
    if visit.is_post {
        let question =
            claims.clone().map(|claims| Question { trust: trust.to_owned(), claims, target: target.to_owned() });
        answer = Some(async { server.explain(operator, &question.map_err(AdminError::Invalid)?).await }.await);
    }
    // A pasted JWT is not written back into the page.
    let shown = if looks_like_token(written) {
        claims.map(|claims| format!("{:#}", Value::from(claims))).unwrap_or_default()
    } else {
        written.to_owned()
    };
    let trusts = operator.config().trusts.all();

    let content = html! {
        div { h1 { "Explain" } small { "Which rule would decide an exchange, and why. Nothing is issued." } }
        @if let Some(answer) = answer { (session.part(answer, |answer| decision(&answer))) }
        form.card.stack method="post" action=(visit.path("/explain")) {
            (session.form_token())
            div.fields {
                label {
                    "Trust"
                    @if trusts.len() > MOST_TRUSTS { input name="trust" value=(trust) required; } @else {
                        select name="trust" {
                            @for known in trusts { option selected[known.name == trust] { (known.name) } }
                        }
                    }
                }
                label {
                    "Target" input #target name="target" value=(target) required placeholder="team-a/deployer"
                    autocapitalize="off" spellcheck="false";
                }
            }
            label {
                "Claims" small { "In JSON or YAML. Or paste a company JWT, whose signature is not checked." }
                textarea #claims name="claims" rows="6" required placeholder="{sub: ci, groups: [team-a]}"
                    autocomplete="off" spellcheck="false" {
                    (shown)
                }
            }
            div { button.primary { "Find the rule" } }
        }
    };
    Ok(session.page("Explain", content))
}

/// YAML's aliases could make a small form into a large value, so it may have none.
fn read(written: &str) -> Result<Map<String, Value>, String> {
    if let Some(claims) =
        unverified_claims(written.trim_start_matches("Bearer ")).or_else(|| serde_json::from_str(written).ok())
    {
        return Ok(claims);
    }
    if written.contains('&') && written.contains('*') {
        return Err("claims with both & and * must be written in JSON".to_owned());
    }
    yaml::parse(written.as_bytes()).map_err(|why| format!("the claims cannot be read: {why}"))
}

fn decision(answer: &Explanation) -> Markup {
    let (tone, verdict) = if answer.allowed { (Tone::Good, "Allowed") } else { (Tone::Bad, "Denied") };
    // It is the last rules that decide.
    let (skipped, steps) = answer.rules.split_at(answer.rules.len().saturating_sub(MOST_STEPS));
    html! {
        (parts::notice(tone, verdict, parts::sentence(&answer.reason)))
        div.columns {
            @if let Some(grant) = &answer.grant {
                section.card {
                    h2 { "The token would have" }
                    (parts::facts([
                        ("User name", text(&grant.username)),
                        ("Groups", parts::list(&grant.groups)),
                        ("Audience", text(&grant.audience)),
                        ("Cluster", text(grant.cluster.as_deref().unwrap_or("None accepts it"))),
                        ("Life", html! { "At most " (Span::from_secs(grant.ttl_seconds.unsigned_abs())) }),
                        ("Confined", html! { @if grant.confined { "To its namespace" } }),
                    ]))
                }
            }
            @if !steps.is_empty() {
                section.card {
                    h2 { "The rules, in order" }
                    @if !skipped.is_empty() {
                        small { "After " (parts::counted(skipped.len() as u64, "rule")) " that did not match:" }
                    }
                    @let rows = steps.iter().map(|step| [text(&step.rule), text(&step.outcome)]);
                    (parts::table(["Rule", "Outcome"], rows))
                }
            }
        }
    }
}
