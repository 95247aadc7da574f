//! OAuth's requests and errors, as RFC 6749 has them.

use std::{borrow::Cow, time::Duration};

use axum::response::{IntoResponse, Response};
use http::{
    StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    domain::text::{oauth_text, quoted},
    server::{
        exchange::ExchangeError,
        http::{
            answer::{json, with_advice},
            body::BodyError,
            call::Call,
        },
    },
};

const FORM: &str = "application/x-www-form-urlencoded";
const MOST_PARAMETERS: usize = 32;

pub struct Form<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

#[derive(Clone, Serialize, ToSchema)]
pub struct OauthError {
    #[schema(example = "invalid_request")]
    pub error: &'static str,
    /// The cause, and the fix.
    pub error_description: String,
    #[serde(skip)]
    status: StatusCode,
    #[serde(skip)]
    retry_after: Option<u64>,
    #[serde(skip)]
    delay: Duration,
}

impl<'a> Form<'a> {
    pub fn parse(call: &Call, body: &'a [u8]) -> Result<Self, OauthError> {
        let kind = call.header(&CONTENT_TYPE).and_then(|kind| kind.split(';').next()).unwrap_or_default();
        if !kind.trim().eq_ignore_ascii_case(FORM) {
            return Err(OauthError::invalid(format!("the body must be a form, with Content-Type: {FORM}")));
        }
        Self::from_body(body)
    }

    /// Refuses a repeated parameter, since a proxy in front may have judged the other one.
    pub fn from_body(body: &'a [u8]) -> Result<Self, OauthError> {
        let body = str::from_utf8(body).map_err(|_| OauthError::invalid("the form is not UTF-8"))?;
        let mut parameters: Vec<(Cow<'a, str>, Cow<'a, str>)> = Vec::with_capacity(6);
        for (name, value) in body.trim_ascii().split('&').filter_map(decode) {
            if parameters.iter().any(|(earlier, _)| *earlier == name) {
                return Err(OauthError::invalid(format!("the parameter {} is repeated: send it once", quoted(&name))));
            }
            if parameters.len() == MOST_PARAMETERS {
                return Err(OauthError::invalid("the form is over the limit of 32 parameters"));
            }
            parameters.push((name, value));
        }
        Ok(Self(parameters))
    }

    /// A parameter with no value counts as left out.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, value)| known == name && !value.is_empty()).map(|(_, value)| &**value)
    }

    pub fn required(&self, name: &str) -> Result<&str, OauthError> {
        self.get(name).ok_or_else(|| OauthError::invalid(format!("the parameter {name} is missing from the body")))
    }
}

/// A JWT needs no decoding, and is most of the body.
fn decode(parameter: &str) -> Option<(Cow<'_, str>, Cow<'_, str>)> {
    match parameter.split_once('=') {
        Some((name, value)) if !parameter.contains('%') && !parameter.contains('+') => {
            Some((name.into(), value.into()))
        }
        _ => form_urlencoded::parse(parameter.as_bytes()).next(),
    }
}

impl OauthError {
    pub fn new(status: StatusCode, error: &'static str, description: impl ToString) -> Self {
        Self {
            error,
            error_description: oauth_text(&description.to_string()),
            status,
            retry_after: None,
            delay: Duration::ZERO,
        }
    }

    pub fn bad(error: &'static str, description: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error, description)
    }

    pub fn invalid(description: impl ToString) -> Self {
        Self::bad("invalid_request", description)
    }

    pub fn unavailable(description: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "temporarily_unavailable", description)
    }

    pub fn delayed_by(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// Waits out its delay. Call it once the request is dropped, so that a flood's bodies do not stay in memory.
    pub async fn when_due(self) -> Self {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        self
    }
}

impl From<BodyError> for OauthError {
    fn from(error: BodyError) -> Self {
        Self::new(error.status(), "invalid_request", error)
    }
}

impl From<ExchangeError> for OauthError {
    fn from(error: ExchangeError) -> Self {
        let (status, retry_after) = match &error {
            ExchangeError::RateLimited { wait, .. } | ExchangeError::TooManyRefusals { wait, .. } => {
                (StatusCode::TOO_MANY_REQUESTS, Some(wait.as_secs_f64().ceil() as u64))
            }
            ExchangeError::OverShare => (StatusCode::TOO_MANY_REQUESTS, Some(1)),
            ExchangeError::Shed | ExchangeError::Unavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, None),
            _ => (StatusCode::BAD_REQUEST, None),
        };
        Self { error: error.code(), error_description: error.description(), status, retry_after, delay: Duration::ZERO }
    }
}

impl IntoResponse for OauthError {
    fn into_response(self) -> Response {
        let mut response = with_advice(json(self.status, &self));
        response.headers_mut().extend(self.retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        response
    }
}
