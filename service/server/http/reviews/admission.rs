//! `POST /clusters/{name}/admissionreview`: the apiserver's validating webhook, for what agents create.

use std::borrow::Cow;

use axum::{body::Body, extract::State, response::Response};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};
use utoipa::ToSchema;

use super::{
    Outcome, Review, conclude, open, parse,
    user::{Extra, Strings, user},
};
use crate::{
    domain::{
        authorization::Resource,
        json::{object, optional_object},
    },
    server::{
        http::{Shared, answer::json, call::Call, problem::Problem},
        review::{
            Verdict,
            admission::{Attempt, review_admission},
        },
    },
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct AdmissionReview<'a> {
    /// admission.k8s.io/v1.
    #[serde(borrow)]
    #[schema(example = "admission.k8s.io/v1", pattern = r"^admission\.k8s\.io/v1$")]
    api_version: Cow<'a, str>,
    #[serde(borrow, deserialize_with = "object")]
    #[schema(inline)]
    pub request: Request<'a>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request<'a> {
    pub uid: String,
    operation: String,
    #[serde(deserialize_with = "object")]
    #[schema(inline)]
    resource: Kind,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    namespace: String,
    #[serde(borrow, deserialize_with = "object")]
    #[schema(inline)]
    pub user_info: UserInfo<'a>,
    #[serde(borrow)]
    #[schema(value_type = Option<serde_json::Value>)]
    object: Option<&'a RawValue>,
    #[serde(borrow)]
    #[schema(value_type = Option<serde_json::Value>)]
    old_object: Option<&'a RawValue>,
    pub dry_run: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
struct Kind {
    #[serde(default)]
    group: String,
    resource: String,
}

#[derive(Deserialize, ToSchema)]
pub(super) struct UserInfo<'a> {
    #[serde(default)]
    pub username: String,
    #[serde(borrow, default)]
    #[schema(value_type = Option<Vec<String>>)]
    groups: Strings<'a>,
    #[serde(borrow, default, deserialize_with = "optional_object")]
    #[schema(inline)]
    extra: Option<Extra<'a>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct AdmissionReviewAnswer {
    pub api_version: &'static str,
    pub kind: &'static str,
    /// uid and allowed; a refusal has a status, and what audit-only lets through has warnings. A steered binding has a patch.
    #[schema(value_type = Object)]
    pub response: serde_json::Value,
}

/// The apiserver's admission webhook, for what karmada-agents create
#[utoipa::path(
    post, path = "/clusters/{name}/admissionreview", tag = "webhooks", operation_id = "admissionreview",
    security((), ("bearer" = [])),
    params(("name" = String, Path, description = "The cluster's name in the config")),
    request_body = AdmissionReview,
    responses(
        (status = 200, description = "Admitted or refused", body = AdmissionReviewAnswer),
        (status = 400, description = "The body is not an AdmissionReview", body = Problem),
        (status = 401, description = "The caller is not this cluster's apiserver", body = Problem),
        (status = 404, description = "There is no such cluster", body = Problem),
        (status = 413, description = "The body is over 8 MiB", body = Problem),
    ),
)]
pub async fn review(State(server): Shared, call: Call, body: Body) -> Response {
    conclude(&server.metrics.admission_reviews, answer(&call, body).await)
}

async fn answer(call: &Call, body: Body) -> Result<Outcome, Problem> {
    let (webhook, body) = open(call, body).await?;
    let body = body?;
    call.keep_connection();
    let (AdmissionReview { request, .. }, api_version) = parse(&body)?;
    let UserInfo { username, groups, extra } = &request.user_info;

    let verdict = review_admission(&webhook, &user(username, groups, extra.as_ref()), &request.attempt());

    let mut response = json!({"uid": request.uid, "allowed": !matches!(verdict, Verdict::Denied(_))});
    match &verdict {
        Verdict::Denied(reason) => response["status"] = refusal(reason),
        Verdict::WouldDeny(reason) => response["warnings"] = would_refuse(reason),
        Verdict::Allowed | Verdict::NoOpinion => {}
    }
    let answer = AdmissionReviewAnswer { api_version, kind: AdmissionReview::KIND, response };
    Ok((verdict.label(), json(StatusCode::OK, &answer)))
}

pub(super) fn refusal(reason: &str) -> serde_json::Value {
    json!({"code": 403, "reason": "Forbidden", "message": format!("Brevet: {reason}")})
}

pub(super) fn would_refuse(reason: &str) -> serde_json::Value {
    json!([format!("Brevet would deny this: {reason}")])
}

impl Request<'_> {
    pub fn attempt(&self) -> Attempt<'_> {
        let Self { resource: Kind { group, resource }, sub_resource: subresource, namespace, .. } = self;
        let resource = Resource { group, resource, subresource, namespace, ..Resource::default() };
        Attempt { operation: &self.operation, resource, object: self.object.or(self.old_object), old: self.old_object }
    }
}

impl<'a> Review<'a> for AdmissionReview<'a> {
    const KIND: &'static str = "AdmissionReview";
    const VERSIONS: &'static [&'static str] = &["admission.k8s.io/v1"];

    fn api_version(&self) -> &str {
        &self.api_version
    }
}
