//! `POST /token`: RFC 8693.

use axum::{
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    App, Shared,
    call::{self, Call, SMALL_BODY, read_body},
    oauth::{Form, OauthError},
};
use crate::{
    observe::audit,
    server::exchange::{self, ExchangeError, Issued, Trail},
    support::text::quoted,
};

pub const GRANT_TYPE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const TOKEN_TYPE: &str = "urn:ietf:params:oauth:token-type:";
const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";

/// `scope` and `client_id` are ignored; `actor_token` and `resource` are refused.
#[derive(ToSchema)]
pub struct ExchangeForm<'a> {
    #[schema(example = "urn:ietf:params:oauth:grant-type:token-exchange", rename = "grant_type")]
    _grant_type: &'a str,
    /// The company JWT, at most 32 KiB.
    subject_token: &'a str,
    /// Ends in jwt, id_token or access_token.
    #[schema(example = "urn:ietf:params:oauth:token-type:jwt")]
    subject_token_type: &'a str,
    /// The target: namespace/secret or namespace-secret, with an optional @cluster.
    #[schema(example = "team-a/deployer")]
    audience: &'a str,
    /// Seconds. It can shorten the token's life, never lengthen it.
    expires_in: Option<i64>,
    /// Ends in jwt, id_token or access_token. The token is the same whichever is asked for.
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
        (status = 400, description = "invalid_request: the form or the company JWT is refused. invalid_target: policy or a block refuses the target", body = OauthError),
        (status = 413, description = "The body is over 64 KiB", body = OauthError),
        (status = 429, description = "Over the rate limit; see Retry-After", body = OauthError),
        (status = 503, description = "The fault is Brevet's or the IdP's; try again", body = OauthError),
    ),
)]
pub async fn exchange(State(app): Shared, request: Request) -> Response {
    let (call, body) = Call::split(request);
    let (result, response) = answer(&app, &call, body).await;
    app.server.metrics.exchanges.count(result);
    response
}

async fn answer(app: &App, call: &Call, body: Body) -> (&'static str, Response) {
    let body = read_body(body, SMALL_BODY).await;
    let live = app.server.live_owned();
    let Some(slot) = app.exchanges.enter(live.config.settings.max_in_flight).await else {
        // Counted but not audited: shedding must cost less than serving.
        return ("shed", OauthError::unavailable("too many exchanges are in progress: try again").into_response());
    };
    let origin = call.origin(&live.config);
    let form = match &body {
        Ok(body) => Form::parse(call, body),
        Err(error) => Err(error.into()),
    };
    let mut trail = Trail::new(origin.request_id, origin.address, origin.config);
    let (result, error) = match form.as_ref().map_err(Clone::clone).and_then(ExchangeForm::read) {
        Ok(form) => {
            let request =
                exchange::Request { jwt: form.subject_token, target: form.audience, expires_in: form.expires_in };
            match app.server.exchange(&live, request, &mut trail).await {
                Ok(issued) => {
                    slot.leave().await;
                    return ("granted", granted(&issued, &form));
                }
                Err(error) => refusal(&error),
            }
        }
        Err(error) => ("invalid", error),
    };
    audit::note("exchange.refused", &Refused { trail: &trail, error: error.error, reason: &error.error_description });
    (result, error.into_response())
}

#[derive(Serialize)]
struct Refused<'a> {
    #[serde(flatten)]
    trail: &'a Trail<'a>,
    error: &'static str,
    reason: &'a str,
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

fn granted(issued: &Issued, form: &ExchangeForm<'_>) -> Response {
    let Issued { token, expires_in } = issued;
    let answer = ExchangeAnswer {
        access_token: token,
        issued_token_type: form.issued_type(),
        token_type: "Bearer",
        expires_in: *expires_in,
    };
    call::json(StatusCode::OK, &answer)
}

/// The metric's label, and the answer.
fn refusal(error: &ExchangeError) -> (&'static str, OauthError) {
    match error {
        ExchangeError::Jwt(_) | ExchangeError::Spent => ("jwt_refused", OauthError::invalid(error)),
        ExchangeError::Cutoff(_) => ("revoked", OauthError::invalid(error)),
        ExchangeError::Target(_) => ("invalid", OauthError::bad("invalid_target", error)),
        ExchangeError::Denied(_) => ("denied", OauthError::bad("invalid_target", error)),
        ExchangeError::Blocked(_) => ("revoked", OauthError::bad("invalid_target", error)),
        ExchangeError::RateLimited { wait, .. } => ("rate_limited", OauthError::slow_down(error, *wait)),
        ExchangeError::Unavailable(_) => ("unavailable", OauthError::unavailable(error)),
    }
}
