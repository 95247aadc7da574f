//! `POST /token`: RFC 8693.

use axum::{body::Body, extract::State, response::Response};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Shared,
    answer::json,
    body,
    call::Call,
    oauth::{Form, OauthError},
};
use crate::{
    domain::{roles::share_of, text::quoted},
    server::{
        Server,
        exchange::{ExchangeError, Refusal, Request},
    },
};

pub const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const TOKEN_TYPE: &str = "urn:ietf:params:oauth:token-type:";
const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";

/// `scope` and `client_id` are ignored; `actor_token` and `resource` are refused. An empty value counts as left out.
#[derive(ToSchema)]
pub struct ExchangeForm<'a> {
    #[schema(example = "urn:ietf:params:oauth:grant-type:token-exchange", rename = "grant_type")]
    #[schema(pattern = "^urn:ietf:params:oauth:grant-type:token-exchange$")]
    _grant_type: &'a str,
    /// The company JWT, at most 32 KiB.
    #[schema(min_length = 1)]
    subject_token: &'a str,
    /// Ends in jwt, id_token or access_token.
    #[schema(example = "urn:ietf:params:oauth:token-type:jwt")]
    #[schema(pattern = "^urn:ietf:params:oauth:token-type:(jwt|id_token|access_token)$")]
    subject_token_type: &'a str,
    /// The target: namespace/secret or namespace-secret, with an optional @cluster.
    #[schema(example = "team-a/deployer", min_length = 1)]
    audience: &'a str,
    /// Seconds. It can shorten the token's life, never lengthen it.
    #[schema(minimum = 1, nullable = false)]
    expires_in: Option<i64>,
    /// Ends in jwt, id_token or access_token. The token is the same whichever is asked for.
    #[schema(pattern = "^(urn:ietf:params:oauth:token-type:(jwt|id_token|access_token))?$", nullable = false)]
    requested_token_type: Option<&'a str>,
}

#[derive(Serialize, ToSchema)]
struct ExchangeAnswer<'a> {
    access_token: &'a str,
    issued_token_type: &'a str,
    #[schema(example = "Bearer")]
    token_type: &'static str,
    expires_in: i64,
}

/// Exchange a company JWT for a token
#[utoipa::path(
    post, path = "/token", tag = "tokens",
    request_body(content = ExchangeForm, content_type = "application/x-www-form-urlencoded"),
    responses(
        (status = 200, description = "The token", body = ExchangeAnswer),
        (status = 400, description = "invalid_request: the form or the company JWT is refused. invalid_target: policy or a block refuses the target. unsupported_grant_type: the grant is not a token exchange", body = OauthError),
        (status = 429, description = "Over the rate limit, refused too often, or too many exchanges wait for the database; see Retry-After", body = OauthError),
        (status = 503, description = "The fault is Brevet's or the IdP's; try again", body = OauthError),
    ),
)]
pub async fn exchange(State(server): Shared, call: Call, body: Body) -> Result<Response, OauthError> {
    match answer(&server, call, body).await {
        Ok(response) => Ok(response),
        Err(error) => Err(error.when_due().await),
    }
}

async fn answer(server: &Server, call: Call, body: Body) -> Result<Response, OauthError> {
    let body = body::read(&call, body).await;
    let fields = body.as_ref().map_err(|error| OauthError::from(*error)).and_then(|body| Form::parse(&call, body));
    let form = fields.as_ref().map_err(Clone::clone).and_then(ExchangeForm::read);
    let request = match &form {
        Ok(form) => Ok(Request { jwt: form.subject_token, target: form.audience, expires_in: form.expires_in }),
        Err(error) => Err(ExchangeError::Malformed { code: error.error, description: error.error_description.clone() }),
    };

    let outcome = server.exchange(&call.context, request).await;

    // The form's error comes first, since it knows its own status.
    let issued = outcome.map_err(|Refusal { error, delay }| {
        form.as_ref().err().cloned().unwrap_or_else(|| error.into()).delayed_by(delay)
    })?;
    let origin = &issued.claims.brevet;
    call.context.account.identify(("namespace", share_of(&origin.namespace, &origin.secret)));
    let answer = ExchangeAnswer {
        access_token: &issued.token,
        issued_token_type: form?.issued_type(),
        token_type: "Bearer",
        expires_in: issued.claims.exp - issued.claims.iat,
    };
    Ok(json(StatusCode::OK, &answer))
}

impl<'a> ExchangeForm<'a> {
    fn read(form: &'a Form<'_>) -> Result<Self, OauthError> {
        if form.required("grant_type")? != GRANT_TYPE {
            return Err(OauthError::bad("unsupported_grant_type", format!("grant_type must be {GRANT_TYPE}")));
        }
        if form.get("actor_token").or(form.get("actor_token_type")).is_some() {
            return Err(OauthError::invalid("actor_token is not supported: Brevet does no delegation"));
        }
        if form.get("resource").is_some() {
            return Err(OauthError::bad("invalid_target", "resource is not supported: name the target in audience"));
        }
        let seconds = |text: &str| text.trim().parse().ok().filter(|seconds| *seconds > 0);
        let bad_seconds =
            |text| OauthError::invalid(format!("expires_in must be a whole number of seconds, not {}", quoted(text)));
        let read = Self {
            _grant_type: GRANT_TYPE,
            subject_token: form.required("subject_token")?,
            subject_token_type: form.required("subject_token_type")?,
            audience: form.required("audience")?,
            expires_in: form
                .get("expires_in")
                .map(|text| seconds(text).ok_or_else(|| bad_seconds(text)))
                .transpose()?,
            requested_token_type: form.get("requested_token_type"),
        };
        for (name, kind) in
            [("subject_token_type", read.subject_token_type), ("requested_token_type", read.issued_type())]
        {
            if !matches!(kind.strip_prefix(TOKEN_TYPE), Some("jwt" | "id_token" | "access_token")) {
                return Err(OauthError::invalid(format!("{name} must be {JWT}, or end in id_token or access_token")));
            }
        }
        Ok(read)
    }

    fn issued_type(&self) -> &'a str {
        self.requested_token_type.unwrap_or(JWT)
    }
}
