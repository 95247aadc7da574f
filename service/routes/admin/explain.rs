//! `/admin/v1/explain`: what `brevet explain` says, and what only the store knows besides.

use axum::response::Response;
use http::StatusCode;
use serde_json::json;

use super::Admin;
use crate::{
    config::explain::{self, Explanation, Grant, Question},
    routes::problem::Problem,
    server::Server,
    support::clock,
    targets::{Name, Wanted},
    tokens::Facts,
};

/// Say which rule decides, and why
///
/// It also checks blocks, the subject's cutoff (against the claims' iat, or now) and the audience's owner.
#[utoipa::path(
    post, path = "/admin/v1/explain", tag = "admin", security(("bearer" = [])), request_body = Question,
    responses((status = 200, description = "The decision", body = Explanation), (status = "default", description = "An error", body = Problem)),
)]
pub async fn explain(admin: Admin) -> Result<Response, Problem> {
    admin
        .run(StatusCode::OK, |admin| async move {
            let (question, server): (Question, _) = (admin.json()?, &admin.server);
            let owner = match question.target.parse() {
                Ok(Wanted { name: Name::Flat(audience), .. }) => server.store.owner_of(&audience).await?,
                _ => None,
            };
            let mut answer =
                explain::explain(&admin.live.config, &question, owner.as_ref()).map_err(Problem::bad_request)?;
            if let Some(grant) = &answer.grant
                && let Some(obstacle) = obstacle(server, &question, grant).await?
            {
                (answer.allowed, answer.reason) = (false, format!("{}, but {obstacle}", answer.reason));
            }
            admin.audit("admin.read", json!({"what": "explain"}));
            Ok(answer)
        })
        .await
}

async fn obstacle(server: &Server, question: &Question, grant: &Grant) -> Result<Option<String>, Problem> {
    let claim = |name: &str| question.claims.get(name);
    let (trust, subject) = (&question.trust, claim("sub").and_then(|sub| sub.as_str()).unwrap_or_default());
    let issued_at = claim("iat").and_then(|iat| iat.as_f64()).map_or(clock::now(), |iat| iat as i64);
    let token = Facts {
        id: "",
        key: "",
        trust,
        subject,
        username: &grant.username,
        namespace: grant.target.namespace(),
        secret: grant.target.secret(),
        cluster: grant.cluster.as_deref(),
        position: i64::MAX,
        expires: i64::MAX,
        confined: grant.confined,
    };
    if let Err(refusal) = server
        .mirror
        .peek(|index| index.check(&token).and_then(|()| index.check_cutoff(trust, subject, Some(issued_at))))
    {
        return Ok(Some(refusal.to_string()));
    }
    let owner = server.store.owner_of(&grant.audience).await?.filter(|owner| *owner != grant.target);
    Ok(owner.map(|owner| format!("the audience belongs to {owner}")))
}
