//! `POST /clusters/{name}/admissionreview`: the apiserver's validating webhook, for what agents create.

use std::borrow::Cow;

use axum::{
    extract::{Request, State},
    response::Response,
};
use base64::prelude::*;
use http::StatusCode;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{json, value::RawValue};
use utoipa::ToSchema;

use super::{
    Shared, call,
    problem::Problem,
    requester::{Credential, Extra, Strings},
    webhook::{Denial, Outcome, Webhook, conclude, version},
};
use crate::{
    agents::{
        self, Agent, AgentPolicy, Resource,
        admission::{self, Content, Csr},
    },
    approver,
    config::Config,
};

const VERSION: &str = "admission.k8s.io/v1";
const ADMISSION_BODY: usize = 8 << 20;

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AdmissionReview<'a> {
    /// admission.k8s.io/v1.
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    /// uid, operation, resource, subResource, namespace, userInfo and object.
    #[serde(borrow)]
    #[schema(value_type = Object)]
    request: Attempt<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attempt<'a> {
    uid: String,
    operation: String,
    resource: Kind,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    namespace: String,
    #[serde(borrow)]
    user_info: UserInfo<'a>,
    /// Left unread until its kind is known.
    #[serde(borrow)]
    object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Kind {
    #[serde(default)]
    group: String,
    resource: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct UserInfo<'a> {
    username: String,
    #[serde(borrow)]
    groups: Strings<'a>,
    #[serde(borrow)]
    extra: Option<Extra<'a>>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct AdmissionReviewAnswer {
    api_version: &'static str,
    kind: &'static str,
    /// uid and allowed; a refusal has a status, and what audit-only lets through has warnings.
    #[schema(value_type = Object)]
    response: serde_json::Value,
}

/// The apiserver's admission webhook, for what karmada-agents create
#[utoipa::path(
    post, path = "/clusters/{name}/admissionreview", tag = "webhooks", operation_id = "admissionreview",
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
pub async fn review(State(app): Shared, request: Request) -> Response {
    let live = app.server.live_owned();
    let webhook = Webhook::open(&live.config, request, ADMISSION_BODY).await;
    conclude(&app.server.metrics.admission_reviews, webhook.and_then(|webhook| answer(&live.config, &webhook)))
}

fn answer(config: &Config, webhook: &Webhook<'_>) -> Result<Outcome, Problem> {
    webhook.keep_connection();
    let AdmissionReview { api_version, request: attempt } = webhook.parse("AdmissionReview")?;
    let api_version = version(&[VERSION], &api_version)?;
    let UserInfo { username, groups, extra } = &attempt.user_info;
    let credential = Credential::of(username, groups, extra.as_ref());
    let agent = Agent::of(username, !matches!(credential, Credential::Other)).filter(|_| attempt.operation == "CREATE");

    let mut response = json!({"uid": attempt.uid, "allowed": true});
    let mut result = "no_opinion";
    if let Some((policy, agent)) = webhook.settings.agents.as_ref().zip(agent) {
        let name = attempt.name();
        let created = attempt.as_create(&name);
        result = "allowed";
        if let Err(reason) = attempt.admit(policy, agent, created) {
            let event = if webhook.settings.audit_only {
                response["warnings"] = json!([format!("Brevet would deny this: {reason}")]);
                result = "would_deny";
                "admission.would_deny"
            } else {
                response["allowed"] = false.into();
                response["status"] =
                    json!({"code": 403, "reason": "Forbidden", "message": format!("Brevet: {reason}")});
                result = "denied";
                "admission.denied"
            };
            let (jti, request) = (credential.token().map(|token| token.id), &agents::Request::Resource(created));
            webhook.audit(config, event, Denial { username, jti, request, reason: &reason });
        }
    }
    let answer = AdmissionReviewAnswer { api_version, kind: "AdmissionReview", response };
    Ok((result, call::json(StatusCode::OK, &answer)))
}

impl Attempt<'_> {
    /// The object's, since the request has none when the name is generated.
    fn name(&self) -> String {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        #[derive(Deserialize)]
        struct Metadata {
            name: String,
        }
        self.object::<Object>().map(|object| object.metadata.name).unwrap_or_default()
    }

    fn as_create<'s>(&'s self, name: &'s str) -> Resource<'s> {
        let Self { resource: Kind { group, resource }, sub_resource, namespace, .. } = self;
        Resource { verb: "create", group, resource, subresource: sub_resource, namespace, name }
    }

    fn admit(&self, policy: &AgentPolicy, agent: Agent<'_>, created: Resource<'_>) -> Result<(), String> {
        #[derive(Deserialize)]
        struct Secret {
            #[serde(default)]
            r#type: String,
        }
        let content = if admission::is_secret(&created) {
            Content::Secret { kind: self.object::<Secret>().ok_or("the object is not a Secret")?.r#type }
        } else if admission::is_csr(&created) {
            Content::Csr(self.csr())
        } else {
            Content::Other
        };
        admission::admit(policy, agent, created, &content)
    }

    /// By the approver's parser, which refuses whatever Go's could read in another way.
    fn csr(&self) -> Result<Csr, String> {
        #[derive(Deserialize)]
        struct Object {
            spec: Spec,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            request: String,
            signer_name: String,
        }
        let Object { spec } = self.object().ok_or("it has no spec.request and spec.signerName")?;
        let pem = BASE64_STANDARD.decode(spec.request).map_err(|_| "spec.request is not base64")?;
        let request = approver::request::Request::parse(&pem).map_err(|why| why.to_string())?;
        if let Some(flaw) = request.flaw {
            return Err(flaw.to_string());
        }
        let names = request.names;
        Ok(Csr {
            signer: spec.signer_name,
            has_alternative_names: names.dns_names.len() + names.ip_addresses.len() + names.uris.len() > 0,
            common_name: names.common_name,
            organizations: names.organizations,
        })
    }

    fn object<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.object?.get()).ok()
    }
}
