//! An apiserver's webhooks, and the envelope that they share: the cluster in the URL, the caller's credentials,
//! a JSON review with an `apiVersion`, and an answer in that same version.

pub mod access;
pub mod admission;
pub mod placement;
pub mod token;
pub mod user;

use axum::{
    body::Body,
    response::{IntoResponse, Response},
    routing::post,
};
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;

use super::{
    Routes,
    body::{self, BodyError},
    call::Call,
    problem::Problem,
};
use crate::{
    domain::json::Object,
    infra::observe::LabeledCounter,
    server::review::{CallerError, Webhook},
};

const REVIEW_BODY: usize = 1 << 20;
/// It may hold an object twice, old and new.
const ADMISSION_BODY: usize = 8 << 20;

/// The body of one kind of review.
trait Review<'a>: Deserialize<'a> {
    const KIND: &'static str;
    const VERSIONS: &'static [&'static str];

    fn api_version(&self) -> &str;
}

/// The `result` label of the review's metric, and the answer.
type Outcome = (&'static str, Response);

pub fn routes(base: &str) -> Routes {
    let path = |review: &str| format!("{base}/clusters/{{name}}/{review}");
    Routes::new()
        .route(&path("tokenreview"), post(token::review).layer(body::limit(REVIEW_BODY)))
        .route(&path("subjectaccessreview"), post(access::review).layer(body::limit(REVIEW_BODY)))
        .route(&path("admissionreview"), post(admission::review).layer(body::limit(ADMISSION_BODY)))
        .route(&path("placementreview"), post(placement::review).layer(body::limit(ADMISSION_BODY)))
}

/// Checks the caller, and only then reads the body. What a body that cannot be read means is each webhook's own choice.
async fn open<'c>(call: &'c Call, body: Body) -> Result<(Webhook<'c>, Result<Bytes, BodyError>), Problem> {
    let cluster = call.uri.path().rsplit('/').nth(1).unwrap_or_default();
    match Webhook::authenticate(&call.context, cluster, call.bearer(), &call.peer) {
        Ok(webhook) => Ok((webhook, body::read(call, body).await)),
        Err(refusal) => {
            body::discard(body).await;
            Err(refusal.into())
        }
    }
}

/// The review, and the version to answer it in. The parser's own words are left out, since they can quote a token.
fn parse<'a, R: Review<'a>>(body: &'a [u8]) -> Result<(R, &'static str), Problem> {
    let Object::<R>(review) = serde_json::from_slice(body).map_err(|error| {
        let (kind, line, column) = (R::KIND, error.line(), error.column());
        Problem::bad_request(format!("the body is not a {kind} in JSON, from line {line} column {column}"))
    })?;
    match R::VERSIONS.iter().find(|version| **version == review.api_version()) {
        Some(version) => Ok((review, version)),
        None => Err(Problem::bad_request(format!("apiVersion must be {}", R::VERSIONS.join(" or ")))),
    }
}

/// Counts a review, and answers it.
fn conclude(counter: &LabeledCounter, outcome: Result<Outcome, Problem>) -> Response {
    let (result, response) = outcome.unwrap_or_else(|problem| {
        (if matches!(problem.status, 401 | 404) { "unauthorized" } else { "invalid" }, problem.into_response())
    });
    counter.count(result);
    response
}

impl From<CallerError> for Problem {
    fn from(error: CallerError) -> Self {
        match error {
            CallerError::UnknownCluster(_) => Self::new(StatusCode::NOT_FOUND, error),
            CallerError::Unauthorized(..) => Self::new(StatusCode::UNAUTHORIZED, error),
        }
    }
}
