//! `POST /revoke` (RFC 7009) and `POST /introspect` (RFC 7662).

mod form;

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    response::Response,
};
use http::StatusCode;
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

pub use self::form::{Form, OauthError};
use super::{
    Shared,
    admin::{Revocation, to_the_end},
    call::{self, Call, SMALL_BODY, read_body},
};
use crate::{
    config::Config,
    server::{
        Server,
        verify::{Authentic, Rejection},
    },
    store::Record,
    tokens::Claims,
};

#[derive(ToSchema)]
struct TokenForm<'a> {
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
pub async fn revoke(State(app): Shared, request: Request) -> Result<StatusCode, OauthError> {
    let (call, body) = Call::split(request);
    let body = read_body(body, SMALL_BODY).await.map_err(|error| OauthError::from(&error))?;
    let live = app.server.live_owned();
    let Some(token) =
        known(app.server.authenticate(&live.config, TokenForm::read(&Form::parse(&call, &body)?)?.token).await)?
    else {
        return Ok(StatusCode::OK);
    };
    let revoking = async move {
        let audit = |record: &Record| call.audit(&live.config, "revocation.created", Revocation::from(record));
        app.server.revoke_held(&token, audit).await
    };
    match to_the_end(revoking).await {
        Some(Ok(())) => Ok(StatusCode::OK),
        _ => Err(OauthError::unavailable(
            "the database did not confirm the revocation, so the token may still work: try again",
        )),
    }
}

/// Ask whether a token works
///
/// The bearer is a token for brevet/introspect or brevet/admin, or the token itself.
#[utoipa::path(
    post, path = "/introspect", tag = "tokens", security(("bearer" = [])),
    request_body(content = TokenForm, content_type = "application/x-www-form-urlencoded"),
    responses(
        (status = 200, description = "Whether it works and, if so, its claims", body = Introspection),
        (status = 401, description = "The bearer may not ask", body = OauthError),
        (status = 503, description = "This replica cannot tell", body = OauthError),
    ),
)]
pub async fn introspect(State(app): Shared, request: Request) -> Result<Response, OauthError> {
    let (call, body) = Call::split(request);
    let body = read_body(body, SMALL_BODY).await.map_err(|error| OauthError::from(&error))?;
    let (live, form) = (app.server.live_owned(), Form::parse(&call, &body)?);
    let TokenForm { token } = TokenForm::read(&form)?;
    let _slot = match app.server.recall(token) {
        Some(_) => None,
        None => Some(
            app.exchanges
                .enter(live.config.settings.max_in_flight)
                .await
                .ok_or_else(|| OauthError::unavailable("too busy: try again"))?,
        ),
    };
    if call.bearer() != Some(token) {
        check_inspector(&app.server, &live.config, &call).await?;
    }
    let claims = known(app.server.verify(&live.config, token).await)?.map(|token| token.claims.clone());
    let username = claims.as_ref().map(|claims| claims.sub.clone());
    Ok(call::json(StatusCode::OK, &Introspection { active: claims.is_some(), claims, username }))
}

async fn check_inspector(server: &Server, config: &Config, call: &Call) -> Result<(), OauthError> {
    let bearer = known(server.verify(config, call.bearer().unwrap_or_default()).await)?;
    if bearer.is_some_and(|bearer| ["introspect", "admin"].iter().any(|secret| bearer.facts().is_for_brevet(secret))) {
        return Ok(());
    }
    let reason = "the bearer must be a live token for brevet/introspect or brevet/admin, or the token itself";
    call.audit(config, "caller.refused", json!({"route": "introspect", "reason": reason}));
    Err(OauthError::new(StatusCode::UNAUTHORIZED, "invalid_token", reason))
}

/// Tells "no" from "cannot tell".
fn known(verdict: Result<Arc<Authentic>, Rejection>) -> Result<Option<Arc<Authentic>>, OauthError> {
    match verdict {
        Ok(token) => Ok(Some(token)),
        Err(Rejection::Foreign | Rejection::Dead(_)) => Ok(None),
        Err(unsure @ (Rejection::Stale(_) | Rejection::Unsure)) => Err(OauthError::unavailable(unsure)),
    }
}
