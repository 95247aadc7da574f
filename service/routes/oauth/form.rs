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
    routes::{
        call::{self, BodyError, Call},
        problem::with_advice,
    },
    support::text::quoted,
};

const FORM: &str = "application/x-www-form-urlencoded";
const MOST_PARAMETERS: usize = 32;

pub struct Form<'a>(Vec<(Cow<'a, str>, Cow<'a, str>)>);

#[derive(Clone, Serialize, ToSchema)]
pub struct OauthError {
    #[schema(example = "invalid_request")]
    pub error: &'static str,
    /// The cause, and the mend.
    pub error_description: String,
    #[serde(skip)]
    status: StatusCode,
    #[serde(skip)]
    retry_after: Option<u64>,
}

impl<'a> Form<'a> {
    /// Refuses a repeated parameter, since a proxy in front may have judged the other one.
    pub fn parse(call: &Call, body: &'a [u8]) -> Result<Self, OauthError> {
        let kind = call.header(&CONTENT_TYPE).and_then(|kind| kind.split(';').next()).unwrap_or_default();
        if !kind.trim().eq_ignore_ascii_case(FORM) {
            return Err(OauthError::invalid(format!("the body must be a form, with Content-Type: {FORM}")));
        }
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
        // The RFC allows printable ASCII, without the quote and the backslash.
        let allowed = |c: char| match c {
            '"' => '\'',
            '\\' => '?',
            ' '..='~' => c,
            _ => '?',
        };
        Self {
            error,
            error_description: description.to_string().chars().map(allowed).collect(),
            status,
            retry_after: None,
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

    pub fn slow_down(description: impl ToString, wait: Duration) -> Self {
        let retry_after = Some(wait.as_secs_f64().ceil() as u64);
        Self { retry_after, status: StatusCode::TOO_MANY_REQUESTS, ..Self::unavailable(description) }
    }
}

impl From<&BodyError> for OauthError {
    fn from(error: &BodyError) -> Self {
        Self::new(error.status(), "invalid_request", error)
    }
}

impl IntoResponse for OauthError {
    fn into_response(self) -> Response {
        let mut response = with_advice(call::json(self.status, &self));
        response.headers_mut().extend(self.retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        response
    }
}
