//! `POST /revoke` (RFC 7009) and `POST /introspect` (RFC 7662).

mod form;

use std::sync::Arc;

use axum::{body::Body, extract::State, response::Response};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

pub use self::form::{Form, OauthError};
use super::{Shared, admin::to_the_end, answer::json, body, call::Call};
use crate::{
    domain::tokens::Claims,
    server::{introspect::IntrospectError, revoke::RevokeError},
};

#[derive(ToSchema)]
struct TokenForm<'a> {
    #[schema(min_length = 1)]
    token: &'a str,
}

#[derive(Serialize, ToSchema)]
struct Introspection {
    active: bool,
    /// Present if the token is active.
    #[serde(flatten)]
    claims: Option<Claims>,
    #[serde(skip_serializing_if = "Option::is_none")]
    username: Option<String>,
}

impl<'a> TokenForm<'a> {
    fn read(form: &'a Form<'_>) -> Result<Self, OauthError> {
        Ok(Self { token: form.required("token")?.trim() })
    }
}

/// Revoke a token that you hold
#[utoipa::path(
    post, path = "/revoke", tag = "tokens",
    request_body(content = TokenForm, content_type = "application/x-www-form-urlencoded"),
    responses(
        (status = 200, description = "The token does not work any more, or never did"),
        (status = 400, description = "The form is refused", body = OauthError),
        (status = 503, description = "The token may still work; try again", body = OauthError),
    ),
)]
pub async fn revoke(State(server): Shared, call: Call, body: Body) -> Result<StatusCode, OauthError> {
    let body = body::read(&call, body).await?;
    let token = TokenForm::read(&Form::parse(&call, &body)?)?.token.to_owned();
    drop(body);
    let (context, revoking) = (call.context, Arc::clone(&server));
    match to_the_end(async move { revoking.revoke_held(&context, token).await }).await {
        Some(Ok(())) => Ok(StatusCode::OK),
        Some(Err(unsure @ RevokeError::Unverifiable(_))) => Err(OauthError::unavailable(unsure)),
        Some(Err(crowded @ RevokeError::OverShare)) => {
            Err(OauthError::unavailable(crowded).delayed_by(server.slowdown.next_delay()).when_due().await)
        }
        // The cause may name the database's host, which is not for whoever holds a token.
        _ => Err(OauthError::unavailable(
            "the database did not confirm the revocation, so the token may still work: try again",
        )),
    }
}

/// Ask whether a token works
///
/// The bearer is a token for brevet/introspect, brevet/auditor or brevet/admin, or the token itself.
#[utoipa::path(
    post, path = "/introspect", tag = "tokens", security(("bearer" = [])),
    request_body(content = TokenForm, content_type = "application/x-www-form-urlencoded"),
    responses(
        (status = 200, description = "Whether it works and, if so, its claims", body = Introspection),
        (status = 400, description = "The form is refused", body = OauthError),
        (status = 401, description = "The bearer may not ask", body = OauthError),
        (status = 503, description = "This replica cannot tell", body = OauthError),
    ),
)]
pub async fn introspect(State(server): Shared, call: Call, body: Body) -> Result<Response, OauthError> {
    let body = body::read(&call, body).await?;
    let form = Form::parse(&call, &body)?;
    let claims = server.introspect(&call.context, call.bearer(), TokenForm::read(&form)?.token).await?;
    let username = claims.as_ref().map(|claims| claims.sub.clone());
    Ok(json(StatusCode::OK, &Introspection { active: claims.is_some(), claims, username }))
}

impl From<IntrospectError> for OauthError {
    fn from(error: IntrospectError) -> Self {
        match error {
            IntrospectError::Unauthorized => Self::new(StatusCode::UNAUTHORIZED, "invalid_token", error),
            IntrospectError::Shed | IntrospectError::Unsure(_) => Self::unavailable(error),
        }
    }
}
