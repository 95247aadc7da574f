//! `POST /clusters/{name}/tokenreview`: the apiserver's token webhook.

use std::borrow::Cow;

use axum::{
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{Outcome, Review, conclude, open, parse};
use crate::{
    domain::{authorization::guard::Guard, json::object},
    server::{
        Server,
        http::{Shared, answer::json, call::Call, problem::Problem},
        review::token::Verdict,
    },
};

const MOST_AUDIENCES: usize = 256;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TokenReview<'a> {
    /// authentication.k8s.io/v1 or authentication.k8s.io/v1beta1.
    #[serde(borrow)]
    #[schema(example = "authentication.k8s.io/v1", pattern = r"^authentication\.k8s\.io/v1(beta1)?$")]
    api_version: Cow<'a, str>,
    #[serde(borrow, deserialize_with = "object")]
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
    /// For the gate: its rules for this user, a karmada-agent. An apiserver ignores it.
    #[serde(rename = "brevetGuard", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    guard: Option<&'a Guard>,
}

/// The apiserver's token webhook
#[utoipa::path(
    post, path = "/clusters/{name}/tokenreview", tag = "webhooks", operation_id = "tokenreview",
    security((), ("bearer" = [])),
    params(("name" = String, Path, description = "The cluster's name in the config")),
    request_body = TokenReview,
    responses(
        (status = 200, description = "Yes or no, in the version that was asked", body = TokenReviewAnswer),
        (status = 400, description = "The body is not a TokenReview", body = Problem),
        (status = 401, description = "The caller is not this cluster's apiserver", body = Problem),
        (status = 404, description = "There is no such cluster", body = Problem),
        (status = 503, description = "This replica cannot tell", body = Problem),
    ),
)]
pub async fn review(State(server): Shared, call: Call, body: Body) -> Response {
    conclude(&server.metrics.reviews, answer(&server, &call, body).await)
}

async fn answer(server: &Server, call: &Call, body: Body) -> Result<Outcome, Problem> {
    let (webhook, body) = open(call, body).await?;
    let body = body?;
    let (TokenReview { spec, .. }, api_version) = parse(&body)?;
    // Parsed, a long list of short strings takes many times the memory that its body is counted for.
    if spec.audiences.as_ref().is_some_and(|audiences| audiences.len() > MOST_AUDIENCES) {
        return Err(Problem::bad_request(format!("spec.audiences is over the limit of {MOST_AUDIENCES} audiences")));
    }

    let verdict = server.review_token(&webhook, &spec.token).await;

    let reply = |status| json(StatusCode::OK, &TokenReviewAnswer { api_version, kind: TokenReview::KIND, status });
    let response = match &verdict {
        Verdict::Accepted(token) => {
            let audience = &token.claims.aud;
            let audiences = spec.audiences.is_some_and(|asked| asked.contains(audience)).then_some([audience.as_str()]);
            let guard = webhook.guard_for(token);
            reply(Status { authenticated: true, user: Some(&token.user), audiences, error: None, guard })
        }
        Verdict::Refused(reason) => {
            reply(Status { error: Some(format!("Brevet refuses the token: {reason}")), ..Status::default() })
        }
        Verdict::Foreign => reply(Status::default()),
        Verdict::Unavailable(why) => Problem::unavailable(why).into_response(),
        Verdict::Shed => Problem::unavailable("too many reviews are in progress").into_response(),
    };
    Ok((verdict.label(), response))
}

impl<'a> Review<'a> for TokenReview<'a> {
    const KIND: &'static str = "TokenReview";
    const VERSIONS: &'static [&'static str] = &["authentication.k8s.io/v1", "authentication.k8s.io/v1beta1"];

    fn api_version(&self) -> &str {
        &self.api_version
    }
}
