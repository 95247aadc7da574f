//! `/admin/v1`: for the bearer of a token for one of the roles. Every request, and every refusal, is audited.

pub mod audiences;
pub mod caller;
pub mod clusters;
pub mod config_blocks;
pub mod explain;
pub mod followers;
pub mod keys;
pub mod members;
pub mod revocations;
pub mod tokens;

use std::sync::Arc;

use axum::{
    extract::{FromRequest, FromRequestParts, Query, Request},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, Uri, header::X_CONTENT_TYPE_OPTIONS};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tower_http::{catch_panic::CatchPanicLayer, set_header::SetResponseHeaderLayer};
use utoipa::IntoParams;

use super::{Routes, answer::json, body, call::Call, problem::Problem};
use crate::{
    domain::{
        json::Object,
        text::{self, printable},
    },
    server::{
        Server,
        roles::{AdminError, Operator},
    },
};

/// A request from an operator of any role. A handler cannot run without one.
pub struct Admin {
    server: Arc<Server>,
    operator: Operator,
    uri: Uri,
    body: Bytes,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Listing {
    /// 1 to 1000. Default: 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Why {
    /// Why, for the log.
    #[param(max_length = 1400, pattern = r"^[^\x00]*$")]
    reason: Option<String>,
}

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/tokens", get(tokens::list))
        .route("/holders", get(tokens::holders))
        .route("/revocations", post(revocations::create).get(revocations::list))
        .route("/revocations/{id}", delete(revocations::lift))
        .route("/config-blocks", get(config_blocks::list))
        .route("/refilings", post(revocations::refile))
        .route("/keys", get(keys::list))
        .route("/keys/rotate", post(keys::rotate))
        .route("/audiences", get(audiences::list))
        .route("/audiences/{audience}", delete(audiences::release))
        .route("/clusters/{name}/rules", get(clusters::rules))
        .route("/followers", get(followers::list))
        .route("/members", get(members::list))
        .route("/members/{name}", get(members::show))
        .route("/explain", post(explain::explain))
        .route("/whoami", get(caller::whoami))
        .route("/why", post(caller::why))
        .layer(CatchPanicLayer::custom(|_| internal_error().into_response()))
        // Answers repeat callers' text, which a browser must never take for a page.
        .layer(SetResponseHeaderLayer::overriding(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
}

/// Runs a write and its audit line to their end, even if the caller hangs up.
pub(super) async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Option<T> {
    tokio::spawn(work).await.ok()
}

impl FromRequest<Arc<Server>> for Admin {
    type Rejection = Problem;

    async fn from_request(request: Request, server: &Arc<Server>) -> Result<Self, Problem> {
        let (mut parts, body) = request.into_parts();
        let call = Call::from_request_parts(&mut parts, server).await.map_err(|_| internal_error())?;
        // The body is read before the token is checked, so that a thief cannot hold a request open past its revocation.
        let (body, bearer) = (body::read(&call, body).await?, call.bearer().unwrap_or_default().to_owned());
        let operator = server.sign_in(call.context, &bearer).await?;
        Ok(Self { server: Arc::clone(server), operator, uri: call.uri, body })
    }
}

impl Admin {
    /// Runs a handler's work to its end, and answers 200.
    async fn run<T: Serialize, F>(self, work: impl FnOnce(Arc<Self>) -> F) -> Result<Response, Problem>
    where
        F: Future<Output = Result<T, AdminError>> + Send + 'static,
    {
        self.respond(|admin| {
            let work = work(admin);
            async move { Ok(json(StatusCode::OK, &work.await?)) }
        })
        .await
    }

    /// A failure is audited; a success is for the work to audit.
    async fn respond<F>(self, work: impl FnOnce(Arc<Self>) -> F) -> Result<Response, Problem>
    where
        F: Future<Output = Result<Response, AdminError>> + Send + 'static,
    {
        let admin = Arc::new(self);
        let error = match to_the_end(work(Arc::clone(&admin))).await.ok_or_else(internal_error)? {
            Ok(response) => return Ok(response),
            Err(error) => admin.operator.refuse(error),
        };
        if matches!(error, AdminError::OverShare) {
            tokio::time::sleep(admin.server.slowdown.next_delay()).await;
        }
        Err(error.into())
    }

    /// An empty body counts as `{}`.
    fn json<T: DeserializeOwned>(&self) -> Result<T, AdminError> {
        let body =
            text::decode(&self.body).map_err(|why| AdminError::Invalid(format!("the body cannot be read: {why}")))?;
        serde_json::from_str(if body.trim().is_empty() { "{}" } else { &body })
            .map(|Object(fields)| fields)
            .map_err(|error| invalid("the body", &error))
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T, AdminError> {
        Query::try_from_uri(&self.uri)
            .map(|Query(query)| query)
            .map_err(|error| invalid("the query", &error.body_text()))
    }

    /// A segment of the path, decoded. The last is number 0.
    fn segment(&self, from_the_end: usize) -> Vec<u8> {
        percent_decode_str(self.uri.path().rsplit('/').nth(from_the_end).unwrap_or_default()).collect()
    }
}

fn internal_error() -> Problem {
    Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "Brevet failed; its log says where")
}

/// A parser's complaint quotes the value, which may be a token in the wrong place.
fn invalid(what: &str, error: &impl ToString) -> AdminError {
    let error = error.to_string();
    AdminError::Invalid(format!(
        "{what} is not valid: {}",
        if error.contains("eyJ") { "it holds a token".into() } else { printable(&error) }
    ))
}

impl From<AdminError> for Problem {
    fn from(error: AdminError) -> Self {
        let status = match error {
            AdminError::NotSignedIn(_) => StatusCode::UNAUTHORIZED,
            AdminError::Forbidden(_) => StatusCode::FORBIDDEN,
            AdminError::Invalid(_) => StatusCode::BAD_REQUEST,
            AdminError::NotFound(_) => StatusCode::NOT_FOUND,
            AdminError::Conflict(_) => StatusCode::CONFLICT,
            AdminError::OverShare => StatusCode::TOO_MANY_REQUESTS,
            AdminError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}
