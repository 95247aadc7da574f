//! `POST /clusters/{name}/subjectaccessreview`: the apiserver's authorization webhook.

use std::borrow::Cow;

use axum::{body::Body, extract::State, response::Response};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Outcome, Review, conclude, open, parse,
    user::{Extra, Strings, user},
};
use crate::{
    domain::{
        authorization::{self, Resource},
        json::{object, optional_object},
    },
    server::{
        Server,
        http::{Shared, answer::json, call::Call, problem::Problem},
        review::{Verdict, access::Decision},
    },
};

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AccessReview<'a> {
    /// authorization.k8s.io/v1 or authorization.k8s.io/v1beta1.
    #[serde(borrow)]
    #[schema(example = "authorization.k8s.io/v1", pattern = r"^authorization\.k8s\.io/v1(beta1)?$")]
    api_version: Cow<'a, str>,
    #[serde(borrow, deserialize_with = "object")]
    #[schema(inline)]
    spec: Spec<'a>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct Spec<'a> {
    #[serde(borrow, default)]
    user: Cow<'a, str>,
    /// In v1beta1 it is named `group`.
    #[serde(borrow, default, alias = "group")]
    #[schema(value_type = Option<Vec<String>>)]
    groups: Strings<'a>,
    #[serde(borrow, default, deserialize_with = "optional_object")]
    #[schema(inline)]
    extra: Option<Extra<'a>>,
    /// verb, group, resource, subresource, namespace and name.
    #[serde(borrow, default, deserialize_with = "optional_object")]
    #[schema(inline)]
    resource_attributes: Option<Attributes<'a>>,
    /// verb and path.
    #[serde(borrow, default, deserialize_with = "optional_object")]
    #[schema(inline)]
    non_resource_attributes: Option<Attributes<'a>>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default)]
struct Attributes<'a> {
    #[serde(borrow)]
    verb: Cow<'a, str>,
    #[serde(borrow)]
    group: Cow<'a, str>,
    #[serde(borrow)]
    resource: Cow<'a, str>,
    #[serde(borrow)]
    subresource: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    path: Cow<'a, str>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AccessReviewAnswer<'a> {
    /// Left out, with `kind`, if the review could not be read. The apiserver then assumes the version that it sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    api_version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    #[schema(inline)]
    status: Status,
}

/// With neither `allowed` nor `denied`, the next authorizer decides.
#[derive(Default, Serialize, ToSchema)]
struct Status {
    allowed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    denied: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

/// The apiserver's authorization webhook
#[utoipa::path(
    post, path = "/clusters/{name}/subjectaccessreview", tag = "webhooks", operation_id = "subjectaccessreview",
    security((), ("bearer" = [])),
    params(("name" = String, Path, description = "The cluster's name in the config")),
    request_body = AccessReview,
    responses(
        (status = 200, description = "Allowed, denied or no opinion, in the version that was asked. A body that is over 1 MiB, or does not arrive whole, is denied", body = AccessReviewAnswer),
        (status = 400, description = "The body is not a SubjectAccessReview", body = Problem),
        (status = 401, description = "The caller is not this cluster's apiserver", body = Problem),
        (status = 404, description = "There is no such cluster", body = Problem),
    ),
)]
pub async fn review(State(server): Shared, call: Call, body: Body) -> Response {
    conclude(&server.metrics.access_reviews, answer(&server, &call, body).await)
}

async fn answer(server: &Server, call: &Call, body: Body) -> Result<Outcome, Problem> {
    let (webhook, body) = open(call, body).await?;
    let body = match body {
        Ok(body) => body,
        // A user can make its own review too large, with a long selector. After an error, RBAC alone would decide.
        Err(unread) => return Ok(("invalid", reply(None, Status::denied(&format!("the access review: {unread}"))))),
    };
    call.keep_connection();
    let (AccessReview { spec, .. }, api_version) = parse(&body)?;
    let user = user(&spec.user, &spec.groups, spec.extra.as_ref());

    let Decision { verdict, is_allowed } = server.review_access(&webhook, &user, &spec.request()).await;

    let status = match &verdict {
        Verdict::Denied(reason) => Status::denied(reason),
        Verdict::Allowed | Verdict::NoOpinion | Verdict::WouldDeny(_) => {
            Status { allowed: is_allowed, ..Status::default() }
        }
    };
    Ok((verdict.label(), reply(Some(api_version), status)))
}

fn reply(api_version: Option<&str>, status: Status) -> Response {
    let kind = api_version.and(Some(AccessReview::KIND));
    json(StatusCode::OK, &AccessReviewAnswer { api_version, kind, status })
}

impl<'a> Review<'a> for AccessReview<'a> {
    const KIND: &'static str = "SubjectAccessReview";
    const VERSIONS: &'static [&'static str] = &["authorization.k8s.io/v1", "authorization.k8s.io/v1beta1"];

    fn api_version(&self) -> &str {
        &self.api_version
    }
}

impl Spec<'_> {
    /// A review with no attributes asks about an empty path, which nothing grants.
    fn request(&self) -> authorization::Request<'_> {
        match (&self.resource_attributes, &self.non_resource_attributes) {
            (Some(Attributes { verb, group, resource, subresource, namespace, name, .. }), _) => {
                authorization::Request::Resource(Resource { verb, group, resource, subresource, namespace, name })
            }
            (None, Some(Attributes { verb, path, .. })) => authorization::Request::Path { verb, path },
            (None, None) => authorization::Request::Path { verb: "", path: "" },
        }
    }
}

impl Status {
    fn denied(reason: &str) -> Self {
        Self { allowed: false, denied: true, reason: Some(format!("Brevet: {reason}")) }
    }
}
