//! `/admin/v1`: for the bearer of a `brevet/admin` token. Every request, and every refusal, is audited.

pub mod audiences;
pub mod explain;
pub mod keys;
pub mod revocations;
mod selection;

use std::sync::Arc;

use axum::{
    extract::{FromRequest, Query, Request},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};
use bytes::Bytes;
use http::{HeaderValue, StatusCode, header::X_CONTENT_TYPE_OPTIONS};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use tower_http::{catch_panic::CatchPanicLayer, set_header::SetResponseHeaderLayer};
use utoipa::ToSchema;

pub use self::{revocations::Revocation, selection::Selection};
use super::{
    App, Routes,
    call::{self, Call, SMALL_BODY, read_body},
    problem::Problem,
};
use crate::{
    keys::KeyError,
    server::{
        Live, Server,
        verify::{Authentic, Rejection},
    },
    store::StoreError,
    support::text::{self, printable},
};

/// A request from an administrator. A handler cannot run without one.
pub struct Admin {
    server: Arc<Server>,
    live: Arc<Live>,
    call: Call,
    token: Arc<Authentic>,
    body: Bytes,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `cursor` for the next page. Absent on the last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

pub(super) fn routes() -> Routes {
    let failed =
        |_| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "Brevet failed; its log says where").into_response();
    Routes::new()
        .route("/revocations", post(revocations::create).get(revocations::list))
        .route("/revocations/{id}", delete(revocations::lift))
        .route("/keys", get(keys::list))
        .route("/keys/rotate", post(keys::rotate))
        .route("/audiences", get(audiences::list))
        .route("/explain", post(explain::explain))
        .layer(CatchPanicLayer::custom(failed))
        // Answers repeat callers' text, which a browser must never take for a page.
        .layer(SetResponseHeaderLayer::overriding(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
}

/// Runs a write and its audit line to their end, even if the caller hangs up.
pub(super) async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Option<T> {
    tokio::spawn(work).await.ok()
}

impl FromRequest<Arc<App>> for Admin {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Problem> {
        const WANTED: &str = "the bearer must be a live token for brevet/admin";
        let ((call, body), live) = (Call::split(request), app.server.live_owned());
        // First, so that a thief who is revoked cannot finish a request that it began before.
        let body = read_body(body, SMALL_BODY).await?;
        let (problem, token) = match app.server.verify(&live.config, call.bearer().unwrap_or_default()).await {
            Ok(token) if token.facts().is_for_brevet("admin") => {
                return Ok(Self { server: Arc::clone(&app.server), body, live, call, token });
            }
            Ok(token) => (
                Problem::new(
                    StatusCode::FORBIDDEN,
                    format!("{WANTED}, and this one is for {}", token.facts().target()),
                ),
                Some(token),
            ),
            Err(Rejection::Foreign) => (Problem::new(StatusCode::UNAUTHORIZED, WANTED), None),
            Err(Rejection::Dead(why)) => (Problem::new(StatusCode::UNAUTHORIZED, format!("{WANTED}, but {why}")), None),
            Err(unsure) => (Problem::unavailable(unsure), None),
        };
        let (by, jti) = token.as_ref().map(|token| (&token.claims.sub, &token.claims.jti)).unzip();
        call.audit(&live.config, "admin.refused", json!({"by": by, "byJti": jti, "reason": problem.detail}));
        Err(problem)
    }
}

impl Admin {
    fn name(&self) -> &str {
        &self.token.claims.sub
    }

    /// `fields` must be a JSON object.
    fn audit(&self, event: &'static str, mut fields: serde_json::Value) {
        (fields["by"], fields["byJti"]) = (self.name().into(), self.token.claims.jti.as_str().into());
        self.call.audit(&self.live.config, event, fields);
    }

    /// Runs a handler's work to its end. A failure is audited; a success is for the work to audit.
    async fn run<T: Serialize + Send + 'static, F>(
        self,
        status: StatusCode,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<Response, Problem>
    where
        F: Future<Output = Result<T, Problem>> + Send + 'static,
    {
        let admin = Arc::new(self);
        let failed = || Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "Brevet failed; its log says where");
        let outcome = to_the_end(work(Arc::clone(&admin))).await.unwrap_or_else(|| Err(failed()));
        let outcome = outcome.inspect_err(|problem| admin.audit("admin.refused", json!({"reason": problem.detail})));
        Ok(call::json(status, &outcome?))
    }

    /// An empty body counts as `{}`.
    fn json<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        let body =
            text::decode(&self.body).map_err(|why| Problem::bad_request(format!("the body cannot be read: {why}")))?;
        serde_json::from_str(if body.trim().is_empty() { "{}" } else { &body })
            .map_err(|error| invalid("the body", &error))
    }

    fn query<T: DeserializeOwned>(&self) -> Result<T, Problem> {
        Query::try_from_uri(&self.call.parts.uri)
            .map(|Query(query)| query)
            .map_err(|error| invalid("the query", &error.body_text()))
    }
}

/// A parser's complaint quotes the value, which may be a token in the wrong place.
fn invalid(what: &str, error: &impl ToString) -> Problem {
    let error = error.to_string();
    Problem::bad_request(format!(
        "{what} is not valid: {}",
        if error.contains("eyJ") { "it holds a token".into() } else { printable(&error) }
    ))
}

fn page_size(limit: Option<i64>) -> Result<i64, Problem> {
    Some(limit.unwrap_or(100))
        .filter(|limit| (1..=1000).contains(limit))
        .ok_or_else(|| Problem::bad_request("limit must be from 1 to 1000"))
}

impl<T> Page<T> {
    /// `items` holds one more than `size` if there is another page.
    fn new(mut items: Vec<T>, size: i64, cursor: impl FnOnce(&T) -> String) -> Self {
        let has_more = items.len() as i64 > size;
        items.truncate(size as usize);
        Self { next: items.last().filter(|_| has_more).map(cursor), items }
    }
}

impl From<StoreError> for Problem {
    fn from(error: StoreError) -> Self {
        Self::unavailable(error)
    }
}

impl From<KeyError> for Problem {
    fn from(error: KeyError) -> Self {
        if matches!(error, KeyError::Unknown(_)) {
            Self::new(StatusCode::NOT_FOUND, error)
        } else {
            Self::unavailable(error)
        }
    }
}
