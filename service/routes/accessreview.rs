//! `POST /clusters/{name}/subjectaccessreview`: the apiserver's authorization webhook.
//!
//! An apiserver takes an error as no opinion and lets RBAC decide. So this route never sheds load, and whatever it
//! cannot tell, it denies.

use std::{borrow::Cow, fmt::Display};

use axum::{
    extract::{Request, State},
    response::Response,
};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    App, Shared, call,
    problem::Problem,
    requester::{Credential, Extra, Strings},
    webhook::{Denial, Outcome, REVIEW_BODY, Webhook, conclude, version},
};
use crate::{
    agents::{self, Agent, Resource, Verdict},
    config::Config,
    tokens::Facts,
};

const VERSIONS: [&str; 2] = ["authorization.k8s.io/v1", "authorization.k8s.io/v1beta1"];

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AccessReview<'a> {
    /// authorization.k8s.io/v1 or authorization.k8s.io/v1beta1.
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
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
    #[schema(value_type = Vec<String>)]
    groups: Strings<'a>,
    #[serde(borrow)]
    #[schema(value_type = Option<Object>)]
    extra: Option<Extra<'a>>,
    /// verb, group, resource, subresource, namespace and name.
    #[serde(borrow)]
    #[schema(value_type = Option<Object>)]
    resource_attributes: Option<Attributes<'a>>,
    /// verb and path.
    #[serde(borrow)]
    #[schema(value_type = Option<Object>)]
    non_resource_attributes: Option<Attributes<'a>>,
}

#[derive(Default, Deserialize)]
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
    params(("name" = String, Path, description = "The cluster's name in the config")),
    request_body = AccessReview,
    responses(
        (status = 200, description = "Allowed, denied or no opinion, in the version that was asked", body = AccessReviewAnswer),
        (status = 400, description = "The body is not a SubjectAccessReview", body = Problem),
        (status = 401, description = "The caller is not this cluster's apiserver", body = Problem),
        (status = 404, description = "There is no such cluster", body = Problem),
    ),
)]
pub async fn review(State(app): Shared, request: Request) -> Response {
    let live = app.server.live_owned();
    let outcome = match Webhook::open(&live.config, request, REVIEW_BODY).await {
        Ok(webhook) => answer(&app, &live.config, &webhook).await,
        Err(problem) if matches!(problem.status, 401 | 404) => Err(problem),
        // A client can make its own review too large, with a long selector.
        Err(unread) => Ok(("invalid", reply(None, Status::denied(&format!("the access review: {}", unread.detail))))),
    };
    conclude(&app.server.metrics.access_reviews, outcome)
}

async fn answer(app: &App, config: &Config, webhook: &Webhook<'_>) -> Result<Outcome, Problem> {
    webhook.keep_connection();
    let place = (config.hash.as_str(), webhook.cluster.name.as_str());
    if let Some(repeat) = app.repeats.get(place, &webhook.body)
        && repeat.holds(|token| check(app, config, webhook, &Credential::Token(*token)).is_ok())
    {
        let status = Status { allowed: repeat.is_allowed, ..Status::default() };
        return Ok((if repeat.is_allowed { "allowed" } else { "no_opinion" }, reply(Some(repeat.api_version), status)));
    }
    let AccessReview { api_version, spec } = webhook.parse("SubjectAccessReview")?;
    let api_version = version(&VERSIONS, &api_version)?;
    let (username, request) = (&*spec.user, spec.request());
    let credential = Credential::of(username, &spec.groups, spec.extra.as_ref());
    let (settings, token) = (webhook.settings, credential.token());
    let key_known = match token {
        Some(token) => app.server.catch_up_with(config, token).await.map_err(refused),
        None => Ok(()),
    };
    let deny = |reason: &str, is_enforced: bool| {
        let denial = Denial { username, jti: token.map(|token| token.id), request: &request, reason };
        webhook.audit(config, if is_enforced { "access.denied" } else { "access.would_deny" }, denial);
        if is_enforced { ("denied", Status::denied(reason)) } else { ("would_deny", Status::default()) }
    };

    let (result, status) = if let Err(why) = key_known.and_then(|()| check(app, config, webhook, &credential)) {
        deny(&why, true)
    } else if matches!(credential, Credential::GroupOnly) && !may_be_proxied(webhook, username) {
        let why = "the user has a brevet: group but no token that can be checked. If this is Karmada's cluster proxy, \
                   set proxied: true on the cluster; else let only the token webhook authenticate Brevet's tokens";
        deny(why, !settings.audit_only)
    } else {
        match agents::decide(settings.agents.as_ref(), username, token, &request) {
            Verdict::Allow(_) => ("allowed", Status { allowed: true, ..Status::default() }),
            Verdict::Deny(why) => deny(&why, !settings.audit_only),
            Verdict::NoOpinion => ("no_opinion", Status::default()),
        }
    };
    if matches!(result, "allowed" | "no_opinion") {
        app.repeats.remember(place, &webhook.body, api_version, status.allowed, token);
    }
    Ok((result, reply(Some(api_version), status)))
}

/// Whether the user's Brevet token, if there is one, still works here.
fn check(app: &App, config: &Config, webhook: &Webhook<'_>, credential: &Credential<'_>) -> Result<(), String> {
    let works = |token: &Facts<'_>| {
        app.server.check(config, token).map_err(|why| why.to_string())?;
        webhook.cluster.admit(token)
    };
    match credential {
        Credential::Token(token) => works(token).map_err(refused),
        Credential::Unreadable => {
            Err("the user's brevet.dev/ extras are not as a review gave them: a proxy must pass each on once"
                .to_owned())
        }
        Credential::GroupOnly | Credential::Other => Ok(()),
    }
}

fn refused(why: impl Display) -> String {
    format!("the token is refused: {why}")
}

/// No agent comes through the proxy, and one without its token's state would pass for one with a certificate.
fn may_be_proxied(webhook: &Webhook<'_>, username: &str) -> bool {
    webhook.settings.proxied && Agent::of(username, true).is_none()
}

fn reply(api_version: Option<&str>, status: Status) -> Response {
    let kind = api_version.and(Some("SubjectAccessReview"));
    call::json(StatusCode::OK, &AccessReviewAnswer { api_version, kind, status })
}

impl Spec<'_> {
    /// A review with no attributes asks about an empty path, which nothing grants.
    fn request(&self) -> agents::Request<'_> {
        match (&self.resource_attributes, &self.non_resource_attributes) {
            (Some(Attributes { verb, group, resource, subresource, namespace, name, .. }), _) => {
                agents::Request::Resource(Resource { verb, group, resource, subresource, namespace, name })
            }
            (None, Some(Attributes { verb, path, .. })) => agents::Request::Path { verb, path },
            (None, None) => agents::Request::Path { verb: "", path: "" },
        }
    }
}

impl Status {
    fn denied(reason: &str) -> Self {
        Self { allowed: false, denied: true, reason: Some(format!("Brevet: {reason}")) }
    }
}
