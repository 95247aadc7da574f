//! `POST /clusters/{name}/tokenreview`: the apiserver's token webhook.

use std::borrow::Cow;

use axum::{
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use utoipa::ToSchema;

use super::{
    App, Shared, call,
    problem::Problem,
    webhook::{Outcome, REVIEW_BODY, Webhook, version},
};
use crate::{
    config::Config,
    server::verify::{Authentic, Rejection},
};

const VERSIONS: [&str; 2] = ["authentication.k8s.io/v1", "authentication.k8s.io/v1beta1"];

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TokenReview<'a> {
    /// authentication.k8s.io/v1 or authentication.k8s.io/v1beta1.
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
    #[schema(inline)]
    spec: Spec<'a>,
}

#[derive(Deserialize, ToSchema)]
struct Spec<'a> {
    #[serde(borrow, default)]
    token: Cow<'a, str>,
    audiences: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TokenReviewAnswer<'a> {
    api_version: &'a str,
    kind: &'static str,
    #[schema(inline)]
    status: Status<'a>,
}

#[derive(Default, Serialize, ToSchema)]
struct Status<'a> {
    authenticated: bool,
    /// username, groups and extra.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    user: Option<&'a RawValue>,
    /// The token's own audience, if it was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    audiences: Option<[&'a str; 1]>,
    /// Why one of Brevet's tokens is refused. The apiserver logs it, and does not cache such a refusal.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

/// The apiserver's token webhook
#[utoipa::path(
    post, path = "/clusters/{name}/tokenreview", tag = "webhooks", operation_id = "tokenreview",
    params(("name" = String, Path, description = "The cluster's name in the config")),
    request_body = TokenReview,
    responses(
        (status = 200, description = "Yes or no, in the version that was asked", body = TokenReviewAnswer),
        (status = 401, description = "The caller is not this cluster's apiserver", body = Problem),
        (status = 404, description = "There is no such cluster", body = Problem),
        (status = 503, description = "This replica cannot tell", body = Problem),
    ),
)]
pub async fn review(State(app): Shared, request: Request) -> Response {
    let live = app.server.live_owned();
    let (result, response) = answer(&app, &live.config, request).await.unwrap_or_else(|problem| {
        let result = match problem.status {
            401 | 404 => "unauthorized",
            503 => "unavailable",
            _ => "invalid",
        };
        (result, problem.into_response())
    });
    app.server.metrics.reviews.count(result);
    response
}

async fn answer(app: &App, config: &Config, request: Request) -> Result<Outcome, Problem> {
    let webhook = Webhook::open(config, request, REVIEW_BODY).await?;
    let TokenReview { api_version, spec } = webhook.parse("TokenReview")?;
    let api_version = version(&VERSIONS, &api_version)?;
    let reply = |status| call::json(StatusCode::OK, &TokenReviewAnswer { api_version, kind: "TokenReview", status });

    // No apiserver sends an empty token. With one, the gate asks whether a real one could be judged.
    if spec.token.is_empty() {
        app.server.snapshot(config).map_err(Problem::unavailable)?;
    }
    // A token that was seen before costs less than refusing it would, so it is never shed.
    let authentic = match app.server.recall(&spec.token) {
        Some(known) => Ok(known),
        None => match app.reviews.enter(config.settings.max_in_flight).await {
            Some(slot) => {
                let authentic = app.server.authenticate(config, &spec.token).await;
                slot.leave().await;
                authentic
            }
            None => return Ok(("shed", Problem::unavailable("too many reviews are in progress").into_response())),
        },
    };
    let verdict = match &authentic {
        Ok(token) => judge(app, config, &webhook, token)?.map(|()| token),
        Err(Rejection::Foreign) => return Ok(("foreign", reply(Status::default()))),
        Err(Rejection::Dead(why)) => Err(why.to_string()),
        Err(unsure) => return Err(Problem::unavailable(unsure)),
    };
    Ok(match verdict {
        Ok(token) => {
            let audience = &token.claims.aud;
            let audiences = spec.audiences.is_some_and(|asked| asked.contains(audience)).then_some([audience.as_str()]);
            ("accepted", reply(Status { authenticated: true, user: Some(&token.user), audiences, error: None }))
        }
        Err(reason) => {
            audit(config, &webhook, authentic.as_deref().ok(), &reason);
            (
                "refused",
                reply(Status { error: Some(format!("Brevet refuses the token: {reason}")), ..Status::default() }),
            )
        }
    })
}

/// The inner error is why the token does not work at this cluster.
fn judge(app: &App, config: &Config, webhook: &Webhook<'_>, token: &Authentic) -> Result<Result<(), String>, Problem> {
    let facts = token.facts();
    match app.server.check(config, &facts) {
        Ok(()) => Ok(webhook.cluster.admit(&facts)),
        Err(Rejection::Dead(why)) => Ok(Err(why.to_string())),
        Err(unsure) => Err(Problem::unavailable(unsure)),
    }
}

/// What an unverified token says of itself is left out.
fn audit(config: &Config, webhook: &Webhook<'_>, token: Option<&Authentic>, reason: &str) {
    let mut line = match token.map(Authentic::facts) {
        Some(token) => {
            json!({"trust": token.trust, "subject": token.subject, "username": token.username, "target": token.target(), "jti": token.id})
        }
        None => json!({}),
    };
    (line["cluster"], line["reason"]) = (webhook.cluster.name.as_str().into(), reason.into());
    webhook.call.audit(config, "review.refused", line);
}
