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

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    Unauthorized(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("too many new tokens are waiting for their review: try again")]
    Crowded,
    /// The cause is in the log only, since whoever reads this has not been authenticated.
    #[error("Brevet cannot be asked about this token: the gate's log says why")]
    Unconfirmed,
    /// The same, for a request that has gone to the apiserver.
    #[error("Brevet could not be asked about this token while the request ran; a write may have been carried out")]
    Abandoned,
    #[error("{}", crate::observe::audit::Stalled)]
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
            Self::Crowded => (StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", "crowded"),
            Self::Unconfirmed | Self::Abandoned | Self::Unaudited => {
                (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", "unavailable")
            }
            Self::Apiserver(_) => (StatusCode::BAD_GATEWAY, "InternalError", "apiserver_error"),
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
            // client-go repeats even a write when it sees this header, so only what never went out may carry it.
            Self::Crowded | Self::Unconfirmed | Self::Unaudited => headers.insert(RETRY_AFTER, HeaderValue::from(1)),
            _ => None,
        };
        response
    }
}
