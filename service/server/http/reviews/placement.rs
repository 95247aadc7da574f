//! `POST /clusters/{name}/placementreview`: a control plane's admission webhooks for policies, bindings and Works.
//!
//! It has a route of its own, because a replica of an earlier version admits whatever it does not know at
//! `admissionreview`. Here such a replica answers 404, and the apiserver refuses the write.

use axum::{body::Body, extract::State, response::Response};
use base64::prelude::*;
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    Outcome,
    admission::{AdmissionReview, AdmissionReviewAnswer, refusal, would_refuse},
    conclude, open, parse,
};
use crate::{
    domain::placement::Verdict,
    server::{
        Role,
        http::{Shared, answer::json, call::Call, problem::Problem},
        review::placement::{Write, review_placement},
    },
};

/// A control plane's admission webhooks, for what is placed on members that have a list of namespaces
#[utoipa::path(
    post, path = "/clusters/{name}/placementreview", tag = "webhooks", operation_id = "placementreview",
    security((), ("bearer" = [])),
    params(("name" = String, Path, description = "The control plane's name in the config")),
    request_body = AdmissionReview,
    responses(
        (status = 200, description = "Admitted, admitted with a patch, or refused", body = AdmissionReviewAnswer),
        (status = 400, description = "The body is not an AdmissionReview", body = Problem),
        (status = 401, description = "The caller is not this cluster's apiserver", body = Problem),
        (status = 404, description = "There is no such cluster, or this replica does not know its members", body = Problem),
        (status = 413, description = "The body is over 8 MiB", body = Problem),
    ),
)]
pub async fn review(State(server): Shared, call: Call, body: Body) -> Response {
    conclude(&server.metrics.placement_reviews, answer(&call, server.role, body).await)
}

async fn answer(call: &Call, role: Role, body: Body) -> Result<Outcome, Problem> {
    let (webhook, body) = open(call, body).await?;
    let body = body?;
    call.keep_connection();
    let (AdmissionReview { request, .. }, api_version) = parse(&body)?;
    let write = Write {
        username: &request.user_info.username,
        attempt: request.attempt(),
        is_dry_run: request.dry_run == Some(true),
    };

    let (verdict, patch) =
        review_placement(&webhook, role, &write).map_err(|why| Problem::new(StatusCode::NOT_FOUND, why))?;

    let (result, mut response) = match verdict {
        Verdict::Admit => (if patch.is_empty() { "allowed" } else { "steered" }, json!({"allowed": true})),
        Verdict::Warn(why) => ("allowed", json!({"allowed": true, "warnings": [format!("Brevet: {why}")]})),
        Verdict::WouldRefuse(why) => ("would_deny", json!({"allowed": true, "warnings": would_refuse(&why)})),
        Verdict::Refuse(why) => ("denied", json!({"allowed": false, "status": refusal(&why)})),
        Verdict::Withhold(why) => ("withheld", json!({"allowed": false, "status": refusal(&why)})),
    };
    response["uid"] = request.uid.as_str().into();
    if !patch.is_empty() {
        response["patchType"] = "JSONPatch".into();
        response["patch"] = BASE64_STANDARD.encode(Value::from(patch).to_string()).into();
    }
    Ok((result, json(StatusCode::OK, &AdmissionReviewAnswer { api_version, kind: "AdmissionReview", response })))
}
