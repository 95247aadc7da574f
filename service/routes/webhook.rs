//! What a cluster's webhooks share: finding the cluster, checking its caller, and reading the review.

use std::sync::atomic::Ordering::Relaxed;

use axum::{
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::{
    call::{Call, read_body},
    problem::Problem,
};
use crate::{
    agents,
    config::{Config, clusters::ClusterSettings},
    observe::Tally,
    policy::Cluster,
    support::text::quoted,
};

/// For token and access reviews.
pub const REVIEW_BODY: usize = 1 << 20;

/// A request from a caller that the cluster's settings allow.
pub struct Webhook<'c> {
    pub call: Call,
    pub cluster: &'c Cluster,
    pub settings: &'c ClusterSettings,
    pub body: Bytes,
}

/// The label of the metric, and the answer.
pub type Outcome = (&'static str, Response);

/// A request that is denied, or would be.
pub struct Denial<'a> {
    pub username: &'a str,
    pub jti: Option<&'a str>,
    pub request: &'a agents::Request<'a>,
    pub reason: &'a str,
}

/// Counts an access or admission review, and answers it.
pub fn conclude(tally: &Tally, outcome: Result<Outcome, Problem>) -> Response {
    let (result, response) = outcome.unwrap_or_else(|problem| {
        (if matches!(problem.status, 401 | 404) { "unauthorized" } else { "invalid" }, problem.into_response())
    });
    tally.count(result);
    response
}

/// The one of `known` that a review asks in, and so is answered in.
pub fn version(known: &[&'static str], asked: &str) -> Result<&'static str, Problem> {
    let version = known.iter().copied().find(|version| *version == asked);
    version.ok_or_else(|| Problem::bad_request(format!("apiVersion must be {}", known.join(" or "))))
}

impl<'c> Webhook<'c> {
    /// The caller is checked before the body is read.
    pub async fn open(config: &'c Config, request: Request, limit: usize) -> Result<Self, Problem> {
        let (call, body) = Call::split(request);
        let name = call.parts.uri.path().rsplit('/').nth(1).unwrap_or_default();
        let refuse = |status: StatusCode, reason: String| {
            call.audit(config, "caller.refused", json!({"route": "webhook", "reason": reason}));
            Problem::new(status, reason)
        };
        let (Some((cluster, settings)), Some(peer)) = (config.cluster(name), &call.peer) else {
            return Err(refuse(
                StatusCode::NOT_FOUND,
                format!("the config has no cluster {}: check the webhook's URL", quoted(name)),
            ));
        };
        if let Err(why) = settings.callers.check(call.bearer(), peer) {
            return Err(refuse(StatusCode::UNAUTHORIZED, format!("the caller is not the apiserver of {name}: {why}")));
        }
        Ok(Self { body: read_body(body, limit).await?, call, cluster, settings })
    }

    /// For the webhooks that a stale replica still serves. If every replica is stale, the Service has none, so an
    /// apiserver that lost this connection could not open another, and might let RBAC decide alone.
    pub fn keep_connection(&self) {
        self.call.peer.iter().for_each(|peer| peer.stays.store(true, Relaxed));
    }

    pub fn audit(&self, config: &Config, event: &'static str, denial: Denial<'_>) {
        let Denial { username, jti, request, reason } = denial;
        let request = request.to_string();
        let mut line =
            json!({"cluster": self.cluster.name, "username": username, "request": request, "reason": reason});
        if let Some(jti) = jti {
            line["jti"] = jti.into();
        }
        self.call.audit(config, event, line);
    }

    /// `kind` names the review in the error. The parser's own words are left out, since they can quote a token.
    pub fn parse<'b, T: Deserialize<'b>>(&'b self, kind: &str) -> Result<T, Problem> {
        serde_json::from_slice(&self.body).map_err(|error| {
            Problem::bad_request(format!(
                "the body is not a {kind} in JSON, from line {} column {}",
                error.line(),
                error.column()
            ))
        })
    }
}
