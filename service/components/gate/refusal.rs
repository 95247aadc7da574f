//! The gate's own answers, as the `Status` objects that Kubernetes clients know how to show.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use http::{
    HeaderValue, StatusCode,
    header::{RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde_json::json;

use crate::domain::authorization::guard::Objection;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("this agent has too many writes in progress: try again")]
    TooManyWrites,
    #[error("too many new tokens are waiting for their review: try again")]
    TooManyTokens,
    #[error("this subject or its namespace has too many tokens with open requests: use one token for many")]
    TooManyInUse,
    /// The cause is in the log only, since whoever reads this has not been authenticated.
    #[error("Brevet cannot be asked about this token: the gate's log says why")]
    Unconfirmed,
    /// Like `Unconfirmed`, for a request that has already been sent to the apiserver.
    #[error("Brevet could not be asked about this token while the request ran; a write may have been carried out")]
    Abandoned,
    #[error("{}", crate::infra::observe::audit::AuditStalled)]
    Unaudited,
    #[error("{0}")]
    Apiserver(String),
}

impl Refusal {
    /// The `result` label of the request counter.
    pub fn label(&self) -> &'static str {
        self.kind().2
    }

    fn kind(&self) -> (StatusCode, &'static str, &'static str) {
        match self {
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, "BadRequest", "bad_request"),
            Self::Unauthorized(_) => (StatusCode::UNAUTHORIZED, "Unauthorized", "unauthorized"),
            Self::Forbidden(_) => (StatusCode::FORBIDDEN, "Forbidden", "forbidden"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "NotFound", "conflict"),
            Self::Conflict(_) => (StatusCode::CONFLICT, "Conflict", "conflict"),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, "RequestEntityTooLarge", "bad_request"),
            Self::Unsupported(_) => (StatusCode::UNSUPPORTED_MEDIA_TYPE, "UnsupportedMediaType", "bad_request"),
            Self::TooManyTokens | Self::TooManyInUse | Self::TooManyWrites => {
                (StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", "crowded")
            }
            Self::Unconfirmed | Self::Abandoned | Self::Unaudited => {
                (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", "unavailable")
            }
            Self::Apiserver(_) => (StatusCode::BAD_GATEWAY, "InternalError", "apiserver_error"),
        }
    }
}

impl From<Objection> for Refusal {
    fn from(objection: Objection) -> Self {
        let reason = objection.to_string();
        match objection {
            Objection::Forbidden { .. } => Self::Forbidden(reason),
            Objection::Malformed(_) => Self::BadRequest(reason),
            // On this status, client-go falls back from CBOR to JSON.
            Objection::Unsupported(_) => Self::Unsupported(reason),
            Objection::Conflict => Self::Conflict(reason),
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (code, reason, _) = self.kind();
        let status = json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": format!("brevet gate: {self}"), "reason": reason, "code": code.as_u16(),
        });
        let mut response = (code, Json(status)).into_response();
        let headers = response.headers_mut();
        match self {
            Self::Unauthorized(_) => headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            // client-go repeats even a write when it sees this header, so it is set only if the request never reached
            // the apiserver.
            Self::TooManyTokens | Self::TooManyInUse | Self::TooManyWrites | Self::Unconfirmed | Self::Unaudited => {
                headers.insert(RETRY_AFTER, HeaderValue::from(1))
            }
            _ => None,
        };
        response
    }
}
